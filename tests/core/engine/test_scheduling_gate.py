"""Pods that wait at Berth's scheduling gate."""

import math

import pytest
from msgspec.structs import replace

from extender.engine.allocate.allocate import allocate
from extender.engine.allocate.scheduling_gate import needs_gate
from extender.engine.cycle import run_standby_cycle
from extender.engine.events import remove_node
from tests.support.builders import a_node, a_queue, a_sharer, within
from tests.support.fake_cluster import FakeCluster, gang, job, jobs
from tests.support.preemption import on


def gated(pods):
    return [replace(pod, has_queue_gate=True) for pod in pods]


def through(cluster):
    """The pods that kube-scheduler, and so an autoscaler, sees as waiting."""
    return {uid for uid, pod in cluster.pods.items() if not (pod.node or pod.has_queue_gate)}


QUEUES = [
    a_queue("capped", limit=8),
    a_queue("free"),
    a_queue("below", parent="up"),
    a_queue("up", limit=8),
]
NEEDS = {
    "a limit": (job("capped", "p"), True),
    "a parent's limit": (job("below", "p"), True),
    "no limit": (job("free", "p"), False),
    "no limit on what it asks for": (job("capped", "p", 0), False),
    "the quota of one that is not preemptible": (job("free", "p", priority=100), True),
    "an unknown queue": (job("typo", "p"), True),
    "no queue": (job("", "p"), False),
}


@pytest.mark.parametrize(("pod", "expected"), NEEDS.values(), ids=NEEDS.keys())
def test_only_a_pod_that_its_queue_could_stop_is_gated(pod, expected):
    assert needs_gate(FakeCluster(*QUEUES).state, pod) is expected


def test_a_backlog_over_the_limit_stays_gated_and_goes_through_one_by_one():
    waiting = gated(jobs("q", "p", 10, 8))
    cluster = FakeCluster(
        a_node("a"), a_queue("q", limit=8), job("q", "first", 8, on="a"), *waiting
    ).run()

    assert not through(cluster)
    assert set(cluster.event_messages("QueueGated").values()) == {
        "over the queue's limit: GPUs of Queue q"
    }
    assert "held at its queue's scheduling gate: over the" in cluster.explain(waiting[0]).summary

    cluster.delete("first")

    assert set(cluster.run().running()) == {"p-0"}
    assert not through(cluster)


def test_with_no_room_as_many_go_through_as_each_queues_limit_could_run():
    queues = [a_queue("q", limit=16), a_queue("r", limit=8)]
    cluster = FakeCluster(
        a_node("a", 0), *queues, *gated(jobs("q", "q", 5, 8) + jobs("r", "r", 5, 8))
    ).run()
    assert through(cluster) == {"q-0", "q-1", "r-0"}

    cluster.delete("q-0")

    assert through(cluster.run()) == {"q-1", "q-2", "r-0"}


def test_a_pod_that_went_through_and_fits_nowhere_holds_up_nobody():
    cluster = FakeCluster(
        a_node("a"), a_queue("q", limit=8), *gated([job("q", "lost", 8, **on("b"))])
    ).run()

    cluster.add(*gated([job("q", "fine", 8)]))

    assert set(cluster.run().running()) == {"fine"}


@pytest.mark.parametrize(
    "details", [{}, {"annotations": within("rack")}], ids=["plain", "no rack yet"]
)
def test_a_gang_goes_through_whole_or_not_at_all(details):
    first, second = (gated(gang("q", name, 2, 8, **details)) for name in "gh")
    cluster = FakeCluster(a_node("a"), a_queue("q", limit=24), first[0]).run()
    assert not through(cluster)

    cluster.add(first[1], *second)

    assert through(cluster.run()) == {"g-0", "g-1"}


def test_another_gate_comes_first():
    [pod] = gated([job("q", "p")])
    cluster = FakeCluster(
        a_node("a"), a_queue("q", limit=8), replace(pod, has_other_gate=True)
    ).run()
    assert not cluster.state.timers.ungate

    cluster.add(pod)

    assert "p" in cluster.run().running()


def test_an_urgent_backlog_preempts_at_the_limit_without_all_going_through():
    running = jobs("q", "low", 2, on="a", bare=True)
    cluster = FakeCluster(
        a_node("a"), a_queue("q", limit=2), *running, *gated(jobs("q", "p", 9, priority=5))
    )

    for _ in range(20):
        assert len(through(cluster.run(1))) <= 2

    assert set(cluster.running()) == {"p-0", "p-1"}
    assert not through(cluster)


def test_the_gate_is_asked_off_again_until_it_is():
    cluster = FakeCluster(a_node("a"), a_queue("q", limit=8), *gated([job("q", "p")]))
    for _ in range(30):
        cluster.tick(2)
        assert cluster.woken() == {"p"}


def test_one_that_went_through_and_fits_nowhere_does_not_stop_preemption():
    cluster = FakeCluster(
        a_node("a"), a_queue("q", limit=2), *gated([job("q", "lost", 2, **on("b"))])
    ).run()
    cluster.add(*gated(jobs("q", "low", 2)))

    cluster.run().add(*gated([job("q", "urgent", priority=9)]))

    assert "urgent" in cluster.run(20).running()


def submit(cluster, pods):
    """Create pods as the webhook would let them in."""
    for pod in pods:
        cluster.add(replace(pod, has_queue_gate=needs_gate(cluster.state, pod)))
    return cluster.run()


def with_backlog(*objects, **config):
    """Return a full cluster in which 60 pods wait, and 10 may do so ungated."""
    running = jobs("q", "old", 8, on="a")
    config = {"ungated_backlog": 10} | config
    cluster = FakeCluster(a_node("a"), a_queue("q", 8), *running, *objects, **config)
    return submit(cluster, jobs("q", "p", 60))


def test_only_the_start_of_a_long_backlog_is_ungated_and_it_starts_in_order():
    cluster = with_backlog()
    assert through(cluster) == {f"p-{n}" for n in range(10)}

    cluster.delete("old-0", "old-1")

    assert {"p-0", "p-1"} < cluster.run().running().keys()
    assert through(cluster) == {f"p-{n}" for n in range(2, 12)}


def test_the_backlog_can_be_left_ungated():
    assert len(through(with_backlog(ungated_backlog=math.inf))) == 60


def test_a_burst_for_which_there_is_room_is_not_gated():
    cluster = FakeCluster(*(a_node(name) for name in "abc"), ungated_backlog=10)
    for pod in jobs("", "p", 24):
        assert not needs_gate(cluster.state, pod)
        cluster.add(pod)
    assert needs_gate(cluster.state, job("", "one too many"))


def test_an_autoscaler_sees_some_pods_of_each_kind():
    cluster = submit(with_backlog(), jobs("q", "elsewhere", 20, **on("b")))
    assert sum(uid.startswith("elsewhere") for uid in through(cluster)) == 8


def test_an_autoscaler_sees_more_once_it_has_added_nodes_but_not_once_it_has_replaced_them():
    cluster = with_backlog(a_node("worn", 0))
    cluster.add(a_node("b"))
    remove_node(cluster.state, "worn")
    assert len(through(cluster.run())) == 10

    cluster.add(a_node("c"))

    assert len(through(cluster.run())) == 8 + 16


def test_a_standby_stops_counting_a_node_as_new():
    cluster = with_backlog()
    cluster.add(a_node("b", 0))
    assert not needs_gate(cluster.state, job("q", "soon"))

    run_standby_cycle(cluster.state, cluster.now + 1000)

    assert needs_gate(cluster.state, job("q", "late"))


def test_a_gang_behind_the_backlog_is_ungated_whole_or_not_at_all():
    cluster = submit(with_backlog(), gang("q", "alike", 3) + gang("q", "other", 12, 8))
    seen = {uid.partition("-")[0] for uid in through(cluster)}
    assert seen == {"p", "other"}
    assert len(through(cluster)) == 10 + 12


def test_pods_behind_the_backlog_reclaim_all_the_same():
    cluster = with_backlog(a_queue("q", 0), a_queue("owner", 8))
    submit(cluster, jobs("owner", "mine", 8)).run()
    assert cluster.gpus() == {"owner": 8}


def test_with_a_full_backlog_one_attempt_speaks_for_the_gated_pods_of_every_queue(monkeypatch):
    teams = [f"team-{n}" for n in range(20)]
    cluster = with_backlog(*map(a_queue, teams))
    submit(cluster, [job(team, team) for team in teams])
    attempts, place = [], cluster.state.planner.place
    monkeypatch.setattr(cluster.state.planner, "place", lambda *a: attempts.append(1) or place(*a))

    cluster.state.scheduling_queue.activate_all()
    allocate(cluster.state, cluster.now)

    assert len(attempts) == 1


def test_a_sharer_that_the_webhook_has_yet_to_wire_is_of_the_same_kind_as_those_that_wait():
    def sharer(name, *, is_wired):
        pod = a_sharer(name, 0.5)
        return replace(pod, shape=replace(pod.shape, can_be_limited=is_wired))

    cluster = FakeCluster(*(sharer(f"p{n}", is_wired=True) for n in range(10)), ungated_backlog=10)
    assert needs_gate(cluster.state, sharer("new", is_wired=False))


def test_an_explanation_names_the_backlog():
    cluster = with_backlog()
    assert "longer than ungatedBacklog" in cluster.explain(cluster.pods["p-59"]).summary
