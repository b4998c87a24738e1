"""What a Queue is charged for a pod that is overdue, or that is resized in place."""

import pytest
from msgspec.structs import replace

from extender.engine import events
from extender.model.refusal import Refusal
from extender.queues.status import QueueStatuses
from extender.views.queues import QueuesView
from tests.support.builders import a_node, a_queue
from tests.support.engine import EngineHarness
from tests.support.fake_cluster import START, FakeCluster, job

DEAD = a_node("a", taints=[{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}])


def status(harness, name="team"):
    return QueueStatuses(harness.state.fair_share).of(name)


def stuck(node, *, terminating=True):
    """A pod on node `a` that has its Queue's whole limit, and another that waits for that."""
    old, new = job("team", "old", 8, on="a", priority=100), job("team", "new", 8, priority=100)
    harness = EngineHarness(node, a_node("b"), a_queue("team", 8, 8))
    harness.add(replace(old, terminating=True, gone_by=1030) if terminating else old)
    harness.add(new)
    assert not harness.filter(new).any_passed
    return harness


def test_an_overdue_pod_on_a_dead_node_stops_counting_with_no_event():
    harness = stuck(DEAD)
    harness.wait(30)
    assert (status(harness).allocated["gpu"], harness.woken()) == (8000, set())

    harness.wait(2)

    assert (status(harness).allocated["gpu"], harness.woken()) == (0, {"new"})
    assert harness.holds == {"new": "b"}
    assert "counts against no Queue" in harness.diagnose(harness.state.store.pods["old"]).notes[0]


def test_a_job_that_holds_room_until_it_is_gone_waits_no_longer():
    cluster = FakeCluster(DEAD, a_node("b"), a_queue("team", 8, 8), job("team", "new", 8))
    cluster.add(replace(job("team", "old", 8, on="a"), terminating=True, gone_by=START + 5))
    cluster.tick(1)
    cluster.filter(cluster.pods["new"])
    cluster.tick(1)
    assert cluster.diagnose(cluster.pods["new"]).cause is Refusal.VICTIMS_LEAVING

    cluster.wait(5)

    assert cluster.filter(cluster.pods["new"]).passed == ["b"]


@pytest.mark.parametrize(("node", "terminating"), [(a_node("a"), True), (DEAD, False)])
def test_a_pod_counts_while_its_node_lives_or_nobody_has_deleted_it(node, terminating):
    harness = stuck(node, terminating=terminating)

    harness.tick(600)

    assert harness.diagnose(harness.state.store.pods["new"]).cause is Refusal.OVER_LIMIT


@pytest.mark.parametrize(
    "die", [lambda each: each.add(DEAD), lambda each: events.remove_node(each.state, "a")]
)
def test_the_charge_follows_the_node(die):
    harness = stuck(a_node("a"))
    harness.delete("new")
    harness.tick(600)

    die(harness)
    harness.tick(1)
    assert status(harness).allocated["gpu"] == 0
    harness.add(a_node("a"))
    harness.tick(1)
    assert status(harness).allocated["gpu"] == 8000


def cpus(quota=None, limit=None, name="team", **spec):
    terms = {"quotas": {"cpu": quota} if quota else {}, "limits": {"cpu": limit} if limit else {}}
    return a_queue(name, **terms, **spec)


RESIZES = {
    "up to the limit": ([cpus(limit="4")], {"cpu": "3"}, None),
    "past it": ([cpus(limit="4")], {"cpu": "4"}, ("team", "OverLimit")),
    "past a parent's": (
        [cpus(limit="4", name="org"), cpus(parent="org")],
        {"cpu": "4"},
        ("org", "OverLimit"),
    ),
    "a borrower past the quota": ([cpus(quota="4")], {"cpu": "32"}, None),
    "a service past the quota": (
        [cpus(quota="4")],
        {"cpu": "5", "priority": 100},
        ("team", "OverQuota"),
    ),
}


@pytest.mark.parametrize(("queues", "after", "expected"), RESIZES.values(), ids=RESIZES)
def test_a_resize_past_a_limit_is_refused_or_else_reported(queues, after, expected):
    before, resized = (
        job("team", "p", 0, on="a", **each) for each in (after | {"cpu": "2"}, after)
    )
    harness = EngineHarness(a_node("a"), *queues, before, job("team", "beside", 0, on="a"))

    refusal = QueuesView(harness.state).resize_refusal(resized)
    harness.add(resized)

    over = [(each.name, status(harness, each.name).over_limit) for each in queues]
    assert [(name, each.reason) for name, each in over if each] == ([expected] if expected else [])
    told = {"p": f"it was resized in place, and is now {refusal.full_text}"} if expected else {}
    assert (harness.event_messages("ResizedPastLimit"), bool(refusal)) == (told, bool(expected))


def test_a_pod_may_shrink_in_a_queue_that_is_past_its_limit():
    harness = EngineHarness(a_node("a"), cpus(limit="4"), job("team", "p", 0, on="a", cpu="32"))

    assert QueuesView(harness.state).resize_refusal(job("team", "p", 0, on="a", cpu="16")) is None
    assert status(harness).over_limit.message == "its pods have more CPU than its limit of 4"
