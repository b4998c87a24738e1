"""The fault run's checker finds each kind of violation, and nothing in a sound cluster."""

from collections import Counter

import pytest

from app.lab import builders
from app.lab.builders import HOST, ZONE, affinity_term
from app.lab.chaos import invariants
from app.lab.chaos.evictions import JUDGED, EvictionAudit
from app.simulate.builders import node_manifest, pod_manifest, queue_manifest

QUEUES = [queue_manifest("all", limit=3), queue_manifest("q", limit=9, parent="all")]
GATED = {"schedulingGates": [{"name": "berth.dev/queue"}]}


def pod(name, gpus=1, notes=None, queue="", status=None, **details):
    labels = {"job": name[0]} | ({"berth.dev/queue": queue} if queue else {})
    labels |= {"berth.dev/holder": "true"} if name == "holder" else {}
    made = pod_manifest(name, gpus, annotations=notes, labels=labels, **details)
    return made | {"status": status or {"phase": "Running"}}


def sharer(name, fraction):
    notes = {"gpu-fraction": fraction, "berth.dev/gpus": "0", "berth.dev/gpu-holders": "ns/holder"}
    return pod(name, 0, notes, nodeName="n")


HOLDER, FULL = pod("holder", nodeName="n"), pod("full", 4, nodeName="n")
HALF, OWNED = pod("a", gang=("job", 2), nodeName="n"), {"ownerReferences": [{"kind": "ReplicaSet"}]}
CASES = {
    "all is well": ([HOLDER, sharer("a", "0.7"), sharer("b", "0.3"), pod("big", 4)], None),
    "too many whole GPUs": ([FULL, pod("more", nodeName="n")], invariants.OVERBOOKED),
    "too many shares": ([HOLDER, sharer("a", "0.7"), sharer("b", "0.5")], invariants.OVERBOOKED),
    "a shared GPU given whole": (
        [HOLDER, sharer("a", "0.5"), pod("b", 1, {"lab.berth.dev/gpus": "0"}, nodeName="n")],
        invariants.OVERBOOKED,
    ),
    "refused by kubelet": (
        [pod("a", status={"phase": "Failed", "reason": "OutOfgpu"}, nodeName="n")],
        invariants.OVERBOOKED,
    ),
    "over a parent's limit": ([pod("a", 4, queue="q", nodeName="n")], invariants.OVER_LIMIT),
    "half a gang": ([HALF | {"metadata": HALF["metadata"] | OWNED}], invariants.PARTIAL),
    "half a gang of bare pods": ([HALF], None),
    "the same, in a job's way": ([HALF, pod("b", 4)], invariants.UNPLACED),
    "a holder alone": ([HOLDER], invariants.IDLE_HOLDER),
    "gated within its limit": ([FULL, pod("a", queue="q", **GATED)], invariants.IDLE_GATE),
    "gated over its limit": ([pod("a", 4, queue="q", **GATED)], None),
    "a pod that fits": ([pod("a", 4)], invariants.UNPLACED),
    "a share that fits": (
        [
            HOLDER,
            pod("rest", 3, nodeName="n"),
            sharer("a", "0.5"),
            pod("b", 0, {"gpu-fraction": "0.5"}),
        ],
        invariants.UNPLACED,
    ),
    "a gang that fits": ([pod(n, 2, gang=("job", 2)) for n in "ab"], invariants.UNPLACED),
    "a gang that does not": ([pod(n, 2, gang=("job", 3)) for n in "abc"], None),
}


@pytest.mark.parametrize(("pods", "rule"), CASES.values(), ids=CASES.keys())
def test_the_checker_names_the_broken_invariant(pods, rule):
    state = invariants.ClusterState([node_manifest("n", 4)], QUEUES, pods)

    assert [each.rule for each in (*state.never(), *state.not_for_long())] == [rule] * bool(rule)


@pytest.mark.parametrize(
    ("large_quota", "small_quota", "is_violation"), [(4, 0, False), (3, 0, True), (4, 1, True)]
)
def test_only_a_borrower_may_wait_beside_free_room_and_only_for_a_guarantee(
    large_quota, small_quota, is_violation
):
    queues = [queue_manifest("large", large_quota, 9), queue_manifest("small", small_quota, 9)]
    pods = [pod("a", nodeName="n"), pod("b", 4, queue="large"), pod("c", queue="small")]
    state = invariants.ClusterState([node_manifest("n", 4)], queues, pods)

    assert [each.rule for each in state.not_for_long()] == [invariants.UNPLACED] * is_violation


ZONAL = [node_manifest(name, 4, labels={ZONE: name[0]}) for name in ("a1", "a2", "b1")]
IN_B = {"volumes": builders.claim_volumes("b")}
TOGETHER = {"affinity": builders.near(affinity_term(ZONE, {"job": "j"}))}
APART = {"affinity": builders.apart(affinity_term(HOST, {"job": "j"}))}
SPREAD = {"topologySpreadConstraints": [builders.spread_constraint(ZONE, {"job": "j"})]}


def members(size, gpus, **details):
    return [pod(f"j{n}", gpus, gang=("job", size), **details) for n in range(size)]


def filling(*nodes):
    return [pod(f"on-{node}", 4, nodeName=node) for node in nodes]


CONSTRAINED = {
    "bound in its volume's zone": ([pod("j", nodeName="b1", **IN_B)], None),
    "bound outside it": ([pod("j", nodeName="a1", **IN_B)], invariants.MISPLACED),
    "bound beside a pod that it avoids": (
        [pod("x", nodeName="a1", **APART), pod("j", nodeName="a1")],
        invariants.MISPLACED,
    ),
    "room in its volume's zone": ([pod("j", **IN_B)], invariants.UNPLACED),
    "room only elsewhere": ([*filling("b1"), pod("j", **IN_B)], None),
    "room in one zone": (members(2, 4, **TOGETHER), invariants.UNPLACED),
    "room only across zones": ([*filling("a1"), *members(2, 4, **TOGETHER)], None),
    "a host for each": (members(3, 1, **APART), invariants.UNPLACED),
    "too few hosts": (members(4, 1, **APART), None),
    "room only beside a pod that avoids it": (
        [*filling("a1", "a2"), pod("x", nodeName="b1", **APART), pod("j")],
        None,
    ),
    "room to spread": (members(3, 4, **SPREAD), invariants.UNPLACED),
    "room only with a skew": ([*filling("b1"), *members(2, 1, **SPREAD)], None),
}


@pytest.mark.parametrize(("pods", "rule"), CONSTRAINED.values(), ids=CONSTRAINED.keys())
def test_the_checker_applies_volumes_affinity_and_spread(pods, rule):
    state = invariants.ClusterState(ZONAL, QUEUES, pods)

    assert [each.rule for each in (*state.never(), *state.not_for_long())] == [rule] * bool(rule)


def eviction(victim, whom, reason="Reclaimed"):
    message = f"evicted: Queue q has borrowed what is owed to {whom} of Queue own"
    subject = {"metadata": {"name": f"about-{victim}"}, "involvedObject": {"name": victim}}
    return subject | {"reason": reason, "message": message}


def victim(node, name="victim", **details):
    return pod(name, queue="q", nodeName=node, **details)


WAITER = pod("j", queue="own", **IN_B)
FOR_THE_POD, FOR_THE_GANG = (eviction("victim", each) for each in ("pod default/j", "gang job"))
EVICTIONS = {
    "in the volume's zone": ([WAITER, victim("b1")], [FOR_THE_POD], False),
    "in another zone": ([WAITER, victim("a1")], [FOR_THE_POD], True),
    "with a member that is in the volume's zone": (
        [WAITER, victim("a1", gang=("old", 2)), victim("b1", "other", gang=("old", 2))],
        [FOR_THE_POD],
        False,
    ),
    "to make way for a moved pod": (
        [WAITER, victim("a1"), victim("b1", "moved")],
        [FOR_THE_POD, eviction("moved", "pod default/j", "Consolidated")],
        False,
    ),
    "in a zone that is large enough": (
        [*members(2, 4, queue="own", **TOGETHER), victim("a1")],
        [FOR_THE_GANG],
        False,
    ),
    "in a zone that is too small": (
        [*members(2, 4, queue="own", **TOGETHER), victim("b1")],
        [FOR_THE_GANG],
        True,
    ),
    "for more members than hosts": (
        [*members(4, 1, queue="own", **APART), victim("a1")],
        [FOR_THE_GANG],
        True,
    ),
}


@pytest.mark.parametrize(("pods", "events", "is_futile"), EVICTIONS.values(), ids=EVICTIONS.keys())
def test_an_eviction_is_futile_if_the_waiter_could_not_use_the_node(pods, events, is_futile):
    audit = EvictionAudit([*QUEUES, queue_manifest("own")], seen := Counter())
    audit.note(ZONAL, pods)

    assert [each.rule for each in audit.review(events)] == [invariants.FUTILE] * is_futile
    assert audit.review(events) == []
    assert seen[JUDGED] == len(events)


def test_an_eviction_that_may_free_a_shared_limit_is_not_judged():
    audit = EvictionAudit([*QUEUES, queue_manifest("own", parent="all")], seen := Counter())
    audit.note(ZONAL, [WAITER, victim("a1")])

    assert (audit.review([FOR_THE_POD]), seen[JUDGED]) == ([], 0)
