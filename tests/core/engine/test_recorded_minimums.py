"""A raised minimum is told from a lost member, by a Berth that has just started too."""

import pytest
from msgspec.structs import replace

from extender.model.gang import GroupSpec, Membership, MinAvailable
from extender.state.actions import RecordMinimums
from tests.support.builders import a_node
from tests.support.fake_cluster import FakeCluster, gang, job


def scale(cluster, size):
    """Do what a controller and the grouper do when the workload gets this many replicas."""
    wanted = {each.uid: each for each in gang("", "run", size, 8)}
    cluster.delete(*(cluster.pods.keys() - wanted.keys()))
    cluster.add(
        *(replace(cluster.pods.get(uid, new), gang=new.gang) for uid, new in wanted.items())
    )
    cluster.run(3)


def restarted(cluster):
    return FakeCluster(*cluster.state.index.nodes.values(), *cluster.pods.values())


def service(*sizes):
    """A gang that had each size on four nodes, and whose idle nodes were then removed."""
    cluster = FakeCluster(*map(a_node, "abcd"))
    for size in sizes:
        scale(cluster, size)
    idle = set("abcd") - set(cluster.running().values())
    cluster.add(*(a_node(name, unschedulable=True) for name in idle))
    return cluster


@pytest.mark.parametrize("restart", [lambda cluster: cluster, restarted])
@pytest.mark.parametrize("sizes", [(2,), (4, 2), (2, 3), (2, 4, 3)])
def test_a_gang_that_has_only_grown_is_left_running_until_it_loses_a_member(sizes, restart):
    cluster = service(*sizes)
    scale(cluster, 4)
    cluster = restart(cluster)

    assert len(cluster.run(300, step=10).running()) == sizes[-1]
    assert not cluster.victims()
    cluster.delete("run-0")
    assert set(cluster.run(100, step=10).victims().values()) == {"GangBelowMinimum"}


def test_a_gang_that_falls_back_to_an_earlier_size_has_lost_members():
    cluster = service(2, 4)
    cluster.add(*(a_node(cluster.pods[uid].node, unschedulable=True) for uid in ("run-2", "run-3")))
    cluster.delete("run-2", "run-3")

    assert restarted(cluster).run(120, step=10).victims().keys() == {"run-0", "run-1"}


def test_a_gang_without_a_record_is_left_running_and_gets_one_once_it_is_whole():
    members = [replace(each, recorded_minimums=()) for each in gang("", "run", ["a", "b", ""], 8)]
    cluster = FakeCluster(a_node("a"), a_node("b"), *members)
    assert not cluster.run(300, step=10).victims()

    cluster.add(a_node("c"))

    assert {each.recorded_minimums for each in cluster.run(3).pods.values()} == {((3, 0),)}


def test_spare_workers_do_not_stand_in_for_a_lost_head():
    def member(name, node, role, least, recorded):
        groups = (GroupSpec("default/run", 0, 2), GroupSpec(role, least))
        record = (MinAvailable(0, 2), MinAvailable(recorded, 0))
        pod = job("", name, 8, on=node)
        return replace(pod, gang=Membership("default/run", groups), recorded_minimums=record)

    workers = [member(f"worker-{node}", node, "workers", 8, 1) for node in "bcd"]
    cluster = FakeCluster(*map(a_node, "abcd"), member("head", "a", "head", 1, 1), *workers)
    assert not cluster.run(300, step=10).victims()

    cluster.delete("head")

    assert cluster.run(120, step=10).victims().keys() == {each.uid for each in workers}


def test_a_record_that_is_not_written_is_asked_for_again_after_a_while():
    members = [replace(each, recorded_minimums=()) for each in gang("", "run", ["a", "b"], 8)]
    cluster = FakeCluster(a_node("a"), a_node("b"), *members)

    cluster.wait(20)
    assert len(cluster.take(RecordMinimums)) == 2
    cluster.wait(20)
    assert len(cluster.take(RecordMinimums)) == 2
