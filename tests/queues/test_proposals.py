"""`/preempt` where there are queues and budgets."""

import pytest

from extender.engine.preempt import Victims
from tests.builders import a_queue
from tests.queues.props import FULL, ONE, X, Y, aged
from tests.queues.town import Town, budget, job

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
        job("x", "new", priority=1, tenure={"patience_seconds": 600}),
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
def test_kube_schedulers_proposals_are_held_to_the_same_law(objects, pod, uids, allowed):
    running = FULL if objects[0] != budget(1) else aged("", "a", 10, 20, gpus=4)
    town = Town(*ONE, *objects, *running)

    assert town.preempt(pod, a=Victims(tuple(uids))) == ({"a": uids} if allowed else {})
    assert set(town.reports("Preempted")) == (set(uids) if allowed else set())


def test_for_a_pod_in_a_queue_berths_own_choice_comes_before_kube_schedulers():
    town = Town(*ONE, X, *FULL).run(1)

    assert town.preempt(job("x", "new", priority=1), a=["a80"]) == {}
    assert (town.evicted(), town.holds) == ({"a10"}, {"new": "a"})
