"""A rule that depends on other pods holds in gangs, for holds and in preemption alike."""

from typing import NamedTuple

import pytest

from extender.model.refusal import Refusal
from tests.support.builders import a_node, anti_affinity
from tests.support.engine import EngineHarness
from tests.support.fake_cluster import FakeCluster, gang, job, jobs


class Limit(NamedTuple):
    details: dict
    """Arguments of `job` for a pod that the rule concerns."""
    per_node: int
    refusal: Refusal


LIMITS = {
    "a host port": Limit({"port": 80}, 1, Refusal.PORT_TAKEN),
    "CPU": Limit({"cpu": "30"}, 2, Refusal.NOT_ENOUGH_CPU),
    "anti-affinity": Limit(
        {"labels": {"app": "db"}, "affinity": anti_affinity(app="db")}, 1, Refusal.ANTI_AFFINITY
    ),
}
pytestmark = pytest.mark.parametrize("limit", LIMITS.values(), ids=LIMITS)


def filling(node, limit):
    return jobs("", "old", limit.per_node, on=node, **limit.details)


def test_a_full_node_is_refused(limit):
    harness = EngineHarness(a_node("a"), *filling("a", limit))

    assert harness.filter(job("", "new", **limit.details)).counts == {limit.refusal: 1}


def test_the_planner_counts_how_many_pods_each_node_takes(limit):
    harness = EngineHarness(a_node("a"), a_node("b"), *filling("b", limit))
    key = harness.state.planner.key_of(job("", "new", **limit.details))

    room = harness.state.planner.room(key, harness.offer().rows)

    assert room.places.tolist() == [limit.per_node, 0]


def test_a_hold_moves_when_other_pods_fill_its_node(limit):
    harness = EngineHarness(a_node("a"), a_node("b"), *gang("", "new", 2, **limit.details))
    harness.tick()
    assert "a" in harness.holds.values()

    harness.add(a_node("c"), *filling("a", limit))
    harness.tick(1)

    assert len(harness.holds) == 2
    assert "a" not in harness.holds.values()


def test_only_a_pod_in_the_way_is_preempted(limit):
    bystander = job("", "bystander", on="a", age=1)
    urgent = job("", "new", priority=1, **limit.details)

    cluster = FakeCluster(a_node("a"), bystander, *filling("a", limit), urgent).run()

    [victim] = cluster.victims()
    assert victim.startswith("old")
    assert "new" in cluster.running()
