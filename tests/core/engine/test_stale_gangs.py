"""Events for waiting gangs, and the end of those that stay below their minimum."""

import pytest
from msgspec.structs import replace

from extender.engine.cycle import run_cycle
from extender.model.pod import PodPhase
from extender.state.actions import RecordEvent
from tests.support.builders import a_gang, a_node, a_pod, anti_affinity, within
from tests.support.engine import EngineHarness


def broken(**details):
    """Two of three members run, and the third is gone."""
    harness = EngineHarness(a_node("a", 3), *a_gang("job", 3, on="a", **details))
    harness.delete("job-2")
    return harness


def test_a_gang_below_its_minimum_is_evicted_after_the_grace_and_not_before():
    harness = broken()

    harness.wait(59)
    assert harness.evicted() == set()
    harness.wait(3)
    assert harness.refuse_evictions() == {"job-0", "job-1"}


def test_an_eviction_that_was_refused_is_asked_for_again_but_not_at_once():
    harness = broken(annotations={"kai.scheduler/staleness-grace-period": "0s"})

    rounds = [(harness.wait(1), harness.refuse_evictions())[1] for _ in range(31)]

    assert [bool(each) for each in rounds] == [True, *[False] * 29, True]


def succeed_and_vanish(harness):
    done = replace(a_gang("job", 3, on="a")[1], phase=PodPhase.SUCCEEDED, finished=1)
    harness.add(done)
    harness.delete(done.uid)


SPARED = {
    "its member is replaced": ({}, lambda harness: harness.schedule(a_pod("new", gang=("job", 3)))),
    "its level is mistyped": (
        {},
        lambda harness: harness.add(a_pod("new", gang=("job", 3), annotations=within("rak"))),
    ),
    "it is finishing": ({}, succeed_and_vanish),
    "another scheduler placed it": ({"schedulerName": "other"}, lambda harness: None),
    "it has opted out": (
        {"annotations": {"kai.scheduler/staleness-grace-period": "-1s"}},
        lambda harness: None,
    ),
}


@pytest.mark.parametrize(("details", "change"), SPARED.values(), ids=SPARED.keys())
def test_a_gang_is_spared_when(details, change):
    harness = broken(**details)
    harness.wait(50)

    change(harness)
    harness.wait(200)

    assert harness.evicted() == set()


def test_a_gang_that_berth_bound_for_another_scheduler_is_evicted():
    harness = broken(schedulerName="kai-scheduler", using=[0])

    harness.wait(62)

    assert harness.evicted() == {"job-0", "job-1"}


def test_a_new_pod_that_claims_a_larger_size_costs_the_others_nothing():
    harness = EngineHarness(a_node("a"), *a_gang("job", 2, on="a"), a_pod("odd", gang=("job", 9)))

    harness.wait(200)

    assert harness.evicted() == set()


def test_a_replacement_that_holds_at_the_deadline_gets_one_chance():
    harness = broken()
    harness.wait(59)
    harness.add(a_pod("new", gang=("job", 3)))

    harness.wait(20)
    assert (harness.evicted(), set(harness.holds)) == (set(), {"new"})
    harness.wait(15)
    assert harness.evicted() == {"job-0", "job-1"}


@pytest.mark.parametrize(("gone_after", "evicted_after"), [(100, 160), (1000, 360)])
def test_the_grace_runs_from_when_a_terminating_member_is_gone_or_overdue(
    gone_after, evicted_after
):
    members = a_gang("job", 2, on="a")
    harness = EngineHarness(
        a_node("a"), *members, replace(members[1], terminating=True, grace_seconds=300)
    )

    for second in range(evicted_after - 1):
        if second == gone_after:
            harness.delete("job-1")
        harness.wait(1)
    assert harness.evicted() == set()
    harness.wait(3)
    assert harness.evicted() == {"job-0"}


LACKS = {
    "with 1 GPU and a host port)": {"port": 80},
    "with 1 GPU and anti-affinity)": {"labels": {"a": "b"}, "affinity": anti_affinity(a="b")},
    "at best: node does not match the pod's node selector or affinity)": {
        "nodeSelector": {"a": "b"}
    },
    "at best: not enough free CPU)": {"cpu": "100"},
}


@pytest.mark.parametrize("ending", LACKS)
def test_the_event_names_a_lack_other_than_gpus(ending):
    harness = EngineHarness(a_node("a"), *a_gang("job", 2, **LACKS[ending]))

    harness.wait(5)

    assert [each.message.endswith(ending) for each in harness.take(RecordEvent)] == [True]


def test_the_grace_starts_again_after_the_watches_were_stale():
    harness = broken()
    harness.wait(59)

    run_cycle(harness.state, harness.now + 100, watches_live=False)
    harness.now += 100
    harness.wait(59)
    assert harness.evicted() == set()
    harness.wait(3)
    assert harness.evicted()


def test_a_waiting_gang_is_reported_once_and_again_when_what_it_lacks_changes():
    members = a_gang("job", 3, gpus=4)
    harness = EngineHarness(a_node("a"), *members[:2])

    harness.wait(60)
    harness.add(members[2])
    harness.wait(60)

    reports = harness.take(RecordEvent)
    assert {(each.subject.uid, each.series) for each in reports} == {("job-0", "default/job")}
    assert [each.message.partition("(")[2] for each in reports] == [
        "2 of 3 are here)",
        "there is room for 2 of the 3 members with 4 GPUs)",
    ]


def test_a_gang_that_gathers_quickly_is_not_reported():
    first, second = a_gang("job", 2)
    harness = EngineHarness(a_node("a"), first)

    harness.wait(1)
    harness.add(second)
    harness.wait(10)

    assert harness.take(RecordEvent) == []
