"""The patches that keep an owner from counting a pod's eviction as a failure, and that undo that.

The Job controller counts only pods that have its finalizer, and removes that itself from the pods
that it deletes. Its failure policy looks at every pod that it selects, so where that would fail the
Job, the selector's label goes too. Kubeflow's Training Operator sees only pods that have its label.
Both replace a pod that they miss, at once and with no back-off. Volcano's job controller applies
none of a Job's policies to a pod of an earlier version of the Job, and only replaces it.

Unlike suspending the workload, this touches only the victims, resets no deadline, and leaves
`spec.suspend` to Kueue. What was removed is recorded on the pod, so that any Berth can restore it.
"""

from typing import Any

from app.dialects import names
from app.dialects.decoding.values import Json

PREEMPTED = "PreemptionByScheduler"
"""The reason of the condition that kube-scheduler gives a victim."""

_FINALIZER = "batch.kubernetes.io/job-tracking"
_JOB_LABEL = "batch.kubernetes.io/controller-uid"
_KUBEFLOW_LABEL = "training.kubeflow.org/operator-name"
_VOLCANO_VERSION = "volcano.sh/job-version"


def detach_patch(pod: Json, *, fails_on_exit: bool = False) -> Json | None:
    """Return the merge patch for a pod that is to be evicted, or None if it needs none."""
    metadata = pod["metadata"]
    if "deletionTimestamp" in metadata or pod["status"].get("phase") in ("Succeeded", "Failed"):
        return None
    finalizers, labels = metadata.get("finalizers", []), metadata.get("labels", {})
    if _FINALIZER in finalizers:
        others = [each for each in finalizers if each != _FINALIZER]
        if fails_on_exit and _JOB_LABEL in labels:
            removed = f"{_FINALIZER},{_JOB_LABEL}={labels[_JOB_LABEL]}"
            return _patch(pod, removed, finalizers=others, labels={_JOB_LABEL: None})
        return _patch(pod, _FINALIZER, finalizers=others)
    if _KUBEFLOW_LABEL in labels:
        removed = f"{_KUBEFLOW_LABEL}={labels[_KUBEFLOW_LABEL]}"
        return _patch(pod, removed, labels={_KUBEFLOW_LABEL: None})
    version = metadata.get("annotations", {}).get(_VOLCANO_VERSION, "")
    if version.isdecimal():
        return _patch(pod, f"{_VOLCANO_VERSION}={version}", annotations={_VOLCANO_VERSION: "-1"})
    return None


def detach(pod: Json, *, fails_on_exit: bool) -> None:
    """Apply `detach_patch` in place, to a pod that passes through the webhook."""
    metadata, patch = pod["metadata"], detach_patch(pod, fails_on_exit=fails_on_exit)
    for field, change in patch["metadata"].items() if patch else ():
        if isinstance(change, dict):
            merged = metadata.get(field, {}) | change
            metadata[field] = {key: each for key, each in merged.items() if each is not None}
        else:
            metadata[field] = change


def reattach_patch(pod: Json) -> Json | None:
    """Return the merge patch for a detached pod that stays after all, or None."""
    metadata = pod["metadata"]
    record = metadata.get("annotations", {}).get(names.DETACHED)
    if record is None or "deletionTimestamp" in metadata:
        return None
    removed = dict(each.partition("=")[::2] for each in record.split(","))
    changes: Json = {
        "labels": {k: removed[k] for k in (_JOB_LABEL, _KUBEFLOW_LABEL) if k in removed},
        "annotations": {k: removed[k] for k in (_VOLCANO_VERSION,) if k in removed},
    }
    if _FINALIZER in removed:
        changes["finalizers"] = list(dict.fromkeys([*metadata.get("finalizers", []), _FINALIZER]))
    return _patch(pod, None, **{field: each for field, each in changes.items() if each})


def _patch(pod: Json, removed: str | None, **changes: Any) -> Json:
    """Build a merge patch that fails if the pod has changed meanwhile, as by succeeding."""
    version = {"resourceVersion": pod["metadata"]["resourceVersion"]}
    annotations = changes.get("annotations", {}) | {names.DETACHED: removed}
    return {"metadata": version | changes | {"annotations": annotations}}
