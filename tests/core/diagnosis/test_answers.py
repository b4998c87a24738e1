"""The parts of an answer beside its cause: position, funnel, victims, placement and Events."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.simulate.builders import H100, bridged_pairs, topo_matrix
from app.simulate.builders import node_manifest as node
from app.simulate.builders import queue_manifest as queue
from extender.diagnosis.diagnose import evicted
from extender.diagnosis.gpu_summary import summarize_gpus
from extender.diagnosis.pod_events import PodEvents
from extender.diagnosis.queue_position import queue_position
from extender.diagnosis.result import SchedulingStatus
from extender.model.refusal import Refusal
from extender.state.config import EvictionMode
from tests.support import fake_cluster as t
from tests.support.builders import (
    a_node,
    a_pod,
    a_queue,
    a_sharer,
    bound_sharers,
    node_with_agent,
    paired,
    pcie,
    within,
)
from tests.support.engine import EngineHarness
from tests.support.fake_cluster import FakeCluster
from tests.support.manifest_cluster import QUEUE, ManifestCluster, job, running
from tests.support.profiles import scaled

RACK = "example.com/rack"
TAINT = {"key": "team", "effect": "NoSchedule"}


def test_the_funnel_accounts_for_every_node_once():
    nodes = [
        node("cpu-1", 0),
        node("cpu-2", 0, unschedulable=True),
        node("shut", unschedulable=True),
    ]
    nodes += [
        node("busy"),
        node("pcie", topology=topo_matrix(8)),
        running("x", "busy", 7, cpu="64"),
    ]
    cluster = ManifestCluster(*nodes, *job(2, nvlink="required"))

    assert cluster.diagnose(cluster.pod()).funnel == [
        (Refusal.TOO_FEW_GPUS, 2, 3),
        (Refusal.CORDONED, 1, 2),
        (Refusal.GPUS_BUSY, 1, 1),
        (Refusal.NOT_LINKED, 1, 0),
    ]


def test_the_units_listed_as_ahead_start_first():
    queues = [a_queue("small", 1), a_queue("large", 4)]
    waiting = [t.job("small", "old", 2), t.job("small", "mine", 2), t.job("small", "later", 2)]
    waiting += [t.job("small", "urgent", 2, priority=50), *t.gang("large", "g", 2)]
    cluster = FakeCluster(*queues, *waiting, evictions=EvictionMode.DISABLED).run(1)

    position = queue_position(cluster.state, "mine", [cluster.pods["mine"]])

    assert (position.position, position.length, position.queues_ahead) == (3, 4, ["large"])
    assert [each.name for each in position.ahead] == ["default/urgent", "default/old"]
    order = []
    for number in range(4):
        cluster.add(a_node(f"n{number}", 2))
        order += sorted(cluster.run(1).running().keys() - set(order))
    assert order == ["g-0", "g-1", "urgent", "old", "mine"]


def test_the_summary_and_the_answer_both_count_a_reservation_that_a_gang_may_use():
    pods = [t.job("", "blocker", 4, on="a"), t.job("", "big", 8, age=200)]
    config = {"starvation_seconds": 100, "evictions": EvictionMode.DISABLED}
    cluster = FakeCluster(a_node("a"), a_node("b", 4), *pods, **config).run(5)
    cluster.add(*t.gang("", "urgent", 4, 4, priority=50, age=0))
    member = cluster.run(1).pods["urgent-0"]

    assert cluster.holds == {"for/big": "a"}
    assert "the cluster has room for 2" in cluster.diagnose(member).sentence
    assert "room for 2 of the 4 members" in cluster.explain(member).summary


def borrowed_node(**details):
    pods = [t.job("lender", "owed", 4), t.job("borrower", "loan", 4, on="a", **details)]
    return a_node("a", 4), a_queue("lender", 4), a_queue("borrower"), *pods


def test_the_predicted_victims_are_evicted_and_their_answer_names_the_preemptor():
    cluster = FakeCluster(*borrowed_node())
    cluster.state.watches_live = True

    found = cluster.diagnose(cluster.pods["owed"])
    assert [each.pod.uid for each in found.victims] == ["loan"]
    assert found.suggestions[0].text == "wait for its turn: Berth may evict default/loan for it"

    assert cluster.run(4).victims() == {"loan": "Reclaimed"}
    assert evicted(cluster.state.journal.evictions["loan"]).sentence == (
        "evicted from a (Reclaimed): Queue borrower has borrowed what is owed to"
        " pod default/owed of Queue lender"
    )
    assert "1 pod left to make room for it" in cluster.diagnose(cluster.pods["owed"]).sentence


@pytest.mark.parametrize(
    ("more", "config", "note"),
    [
        ([t.budget(0)], {}, "protected by the disruption budget default/web"),
        ([], {"evictions": EvictionMode.DISABLED}, "evictions are disabled"),
        ([], {"evictions": EvictionMode.DRY_RUN}, "this is a dry run"),
    ],
)
def test_what_keeps_berth_from_making_room_is_noted(more, config, note):
    cluster = FakeCluster(*borrowed_node(), *more, **config).run(2)

    found = cluster.diagnose(cluster.pods["owed"])

    assert note in found.notes[0]
    [change] = found.suggestions[0].changes
    assert (change.action, change.targets) == ("end_pods", ("default/loan",))
    assert cluster.diagnose(cluster.pods["loan"]).status is SchedulingStatus.PLACED


def test_victims_on_several_nodes_are_said_to_have_left_for_the_gang():
    full = [running("x", "a", 8), running("y", "b", 8)]
    cluster = ManifestCluster(node("a"), node("b"), *full, *job(8, 2, priority=10)).run(6)

    assert cluster.diagnose(cluster.pod()).sentence.endswith(
        "2 pods left to make room for its gang"
    )


def test_a_refused_eviction_leaves_no_record():
    cluster = FakeCluster(*borrowed_node())
    cluster.filter(cluster.pods["owed"])
    cluster.tick(1)
    assert cluster.diagnose(cluster.pods["loan"]).status is SchedulingStatus.EVICTED

    cluster.refuse_evictions()

    assert cluster.diagnose(cluster.pods["loan"]).status is SchedulingStatus.PLACED


def test_the_placement_reason_is_what_was_true_at_the_time():
    harness = EngineHarness(pcie("a"), paired("b"))
    harness.schedule(pod := a_pod(gpus=2))
    harness.add(paired("added later"))

    assert harness.diagnose(pod).sentence == (
        "on b, GPUs 0,1: it was the best of 2 nodes that fitted;"
        " against a, the next, it had better links between its GPUs"
    )


def test_the_placement_reason_without_a_record_or_when_berth_did_not_choose():
    old, foreign = a_pod("old", 2, on="b"), a_pod("foreign", on="a", schedulerName="other")
    harness = EngineHarness(
        pcie("a"), paired("b"), old, foreign, overruled := a_pod("overruled", 2)
    )
    harness.filter(overruled)
    harness.bind(overruled, "a")
    harness.write_bindings()

    assert (
        "no record of why; as the cluster is now, the node ranks 1 of 1"
        in harness.diagnose(old).sentence
    )
    assert "the scheduler other put it there" in harness.diagnose(foreign).sentence
    assert "kube-scheduler's own scores put it before b" in harness.diagnose(overruled).sentence


def test_a_gang_is_said_to_be_in_its_rack():
    nodes = [a_node(name, labels={RACK: name[0]}) for name in ("a1", "b1", "b2")]
    cluster = FakeCluster(*nodes, *t.gang("", "g", 2, 8, annotations=within(RACK))).run(1)

    assert cluster.diagnose(cluster.pods["g-0"]).sentence.endswith(
        "2 pods on b1 and b2, all in rack b"
    )


def test_a_pod_that_the_default_scheduler_never_brought_to_berth_gets_the_whole_answer():
    said = {
        "type": "PodScheduled",
        "reason": "Unschedulable",
        "message": "0/1 nodes are available: 1 Insufficient nvidia.com/gpu.",
    }
    [pod] = job(4, schedulerName="default-scheduler")
    cluster = ManifestCluster(
        node("a"), running("x", "a", 6), pod | {"status": {"conditions": [said]}}
    )

    found = cluster.diagnose(cluster.pod())

    assert found.sentence == "needs 4 free GPUs on one node; the best node has 2"
    assert found.notes == ["it names the scheduler default-scheduler, which has not asked Berth"]


GPUS = {
    "nothing has been asked for": ([a_node()], {"free": 8}),
    "too few for the only size": (
        [a_node(), a_pod(gpus=6, on="node")],
        {"allocated": 6, "stranded": 2},
    ),
    "a smaller pod has been seen": (
        [a_node(), a_pod(gpus=6, on="node"), a_pod("small")],
        {"allocated": 6, "free": 2},
    ),
    "no CPU is left": ([a_node(), a_pod(cpu="64", on="node")], {"allocated": 1, "stranded": 7}),
    "a sliver": (
        [node_with_agent(), *bound_sharers("node", card=[a_sharer("s", 0.7)])],
        {"allocated": 0.7, "free": 1, "stranded": 0.3},
    ),
    "cordoned": (
        [a_node(unschedulable=True), a_pod(on="node")],
        {"allocated": 1, "unavailable": 7},
    ),
}


@pytest.mark.parametrize(("objects", "expected"), GPUS.values(), ids=GPUS)
def test_free_and_stranded_gpus(objects, expected):
    totals = summarize_gpus(EngineHarness(*objects).state.index).totals()

    assert {state: milli / 1000 for state, milli in totals.items() if milli} == expected


class Board:
    def __init__(self, cluster):
        self.town, self.bulletins = cluster, PodEvents(cluster.state)

    def after(self, seconds):
        self.town.now += seconds
        events, now = self.bulletins, self.town.now
        reports = list(events.placed())
        for due in (events.new_pods_due, events.older_pods_due):
            reports += events.changed(events.messages(due(now), now), now)
        return {(each.subject.name, each.reason): each.message for each in reports}


def test_each_waiting_pod_gets_one_event_which_follows_its_cause_and_is_kept_alive():
    cluster = FakeCluster(
        a_node("a"), t.job("", "x", 6, on="a", bare=True), *t.gang("", "g", 2, 2)
    ).run(1)
    board = Board(cluster)

    assert board.after(0) == {}
    words = "gang default/g: needs room for 2 pods with 2 GPUs each; the cluster has room for 1."
    words += " To start it: end 1 pod on a: default/x"
    assert board.after(3) == {("g-0", "Waiting"): words, ("g-1", "Waiting"): words}
    assert board.after(100) == {}
    assert len(board.after(1800)) == 2
    cluster.add(a_node("b", unschedulable=True))
    assert "node b, which is cordoned" in board.after(60)["g-1", "Waiting"]
    cluster.add(a_node("b"))
    cluster.run(1)
    assert set(board.after(1)) == {("g-0", "Placed"), ("g-1", "Placed")}
    assert board.after(1) == {}


def test_a_backlog_is_told_bit_by_bit_and_none_is_left_out():
    cluster = FakeCluster(a_node("a", 1), *t.jobs("", "p", 250, 2)).run(1)
    board = Board(cluster)
    board.after(0)

    assert [len(board.after(3)) for _ in range(4)] == [100 + 50, 100, 0, 0]


@st.composite
def clusters(draw):
    items = [queue("q", draw(st.integers(0, 8)), draw(st.sampled_from([None, 2, 8])))]
    for number in range(draw(st.integers(1, 4))):
        name, kinds = f"n{number}", [{"product": H100}, {"topology": bridged_pairs(8)}, {}]
        details = draw(st.sampled_from(kinds)) | draw(
            st.sampled_from([{}, {}, {"unschedulable": True}, {"taints": [TAINT]}])
        )
        items.append(node(name, labels={RACK: draw(st.sampled_from("ab"))}, **details))
        for each, gpus in enumerate(draw(st.sampled_from([[], [1], [4, 2], [2, 2, 3], [8]]))):
            labels = draw(st.sampled_from([{}, {QUEUE: "q"}]))
            items.append(running(f"x{number}-{each}", name, gpus, cpu=str(8 * gpus), labels=labels))
    annotations = draw(st.sampled_from([{}, within(RACK), {"berth.dev/nvlink": "required"}]))
    asked = {
        "cpu": draw(st.sampled_from(["1", "30"])),
        "annotations": annotations,
        "labels": {QUEUE: "q"},
    }
    asked |= draw(st.sampled_from([{}, {"priority": 100}, {"nodeSelector": {RACK: "a"}}]))
    return items + job(draw(st.sampled_from([1, 2, 4, 8])), draw(st.integers(1, 4)), **asked)


@settings(max_examples=scaled(100))
@given(clusters())
def test_on_any_cluster_the_verdict_is_true_and_every_checked_suggestion_works(items):
    def diagnosed():
        cluster = ManifestCluster(*items, evictions=EvictionMode.DISABLED)
        return cluster, cluster.diagnose(cluster.pod())

    cluster, found = diagnosed()
    assert cluster.run(1).has_started() == (found.status is SchedulingStatus.STARTING)
    assert found.suggestions or found.status is SchedulingStatus.STARTING
    for suggestion in (each for each in found.suggestions if each.checked):
        cluster, _ = diagnosed()
        for change in suggestion.changes:
            cluster.apply_suggestion(change)
        assert cluster.run(1).has_started(), suggestion
