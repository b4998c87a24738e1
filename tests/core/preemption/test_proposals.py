"""`/preempt` where there are queues and budgets."""

import pytest

from extender.engine.verbs.preempt import ProposedVictims
from tests.support.builders import a_queue
from tests.support.fake_cluster import FakeCluster, budget, job
from tests.support.preemption import FULL, ONE_NODE, X, Y, aged

PROPOSALS = {
    "its own queue's": ([X], job("x", "new", priority=1), ["a10"], True),
    "a borrower's": ([X, Y], job("y", "new", priority=1), ["a10"], True),
    "a guaranteed one": ([a_queue("x", 8), Y], job("y", "new", priority=1), ["a10"], False),
    "a guaranteed one, for no queue": (
        [a_queue("x", 8)],
        job("", "new", 0, priority=1),
        ["a10"],
        False,
    ),
    "before its delay": (
        [X],
        job("x", "new", priority=1, traits={"preemption_delay_seconds": 600}),
        ["a10"],
        False,
    ),
    "too few for its limit": ([a_queue("x", 0, 4)], job("x", "new", priority=1), ["a10"], False),
    "within its runtime": (
        [a_queue("x", minRuntime="1m")],
        job("x", "new", priority=1),
        ["a10"],
        False,
    ),
    "two under a budget of one": (
        [budget(1)],
        job("", "new", 2, priority=1),
        ["a10", "a20"],
        False,
    ),
}


@pytest.mark.parametrize(("objects", "pod", "uids", "allowed"), PROPOSALS.values(), ids=PROPOSALS)
def test_kube_schedulers_proposals_are_held_to_the_same_policy(objects, pod, uids, allowed):
    running = FULL if objects[0] != budget(1) else aged("", "a", 10, 20, gpus=4)
    cluster = FakeCluster(*ONE_NODE, *objects, *running)

    assert cluster.preempt(pod, a=ProposedVictims(tuple(uids))) == ({"a": uids} if allowed else {})
    assert set(cluster.event_messages("Preempted")) == (set(uids) if allowed else set())


def test_for_a_pod_in_a_queue_berths_own_choice_comes_before_kube_schedulers():
    cluster = FakeCluster(*ONE_NODE, X, *FULL).run(1)

    assert cluster.preempt(job("x", "new", priority=1), a=["a80"]) == {}
    assert (cluster.evicted(), cluster.holds) == ({"a10"}, {"new": "a"})
