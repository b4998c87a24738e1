from collections import Counter

import pytest
from msgspec.structs import replace

from extender.engine import events, gate
from extender.engine.actions import Bind, Report, Wake
from extender.model.refusal import Refusal
from tests.builders import SPREAD, a_gang, a_node, a_pod, paired, pcie
from tests.engine.stage import Stage

FIRST, SECOND = JOB = a_gang("job", 2, gpus=4)


def planned(*others):
    stage = Stage(pcie("a"), pcie("b"), *JOB, *others)
    stage.tick()
    assert stage.holds == {"job-0": "a", "job-1": "b"}
    return stage


def test_a_gang_holds_nothing_until_every_member_is_here():
    stage = Stage(pcie("a"), pcie("b"), FIRST)

    assert (stage.filter(FIRST).counts, stage.holds) == ({Refusal.GANG_INCOMPLETE: 2}, {})
    assert stage.filter(SECOND).passed == ["b"]
    assert stage.woken() == {"job-0"}


def test_a_gang_that_does_not_fit_holds_nothing_and_starts_when_room_appears():
    stage = Stage(pcie("a"), pcie("b"), a_pod("running", on="b"), *JOB)
    for member in JOB:
        assert stage.filter(member).counts == {Refusal.GANG_DOES_NOT_FIT: 2}
    assert stage.holds == {}
    assert "room for 1 of the 2 members with 4 GPUs" in stage.explain(FIRST).summary

    stage.delete("running")
    stage.tick()

    assert stage.woken() == set(stage.holds) == {"job-0", "job-1"}


def test_a_large_gang_is_nominated_and_survives_an_offer_of_a_stale_nomination():
    members = a_gang("job", 64)
    stage = Stage(*(a_node(name) for name in "abcdefgh"), *members)
    stage.tick()
    assert {wake.pod.uid: wake.node for wake in stage.take(Wake)} == stage.holds

    assert stage.filter(members[0], ["h"]).passed == []
    assert stage.filter(members[0]).passed == ["a"]
    stage.tick(stage.engine.config.grace_seconds)
    assert len(stage.holds) == 64


def test_no_binding_is_written_until_the_last_member_arrives():
    stage = planned()

    stage.arrive(FIRST)
    assert stage.engine.outbox == []
    stage.arrive(SECOND)
    assert set(stage.write_bindings()) == {"job-0", "job-1"}
    assert stage.answers() == {"job-0": "", "job-1": ""}


def test_a_member_whose_caller_hung_up_must_arrive_again():
    stage = planned()
    stage.arrive(FIRST)

    gate.withdraw(stage.engine, FIRST.uid)
    stage.arrive(SECOND)
    assert stage.take(Bind) == []
    stage.arrive(FIRST)
    assert len(stage.write_bindings()) == 2


UPSETS = {
    "the waiting member is deleted": lambda stage: stage.delete("job-0"),
    "the other member is deleted": lambda stage: stage.delete("job-1"),
    "a node is lost": lambda stage: events.remove_node(stage.engine, "b"),
    "a node is cordoned": lambda stage: stage.add(pcie("b", unschedulable=True)),
    "another scheduler takes a GPU": lambda stage: stage.add(a_pod("stranger", on="b")),
    "the other member never comes": lambda stage: stage.tick(30),
}


@pytest.mark.parametrize("upset", UPSETS.values(), ids=UPSETS.keys())
def test_an_upset_fails_the_waiting_bind_and_releases_every_hold(upset):
    stage = planned()
    stage.arrive(FIRST)

    upset(stage)
    stage.tick()

    assert stage.answers()["job-0"]
    assert (stage.holds, stage.take(Bind)) == ({}, [])


def test_a_gang_is_planned_again_elsewhere_when_its_gpus_are_taken():
    stage = planned(pcie("c"))

    stage.add(a_pod("stranger", on="b"))
    stage.tick()

    assert stage.holds == {"job-0": "a", "job-1": "c"}


def test_a_gang_that_lets_its_holds_expire_is_backed_off_for_longer_each_time():
    stage = planned()

    for seconds in (2, 4):
        stage.tick(30)
        stage.tick(seconds - 0.5)
        assert stage.filter(FIRST).counts == {Refusal.BACKED_OFF: 2}
        stage.tick(0.5)
        assert len(stage.holds) == 2


def test_the_member_that_never_came_is_told_that_the_holds_expired():
    stage = planned()
    stage.arrive(FIRST)

    stage.tick(30)

    assert [(each.subject, each.reason) for each in stage.take(Report)] == [(SECOND, "HoldExpired")]


def test_a_gang_that_comes_straight_to_bind_is_planned():
    members = a_gang("job", 2)
    stage = Stage(pcie("a"), *members)
    assert not stage.engine.index.holds

    for member in members:
        stage.arrive(member, "a")

    assert len(stage.write_bindings()) == 2


def test_a_gang_submitted_again_does_not_inherit_the_back_off():
    stage = planned()
    stage.tick(30)
    stage.delete("job-0", "job-1")

    stage.add(*(replace(member, uid=f"new-{member.uid}") for member in JOB))
    stage.tick()

    assert len(stage.holds) == 2


def test_a_slow_gang_keeps_its_holds_while_members_come_but_not_past_the_bind_timeout():
    members = a_gang("slow", 8)
    stage = Stage(a_node("a"), *members)
    stage.tick()

    for member in members[:4]:
        assert len(stage.holds) == 8
        stage.arrive(member)
        stage.tick(25)

    assert set(stage.answers().values()) == {"the gang did not gather within bindTimeoutSeconds"}


def test_a_member_moves_to_an_offered_node_when_its_own_is_withheld():
    stage = planned(pcie("c"))

    assert stage.filter(SECOND, ["c"]).passed == ["c"]
    assert stage.holds == {"job-0": "a", "job-1": "c"}


def test_a_withheld_node_is_put_down_to_lag_until_the_grace_is_over():
    stage = planned(pcie("small", 2))

    assert (stage.filter(SECOND, ["small"]).passed, len(stage.holds)) == ([], 2)
    stage.tick(stage.engine.config.grace_seconds)
    assert stage.woken() == {"job-1"}
    stage.filter(SECOND, ["small"])
    stage.tick(stage.engine.config.backoff_seconds)
    assert stage.holds == {}


def test_misses_that_end_do_not_add_up():
    stage = planned(pcie("small", 2))

    for member in (FIRST, SECOND, FIRST):
        assert stage.filter(member, ["small"]).passed == []
        assert stage.filter(member).passed
        stage.tick(stage.engine.config.grace_seconds)

    assert len(stage.holds) == 2


def test_a_node_that_is_offered_again_is_no_longer_avoided():
    stage = planned(pcie("small", 2))
    for _ in range(2):
        stage.filter(SECOND, ["small"])
        stage.tick(2)
    assert stage.holds == {}

    stage.filter(FIRST)

    assert stage.filter(SECOND).passed == ["b"]


def test_members_that_look_alike_but_are_offered_each_others_nodes_swap():
    stage = planned()

    for _ in range(2):
        stage.filter(FIRST, ["b"])
        stage.filter(SECOND, ["a"])
        stage.tick(2)

    assert stage.holds == {"job-0": "b", "job-1": "a"}


def test_members_tied_to_each_others_nodes_by_their_volumes_swap():
    first, second = (replace(member, volume_claims=(member.name,)) for member in JOB)
    stage = Stage(pcie("a"), pcie("b"), first, second)

    for _ in range(3):
        stage.filter(first, ["b"])
        stage.tick(2)

    assert stage.holds == {"job-0": "b", "job-1": "a"}


@pytest.mark.parametrize(("priority", "holder"), [(0, "job"), (1, "rival")])
def test_only_a_higher_priority_revokes_a_plan(priority, holder):
    stage = planned()
    stage.arrive(FIRST)

    stage.add(*a_gang("rival", 2, gpus=4, priority=priority))
    stage.tick()

    assert set(stage.holds) == {f"{holder}-0", f"{holder}-1"}
    assert bool(stage.answers()) == (holder == "rival")


def test_a_plan_that_is_not_in_the_way_is_not_revoked():
    stage = Stage(pcie("a"), pcie("b"), *a_gang("x", 2, gpus=2), *a_gang("y", 2, gpus=2))
    stage.tick()

    stage.add(*a_gang("urgent", 2, gpus=2, priority=1))
    stage.tick()

    assert set(stage.holds) == {"urgent-0", "urgent-1", "y-0", "y-1"}


def test_holds_are_not_lifted_for_a_pod_that_would_not_fit_without_them():
    stage = planned()
    version = stage.engine.index.table.version

    stage.add(*a_gang("too-big", 3, gpus=4, priority=1))
    stage.tick()

    assert stage.engine.index.table.version == version


def test_a_gang_that_is_binding_is_past_revoking():
    stage = planned()
    stage.arrive(FIRST)
    stage.arrive(SECOND)

    stage.add(*a_gang("rival", 2, gpus=4, priority=1))
    stage.tick()

    assert set(stage.holds) == {"job-0", "job-1"}


def test_members_beyond_the_size_start_alone_after_the_gang():
    extra = a_pod("job-2", 4, gang=("job", 2))
    stage = planned(pcie("c"), extra)
    assert stage.filter(extra).passed == []

    stage.arrive(FIRST)
    stage.arrive(SECOND)
    stage.write_bindings()
    stage.tick()

    assert (stage.holds, stage.woken()) == ({"job-2": "c"}, {"job-2"})


def test_members_that_disagree_on_the_size_are_told_so():
    stage = Stage(pcie("a"), pcie("b"), FIRST, a_pod("odd", gang=("job", 3)))

    assert (
        stage.filter(FIRST).refused["a"] == "berth: gang members disagree on the gang size: 2 or 3"
    )


@pytest.mark.parametrize(
    "second",
    [replace(SECOND, gated=True), replace(SECOND, fault="bad")],
    ids=["gated", "faulty"],
)
def test_a_member_that_cannot_start_does_not_count(second):
    stage = Stage(pcie("a"), pcie("b"), FIRST, second)

    assert stage.filter(FIRST).counts == {Refusal.GANG_INCOMPLETE: 2}


def test_another_schedulers_gang_is_planned_only_once_a_member_comes_to_filter():
    members = a_gang("job", 2, schedulerName="default-scheduler")
    stage = Stage(pcie("a"), *members)

    stage.tick()
    assert stage.holds == {}
    assert stage.filter(members[0]).passed == ["a"]


LAYOUTS = {
    "packs": (a_gang("g", 4, 2), [pcie("a"), pcie("b"), pcie("c")], {"a": 2, "b": 2}),
    "spreads": (
        a_gang("g", 3, annotations=SPREAD),
        [pcie(n) for n in "abc"],
        dict.fromkeys("abc", 1),
    ),
    "linked pairs only": (a_gang("g", 2, 2, nvlink="required"), [pcie("a"), paired("b")], {"b": 2}),
    "a choosy member gets its only node": (
        [a_pod("big", 4, gang=("g", 2)), a_pod("choosy", gang=("g", 2), nodeSelector={"x": "y"})],
        [pcie("a", labels={"x": "y"}), pcie("b")],
        {"a": 1, "b": 1},
    ),
    "a launcher keeps off the GPUs": (
        [a_pod("worker", gang=("g", 2)), a_pod("launcher", 0, gang=("g", 2))],
        [pcie("a"), a_node("cpu", 0)],
        {"a": 1, "cpu": 1},
    ),
}


@pytest.mark.parametrize(("members", "nodes", "expected"), LAYOUTS.values(), ids=LAYOUTS.keys())
def test_layouts(members, nodes, expected):
    stage = Stage(*nodes, *members)

    stage.tick()

    assert Counter(stage.holds.values()) == expected
