"""Planning ahead of /filter, and nominating the held nodes."""

import random

import pytest
from msgspec.structs import replace

from app.lab.builders import HOST, bound_claim, claim_volumes, spread_constraint
from extender.engine.allocate.nomination import SMALL_CLUSTER, gang_wait_seconds
from extender.engine.cycle import has_work
from extender.model.pod import RefusedBy
from extender.state.actions import ClearNomination, Wake
from tests.support.builders import (
    a_gang,
    a_node,
    a_pod,
    a_queue,
    anti_affinity,
    label_term,
    node_affinity,
    paired,
    storage,
    switched,
)
from tests.support.engine import EngineHarness

NODES = [(paired, switched, a_node)[n % 3](f"node-{n}") for n in range(SMALL_CLUSTER + 1)]
FIRST = a_pod("first")


def backlog(size, **details):
    return [a_pod(f"pod-{number}", **details) for number in range(size)]


def at_work(*objects, nodes=NODES, **config):
    """kube-scheduler has just brought one pod, and has the others in its queue."""
    harness = EngineHarness(*nodes, FIRST, *objects, **config)
    harness.filter(FIRST)
    settle(harness)
    return harness


def settle(harness):
    while has_work(harness.state, harness.now):
        harness.tick()


def nominations(harness):
    return {wake.pod.uid: wake.node for wake in harness.take(Wake) if wake.node}


def test_a_backlog_gets_the_very_nodes_that_filter_would_give_it():
    rng = random.Random(0)
    pods = [a_pod(f"pod-{number}", rng.choice((1, 2, 4, 8))) for number in range(100)]
    asked = at_work(*pods, plan_ahead=False)
    expected = {pod.uid: asked.filter(pod).passed[0] for pod in pods}

    harness = at_work(*pods)

    assert nominations(harness) == expected
    assert all(harness.filter(pod, [node := expected[pod.uid]]).passed == [node] for pod in pods)
    assert harness.state.journal.placement_reasons == asked.state.journal.placement_reasons


def test_it_keeps_a_bounded_lead_and_takes_higher_priorities_first():
    pods, urgent = backlog(200), a_pod("urgent", priority=10)
    harness = at_work(*pods, urgent)
    assert list(nominations(harness)) == ["urgent", *(pod.uid for pod in pods[:127])]

    for pod in pods[:32]:
        harness.filter(pod)
    settle(harness)

    assert list(nominations(harness)) == [pod.uid for pod in pods[127:159]]


@pytest.mark.parametrize(("first", "expected"), [(0, "pod-303"), (1, None)])
def test_it_follows_a_kube_scheduler_that_has_listed_the_backlog_by_name(first, expected):
    early = [a_pod(f"early-{number}") for number in range(128)]
    pods = [a_pod(f"pod-{number}") for number in range(499, 299, -1)]
    harness = at_work(*early, *pods)
    assert len(nominations(harness)) == 128

    for pod in sorted(pods, key=lambda pod: pod.key)[first : first + 3]:
        harness.filter(pod)
    settle(harness)

    assert next(iter(nominations(harness)), None) == expected


def test_a_preemptor_is_woken_as_it_may_have_its_nomination_already():
    full = [a_pod(f"old-{node.name}", 8, on=node.name) for node in NODES]
    urgent = a_pod("urgent", 8, priority=10)
    harness = EngineHarness(*NODES, *full, urgent)
    [[victim]] = harness.preempt(urgent, **{"node-2": ["old-node-2"]}).values()
    assert not harness.filter(urgent).any_passed

    harness.delete(victim)

    assert [(wake.pod.uid, wake.node) for wake in harness.take(Wake)] == [("urgent", "")]


INLINE_DISK = [{"name": "data", "iscsi": {}}]
WEB = {"app": "web"}
LATE = [node.name for node in NODES[-3:]]
SOFT_SPREAD = [spread_constraint(HOST, WEB, whenUnsatisfiable="ScheduleAnyway")]
PLANNED_AHEAD = {
    "a volume": ({"volumes": claim_volumes("data")}, lambda nodes: set(nodes) == {LATE[-1]}),
    "preferred nodes": (
        {"affinity": node_affinity(preferred=label_term(HOST, "In", *LATE))},
        lambda nodes: set(nodes) <= set(LATE),
    ),
    "anti-affinity": ({"affinity": anti_affinity(**WEB)}, lambda nodes: len(set(nodes)) == 8),
    "soft spread": ({"topologySpreadConstraints": SOFT_SPREAD}, lambda nodes: len(set(nodes)) == 8),
}


@pytest.mark.parametrize(("details", "are_right"), PLANNED_AHEAD.values(), ids=PLANNED_AHEAD)
def test_pods_are_planned_ahead_with(details, are_right):
    volume = storage(*bound_claim("data", (HOST, LATE[-1])))

    nodes = list(nominations(at_work(*volume, *backlog(8, labels=WEB, **details))).values())

    assert len(nodes) == 8
    assert are_right(nodes)


LEFT_TO_FILTER = {
    "too few pods": (backlog(7), {}),
    "a small cluster": (backlog(20), {"nodes": NODES[1:]}),
    "switched off": (backlog(20), {"plan_ahead": False}),
    "a longer shortlist": (backlog(20), {"shortlist": 4}),
    "a missing claim": (backlog(20, volumes=claim_volumes("data")), {}),
    "a disk without a claim": (backlog(20, volumes=INLINE_DISK), {}),
    "hard spread": (backlog(20, topologySpreadConstraints=[spread_constraint(HOST, WEB)]), {}),
    "nothing of Berth's": (backlog(20, gpus=0), {}),
    "another scheduler's": (backlog(20, schedulerName="other"), {}),
    "a gate": (backlog(20, schedulingGates=[{"name": "example.com/wait"}]), {}),
    "too large": (backlog(20, gpus=9), {}),
    "a bad annotation": (backlog(20, nvlink="perhaps"), {}),
}


@pytest.mark.parametrize(("pods", "config"), LEFT_TO_FILTER.values(), ids=LEFT_TO_FILTER.keys())
def test_nothing_is_held_ahead_for(pods, config):
    harness = at_work(*pods, **config)

    assert harness.holds.keys() == {"first"}
    assert nominations(harness) == {}


def test_nothing_is_held_for_a_scheduler_that_is_not_at_work():
    harness = EngineHarness(*NODES, *backlog(20))
    harness.tick()

    assert harness.holds == {}


def test_a_limit_holds_for_pods_that_are_planned_ahead():
    harness = at_work(a_queue("small", 0, 5), *backlog(20, labels={"berth.dev/queue": "small"}))

    assert len(nominations(harness)) == 5 == len(harness.holds) - 1


def test_no_pod_is_planned_past_one_that_is_left_to_filter():
    pods = backlog(20)
    harness = at_work(*pods[:10], picky := a_pod("picky", 8, volumes=INLINE_DISK), *pods[10:])
    assert list(nominations(harness)) == [pod.uid for pod in pods[:10]]

    harness.filter(picky)
    settle(harness)

    assert list(nominations(harness)) == [pod.uid for pod in pods[10:]]


def test_a_pod_that_kube_scheduler_passes_by_blocks_no_longer():
    pods = backlog(20)
    harness = at_work(a_pod("picky", volumes=INLINE_DISK), *pods)

    harness.filter(pods[0])
    settle(harness)

    assert list(nominations(harness)) == [pod.uid for pod in pods[1:]]


@pytest.mark.parametrize("queues", [(), (a_queue("default"),)], ids=["alone", "in a queue"])
def test_a_higher_priority_takes_room_that_is_held_ahead_at_once(queues):
    harness = at_work(*queues, *backlog(128, gpus=8), nodes=[a_node(each.name) for each in NODES])
    assert len(harness.holds) == 129
    harness.add(
        replace(FIRST, node=harness.holds["first"]), urgent := a_pod("urgent", 8, priority=50)
    )

    assert harness.filter(urgent).passed == [harness.holds["urgent"]]

    harness.tick()
    assert len(harness.take(ClearNomination)) == 1


def test_a_nomination_ends_with_its_hold():
    pods = backlog(10)
    harness = at_work(*pods)
    harness.bind(pods[0], harness.filter(pods[0]).passed[0])
    harness.delete(pods[1].uid)

    harness.add(replace(pods[2], refused_by=RefusedBy.SCHEDULER))
    harness.tick()
    assert harness.take(ClearNomination) == [ClearNomination(harness.state.store.pods["pod-2"])]

    harness.tick(harness.state.config.hold_seconds)
    assert [each.pod for each in harness.take(ClearNomination)] == pods[3:]
    assert harness.holds.keys() == {"pod-0"}


def test_a_node_that_kube_scheduler_does_not_offer_is_given_up_for_another():
    pods = backlog(10)
    harness = at_work(*pods)
    others = [node.name for node in NODES if node.name != harness.holds["pod-0"]]

    [node, *_] = harness.filter(pods[0], others).passed

    assert node in others
    assert harness.holds["pod-0"] == node


def test_a_queued_pod_is_woken_by_a_nomination():
    waiter = replace(a_pod("waiter"), refused_by=RefusedBy.BERTH)
    harness = EngineHarness(*NODES, waiter)
    harness.tick()

    assert nominations(harness) == harness.holds != {}


@pytest.mark.parametrize(
    ("seconds", "created", "worth_a_wait"),
    [(0.5, 20, True), (0.5, 5, False), (0.5, 64, False), (4, 63, True), (5, 63, False)],
)
def test_a_large_gang_is_waited_for_only_if_it_gathers_within_seconds(
    seconds, created, worth_a_wait
):
    members = a_gang("job", 64)
    harness = EngineHarness(*NODES, members[0])
    assert gang_wait_seconds(harness.state, members[0], harness.now) == 0

    harness.add(*members[1:created])

    wait = gang_wait_seconds(harness.state, members[1], harness.now + seconds)
    assert (wait > 0) is worth_a_wait
    assert gang_wait_seconds(harness.state, members[1], harness.now + seconds + wait + 1e-6) == 0
