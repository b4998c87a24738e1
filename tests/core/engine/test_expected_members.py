"""Room for members that are yet to be created: a lost one, a restart's, and a later stage's."""

import pytest
from msgspec.structs import replace

from extender.engine import events
from extender.engine.allocate.expected_members import workload_gone
from extender.model.pod import PodPhase
from tests.support.builders import a_node, a_queue
from tests.support.fake_cluster import FakeCluster, budget, gang, job, jobs, staged

FIXED = {"traits": {"movable": False}}


def training(*others, queue="prod", **details):
    """A gang runs on a, b and c. Pods of another Queue want any room that there is."""
    members = [
        replace(each, controller="run") for each in gang(queue, "run", [*"abc"], 8, **details)
    ]
    nodes = [a_node(name) for name in "abcd"]
    queues = [a_queue("prod", 24), a_queue("lab", minRuntime="10m"), a_queue("none", priority=200)]
    cluster = FakeCluster(*nodes, *queues, *members, *others, *jobs("lab", "more", 4, 8, age=999))
    return cluster.run(2), members


def lose_node(cluster, member):
    cluster.add(a_node(member.node, unschedulable=True))
    cluster.delete(member.uid)


def members_running(cluster):
    return sorted(node for uid, node in cluster.running().items() if uid.startswith("run"))


def notes(cluster, uid):
    return " ".join(cluster.diagnose(cluster.pods[uid]).notes)


@pytest.mark.parametrize("queue", ["prod", "none"])
@pytest.mark.parametrize("how", ["deleted", "failed"])
def test_a_lost_members_room_waits_for_its_replacement(queue, how):
    cluster, members = training(queue=queue)

    if how == "deleted":
        cluster.delete("run-2")
    else:
        cluster.add(replace(members[2], phase=PodPhase.FAILED))
    assert "room is kept on c for 1 pod" in notes(cluster.run(10), "run-0")
    cluster.replace_pod(members[2])

    assert cluster.run(2).running()["run-2'"] == "c"
    assert (cluster.log, cluster.state.reservations.for_members) == ([], {})


@pytest.mark.parametrize("is_created_first", [True, False])
def test_a_member_that_lost_its_node_has_first_claim_on_any_other(is_created_first):
    cluster, members = training(job("lab", "borrower", 8, on="d", age=0, **FIXED), queue="none")
    lose_node(cluster, members[2])

    steps = [lambda: cluster.delete("borrower"), lambda: cluster.replace_pod(members[2])]
    for step in reversed(steps) if is_created_first else steps:
        step()
        cluster.run(3)

    assert members_running(cluster) == [*"abd"]


def test_the_gang_is_kept_until_the_borrowers_have_run_long_enough_to_be_reclaimed():
    cluster, members = training(job("lab", "borrower", 8, on="d", age=0, **FIXED))
    lose_node(cluster, members[2])
    cluster.replace_pod(members[2])

    assert cluster.run(500, step=10).log == []
    assert "room for what it lacks is on its way" in notes(cluster, "run-0")
    assert cluster.run(140, step=2).victims() == {"borrower": "Reclaimed"}
    assert members_running(cluster) == [*"abd"]


def test_a_gang_that_must_restart_is_warned_and_keeps_its_room_until_its_pods_are_back():
    cluster, members = training(job("lab", "borrower", 8, on="d", age=0, **FIXED))
    cluster.delete("run-2")

    warning = "evicts the rest of it in 41 s, and keeps their room for its restart"
    assert warning in notes(cluster.run(20), "run-0")
    cluster.wait(45)
    cluster.delete(*cluster.evicted())
    assert members_running(cluster.run(60, step=5)) == []
    for member in members:
        cluster.replace_pod(member)

    assert members_running(cluster.run(2)) == [*"abc"]


def test_so_does_one_that_its_own_controller_restarts_under_a_new_key():
    cluster, members = training()
    cluster.add(replace(members[2], phase=PodPhase.FAILED))
    cluster.delete("run-0", "run-1", "run-2")
    cluster.run(10)

    for member in members:
        cluster.replace_pod(replace(member, gang=replace(member.gang, key="second/attempt")))

    assert members_running(cluster.run(2)) == [*"abc"]


def terminate_all(cluster, members):
    cluster.add(*(replace(each, terminating=True, gone_by=cluster.unix_time) for each in members))


def delete_workload(cluster, members):
    workload_gone(cluster.state, "run")
    cluster.delete(*(each.uid for each in members))


def fail_for_good(cluster, members):
    cluster.delete(*(each.uid for each in members))
    cluster.run(24, step=2)


@pytest.mark.parametrize("end", [terminate_all, delete_workload, fail_for_good])
def test_no_room_is_kept_for_a_gang_that_is_not_coming_back(end):
    cluster, members = training()

    end(cluster, members)

    assert (len(cluster.run(3).running()), cluster.holds) == (4, {})


def test_a_job_keeps_its_room_through_its_controllers_back_off_until_it_has_failed():
    cluster, members = training()
    cluster.add(*(replace(each, gang=replace(each.gang, restart_seconds=630)) for each in members))
    cluster.delete(*(each.uid for each in members))

    assert len(cluster.run(600, step=20).running()) == 1
    workload_gone(cluster.state, "run")
    assert len(cluster.run(2).running()) == 4


NEVER_STALE = {"annotations": {"kai.scheduler/staleness-grace-period": "-1s"}}


def test_room_is_not_kept_for_ever_for_a_member_that_is_never_replaced():
    cluster, _ = training(**NEVER_STALE)
    cluster.delete("run-2")

    assert len(cluster.run(100, step=10).running()) == 3
    assert len(cluster.run(40, step=10).running()) == 4
    assert "were not created in time" in cluster.event_messages("HoldExpired")["run-0"]


def test_nor_at_all_if_its_workload_has_shrunk():
    cluster, members = training(**NEVER_STALE)
    cluster.delete("run-2")

    cluster.add(
        *(replace(each, gang=replace(each.gang, may_be_too_large=True)) for each in members[:2])
    )

    assert len(cluster.run(2).running()) == 4


def test_a_restarted_berth_keeps_room_for_a_member_that_is_absent():
    members = gang("", "run", ["a", "b"], 8, size=3)
    cluster = FakeCluster(*map(a_node, "abc"), *members, job("", "other", 8))

    assert list(cluster.run(3).holds.values()) == ["c"]
    assert "other" not in cluster.running()


def test_a_borrowers_reservation_does_not_keep_out_a_guarantee():
    cluster, _ = training(queue="none")
    cluster.delete("run-2")

    cluster.add(job("prod", "owed", 8))

    assert cluster.run(2).running()["owed"] == "c"


PROTECTIONS = {
    "a budget of one": ([budget(1, app="run")], {"labels": {"app": "run"}}, "disruption budget"),
    "an annotation": ([], {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, "annotation"),
}


@pytest.mark.parametrize(("objects", "details", "words"), PROTECTIONS.values(), ids=PROTECTIONS)
def test_a_stale_gang_goes_whole_or_not_at_all_and_says_why(objects, details, words):
    cluster, _ = training(*objects, **details)
    cluster.delete("run-2")

    assert cluster.run(120, step=5).log == []
    assert words in cluster.event_messages("GangNotEvicted")["run-0"]
    assert words in notes(cluster, "run-0")


def test_leaders_start_only_with_room_for_their_workers_and_keep_it():
    groups = [staged(f"g{number}") for number in range(4)]
    cluster = FakeCluster(*map(a_node, "abcd"), *(leader for leader, _ in groups))

    assert set(cluster.run(200, step=10).running()) == {"g0-leader", "g1-leader"}
    assert "room for the 1 pod of its later stages" in notes(cluster, "g2-leader")
    cluster.add(job("", "other", 8))
    cluster.run(2).add(*groups[0][1], *groups[1][1])

    assert {uid[:2] for uid in cluster.run(2).running()} == {"g0", "g1"}
    assert (len(cluster.running()), cluster.log, cluster.planned) == (4, [], {})


def test_a_leader_reclaims_for_every_stage_at_once():
    leader, workers = staged("g", "prod", workers=2)
    borrowers = [job("lab", name, 8, on=name, **FIXED) for name in "abc"]
    cluster = FakeCluster(
        *map(a_node, "abc"), a_queue("lab"), a_queue("prod", 24), *borrowers, leader
    )

    assert set(cluster.run().victims()) == set(cluster.run(40).victims()) == {*"abc"}
    cluster.add(*workers)

    assert set(cluster.run(2).running()) == {"g-leader", "g-worker-0", "g-worker-1"}


@pytest.mark.parametrize("number", [1, 2])
def test_a_later_stages_lost_member_keeps_its_room(number):
    leader, workers = staged("g", workers=number)
    cluster = FakeCluster(*map(a_node, "abc"[: number + 1]), leader).run(2)
    cluster.add(*workers, job("", "other", 8, age=0))

    cluster.run(2).delete(workers[0].uid)

    assert "other" not in cluster.run(3).running()


def test_a_leader_that_never_gets_ready_keeps_its_workers_room_for_an_hour():
    cluster = FakeCluster(*map(a_node, "ab"), staged("g")[0]).run(2)
    cluster.add(job("", "other", 8))

    assert "other" not in cluster.run(3500, step=100).running()
    assert "other" in cluster.run(300, step=100).running()


def test_a_later_stage_counts_against_the_queues_limit():
    cluster = FakeCluster(*map(a_node, "ab"), a_queue("team", limit=8), staged("g", "team")[0])

    assert cluster.run().running() == {}


def test_the_room_of_a_later_stage_is_kept_again_after_a_restart_and_follows_its_leader():
    leader, _ = staged("g")
    cluster = FakeCluster(*map(a_node, "ab"), replace(leader, node="a"), job("", "other", 8, age=0))

    assert "other" not in cluster.run().running()
    events.remove_node(cluster.state, "b")
    cluster.run(1).add(a_node("c"))
    assert list(cluster.run(2).holds.values()) == ["c"]
    cluster.delete(leader.uid)
    assert "other" in cluster.run(2).running()
