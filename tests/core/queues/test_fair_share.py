"""Dividing a resource among queues, their conditions, and past usage."""

import json
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from extender.kernels.fair_share import USAGE_SCALE, divide
from extender.kernels.queue_usage import FAIR_SHARE
from extender.model.queue import UNLIMITED
from extender.queues.status import QueueStatuses
from tests.support.builders import a_node, a_queue
from tests.support.commands import ROOT
from tests.support.fair_share_reference import divide_slowly
from tests.support.fake_cluster import FakeCluster, job, jobs

KAIS_CASES = ROOT.parent / "shared/data/fair-share.json"
H100, A100 = "nvidia.com/gpu/H100", "nvidia.com/gpu/A100"


def divided(total, queues, unit=1000, strength=0):
    """Divide `total` among queues given as (quota, cap, weight, priority, past usage)."""
    columns = (np.array(column, np.int64) for column in zip(*queues, strict=True))
    return divide(total, unit, *columns, strength).tolist()


def shares(cluster, resource="gpu"):
    statuses = QueueStatuses(cluster.state.fair_share)
    return {n: statuses.of(n).fair_share[resource] / 1000 for n in cluster.state.queues.by_name}


@pytest.mark.skipif(not KAIS_CASES.exists(), reason="../shared is absent")
def test_kais_own_cases_are_reproduced():
    def milli(gpus):
        return UNLIMITED if gpus == -1 else round(gpus * 1000)

    cases = json.loads(KAIS_CASES.read_text())["cases"]
    assert cases
    for case in cases:
        queues = sorted(case["queues"], key=lambda q: (-q["priority"], q["createdAt"], q["name"]))
        caps = [min(milli(q["requested"]), milli(q["limit"])) for q in queues]
        spec = [
            (milli(q["quota"]), cap, milli(q["overQuotaWeight"]), q["priority"], 0)
            for q, cap in zip(queues, caps, strict=True)
        ]

        found = divided(milli(case["totalGpus"]), spec)

        assert found == [milli(q["expectedFairShare"]) for q in queues], case["name"]
        if case["expectedUnassigned"] is not None:
            left = max(milli(case["totalGpus"]) - sum(found), 0)
            assert left == milli(case["expectedUnassigned"]), case["name"]


HALVES = st.integers(0, 60).map(lambda halves: halves * 500)
SIBLINGS = st.lists(
    st.tuples(
        HALVES | st.just(UNLIMITED), HALVES, st.integers(0, 5000), st.integers(0, 2), st.just(0)
    ),
    min_size=1,
    max_size=7,
).map(lambda queues: sorted(queues, key=lambda queue: -queue[3]))


@given(total=st.integers(0, 120).map(lambda halves: halves * 500), queues=SIBLINGS)
def test_the_kernel_agrees_with_exact_fractions(total, queues):
    assert divided(total, queues) == divide_slowly(total, queues)


def test_a_petabyte_is_divided_among_huge_weights_without_overflow():
    found = divided(1 << 56, [(0, 1 << 60, 10**9, 0, 0)] * 1024, unit=1)

    assert found == [1 << 46] * 1024


@pytest.mark.parametrize(
    ("usage", "strength", "expected"),
    [((0, 0), 1, [6, 6]), ((0.75, 0.25), 1, [3, 9]), ((1, 0), 1, [0, 12]), ((1, 0), 0, [6, 6])],
)
def test_past_usage_shifts_the_surplus(usage, strength, expected):
    queues = [(0, 12000, 1000, 0, int(Fraction(part) * USAGE_SCALE)) for part in usage]

    assert divided(12000, queues, strength=strength * 1000) == [1000 * each for each in expected]


@st.composite
def hierarchies(draw):
    queues = []
    for number in range(draw(st.integers(1, 9))):
        parent = draw(st.sampled_from(["", *(each.name for each in queues)]))
        quota, limit = draw(st.integers(0, 12)) / 2, draw(st.none() | st.integers(0, 16))
        spec = {"weight": draw(st.integers(0, 3)), "priority": draw(st.integers(0, 1))}
        queues.append(a_queue(f"q{number}", quota, limit, parent=parent, **spec))
    leaves = sorted({each.name for each in queues} - {each.parent for each in queues})
    return queues, {leaf: draw(st.integers(0, 20)) for leaf in leaves}


@given(hierarchy=hierarchies(), size=st.integers(1, 32))
def test_shares_in_any_hierarchy(hierarchy, size):
    queues, demands = hierarchy
    pods = [job(leaf, leaf, gpus) for leaf, gpus in demands.items()]
    cluster = FakeCluster(a_node("a", size), *queues, *pods)

    found = shares(cluster)

    def demand(name):
        return demands.get(name, 0) + sum(demand(q.name) for q in queues if q.parent == name)

    def cap(queue):
        return min(demand(queue.name), queue.limit.get("gpu", UNLIMITED) / 1000)

    for parent in {each.parent for each in queues}:
        siblings = [each for each in queues if each.parent == parent]
        floors = [min(each.quota["gpu"] / 1000, cap(each)) for each in siblings]
        for each, floor in zip(siblings, floors, strict=True):
            assert floor <= found[each.name] <= cap(each)
        assert sum(found[each.name] for each in siblings) <= max(
            found.get(parent, size), sum(floors)
        )


def test_what_others_have_and_closed_nodes_are_not_shared_out():
    cluster = FakeCluster(
        a_node("a"),
        a_node("cordoned", unschedulable=True),
        a_node("lost", taints=[{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}]),
        a_queue("team"),
        job("", "foreign", 2, on="a", schedulerName="other"),
        job("", "unqueued", 1, on="a", priority=100),
        job("team", "stays", 3, on="cordoned"),
        job("team", "waits", 50),
    )

    assert shares(cluster) == {"team": 5 + 3}


def test_a_model_is_shared_among_those_who_accept_it():
    pinned = {"nodeSelector": {"nvidia.com/gpu.product": "A100"}}
    cluster = FakeCluster(
        a_node("h", product="H100"),
        a_node("a", product="A100"),
        a_queue("any", quotas={H100: 2}),
        a_queue("heavy", weight=2),
        a_queue("pinned", limits={A100: 8}),
        *jobs("any", "any", 16),
        *jobs("heavy", "heavy", 16),
        *jobs("pinned", "pinned", 16, **pinned),
    )

    assert shares(cluster, "gpu/H100") == {"any": 4, "heavy": 4, "pinned": 0}
    assert shares(cluster, "gpu/A100") == {"any": 2, "heavy": 4, "pinned": 2}


def test_shares_follow_each_change_to_a_queue_a_pod_or_a_node():
    cluster = FakeCluster(
        a_node("a"), a_queue("x"), a_queue("y"), job("x", "x", 20), job("y", "y", 20)
    )
    assert shares(cluster) == {"x": 4, "y": 4}
    cluster.add(a_queue("y", weight=3))
    assert shares(cluster) == {"x": 2, "y": 6}
    cluster.add(a_node("b"))
    assert shares(cluster) == {"x": 4, "y": 12}
    cluster.add(a_queue("y", weight=3, namespaces=["elsewhere"]))
    assert shares(cluster) == {"x": 16, "y": 0}
    cluster.add(a_queue("y"), a_queue("z", 8), a_queue("x", parent="z"))
    assert shares(cluster) == {"x": 12, "y": 4, "z": 12}
    cluster.delete("x")
    assert shares(cluster) == {"x": 0, "y": 16, "z": 0}


def test_a_chain_of_two_thousand_queues_works():
    chain = [a_queue(f"q{n}", parent=f"q{n - 1}" if n else "") for n in range(2000)]

    cluster = FakeCluster(a_node("a"), *chain, job("q1999", "deep", 3)).run(1)

    assert cluster.running() == {"deep": "a"}
    assert cluster.state.queues.usage.matrix[FAIR_SHARE, 0, :2000].tolist() == [3000] * 2000


NOT_READY = {
    "its own parent": ([("x", "x")], "ParentCycle", "its parents form a cycle: x -> x"),
    "a longer cycle": ([("x", "y"), ("y", "x")], "ParentCycle", "cycle: x -> y -> x"),
    "below a cycle": ([("x", "y"), ("y", "y")], "ParentCycle", "cycle: x -> y -> y"),
    "no parent": ([("x", "gone")], "ParentMissing", "its parent gone does not exist"),
    "no grandparent": ([("x", "y"), ("y", "gone")], "ParentMissing", "its ancestor gone does"),
    "an invalid parent": ([("x", "bad")], "ParentInvalid", "its ancestor bad is invalid"),
}


@pytest.mark.parametrize(("links", "reason", "words"), NOT_READY.values(), ids=NOT_READY.keys())
def test_a_broken_queue_says_why_and_the_others_carry_on(links, reason, words):
    queues = [a_queue(name, parent=parent) for name, parent in links]
    others = [a_queue("fine"), replace(a_queue("bad"), error="no")]
    cluster = FakeCluster(
        a_node("a"), *queues, *others, job("x", "stuck"), job("fine", "runs")
    ).run(4)

    condition = QueueStatuses(cluster.state.fair_share).of("x").not_ready

    assert (condition.reason, words in condition.message) == (reason, True)
    assert words in cluster.event_messages("QueueRefused")["stuck"]
    assert cluster.running() == {"runs": "a"}


def test_quotas_above_the_cluster_or_the_parent_are_named():
    cluster = FakeCluster(
        a_node("a"),
        a_queue("huge", 100),
        a_queue("none"),
        a_queue("parent", 2),
        a_queue("child", 4, parent="parent"),
    )

    found = {
        n: QueueStatuses(cluster.state.fair_share).of(n).overcommitted
        for n in ("huge", "none", "child")
    }

    assert found == {
        "huge": (
            "QuotaExceedsCluster",
            "its quota of GPUs, with its siblings, is 102, above the cluster's size of 8",
        ),
        "none": None,
        "child": ("QuotaExceedsParent", "its quota of GPUs is 4, above Queue parent's quota of 2"),
    }


def test_usage_halves_in_a_half_life_and_gives_the_idle_queue_more():
    cluster = FakeCluster(a_node("a"), a_queue("x"), a_queue("y"), usage_half_life_seconds=600)
    cluster.add(job("x", "hog", 8, on="a"))
    cluster.run(1).run(1200, step=20)
    cluster.delete("hog")
    assert cluster.state.past_usage.record("x").parts["gpu"] == pytest.approx(0.75)
    cluster.run(600, step=20)
    assert cluster.state.past_usage.record("x").parts["gpu"] == pytest.approx(0.375)

    again = FakeCluster(a_node("a"), a_queue("x"), a_queue("y"), usage_half_life_seconds=600)
    again.now = cluster.now
    again.state.past_usage.restore("x", cluster.state.past_usage.record("x"))
    for each in (cluster, again):
        each.add(job("x", "x", 20), job("y", "y", 20))
        each.run(1)
        assert shares(each) == {"x": 3, "y": 5}
