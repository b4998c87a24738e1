import random

import pytest
from msgspec.structs import replace

from extender.engine.actions import Wake, Withdraw
from extender.engine.background import wants_a_pass
from extender.engine.nominating import SMALL_CLUSTER, is_about_to_gather
from extender.model.pod import RefusedBy
from tests.builders import (
    a_gang,
    a_node,
    a_pod,
    a_queue,
    anti_affinity,
    label_term,
    node_affinity,
    paired,
    switched,
)
from tests.engine.stage import Stage

NODES = [(paired, switched, a_node)[n % 3](f"node-{n}") for n in range(SMALL_CLUSTER + 1)]
FIRST = a_pod("first")


def backlog(size, **details):
    return [a_pod(f"pod-{number}", **details) for number in range(size)]


def at_work(*objects, nodes=NODES, **config):
    """kube-scheduler has just brought one pod, and has the others in its queue."""
    stage = Stage(*nodes, FIRST, *objects, **config)
    stage.filter(FIRST)
    settle(stage)
    return stage


def settle(stage):
    while wants_a_pass(stage.engine, stage.now):
        stage.tick()


def nominations(stage):
    return {wake.pod.uid: wake.node for wake in stage.take(Wake) if wake.node}


def test_a_backlog_gets_the_very_nodes_that_filter_would_give_it():
    rng = random.Random(0)
    pods = [a_pod(f"pod-{number}", rng.choice((1, 2, 4, 8))) for number in range(100)]
    asked = at_work(*pods, plan_ahead=False)
    expected = {pod.uid: asked.filter(pod).passed[0] for pod in pods}

    stage = at_work(*pods)

    assert nominations(stage) == expected
    assert all(stage.filter(pod, [node := expected[pod.uid]]).passed == [node] for pod in pods)
    assert stage.engine.journal.choices == asked.engine.journal.choices


def test_it_keeps_a_bounded_lead_and_takes_higher_priorities_first():
    pods, urgent = backlog(200), a_pod("urgent", priority=10)
    stage = at_work(*pods, urgent)
    assert list(nominations(stage)) == ["urgent", *(pod.uid for pod in pods[:127])]

    for pod in pods[:32]:
        stage.filter(pod)
    settle(stage)

    assert list(nominations(stage)) == [pod.uid for pod in pods[127:159]]


VOLUME = [{"persistentVolumeClaim": {"claimName": "data"}}]
LIKING = node_affinity(preferred=label_term("zone", "In", "a"))
LEFT_TO_FILTER = {
    "too few pods": (backlog(7), {}),
    "a small cluster": (backlog(20), {"nodes": NODES[1:]}),
    "switched off": (backlog(20), {"plan_ahead": False}),
    "a longer shortlist": (backlog(20), {"shortlist": 4}),
    "soft preferences": (backlog(20, affinity=LIKING), {}),
    "volumes": (backlog(20, volumes=VOLUME), {}),
    "anti-affinity": (backlog(20, affinity=anti_affinity(app="web")), {}),
    "nothing of Berth's": (backlog(20, gpus=0), {}),
    "another scheduler's": (backlog(20, schedulerName="other"), {}),
    "a gate": (backlog(20, schedulingGates=[{"name": "example.com/wait"}]), {}),
    "too large": (backlog(20, gpus=9), {}),
    "a bad annotation": (backlog(20, nvlink="perhaps"), {}),
}


@pytest.mark.parametrize(("pods", "config"), LEFT_TO_FILTER.values(), ids=LEFT_TO_FILTER.keys())
def test_nothing_is_held_ahead_for(pods, config):
    stage = at_work(*pods, **config)

    assert stage.holds.keys() == {"first"}
    assert nominations(stage) == {}


def test_nothing_is_held_for_a_scheduler_that_is_not_at_work():
    stage = Stage(*NODES, *backlog(20))
    stage.tick()

    assert stage.holds == {}


def test_a_limit_holds_for_pods_that_are_planned_ahead():
    stage = at_work(a_queue("small", 0, 5), *backlog(20, labels={"berth.dev/queue": "small"}))

    assert len(nominations(stage)) == 5 == len(stage.holds) - 1


def test_no_pod_is_planned_past_one_that_is_left_to_filter():
    pods = backlog(20)
    stage = at_work(*pods[:10], picky := a_pod("picky", 8, volumes=VOLUME), *pods[10:])
    assert list(nominations(stage)) == [pod.uid for pod in pods[:10]]

    stage.filter(picky)
    settle(stage)

    assert list(nominations(stage)) == [pod.uid for pod in pods[10:]]


def test_a_pod_that_kube_scheduler_passes_by_blocks_no_longer():
    pods = backlog(20)
    stage = at_work(a_pod("picky", volumes=VOLUME), *pods)

    stage.filter(pods[0])
    settle(stage)

    assert list(nominations(stage)) == [pod.uid for pod in pods[1:]]


@pytest.mark.parametrize("queues", [(), (a_queue("default"),)], ids=["alone", "in a queue"])
def test_a_higher_priority_takes_room_that_is_held_ahead_at_once(queues):
    stage = at_work(*queues, *backlog(128, gpus=8), nodes=[a_node(each.name) for each in NODES])
    assert len(stage.holds) == 129
    stage.add(replace(FIRST, node=stage.holds["first"]), urgent := a_pod("urgent", 8, priority=50))

    assert stage.filter(urgent).passed == [stage.holds["urgent"]]

    stage.tick()
    assert len(stage.take(Withdraw)) == 1


def test_a_nomination_ends_with_its_hold():
    pods = backlog(10)
    stage = at_work(*pods)
    stage.arrive(pods[0], stage.filter(pods[0]).passed[0])
    stage.delete(pods[1].uid)

    stage.add(replace(pods[2], refused_by=RefusedBy.SCHEDULER))
    stage.tick()
    assert stage.take(Withdraw) == [Withdraw(stage.engine.roster.pods["pod-2"])]

    stage.tick(stage.engine.config.hold_seconds)
    assert [each.pod for each in stage.take(Withdraw)] == pods[3:]
    assert stage.holds.keys() == {"pod-0"}


def test_a_node_that_kube_scheduler_does_not_offer_is_given_up_for_another():
    pods = backlog(10)
    stage = at_work(*pods)
    others = [node.name for node in NODES if node.name != stage.holds["pod-0"]]

    [node, *_] = stage.filter(pods[0], others).passed

    assert node in others
    assert stage.holds["pod-0"] == node


def test_a_waiter_is_woken_by_a_nomination():
    waiter = replace(a_pod("waiter"), refused_by=RefusedBy.BERTH)
    stage = Stage(*NODES, waiter)
    stage.tick()

    assert nominations(stage) == stage.holds != {}


@pytest.mark.parametrize(
    ("seconds", "created", "worth_a_wait"),
    [(0.5, 20, True), (0.5, 5, False), (0.5, 64, False), (4, 63, True), (5, 63, False)],
)
def test_a_large_gang_is_waited_for_only_if_it_gathers_within_seconds(
    seconds, created, worth_a_wait
):
    members = a_gang("job", 64)
    stage = Stage(*NODES, members[0])
    assert not is_about_to_gather(stage.engine, members[0], stage.now)

    stage.add(*members[1:created])

    assert is_about_to_gather(stage.engine, members[1], stage.now + seconds) is worth_a_wait
