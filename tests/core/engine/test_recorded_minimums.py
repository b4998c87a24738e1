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
    cluster.add(a_node(cluster.pods["run-0"].node, unschedulable=True))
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


def test_a_service_that_was_down_to_one_replica_keeps_it_when_it_is_scaled_up():
    cluster = service(3)
    cluster.delete("run-1", "run-2")
    cluster.add(replace(cluster.pods["run-0"], gang=None))
    cluster.run(3).add(*(a_node(name, unschedulable=True) for name in "abcd"))

    scale(cluster, 3)

    assert restarted(cluster).run(300, step=10).running().keys() == {"run-0"}


def test_a_gang_that_has_grown_gets_back_each_member_that_it_loses():
    cluster = service(2)
    scale(cluster, 3)

    for uid in ("run-1", "run-0"):
        lost = cluster.pods[uid]
        cluster.delete(uid)
        cluster.replace_pod(lost)
        assert len(cluster.run(120, step=10).running()) == 2

    assert not cluster.victims()


def roles(recorded, stated, running, late=""):
    """A gang's running members. A minimum is `(pods, groups)` of the gang, and pods by role."""
    (was, was_by_role), (now, by_role) = recorded, stated
    return [
        replace(
            job("", f"{role}-{number}", 1, on="a"),
            gang=Membership(
                "default/run",
                (GroupSpec("default/run", *now), GroupSpec(role, by_role[role], late=role == late)),
            ),
            recorded_minimums=(MinAvailable(*was), MinAvailable(was_by_role[role], 0)),
        )
        for role, count in running.items()
        for number in range(count)
    ]


EDITS = {
    "one role grows, and another shrinks": (
        roles(((3, 2), {"a": 2, "b": 1}), ((5, 2), {"a": 1, "b": 4}), {"a": 1, "b": 1}),
        False,
    ),
    "one role grows, and another is removed": (
        roles(((3, 2), {"a": 1, "b": 2}), ((5, 1), {"b": 5}), {"b": 2}),
        False,
    ),
    "workers become elastic, under a higher total": (
        roles(((3, 2), {"m": 1, "w": 2}), ((4, 1), {"m": 1, "w": 0}), {"m": 1, "w": 2}),
        False,
    ),
    "a later stage grows": (
        roles(((1, 1), {"a": 1, "b": 2}), ((1, 1), {"a": 1, "b": 3}), {"a": 1, "b": 2}, late="b"),
        False,
    ),
    "the master is lost, and elastic workers get a minimum": (
        roles(((3, 1), {"m": 1, "w": 0}), ((5, 2), {"m": 1, "w": 4}), {"w": 3}),
        True,
    ),
    "one role grows, and another loses a member": (
        roles(((3, 2), {"a": 2, "b": 1}), ((6, 2), {"a": 2, "b": 4}), {"a": 1, "b": 1}),
        True,
    ),
}


@pytest.mark.parametrize(("members", "is_evicted"), EDITS.values(), ids=EDITS.keys())
def test_an_edit_of_roles_is_told_from_a_loss(members, is_evicted):
    cluster = FakeCluster(a_node("a"), *members)

    assert bool(cluster.run(120, step=10).victims()) is is_evicted


def test_one_wrong_record_evicts_nothing():
    first, second, third = gang("", "run", ["a", "b", ""], 8)
    records = ((first, 2), (second, 99))
    members = [replace(pod, recorded_minimums=(MinAvailable(n, 0),)) for pod, n in records]

    assert not FakeCluster(a_node("a"), a_node("b"), *members, third).run(300, step=10).victims()
