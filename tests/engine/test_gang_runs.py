"""Gangs of which some members are bound or have finished."""

import pytest
from msgspec.structs import replace

from extender.engine import gate
from extender.engine.actions import Bind
from extender.model.pod import Phase
from extender.model.refusal import Refusal
from tests.builders import a_gang, a_pod, pcie
from tests.engine.stage import Stage

FIRST, SECOND = JOB = a_gang("job", 2, gpus=4)


def being_bound():
    stage = Stage(pcie("a"), pcie("b"), *JOB)
    stage.tick()
    stage.arrive(FIRST)
    stage.arrive(SECOND)
    stage.take(Bind)
    return stage


def fail(stage, member):
    gate.bind_failed(stage.engine, member.uid, "refused", stage.now, back_off=True)


@pytest.mark.parametrize("seen_first", [True, False])
def test_a_member_whose_write_failed_keeps_its_node_and_completes_the_gang(seen_first):
    stage = being_bound()
    if seen_first:
        stage.add(replace(FIRST, node="a"))
    fail(stage, SECOND)
    stage.add(replace(FIRST, node="a"))

    assert stage.filter(a_pod("bystander")).passed == []
    assert stage.filter(SECOND).counts == {Refusal.BACKED_OFF: 2}
    stage.tick(stage.engine.config.backoff_seconds)
    assert stage.woken() == {"job-1"}
    stage.arrive(SECOND, stage.filter(SECOND).passed[0])
    assert set(stage.write_bindings()) == {"job-1"}


def test_when_every_write_fails_the_gang_holds_nothing():
    stage = being_bound()

    fail(stage, FIRST)
    fail(stage, SECOND)

    assert stage.holds == {}


def test_a_surplus_member_does_not_start_alone_once_the_others_are_gone():
    extra = a_pod("extra", gang=("job", 2))
    stage = Stage(pcie("a"), pcie("b"), pcie("c"), *(replace(each, node="a") for each in JOB))
    node = stage.filter(extra).passed[0]

    stage.delete("job-0", "job-1")
    stage.arrive(extra, node)

    assert stage.answers() == {"extra": Refusal.GANG_INCOMPLETE.text}


def member(name, **fields):
    return replace(a_pod(name, gang=("job", 3)), **fields)


def succeeded(name, **fields):
    return member(name, node="a", phase=Phase.SUCCEEDED, **fields)


RUNNING = member("running", node="a", controller="this", created="12:00")
RUNS = {
    "its own controller's": ([RUNNING, succeeded("x", controller="this")], True),
    "the last retry": ([succeeded(name, controller="this") for name in "xy"], True),
    "a launcher that ended meanwhile": ([RUNNING, succeeded("x", finished="12:05")], True),
    "an earlier run": ([RUNNING, succeeded("x", controller="that", finished="11:00")], False),
    "an earlier run, alone": ([succeeded(name, finished="11:00") for name in "xy"], False),
}


@pytest.mark.parametrize(("others", "starts"), RUNS.values(), ids=RUNS.keys())
def test_succeeded_members_count_only_for_their_own_run(others, starts):
    replacement = member("replacement", controller="this")

    assert bool(Stage(pcie("a"), *others).filter(replacement).passed) == starts


def test_succeeded_members_do_not_make_running_ones_spare():
    done = [replace(each, uid=f"old-{each.uid}", phase=Phase.SUCCEEDED) for each in JOB]
    pods = [
        replace(pod, node=node, controller="same")
        for pod, node in zip([*done, *JOB], "abab", strict=True)
    ]
    stage = Stage(pcie("a"), pcie("b"), *pods)

    assert stage.preempt(a_pod("urgent", 4, priority=9), a=["job-0"]) == {}
