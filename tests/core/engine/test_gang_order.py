"""A gang's place in line: by its present priority, and its minimum before others' extras."""

import pytest
from msgspec.structs import replace

from tests.support.builders import a_node, a_queue
from tests.support.fake_cluster import FakeCluster, gang, job


def started_after(cluster, blocker="blocker"):
    cluster.run(2).delete(blocker)
    return {uid.partition("-")[0] for uid in cluster.run(2).running()}


@pytest.mark.parametrize("queue", ["", "team"])
@pytest.mark.parametrize(("before", "after", "first"), [(90, 1, "other"), (1, 90, "changed")])
def test_rank_follows_a_change_of_priority(queue, before, after, first):
    changed = gang(queue, "changed", 2, 4, priority=before)
    cluster = FakeCluster(a_node("a"), a_queue("team", 8), *changed)
    cluster.add(
        job(queue, "blocker", 8, on="a", priority=99), *gang(queue, "other", 2, 4, priority=50)
    )
    cluster.run(2)

    cluster.add(*(replace(cluster.pods[each.uid], priority=after) for each in changed))

    assert started_after(cluster) == {first}


@pytest.mark.parametrize("queue", ["", "team"])
def test_a_younger_gangs_minimum_goes_before_an_older_ones_extras(queue):
    elastic = gang(queue, "elastic", ["a", "a", "", "", "", ""], size=2)
    cluster = FakeCluster(a_node("a", 6), a_queue("team", 6), *elastic, *gang(queue, "young", 4))
    cluster.add(job(queue, "blocker", 4, on="a"))

    assert started_after(cluster) == {"elastic", "young"}


def test_two_gangs_share_what_is_left_beyond_their_minimums():
    one, two = (gang("", name, ["a", "a", "", "", "", ""], size=2) for name in ("one", "two"))
    cluster = FakeCluster(a_node("a"), *one, *two, job("", "blocker", 4, on="a"))

    started_after(cluster)

    assert sum(uid.startswith("one") for uid in cluster.running()) == 4
