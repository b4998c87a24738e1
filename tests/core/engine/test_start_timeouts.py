"""A gang that is bound and does not come up is queued again, away from the node at fault."""

import pytest
from msgspec.structs import replace

from extender.engine import events
from extender.engine.evict.start_timeouts import note_start_event
from extender.model.pod_start import CREATING, UNREPORTED, StartEvent
from extender.state.actions import InspectStart
from tests.support.builders import a_node
from tests.support.fake_cluster import START, FakeCluster, budget, gang, job

PULLING, BAD_MOUNT = (
    StartEvent("Pulling", is_failure=False),
    StartEvent("FailedMount", is_failure=True),
)


def bound_gang(stuck=("a",), reason="ImagePullBackOff", **details):
    members = gang("", "run", [*"abc"], 8, age=0, **details)
    members = [replace(each, not_started=reason * (each.node in stuck)) for each in members]
    return FakeCluster(*map(a_node, "abcd"), *members)


def answer(cluster, seconds, event=None):
    """Let time pass, and then answer the questions about overdue members."""
    for question in cluster.run(seconds, step=10).take(InspectStart):
        note_start_event(cluster.state, question.pod.uid, event, cluster.now)
    return cluster.run(2)


def test_it_backs_off_and_starts_again_on_other_nodes():
    cluster = bound_gang()

    assert answer(cluster, 590).log == []
    assert (
        "run-0 does not run yet (ImagePullBackOff)"
        in cluster.diagnose(cluster.pods["run-1"]).notes[0]
    )
    assert set(answer(cluster, 10).victims().values()) == {"GangDidNotStart"}
    assert "did not come up on node a within 600 s (ImagePullBackOff)" in cluster.log[0].message
    waiting = cluster.run(50, step=10).diagnose(cluster.pods["run-0'"])
    assert "did not come up on node a" in waiting.sentence
    assert "it keeps off a for now, where its gang did not come up" in waiting.notes
    assert sorted(cluster.run(20, step=5).running().values()) == [*"bcd"]


def test_it_goes_back_to_that_node_in_the_end_if_there_is_no_other():
    cluster = bound_gang()
    events.remove_node(cluster.state, "d")

    waiting = answer(cluster, 610).run(80, step=10).diagnose(cluster.pods["run-0'"])

    assert waiting.sentence == "has room only on nodes where its gang did not come up"
    assert len(cluster.run(50, step=5).running()) == 3


def test_a_new_workload_of_the_same_name_starts_afresh():
    cluster = bound_gang()
    cluster.add(*(replace(each, controller="old") for each in list(cluster.pods.values())))
    answer(cluster, 610).state.start_failures.forget_workload("old")

    assert len(cluster.run(40, step=5).running()) == 3


def test_a_service_that_runs_loses_only_the_new_member_that_does_not():
    members = gang("", "web", [*"abc"], 8, age=900, traits={"long_running": True})
    members[2] = replace(members[2], since=START, not_started="ImagePullBackOff")
    cluster = FakeCluster(*map(a_node, "abc"), *members)

    assert answer(cluster, 610).run(100, step=5).victims() == {"web-2": "GangDidNotStart"}
    assert len(cluster.running()) == 3


def test_its_gpus_go_to_others_meanwhile():
    cluster = bound_gang()
    cluster.add(*gang("", "next", 4, 8))

    assert len([uid for uid in answer(cluster, 610).run(2).running() if "next" in uid]) == 4


def test_no_node_is_at_fault_if_most_members_fail_and_each_back_off_is_longer():
    cluster = answer(bound_gang(stuck="abc"), 610)
    assert len(cluster.run(70, step=5).running()) == 3
    cluster.add(
        *(replace(cluster.pods[uid], not_started="ErrImagePull") for uid in cluster.running())
    )

    assert answer(cluster, 610).run(100, step=5).running() == {}
    assert len(cluster.run(30, step=5).running()) == 3


@pytest.mark.parametrize(
    ("reason", "event", "is_evicted"),
    [
        (CREATING, PULLING, False),
        ("ImagePullBackOff", PULLING, False),
        (CREATING, None, False),
        (CREATING, BAD_MOUNT, True),
        (UNREPORTED, None, True),
    ],
)
def test_pulling_an_image_is_no_failure_however_long_it_takes(reason, event, is_evicted):
    assert bool(answer(bound_gang(reason=reason), 3600, event).log) is is_evicted


SPARED = {
    "the member is spare": lambda: bound_gang(size=2),
    "the gang is never to be ended": lambda: bound_gang(
        annotations={"kai.scheduler/staleness-grace-period": "-1s"}
    ),
    "it is a lone pod": lambda: FakeCluster(
        a_node("a"), replace(job("", "pod", on="a"), not_started="ErrImagePull")
    ),
}


@pytest.mark.parametrize("make", SPARED.values(), ids=SPARED)
def test_nothing_is_even_asked_if(make):
    assert make().run(900, step=100).take(InspectStart) == []


@pytest.mark.parametrize(
    ("details", "words"),
    [({"bare": True}, "might not come back"), ({"labels": {"app": "x"}}, "disruption budget")],
)
def test_a_gang_that_may_not_be_evicted_is_told_so(details, words):
    cluster = bound_gang(**details)
    cluster.add(budget(1, app="x"))

    assert answer(cluster, 610).log == []
    assert words in cluster.event_messages("GangNotEvicted")["run-0"]
