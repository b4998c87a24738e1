"""Gangs are planned, held and bound whole, or not at all."""

from collections import Counter

import pytest
from msgspec.structs import replace

from extender.engine import events
from extender.engine.verbs import bind as gate
from extender.model.refusal import Refusal
from extender.model.volumes import ClaimRef
from extender.state.actions import Bind, RecordEvent, Wake
from tests.support.builders import SPREAD, a_gang, a_node, a_pod, paired, pcie
from tests.support.engine import EngineHarness

FIRST, SECOND = JOB = a_gang("job", 2, gpus=4)


def planned(*others):
    harness = EngineHarness(pcie("a"), pcie("b"), *JOB, *others)
    harness.tick()
    assert harness.holds == {"job-0": "a", "job-1": "b"}
    return harness


def test_a_gang_holds_nothing_until_every_member_is_here():
    harness = EngineHarness(pcie("a"), pcie("b"), FIRST)

    assert (harness.filter(FIRST).counts, harness.holds) == ({Refusal.GANG_INCOMPLETE: 2}, {})
    assert harness.filter(SECOND).passed == ["b"]
    assert harness.woken() == {"job-0"}


def test_a_gang_that_does_not_fit_holds_nothing_and_starts_when_room_appears():
    harness = EngineHarness(pcie("a"), pcie("b"), a_pod("running", on="b"), *JOB)
    for member in JOB:
        assert harness.filter(member).counts == {Refusal.GANG_DOES_NOT_FIT: 2}
    assert harness.holds == {}
    assert "room for 1 of the 2 members with 4 GPUs" in harness.explain(FIRST).summary

    harness.delete("running")
    harness.tick()

    assert harness.woken() == set(harness.holds) == {"job-0", "job-1"}


def test_a_large_gang_is_nominated_and_survives_an_offer_of_a_stale_nomination():
    members = a_gang("job", 64)
    harness = EngineHarness(*(a_node(name) for name in "abcdefgh"), *members)
    harness.tick()
    assert {wake.pod.uid: wake.node for wake in harness.take(Wake)} == harness.holds

    assert not harness.filter(members[0], ["h"]).any_passed
    assert harness.filter(members[0]).passed == ["a"]
    harness.tick(harness.state.config.scheduler_lag_seconds)
    assert len(harness.holds) == 64


def test_no_binding_is_written_until_the_last_member_arrives():
    harness = planned()

    harness.bind(FIRST)
    assert harness.state.outbox == []
    harness.bind(SECOND)
    assert set(harness.write_bindings()) == {"job-0", "job-1"}
    assert harness.answers() == {"job-0": "", "job-1": ""}


def test_a_member_whose_caller_hung_up_must_arrive_again():
    harness = planned()
    harness.bind(FIRST)

    gate.cancel_bind(harness.state, FIRST.uid)
    harness.bind(SECOND)
    assert harness.take(Bind) == []
    harness.bind(FIRST)
    assert len(harness.write_bindings()) == 2


UPSETS = {
    "the waiting member is deleted": lambda harness: harness.delete("job-0"),
    "the other member is deleted": lambda harness: harness.delete("job-1"),
    "a node is lost": lambda harness: events.remove_node(harness.state, "b"),
    "a node is cordoned": lambda harness: harness.add(pcie("b", unschedulable=True)),
    "another scheduler takes a GPU": lambda harness: harness.add(a_pod("stranger", on="b")),
    "the other member never comes": lambda harness: harness.tick(30),
}


@pytest.mark.parametrize("upset", UPSETS.values(), ids=UPSETS.keys())
def test_an_upset_fails_the_waiting_bind_and_releases_every_hold(upset):
    harness = planned()
    harness.bind(FIRST)

    upset(harness)
    harness.tick()

    assert harness.answers()["job-0"]
    assert (harness.holds, harness.take(Bind)) == ({}, [])


def test_a_gang_is_planned_again_elsewhere_when_its_gpus_are_taken():
    harness = planned(pcie("c"))

    harness.add(a_pod("stranger", on="b"))
    harness.tick()

    assert harness.holds == {"job-0": "a", "job-1": "c"}


def test_a_gang_that_lets_its_holds_expire_is_backed_off_for_longer_each_time():
    harness = planned()

    for seconds in (2, 4):
        harness.tick(30)
        harness.tick(seconds - 0.5)
        assert harness.filter(FIRST).counts == {Refusal.BACKED_OFF: 2}
        harness.tick(0.5)
        assert len(harness.holds) == 2


def test_the_member_that_never_came_is_told_that_the_holds_expired():
    harness = planned()
    harness.bind(FIRST)

    harness.tick(30)

    assert [(each.subject, each.reason) for each in harness.take(RecordEvent)] == [
        (SECOND, "HoldExpired")
    ]


def test_a_gang_that_comes_straight_to_bind_is_planned():
    members = a_gang("job", 2)
    harness = EngineHarness(pcie("a"), *members)
    assert not harness.state.index.holds

    for member in members:
        harness.bind(member, "a")

    assert len(harness.write_bindings()) == 2


def test_a_gang_submitted_again_does_not_inherit_the_back_off():
    harness = planned()
    harness.tick(30)
    harness.delete("job-0", "job-1")

    harness.add(*(replace(member, uid=f"new-{member.uid}") for member in JOB))
    harness.tick()

    assert len(harness.holds) == 2


def test_a_slow_gang_keeps_its_holds_while_members_come_but_not_past_the_bind_timeout():
    members = a_gang("slow", 8)
    harness = EngineHarness(a_node("a"), *members)
    harness.tick()

    for member in members[:4]:
        assert len(harness.holds) == 8
        harness.bind(member)
        harness.tick(25)

    assert set(harness.answers().values()) == {"the gang did not gather within bindTimeoutSeconds"}


def test_a_member_moves_to_an_offered_node_when_its_own_is_withheld():
    harness = planned(pcie("c"))

    assert harness.filter(SECOND, ["c"]).passed == ["c"]
    assert harness.holds == {"job-0": "a", "job-1": "c"}


def test_a_withheld_node_is_put_down_to_lag_until_the_grace_is_over():
    harness = planned(pcie("small", 2))

    assert (harness.filter(SECOND, ["small"]).passed, len(harness.holds)) == ([], 2)
    harness.tick(harness.state.config.scheduler_lag_seconds)
    assert harness.woken() == {"job-1"}
    harness.filter(SECOND, ["small"])
    harness.tick(harness.state.config.backoff_seconds)
    assert harness.holds == {}


def test_misses_that_end_do_not_add_up():
    harness = planned(pcie("small", 2))

    for member in (FIRST, SECOND, FIRST):
        assert not harness.filter(member, ["small"]).any_passed
        assert harness.filter(member).passed
        harness.tick(harness.state.config.scheduler_lag_seconds)

    assert len(harness.holds) == 2


def test_a_node_that_is_offered_again_is_no_longer_avoided():
    harness = planned(pcie("small", 2))
    for _ in range(2):
        harness.filter(SECOND, ["small"])
        harness.tick(2)
    assert harness.holds == {}

    harness.filter(FIRST)

    assert harness.filter(SECOND).passed == ["b"]


def test_members_that_look_alike_but_are_offered_each_others_nodes_swap():
    harness = planned()

    for _ in range(2):
        harness.filter(FIRST, ["b"])
        harness.filter(SECOND, ["a"])
        harness.tick(2)

    assert harness.holds == {"job-0": "b", "job-1": "a"}


def test_members_tied_to_each_others_nodes_by_volumes_that_berth_may_not_read_swap():
    first, second = (replace(member, volume_claims=(ClaimRef(member.key),)) for member in JOB)
    harness = EngineHarness(pcie("a"), pcie("b"), first, second)
    harness.state.index.storage.is_complete = False

    for _ in range(3):
        harness.filter(first, ["b"])
        harness.tick(2)

    assert harness.holds == {"job-0": "b", "job-1": "a"}


@pytest.mark.parametrize(("priority", "holder"), [(0, "job"), (1, "rival")])
def test_only_a_higher_priority_revokes_a_plan(priority, holder):
    harness = planned()
    harness.bind(FIRST)

    harness.add(*a_gang("rival", 2, gpus=4, priority=priority))
    harness.tick()

    assert set(harness.holds) == {f"{holder}-0", f"{holder}-1"}
    assert bool(harness.answers()) == (holder == "rival")


def test_a_plan_that_is_not_in_the_way_is_not_revoked():
    harness = EngineHarness(pcie("a"), pcie("b"), *a_gang("x", 2, gpus=2), *a_gang("y", 2, gpus=2))
    harness.tick()

    harness.add(*a_gang("urgent", 2, gpus=2, priority=1))
    harness.tick()

    assert set(harness.holds) == {"urgent-0", "urgent-1", "y-0", "y-1"}


def test_holds_are_not_lifted_for_a_pod_that_would_not_fit_without_them():
    harness = planned()
    version = harness.state.index.table.version

    harness.add(*a_gang("too-big", 3, gpus=4, priority=1))
    harness.tick()

    assert harness.state.index.table.version == version


def test_a_gang_that_is_binding_is_past_revoking():
    harness = planned()
    harness.bind(FIRST)
    harness.bind(SECOND)

    harness.add(*a_gang("rival", 2, gpus=4, priority=1))
    harness.tick()

    assert set(harness.holds) == {"job-0", "job-1"}


def test_members_beyond_the_size_start_alone_after_the_gang():
    extra = a_pod("job-2", 4, gang=("job", 2))
    harness = planned(pcie("c"), extra)
    assert not harness.filter(extra).any_passed

    harness.bind(FIRST)
    harness.bind(SECOND)
    harness.write_bindings()
    harness.tick()

    assert (harness.holds, harness.woken()) == ({"job-2": "c"}, {"job-2"})


def test_members_that_disagree_on_the_size_are_told_so():
    harness = EngineHarness(pcie("a"), pcie("b"), FIRST, a_pod("odd", gang=("job", 3)))

    assert (
        harness.filter(FIRST).refused["a"]
        == "berth: gang members disagree on the gang size: 2 or 3"
    )


@pytest.mark.parametrize(
    "second",
    [replace(SECOND, has_other_gate=True), replace(SECOND, error="bad")],
    ids=["gated", "faulty"],
)
def test_a_member_that_cannot_start_does_not_count(second):
    harness = EngineHarness(pcie("a"), pcie("b"), FIRST, second)

    assert harness.filter(FIRST).counts == {Refusal.GANG_INCOMPLETE: 2}


def test_another_schedulers_gang_is_planned_only_once_a_member_comes_to_filter():
    members = a_gang("job", 2, schedulerName="default-scheduler")
    harness = EngineHarness(pcie("a"), *members)

    harness.tick()
    assert harness.holds == {}
    assert harness.filter(members[0]).passed == ["a"]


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
    harness = EngineHarness(*nodes, *members)

    harness.tick()

    assert Counter(harness.holds.values()) == expected
