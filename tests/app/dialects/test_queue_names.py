"""Which Queue a pod is in if it names one in Kueue's or Volcano's way."""

import pytest

from app.http.webhook.pods import AdmissionResult, admit_pod
from app.simulate.builders import node_manifest, pod_manifest, queue_manifest
from tests.support.in_process import InProcessBerth
from tests.support.workloads import an_object, reference_to

KUEUE, VOLCANO = "kueue.x-k8s.io/queue-name", "volcano.sh/queue-name"
ANNOTATION, GROUP = "scheduling.volcano.sh/queue-name", "scheduling.k8s.io/group-name"
CLUSTER = [node_manifest("n"), queue_manifest("a", 4), queue_manifest("b", 4)]
TRAIN = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 50}


def job(**metadata):
    return an_object("batch/v1", "Job", "job", {}, uid="job", **metadata)


def pod_group(queue):
    return an_object("scheduling.volcano.sh/v1beta1", "PodGroup", "g", {"queue": queue})


def berth_with(tmp_path, details, other=None):
    pod = pod_manifest("p", 1, **details)
    if other and other["kind"] == "Job":
        pod["metadata"]["ownerReferences"] = reference_to(other)
    train = TRAIN | {"metadata": {"name": "train"}}
    return InProcessBerth(tmp_path / "cluster", *CLUSTER, train, pod, *filter(None, [other]))


def the_pod(berth):
    return berth.state.store.named("default", "p")


CASES = {
    "Kueue's label": ({"labels": {KUEUE: "a"}}, None, "a"),
    "the owner's first, as in Kueue": ({"labels": {KUEUE: "a"}}, job(labels={KUEUE: "b"}), "b"),
    "Volcano's annotation": ({"annotations": {ANNOTATION: "a"}}, None, "a"),
    "on an owner": ({}, job(annotations={ANNOTATION: "a"}), "a"),
    "what its controller writes as a label": ({"labels": {VOLCANO: "a"}}, None, "a"),
    "and as an annotation": ({"annotations": {VOLCANO: "a"}}, None, "a"),
    "a PodGroup": ({"annotations": {GROUP: "g", ANNOTATION: "a"}}, pod_group("b"), "b"),
    "not its default": ({"annotations": {GROUP: "g", ANNOTATION: "a"}}, pod_group("default"), "a"),
    "a Volcano Job": (
        {},
        an_object("batch.volcano.sh/v1alpha1", "Job", "job", {"queue": "a"}, uid="job"),
        "a",
    ),
    "Berth's label wins": ({"labels": {KUEUE: "a"}}, job(labels={"berth.dev/queue": "b"}), "b"),
    "no such Queue": ({"labels": {KUEUE: "z"}}, None, ""),
    "a job that Kueue admitted": (
        {"labels": {"kueue.x-k8s.io/podset": "main"}},
        job(labels={KUEUE: "a"}),
        "",
    ),
    "a pod that Kueue manages": (
        {"labels": {KUEUE: "a", "kueue.x-k8s.io/managed": "true"}},
        None,
        "",
    ),
    "another scheduler's": ({"labels": {VOLCANO: "a"}, "schedulerName": "volcano"}, None, ""),
    "bound before the Queue existed": (
        {
            "labels": {KUEUE: "a"},
            "annotations": {"berth.dev/admission": "preemptible"},
            "nodeName": "n",
        },
        None,
        "",
    ),
}


@pytest.mark.parametrize(("details", "other", "queue"), CASES.values(), ids=CASES.keys())
def test_the_queue_of_a_pod_also_in_a_snapshot(tmp_path, details, other, queue):
    berth = berth_with(tmp_path, details, other)

    assert [the_pod(each).traits.queue for each in (berth, berth.saved())] == [queue, queue]


def test_the_name_brings_none_of_kais_defaults(tmp_path):
    pod = the_pod(berth_with(tmp_path, {}, job(labels={KUEUE: "a"})))

    assert (pod.traits.queue, pod.priority, pod.traits.movable) == ("a", 0, False)


@pytest.mark.parametrize(("name", "gates"), [("a", [{"name": "berth.dev/queue"}]), ("z", None)])
def test_the_webhook_gates_a_pod_only_if_its_queue_exists(tmp_path, name, gates):
    berth = InProcessBerth(tmp_path / "cluster", node_manifest("n"), queue_manifest("a", 4, 4))
    pod, result = pod_manifest("p", 1, labels={KUEUE: name}), AdmissionResult()

    admit_pod(berth.runtime, pod, "default", result)

    assert (pod["spec"].get("schedulingGates"), result.warnings) == (gates, [])
