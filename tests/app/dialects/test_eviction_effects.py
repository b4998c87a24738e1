"""What an eviction costs each kind of pod, which pods may be moved, and detaching."""

from copy import deepcopy

import pytest

from app.dialects.workloads.detaching import detach, detach_patch, reattach_patch
from extender.model.preemption import Recovery
from tests.support.builders import anti_affinity
from tests.support.workloads import GrouperHarness, an_object

REPLACED, UNCERTAIN, LOST = Recovery
DISRUPTION = {"onPodConditions": [{"type": "DisruptionTarget"}]}
AGREED, REFUSED = ({"berth.dev/movable": value} for value in ("true", "false"))
KAIS = {"labels": {"kai.scheduler/queue": "team"}}


def a_job(*rules, metadata=(), **spec):
    spec |= {"podFailurePolicy": {"rules": list(rules)}} if rules else {}
    return an_object("batch/v1", "Job", "job", spec, **dict(metadata))


def on_exit(operator, *codes):
    return {"action": "FailJob", "onExitCodes": {"operator": operator, "values": list(codes)}}


def a_deployment(metadata=(), **spec):
    own = an_object("apps/v1", "Deployment", "web", spec, **dict(metadata))
    return [an_object("apps/v1", "ReplicaSet", "web-1", {}), own]


def of_kind(api, kind, **spec):
    return [an_object(api, kind, "owner", spec)]


WORKFLOW = of_kind("argoproj.io/v1alpha1", "Workflow")
RAY = of_kind("ray.io/v1", "RayCluster")
RECOVERIES = {
    "a bare pod": ([], {}, LOST),
    "a replica": (a_deployment(), {}, REPLACED),
    "a Job that may lose no pod": ([a_job(backoffLimit=0)], {}, REPLACED),
    "a policy about SIGTERM, and a selector of its own": (
        [a_job(on_exit("In", 143), manualSelector=True)],
        {},
        UNCERTAIN,
    ),
    "disruptions fail the Job": ([a_job({"action": "FailJob"} | DISRUPTION)], {}, LOST),
    "a Job's deadline": ([a_job(activeDeadlineSeconds=60)], {}, UNCERTAIN),
    "a work queue after a success": ([a_job() | {"status": {"succeeded": 1}}], {}, LOST),
    "a sweep after a success": (
        [a_job(completions=9) | {"status": {"succeeded": 1}}],
        {},
        REPLACED,
    ),
    "an Argo step": (WORKFLOW, {}, LOST),
    "a Spark driver": (of_kind("sparkoperator.k8s.io/v1beta2", "SparkApplication"), {}, LOST),
    "a Spark executor": (of_kind("v1", "Pod"), {"spark-role": "executor"}, REPLACED),
    "a PyTorchJob": (of_kind("kubeflow.org/v1", "PyTorchJob"), {}, REPLACED),
    "the Training Operator's MPI launcher": (
        of_kind("kubeflow.org/v1", "MPIJob"),
        {"training.kubeflow.org/replica-type": "launcher"},
        LOST,
    ),
    "a Ray worker": (RAY, {"ray.io/node-type": "worker"}, REPLACED),
    "a Ray head": (RAY, {"ray.io/node-type": "head"}, UNCERTAIN),
    "a Volcano Job": (of_kind("batch.volcano.sh/v1alpha1", "Job"), {}, REPLACED),
    "another project's Job": (of_kind("example.com/v1", "Job"), {}, UNCERTAIN),
}


@pytest.mark.parametrize(("owners", "labels", "expected"), RECOVERIES.values(), ids=RECOVERIES)
def test_what_an_eviction_costs(owners, labels, expected):
    recovery, cause = GrouperHarness(*owners).pod(labels=labels).traits.if_evicted

    assert (recovery, bool(cause)) == (expected, expected is not REPLACED)


def with_volume(**source):
    return {"volumes": [{"name": "data", **source}]}


NEVER, WITH_PEER, ALWAYS = (False, 0), (True, 1), (True, 0)
MOVES = {
    "a replica": (a_deployment(), {}, WITH_PEER),
    "with shared memory": (a_deployment(), with_volume(emptyDir={"medium": "Memory"}), WITH_PEER),
    "with scratch space": (a_deployment(), with_volume(emptyDir={}), NEVER),
    "with a host path": (a_deployment(), with_volume(hostPath={"path": "/data"}), NEVER),
    "with an ephemeral volume": (a_deployment(), with_volume(ephemeral={}), NEVER),
    "with anti-affinity": (a_deployment(), {"affinity": anti_affinity(a="b")}, WITH_PEER),
    "a replica that refuses": (a_deployment(), {"annotations": REFUSED}, NEVER),
    "a StatefulSet's": (of_kind("apps/v1", "StatefulSet"), {}, NEVER),
    "a Job's": ([a_job()], {}, NEVER),
    "an Argo step": (WORKFLOW, {}, NEVER),
    "agreed on the pod": (WORKFLOW, {"annotations": AGREED}, ALWAYS),
    "agreed on the workload": ([a_job(metadata={"annotations": AGREED})], {}, ALWAYS),
    "agreed, with scratch space": (
        a_deployment({"annotations": AGREED}),
        with_volume(emptyDir={}),
        ALWAYS,
    ),
    "the pod's own word counts first": (
        [a_job(metadata={"annotations": AGREED})],
        {"annotations": REFUSED},
        NEVER,
    ),
    "agreed, with a claim": (
        [a_job(metadata={"annotations": AGREED})],
        with_volume(persistentVolumeClaim={}),
        ALWAYS,
    ),
    "agreed, with a disk that Berth cannot place": (
        [a_job(metadata={"annotations": AGREED})],
        with_volume(iscsi={}),
        NEVER,
    ),
    "agreed, but nothing would replace it": ([], {"annotations": AGREED}, NEVER),
    "agreed, but a DaemonSet's": (of_kind("apps/v1", "DaemonSet"), {"annotations": AGREED}, NEVER),
    "a Job in KAI's queue": ([a_job()], KAIS, ALWAYS),
    "an Argo step in KAI's queue": (WORKFLOW, KAIS, NEVER),
    "an unknown kind in KAI's queue": (of_kind("example.com/v1", "Run"), KAIS, NEVER),
}


@pytest.mark.parametrize(("owners", "details", "expected"), MOVES.values(), ids=MOVES)
def test_what_may_be_moved(owners, details, expected):
    traits = GrouperHarness(*owners).pod(**details).traits

    assert (traits.movable, traits.min_ready_peers) == expected


@pytest.mark.parametrize(("replicas", "peers"), [(0, 1), (1, 1), (2, 1), (3, 2), (8, 4)])
def test_half_of_a_deployment_stays_ready_through_a_move(replicas, peers):
    assert GrouperHarness(*a_deployment(replicas=replicas)).pod().traits.min_ready_peers == peers


def test_agreeing_to_moves_does_not_hide_what_a_jobs_spec_says():
    job = a_job({"action": "FailJob"} | DISRUPTION, metadata={"annotations": AGREED})

    traits = GrouperHarness(job).pod().traits

    assert (traits.movable, traits.if_evicted.recovery) == (False, LOST)


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([on_exit("In", 42)], False),
        ([on_exit("In", 143)], True),
        ([on_exit("NotIn", 42)], True),
        ([{"action": "Ignore"} | DISRUPTION, on_exit("NotIn", 42)], False),
    ],
)
def test_which_policies_would_act_on_an_evicted_pods_exit_code(rules, expected):
    traits = GrouperHarness(a_job(*rules)).pod().traits

    assert (traits.fails_on_exit, traits.if_evicted.recovery) == (expected, REPLACED)


def test_an_annotation_gives_no_place_in_line_from_before_the_owner():
    said = {"annotations": {"berth.dev/queued-at": "2001-01-01T00:00:00Z"}}
    job = a_job(metadata={"creationTimestamp": "2026-01-01T00:00:00Z"})

    assert (GrouperHarness(job).pod(**said).queued, GrouperHarness().pod(**said).queued) == (
        1_767_225_600,
        0,
    )


def live(phase="Running", **metadata):
    metadata = {"resourceVersion": "7", "annotations": {"own": "x"}} | metadata
    return {"metadata": metadata, "status": {"phase": phase}}


TRACKED = {"finalizers": ["example.com/own", "batch.kubernetes.io/job-tracking"]}
OPERATED = {"labels": {"app": "x", "training.kubeflow.org/operator-name": "tfjob-controller"}}


@pytest.mark.parametrize(
    ("pod", "field", "left"),
    [
        (live(**TRACKED), "finalizers", ["example.com/own"]),
        (live(**OPERATED), "labels", {"app": "x"}),
        (live(**TRACKED, labels={"batch.kubernetes.io/controller-uid": "7"}), "labels", {}),
    ],
)
def test_reattaching_undoes_detaching(pod, field, left):
    detached = merge_patched(pod, detach_patch(pod, fails_on_exit=True))
    detach(in_place := deepcopy(pod), fails_on_exit=True)

    assert in_place == detached
    assert detached["metadata"][field] == left
    assert detach_patch(detached) is None
    assert merge_patched(detached, reattach_patch(detached)) == pod


def test_a_success_stays_counted_and_a_forged_record_restores_nothing():
    forged = live(annotations={"berth.dev/detached": "admin=true"}, labels={})

    assert detach_patch(live("Succeeded", **TRACKED)) is None
    assert merge_patched(forged, reattach_patch(forged)) == live(annotations={}, labels={})


def merge_patched(target, patch):
    if not isinstance(patch, dict):
        return patch
    changed = target | {key: merge_patched(target.get(key, {}), patch[key]) for key in patch}
    return {key: value for key, value in changed.items() if value is not None}
