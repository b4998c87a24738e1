"""The Queue and the admission that a Binding records, and the priority that a pod is read with."""

import pytest

from app.dialects.core.pods import PodReader
from app.dialects.gpus.holder_pods import binding_annotations
from app.simulate.builders import node_manifest, pod_manifest, queue_manifest
from extender.model.pod import admitted_as
from extender.model.preemption import Admission
from extender.scheduler import Binding
from tests.support.builders import a_pod
from tests.support.colocation import COLOCATION_ON
from tests.support.in_process import InProcessBerth
from tests.support.workloads import GrouperHarness, an_object, kai_group

RECORD, OURS, THEIRS = "berth.dev/admission", "berth.dev/queue", "kai.scheduler/queue"
BATCH = {"cpu": "0", "memory": "0", "limits": {"kubernetes.io/batch-cpu": "1000"}}


def deployment(labels=(), **spec):
    owners = (("ReplicaSet", {}, {}), ("Deployment", spec, dict(labels)))
    return GrouperHarness(*(an_object("apps/v1", k, "web", s, labels=m) for k, s, m in owners))


@pytest.mark.parametrize("admission", Admission)
@pytest.mark.parametrize("queue", ["research", ""])
@pytest.mark.parametrize(
    ("on_pod", "on_owner"),
    [({}, {}), ({OURS: "new"}, {}), ({}, {OURS: "new"}), ({}, {THEIRS: "new"})],
)
def test_a_bound_pod_stays_as_it_was_recorded(admission, queue, on_pod, on_owner):
    pod = admitted_as(a_pod(labels={OURS: queue}), admission)
    written = binding_annotations(Binding(pod, "a", 0), "berth")

    traits = deployment(on_owner).pod(on="a", labels=on_pod, annotations=written).traits

    assert (traits.admission, traits.queue) == (admission, queue)


@pytest.mark.parametrize(
    ("node", "value"), [("", "non-preemptible in rich"), ("a", ""), ("a", "vip in rich")]
)
def test_a_record_on_a_waiting_pod_or_an_unreadable_one_counts_for_nothing(node, value):
    pod = GrouperHarness().pod(on=node, labels={OURS: "poor"}, annotations={RECORD: value})

    assert (pod.traits.admission, pod.traits.queue, pod.error) == (None, "poor", "")


@pytest.mark.parametrize(
    ("labels", "annotations"),
    [
        ({OURS: "y", "berth.dev/preemptible": "false"}, {RECORD: "preemptible in x"}),
        ({}, {RECORD: "preemptible", "karpenter.sh/do-not-disrupt": "true"}),
        ({OURS: "gone"}, {}),
    ],
    ids=["relabelled", "annotated, in no Queue", "its Queue is gone"],
)
def test_a_snapshot_shows_the_borrower_as_the_victim(tmp_path, labels, annotations):
    borrower = pod_manifest("b", 8, nodeName="a", labels=labels, annotations=annotations)
    queues = queue_manifest("x", 2), queue_manifest("y", 6)
    owed = pod_manifest("owed", 6, labels={OURS: "y"})
    berth = InProcessBerth(tmp_path / "cluster.json", node_manifest("a"), *queues, borrower, owed)

    for each in (berth, berth.saved()):
        assert "Berth may evict default/b for it" in str(each.explain("owed"))


def test_only_a_deployments_pods_may_surge():
    stateful = GrouperHarness(an_object("apps/v1", "StatefulSet", "db", {"replicas": 3}))

    assert [each.pod().traits.replicas for each in (deployment(replicas=3), stateful)] == [3, 0]


def test_kais_class_leaves_a_batch_pod_below_every_service():
    seen = GrouperHarness()
    seen.add_class("train", 50)
    reader, seen.reader = seen.reader, PodReader(COLOCATION_ON)
    seen.reader.grouper = reader.grouper

    batch = seen.pod(gpus=0, labels={THEIRS: "q", "koordinator.sh/qosClass": "BE"}, **BATCH)

    assert batch.shape.qos.batch
    assert batch.stated_priority == 50
    assert batch.rank > seen.pod(priority=-1000).rank


@pytest.mark.parametrize(("name", "value"), [("low", 1), ("high", 90)])
def test_a_workloads_class_reaches_its_pods(name, value):
    by_label = deployment({THEIRS: "q", "priorityClassName": name})
    by_group = GrouperHarness(kai_group(queue="q", priorityClassName=name))
    for seen in (by_label, by_group):
        seen.add_class(name, value)

    pods = [by_label.pod(priority=50), *by_group.members("", 1, priority=50)]

    assert [pod.priority for pod in pods] == [value] * 2
