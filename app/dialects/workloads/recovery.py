"""Whether a pod's owner replaces it after an eviction, without failing.

The answers hold for a pod that is first detached from its owner: see `detaching.py`.
"""

from collections.abc import Mapping
from typing import Any

from app.dialects.decoding.objects import OwnerReference
from app.dialects.decoding.values import dig, entries, optional_int, text
from extender.model.preemption import EvictionEffect, Recovery

_REPLACED = EvictionEffect(Recovery.REPLACED)
_KUBEFLOW_JOBS = ("PyTorchJob", "TFJob", "XGBoostJob", "JAXJob", "PaddleJob", "MPIJob")
_COUNT_FAILURES = {
    ("batch", "Job"),
    ("batch.volcano.sh", "Job"),
    *(("kubeflow.org", kind) for kind in _KUBEFLOW_JOBS),
}
_REPLACE_PODS = {
    *_COUNT_FAILURES,
    *(("apps", kind) for kind in ("ReplicaSet", "StatefulSet", "DaemonSet")),
    ("", "ReplicationController"),
    ("ray.io", "RayCluster"),
}
_FAIL_WITH_A_POD = {
    ("argoproj.io", "Workflow"): "Argo fails a step whose pod is deleted",
    ("sparkoperator.k8s.io", "SparkApplication"): "a Spark application ends with its driver",
}
_ROLE_LABELS = ("training.kubeflow.org/replica-type", "training.kubeflow.org/job-role")
_EXITS_ON_A_SIGNAL = frozenset({1, 137, 143})
"""The exit codes for SIGKILL and SIGTERM, and that of launchers like torchrun that catch it."""


def counts_failures(controller: OwnerReference | None) -> bool:
    """Say whether the controller would take an evicted pod for one that has failed."""
    return controller is not None and _kind_of(controller) in _COUNT_FAILURES


def effect_under(controller: OwnerReference | None, labels: Mapping[str, str]) -> EvictionEffect:
    """Return what an eviction does, judged by the controller's kind and the pod's role."""
    if controller is None:
        return EvictionEffect(Recovery.LOST, "no controller replaces it")
    kind = _kind_of(controller)
    if kind in _FAIL_WITH_A_POD:
        return EvictionEffect(Recovery.LOST, _FAIL_WITH_A_POD[kind])
    if kind == ("kubeflow.org", "MPIJob") and "launcher" in map(labels.get, _ROLE_LABELS):
        # The Training Operator finds this pod by its name. The MPI Operator runs it in a Job.
        return EvictionEffect(Recovery.LOST, "an MPIJob of kubeflow.org/v1 fails with its launcher")
    if kind == ("ray.io", "RayCluster") and labels.get("ray.io/node-type") == "head":
        return EvictionEffect(Recovery.UNCERTAIN, "a Ray cluster loses its jobs with its head")
    if kind in _REPLACE_PODS or (kind == ("", "Pod") and labels.get("spark-role") == "executor"):
        return _REPLACED
    return EvictionEffect(
        Recovery.UNCERTAIN, f"a {controller.kind[:63]} is not known to replace its pods"
    )


def effect_in_job(job: Mapping[str, Any]) -> EvictionEffect:
    """Return what an eviction does, judged by the Job's spec. `backoffLimit` does not matter."""
    if dig(job, "status.finishing"):
        return EvictionEffect(
            Recovery.LOST, "a Job without completions creates no pod after a success"
        )
    if _failing_field(job) == "onPodConditions":
        return EvictionEffect(Recovery.LOST, "its Job's podFailurePolicy fails on a disruption")
    if fails_on_exit(job) and dig(job, "spec.manualSelector"):
        return EvictionEffect(
            Recovery.UNCERTAIN, "its Job's podFailurePolicy fails on its exit code"
        )
    return _REPLACED


def fails_on_exit(job: Mapping[str, Any]) -> bool:
    return _failing_field(job) == "onExitCodes"


def _failing_field(job: Mapping[str, Any]) -> str:
    """Return the field by which a FailJob rule would match an evicted pod, or "".

    Such a rule applies to untracked pods too.
    """
    for rule in entries(job, "spec.podFailurePolicy.rules"):
        fails = text(rule, "action") == "FailJob"
        if "DisruptionTarget" in (text(each, "type") for each in entries(rule, "onPodConditions")):
            return "onPodConditions" if fails else ""
        if fails and _matches_a_signal(dig(rule, "onExitCodes")):
            return "onExitCodes"
    return ""


def effect_of_deadline(workload: Mapping[str, Any]) -> EvictionEffect:
    if any(dig(workload, f"spec.{at}activeDeadlineSeconds") for at in ("", "runPolicy.")):
        return EvictionEffect(
            Recovery.UNCERTAIN, "its owner's activeDeadlineSeconds run on as it waits"
        )
    return _REPLACED


def _matches_a_signal(requirement: Any) -> bool:
    codes = set(map(optional_int, entries(requirement, "values")))
    if text(requirement, "operator") == "NotIn":
        return not codes >= _EXITS_ON_A_SIGNAL
    return not codes.isdisjoint(_EXITS_ON_A_SIGNAL)


def _kind_of(owner: OwnerReference) -> tuple[str, str]:
    return owner.api_version.rpartition("/")[0], owner.kind
