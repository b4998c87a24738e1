"""Limits, quotas, namespaces, and the order in which queues are served."""

import pytest
from msgspec.structs import replace

from extender.engine import events
from extender.engine.cycle import run_cycle
from extender.engine.queue_events import put_queue
from extender.model.pod import RefusedBy
from extender.model.refusal import Refusal
from extender.queues.limits import first_exceeded_limit
from extender.state.config import EvictionMode
from tests.support.builders import a_node, a_queue
from tests.support.fake_cluster import FakeCluster, gang, job, jobs
from tests.support.workloads import GrouperHarness

H100, A100 = "nvidia.com/gpu/H100", "nvidia.com/gpu/A100"
NO_EVICTIONS = {"evictions": EvictionMode.DISABLED}
KAI = GrouperHarness().pod(labels={"kai.scheduler/queue": "team"})

CASES = {
    "within the limit": ([a_queue("q", 0, 4)], job("q", "p", 2), None),
    "over the limit": ([a_queue("q", 8, 3)], job("q", "p", 2), "limit: GPUs of Queue q"),
    "over the parent's": (
        [a_queue("up", 0, 3), a_queue("q", parent="up")],
        job("q", "p", 2),
        "limit: GPUs of Queue up",
    ),
    "over in CPU": ([a_queue("q", limits={"cpu": "1500m"})], job("q", "p"), "CPU of Queue q"),
    "over in memory": ([a_queue("q", limits={"memory": "1Gi"})], job("q", "p"), "memory of"),
    "over in what it does not ask for": ([a_queue("q", 0, 1)], job("q", "p", 0), None),
    "non-preemptible, within the quota": ([a_queue("q", 2)], job("q", "p", 2, priority=100), None),
    "non-preemptible, over it": (
        [a_queue("q", 1)],
        job("q", "p", 2, priority=100),
        "not preemptible",
    ),
    "non-preemptible by its label": (
        [a_queue("q")],
        job("q", "p", labels={"berth.dev/preemptible": "false"}),
        "not preemptible",
    ),
    "urgent but preemptible": (
        [a_queue("q")],
        job("q", "p", priority=100, labels={"kai.scheduler/preemptibility": "preemptible"}),
        None,
    ),
    "non-preemptible, in CPU that a sibling is guaranteed": (
        [a_queue("q", 2), a_queue("other", quotas={"cpu": 4})],
        job("q", "p", priority=100),
        "quota: CPU of Queue q",
    ),
    "an unknown queue": ([a_queue("q")], job("typo", "p"), "there is no Queue typo"),
    "a parent": ([a_queue("q"), a_queue("c", parent="q")], job("q", "p"), "has children"),
    "a namespace that it does not admit": (
        [a_queue("q", namespaces=["lab"])],
        job("q", "p"),
        "namespace default",
    ),
    "a namespace that the parent does not admit": (
        [a_queue("up", namespaces=["lab"]), a_queue("q", parent="up")],
        job("q", "p"),
        "Queue up does not allow",
    ),
    "no queue, and no default": ([a_queue("q", 0, 0)], job("", "p", priority=1000), None),
    "no queue, but a default": ([a_queue("default", 0, 0)], job("", "p"), "of Queue default"),
    "no GPU, but a default": (
        [a_queue("default", limits={"cpu": 0})],
        job("", "p", 0),
        "CPU of Queue default",
    ),
    "KAI's label, where there are no queues": ([], KAI, None),
    "KAI's label, where there are": ([a_queue("q")], KAI, "no Queue team"),
}


@pytest.mark.parametrize(("queues", "pod", "words"), CASES.values(), ids=CASES.keys())
def test_who_is_admitted(queues, pod, words):
    cluster = FakeCluster(a_node("a"), *queues, job("q", "running", 2, on="a"), pod)

    reason = cluster.filter(pod).refused.get("a")
    cluster.bind(pod, "a")

    assert words in reason if words else reason is None
    assert words is None or words in cluster.explain(pod).summary
    assert bool(cluster.write_bindings()) == (words is None)


TEAM_A = {"matchLabels": {"team": "a"}}
NOT_B = {"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["b"]}]}
LABELS = {"team-a": {"team": "a"}, "team-b": {"team": "b"}, "lab": {}, "unseen": None}
RULES = {
    "a stored Queue that says nothing": ({"namespaces": None}, {*LABELS}),
    "all": ({"namespaces": ["*"]}, {*LABELS}),
    "nobody": ({"namespaces": []}, set()),
    "a name is no prefix": ({"namespaces": ["team", "lab"]}, {"lab"}),
    "a pattern": ({"namespaces": ["team-*"]}, {"team-a", "team-b"}),
    "a pattern matches whole names": ({"namespaces": ["*a", "eam*"]}, {"team-a"}),
    "only the star is special": ({"namespaces": ["team-?", "team-[ab]*", ".*"]}, set()),
    "a selector": ({"namespaceSelector": TEAM_A}, {"team-a"}),
    "unknown labels are not absent ones": ({"namespaceSelector": NOT_B}, {"team-a", "lab"}),
    "an empty selector": ({"namespaceSelector": {}}, {"team-a", "team-b", "lab"}),
    "either": ({"namespaces": ["lab"], "namespaceSelector": TEAM_A}, {"lab", "team-a"}),
}


@pytest.mark.parametrize("through_parent", [False, True])
@pytest.mark.parametrize(("spec", "admitted"), RULES.values(), ids=RULES.keys())
def test_which_namespaces_a_queue_admits(spec, admitted, through_parent):
    tree = [a_queue("up", **spec), a_queue("q", parent="up", namespaces=["*"])]
    queues = FakeCluster(*(tree if through_parent else [a_queue("q", **spec)])).state.queues
    for name, labels in LABELS.items():
        queues.put_namespace(name, labels)

    assert {
        n for n in LABELS if not queues.rejection(replace(job("q", "p"), namespace=n))
    } == admitted


def test_a_pod_starts_once_its_namespace_is_labelled_and_runs_on_when_the_label_goes():
    cluster = FakeCluster(a_node("a"), a_queue("q", namespaceSelector=TEAM_A), job("q", "p"))
    assert "whose labels Berth has not seen" in cluster.run().explain(cluster.pods["p"]).summary

    cluster.state.queues.put_namespace("default", {"team": "a"})
    assert list(cluster.run().running()) == ["p"]

    cluster.state.queues.put_namespace("default", {})
    cluster.add(job("q", "late"))
    assert list(cluster.run().running()) == ["p"]


def test_a_burst_of_filters_cannot_exceed_a_limit():
    pods = jobs("q", "p", 6)
    cluster = FakeCluster(a_node("a"), a_queue("q", 0, 4), *pods)

    assert sum(bool(cluster.filter(pod).passed) for pod in pods) == 4


def test_a_gang_is_admitted_whole_and_a_higher_limit_applies_at_once():
    cluster = FakeCluster(a_node("a"), a_queue("q", 0, 3), *gang("q", "g", 4)).run(3)
    assert cluster.running() == {}
    assert (
        "it needs 4; the Queue has 0 and may have 3" in cluster.event_messages("GangWaiting")["g-0"]
    )

    cluster.add(a_queue("q", 0, 4))
    cluster.tick()

    assert cluster.woken() == {"g-0", "g-1", "g-2", "g-3"}


def test_a_pod_at_its_limit_is_woken_when_another_ends():
    cluster = FakeCluster(
        a_node("a"), a_queue("q", 0, 1), job("q", "first", on="a"), job("q", "next")
    ).run(2)

    cluster.delete("first")
    cluster.tick()

    assert cluster.woken() == {"next"}


def test_a_pod_seen_just_before_its_queue_gets_no_event_and_one_whose_queue_goes_does():
    cluster = FakeCluster(a_node("a", 1), *jobs("q", "p", 2)).run(1)
    cluster.add(a_queue("q"))
    assert (cluster.run(4).running(), cluster.event_messages("QueueRefused")) == ({"p-0": "a"}, {})

    put_queue(cluster.state, "q", None)

    assert cluster.run(4).event_messages("QueueRefused") == {
        "p-1": "unknown queue: there is no Queue q"
    }
    assert cluster.running() == {"p-0": "a"}


MODELS = [a_node("a", product="A100"), a_node("h", product="H100")]


def test_a_model_at_its_limit_is_passed_over():
    pods = jobs("q", "p", 12)
    cluster = FakeCluster(*MODELS, a_queue("q", limits={A100: 2}), *pods).run(3)

    assert sorted(cluster.running().values()) == ["a"] * 2 + ["h"] * 8
    assert cluster.filter(pods[-1], ["a"]).counts == {Refusal.MODEL_USED_UP: 1}


@pytest.mark.parametrize(
    ("limits", "nodes"),
    [({A100: 4}, "hh"), ({H100: 0}, "aa"), ({A100: 4, H100: 4}, "AH"), ({A100: 4, H100: 3}, "")],
)
def test_a_gang_keeps_to_each_models_limit(limits, nodes):
    small = [a_node("A", 4, product="A100"), a_node("H", 4, product="H100")] * (len(limits) > 1)
    cluster = FakeCluster(*MODELS, *small, a_queue("q", limits=limits), *gang("q", "g", 2, 4)).run(
        3
    )

    assert "".join(sorted(cluster.running().values())) == nodes


def test_running_pods_are_charged_to_a_model_whenever_their_node_is_seen():
    cluster = FakeCluster(a_queue("q", limits={H100: 2}), job("q", "early", 2, on="h"))
    cluster.add(*MODELS)

    assert cluster.filter(job("q", "late")).passed == ["a"]


ORDERS = {
    "quota before priority": ([a_queue("x", priority=200), a_queue("y", 4)], [3, 3], "y"),
    "the higher priority": ([a_queue("x"), a_queue("y", priority=200)], [0, 6], "y"),
    "the lower dominant share": ([a_queue("x"), a_queue("y")], [4, 2], "y"),
    "by weight": ([a_queue("x"), a_queue("y", weight=3)], [2, 4], "y"),
    "by the parents": (
        [a_queue("up", weight=3), a_queue("x", weight=2), a_queue("y", parent="up", weight=0.1)],
        [3, 3],
        "y",
    ),
    "not one at its limit": ([a_queue("x", 8, 1), a_queue("y")], [1, 5], "y"),
}


@pytest.mark.parametrize(("queues", "running", "winner"), ORDERS.values(), ids=ORDERS.keys())
def test_a_freed_gpu_goes_to(queues, running, winner):
    pods = [
        pod
        for queue, number in zip("xy", running, strict=True)
        for pod in (*jobs(queue, f"{queue}-runs", number, on="a"), *jobs(queue, queue, 8))
    ]
    cluster = FakeCluster(
        a_node("a", 7), *queues, job("", "ends", on="a"), *pods, **NO_EVICTIONS
    ).run(2)

    cluster.delete("ends")
    cluster.tick()

    assert cluster.planned == {f"{winner}-0": "a"}


def test_the_dominant_resource_decides():
    cluster = FakeCluster(
        a_node("a", 8, cpu="20"),
        a_queue("x"),
        a_queue("y"),
        job("x", "x-runs", 1, cpu="9", on="a"),
        job("y", "y-runs", 2, cpu="1", on="a"),
        job("", "ends", 1, on="a"),
        job("", "stays", 4, cpu="0", on="a"),
        *jobs("x", "x", 8, cpu="2"),
        *jobs("y", "y", 8, cpu="2"),
        a_node("closed", 4, cpu="0", taints=[{"key": "k", "effect": "NoSchedule"}]),
        **NO_EVICTIONS,
    ).run(2)

    cluster.delete("ends")
    cluster.tick()

    assert cluster.holds == {"y-0": "a"}


def test_queues_that_wait_together_are_split_fairly_with_no_eviction():
    cluster = FakeCluster(a_node("a"), a_queue("x"), a_queue("y", weight=3))
    cluster.add(*jobs("x", "x", 8), *jobs("y", "y", 8))

    assert (cluster.run().gpus(), cluster.log) == ({"x": 2, "y": 6}, [])


def test_a_queue_within_its_quota_takes_over_a_borrowers_holds_whatever_its_priority():
    cluster = FakeCluster(
        a_node("a"), a_queue("x"), a_queue("y", 8), *gang("x", "g", 2, 4, priority=50)
    )
    cluster.tick()
    cluster.add(*gang("y", "entitled", 2, 4))
    cluster.tick()
    assert set(cluster.holds) == {"entitled-0", "entitled-1"}

    cluster.tick()

    assert set(cluster.holds) == {"entitled-0", "entitled-1"}


def test_three_pods_that_each_outrank_another_do_not_take_turns_for_ever():
    pods = [
        job("y", "entitled", 8),
        job("", "no-queue", 8, priority=10),
        job("x", "x", 8, priority=50),
    ]
    refused = [replace(pod, refused_by=RefusedBy.BERTH) for pod in pods]
    cluster = FakeCluster(a_node("a"), a_queue("x"), a_queue("y", 8), *refused, **NO_EVICTIONS)

    for _ in range(5):
        run_cycle(cluster.state, cluster.now)

    assert (cluster.holds, cluster.woken()) == ({"entitled": "a"}, {"entitled"})


def test_an_invalid_queues_pods_still_count_towards_its_parents_limit():
    broken = replace(a_queue("x", parent="up"), error="a typo")
    queues = [a_queue("up", 0, 4), broken, a_queue("y", parent="up")]

    cluster = FakeCluster(
        a_node("a"), *queues, job("x", "runs", 4, on="a"), job("y", "waits")
    ).run()

    assert cluster.running() == {"runs": "a"}


def test_a_pod_that_is_being_bound_to_a_node_that_has_gone_is_still_checked_against_limits():
    pod = job("q", "pod", 2)
    cluster = FakeCluster(a_node("a"), a_queue("q", limit=2), pod)
    cluster.bind(pod, cluster.filter(pod).passed[0])

    events.remove_node(cluster.state, "a")

    assert cluster.holds == {"pod": "a"}
    assert first_exceeded_limit(cluster.state.queues, [pod]) is None
    assert first_exceeded_limit(cluster.state.queues, [pod, job("q", "other")])
