"""Gangs of which some members are bound or have finished."""

import pytest
from msgspec.structs import replace

from extender.engine.verbs import bind as gate
from extender.model.pod import PodPhase
from extender.model.refusal import Refusal
from extender.state.actions import Bind
from tests.support.builders import a_gang, a_pod, pcie
from tests.support.engine import EngineHarness

FIRST, SECOND = JOB = a_gang("job", 2, gpus=4)


def being_bound():
    harness = EngineHarness(pcie("a"), pcie("b"), *JOB)
    harness.tick()
    harness.bind(FIRST)
    harness.bind(SECOND)
    harness.take(Bind)
    return harness


def fail(harness, member):
    gate.bind_failed(harness.state, member.uid, "refused", harness.now, penalize=True)


@pytest.mark.parametrize("seen_first", [True, False])
def test_a_member_whose_write_failed_keeps_its_node_and_completes_the_gang(seen_first):
    harness = being_bound()
    if seen_first:
        harness.add(replace(FIRST, node="a"))
    fail(harness, SECOND)
    harness.add(replace(FIRST, node="a"))

    assert not harness.filter(a_pod("bystander")).any_passed
    assert harness.filter(SECOND).counts == {Refusal.BACKED_OFF: 2}
    harness.tick(harness.state.config.backoff_seconds)
    assert harness.woken() == {"job-1"}
    harness.bind(SECOND, harness.filter(SECOND).passed[0])
    assert set(harness.write_bindings()) == {"job-1"}


def test_when_every_write_fails_the_gang_holds_nothing():
    harness = being_bound()

    fail(harness, FIRST)
    fail(harness, SECOND)

    assert harness.holds == {}


def test_a_surplus_member_does_not_start_alone_once_the_others_are_gone():
    extra = a_pod("extra", gang=("job", 2))
    harness = EngineHarness(
        pcie("a"), pcie("b"), pcie("c"), *(replace(each, node="a") for each in JOB)
    )
    node = harness.filter(extra).passed[0]

    harness.delete("job-0", "job-1")
    harness.bind(extra, node)

    assert harness.answers() == {"extra": Refusal.GANG_INCOMPLETE.text}


def member(name, **fields):
    return replace(a_pod(name, gang=("job", 3)), **fields)


def succeeded(name, **fields):
    return member(name, node="a", phase=PodPhase.SUCCEEDED, **fields)


RUNNING = member("running", node="a", controller="this", created=1200)
RUNS = {
    "its own controller's": ([RUNNING, succeeded("x", controller="this")], True),
    "the last retry": ([succeeded(name, controller="this") for name in "xy"], True),
    "a launcher that ended meanwhile": ([RUNNING, succeeded("x", finished=1205)], True),
    "an earlier run": ([RUNNING, succeeded("x", controller="that", finished=1100)], False),
    "an earlier run, alone": ([succeeded(name, finished=1100) for name in "xy"], False),
}


@pytest.mark.parametrize(("others", "starts"), RUNS.values(), ids=RUNS.keys())
def test_succeeded_members_count_only_for_their_own_run(others, starts):
    replacement = member("replacement", controller="this")

    assert bool(EngineHarness(pcie("a"), *others).filter(replacement).passed) == starts


def test_succeeded_members_do_not_make_running_ones_spare():
    done = [replace(each, uid=f"old-{each.uid}", phase=PodPhase.SUCCEEDED) for each in JOB]
    pods = [
        replace(pod, node=node, controller="same")
        for pod, node in zip([*done, *JOB], "abab", strict=True)
    ]
    harness = EngineHarness(pcie("a"), pcie("b"), *pods)

    assert harness.preempt(a_pod("urgent", 4, priority=9), a=["job-0"]) == {}
