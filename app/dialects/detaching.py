"""The patches that keep an owner from counting a pod's eviction as a failure, and that undo that.

The Job controller counts only pods that have its finalizer, and removes that itself from the pods
that it deletes. Kubeflow's Training Operator sees only pods that have its label. Both replace a
pod that they miss, at once and with no back-off.

Unlike suspending the workload, this touches only the victims, resets no deadline, and leaves
`spec.suspend` to Kueue. What was removed is recorded on the pod, so that any Berth can restore it.
"""

from app.dialects import names
from app.dialects.mutations import Json

_FINALIZER = "batch.kubernetes.io/job-tracking"
_LABEL = "training.kubeflow.org/operator-name"


def detach_patch(pod: Json) -> Json | None:
    """Return the merge patch for a pod that is to be evicted, or None if it needs none."""
    metadata = pod["metadata"]
    if "deletionTimestamp" in metadata or pod["status"].get("phase") in ("Succeeded", "Failed"):
        return None
    finalizers, labels = metadata.get("finalizers", []), metadata.get("labels", {})
    if _FINALIZER in finalizers:
        others = [each for each in finalizers if each != _FINALIZER]
        return _patch(pod, _FINALIZER, finalizers=others)
    if _LABEL in labels:
        return _patch(pod, f"{_LABEL}={labels[_LABEL]}", labels={_LABEL: None})
    return None


def reattach_patch(pod: Json) -> Json | None:
    """Return the merge patch for a detached pod that stays after all, or None."""
    metadata = pod["metadata"]
    removed = metadata.get("annotations", {}).get(names.DETACHED)
    if removed is None or "deletionTimestamp" in metadata:
        return None
    if removed == _FINALIZER:
        finalizers = dict.fromkeys([*metadata.get("finalizers", []), _FINALIZER])
        return _patch(pod, None, finalizers=list(finalizers))
    key, _, value = removed.partition("=")
    return _patch(pod, None, labels={_LABEL: value} if key == _LABEL else {})


def _patch(pod: Json, removed: str | None, **changes: object) -> Json:
    """The version makes the write fail if the pod has changed, as by succeeding."""
    version = {"resourceVersion": pod["metadata"]["resourceVersion"]}
    return {"metadata": version | {"annotations": {names.DETACHED: removed}} | changes}
