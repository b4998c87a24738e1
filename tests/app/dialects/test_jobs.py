"""What a pod learns of its job from its owners, and the Queue's fields for daily work."""

import pytest

from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import StatusObject
from app.dialects.label_selectors import parse_selector
from app.dialects.queues import BERTH, read_queue
from extender.model.constraints import matches_labels
from tests.support.builders import a_queue
from tests.support.workloads import GrouperHarness, an_object

USER, PAUSED, CLASS = "berth.dev/user", "berth.dev/paused", "berth.dev/priority-class"


def owner(kind, **metadata):
    return an_object("batch/v1" if "Job" in kind else "apps/v1", kind, kind.lower(), {}, **metadata)


def test_a_cron_jobs_job_is_a_job_of_its_own_and_its_user_is_the_cron_jobs():
    traits = GrouperHarness(owner("Job"), owner("CronJob", annotations={USER: "ann"})).pod().traits

    assert (traits.workload, traits.user) == (("batch", "Job", "job"), "ann")


def test_whoever_gives_a_colleagues_workload_as_an_owner_is_still_the_user():
    theirs = owner("CronJob", annotations={USER: "ann"})

    assert GrouperHarness(owner("Job", annotations={USER: "bo"}), theirs).pod().traits.user == "bo"
    assert GrouperHarness(theirs).pod(annotations={USER: "bo"}).traits.user == "bo"


@pytest.mark.parametrize(
    ("pod", "replica_set", "deployment", "expected"),
    [
        (None, None, "true", True),
        ("true", None, None, True),
        ("true", None, "false", False),
        (None, "true", None, False),
    ],
)
def test_the_workload_has_the_last_word_on_a_pause(pod, replica_set, deployment, expected):
    def said(value):
        return {"annotations": {PAUSED: value} if value else {}}

    owners = owner("ReplicaSet", **said(replica_set)), owner("Deployment", **said(deployment))

    assert GrouperHarness(*owners).pod(**said(pod)).traits.paused is expected


@pytest.mark.parametrize(("own", "expected"), [(None, True), ("false", False)])
def test_a_job_overrules_its_cron_job(own, expected):
    job = owner("Job", annotations={PAUSED: own} if own else {})
    grouper = GrouperHarness(job, owner("CronJob", annotations={PAUSED: "true"}))

    assert grouper.pod().traits.paused is expected


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("urgent", 1000, ""),
        (
            "urgnet",
            None,
            "urgnet is no PriorityClass that workloads may have; did you mean urgent?",
        ),
        ("system-node-critical", None, "is no PriorityClass that workloads may have"),
    ],
)
def test_a_priority_label_names_a_class_that_workloads_may_have(name, value, words):
    grouper = GrouperHarness(owner("Job", labels={CLASS: name}))
    grouper.add_class("urgent", 1000)
    grouper.add_class("system-node-critical", 2_000_001_000)

    pod = grouper.pod()

    assert (pod.traits.queue_priority, pod.priority, pod.non_preemptible) == (value, 0, False)
    assert words in pod.mistakes
    assert bool(words) == bool(pod.mistakes)


def test_a_queues_budget_limit_for_each_user_and_idle_time():
    queue = a_queue(
        "q", budget={"gpuHours": 1500}, limitPerUser={"nvidia.com/gpu": 4}, reclaimIdleAfter="2h"
    )

    assert (queue.budget, queue.limit_per_user) == ((1500, "month"), {"gpu": 4000})
    assert queue.reclaim_idle_after_seconds == 7200


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"budget": 100}, "spec.budget has gpuHours, and may have a period"),
        ({"budget": {"gpuHours": -1}}, "gpuHours must be 0 or more"),
        ({"budget": {"gpuHours": 1, "period": "30d"}}, "use day, week, month, quarter, year"),
        ({"reclaimIdleAfter": "0s"}, "reclaimIdleAfter"),
        ({"limitPerUser": {"nvidia.com/gpu": "many"}}, "limitPerUser"),
    ],
)
def test_a_mistake_in_them_is_named(spec, words):
    source = convert(an_object(BERTH, "Queue", "q", spec), StatusObject)

    assert words in read_queue(BERTH, source).error


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ("", True),
        ("app=train", True),
        (" app == train , x.io/size>2", True),
        ("app!=train", False),
        ("absent!=x,!absent,app", True),
        ("app in (a, train)", True),
        ("app notin (a,train)", False),
        ("x.io/size<3", False),
    ],
)
def test_selectors_are_kubectls(selector, matches):
    assert matches_labels(parse_selector(selector), {"app": "train", "x.io/size": "3"}) is matches


@pytest.mark.parametrize("selector", ["app=a b", "app,", "=x", "app in a", "app: train"])
def test_a_selector_that_cannot_be_read_says_where(selector):
    with pytest.raises(ValueError, match="the selector cannot be read from"):
        parse_selector(selector)
