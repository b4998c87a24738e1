"""Pods that wait at Berth's scheduling gate."""

import pytest
from msgspec.structs import replace

from extender.engine.allocate.scheduling_gate import needs_gate
from tests.support.builders import a_node, a_queue, within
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
