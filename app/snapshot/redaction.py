"""Reduces an API object to what Berth reads of it, so that it can be handed around.

These are lists of what stays. Environments, commands, images and whatever a kind may add in future
are gone without being named.
"""

import secrets
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from hashlib import blake2b
from typing import Any

import msgspec

from app.dialects.core.storage import STORAGE_ANNOTATIONS
from app.dialects.decoding.objects import ApiObject, PodObject
from app.dialects.decoding.storage_objects import VolumeObject
from app.dialects.decoding.values import Json
from app.dialects.workloads.catalog import GPU_PLACEHOLDER, STAGED_KINDS, GroupKind, asks_for_gpus
from app.dialects.workloads.spark import EXECUTOR_FIELDS
from app.dialects.workloads.templates import slim_pod_spec
from app.settings import WorkloadKind

_ANNOTATIONS = (
    "alpha.jobset.sigs.k8s.io/",
    "autoscaling.knative.dev/min",
    "batch.kubernetes.io/job-completion-index",
    "berth.dev/",
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
    "descheduler.alpha.kubernetes.io/",
    "gang.scheduling.koordinator.sh/",
    *("gpu-fraction", "gpu-memory", "gpu_fraction", "gpu_memory"),
    "kai.scheduler/",
    "karpenter.sh/do-not-",
    "kueue.x-k8s.io/",
    "leaderworkerset.sigs.k8s.io/",
    "nvidia.com/container.",
    "pod-group",
    "scheduling.k8s.io/",
    "scheduling.volcano.sh/",
    "scheduling.x-k8s.io/",
    "volcano.sh/preemptable",
    "volcano.sh/queue-name",
    "volcano.sh/task-spec",
    *STORAGE_ANNOTATIONS,
)
_CONDITIONS = ("DisruptionTarget", "PodScheduled", "PodResizePending", "Ready")
_DIGEST_KEY = secrets.token_bytes(32)
"""It is never saved, so that a guess at what was digested cannot be checked."""

_Keep = Callable[[Any], Any]


def _whole(value: Any) -> Any:
    return value


def _only(*whole: str, **inner: _Keep) -> _Keep:
    """Keep these keys of a map, or of each map in a list."""
    rules = dict.fromkeys(whole, _whole) | inner

    def keep(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(keep, value))
        if not isinstance(value, dict):
            return None
        return {key: rules[key](each) for key, each in value.items() if key in rules}

    return keep


def _annotations(value: Any) -> Any:
    items = value.items() if isinstance(value, dict) else ()
    return {key: each for key, each in items if key == "mps" or str(key).startswith(_ANNOTATIONS)}


def _pod_spec(value: Any) -> Any:
    spec = slim_pod_spec(value)
    _redact_pod_spec(spec)
    return spec


def _template(spec: _Keep) -> _Keep:
    return _only(metadata=_METADATA, spec=spec)


_METADATA = _only("labels", annotations=_annotations)
_TEMPLATE = _template(_only("schedulingGroup", "workloadRef"))
_STAGED_TEMPLATE = _template(_pod_spec)
"""The template of pods that may have room held for them before they exist."""
_JOB = _template(_only("parallelism", "completions", template=_STAGED_TEMPLATE))
_OWNER = _only(
    *("parallelism", "completions", "activeDeadlineSeconds", "backoffLimit"),
    *("backoffLimitPerIndex", "podFailurePolicy", "podManagementPolicy", "startupPolicy"),
    *("launcherCreationPolicy", "enableInTreeAutoscaling", "suspend"),
    *("replicas", "manualSelector", "schedulerName", "priorityClassName"),
    *("type", "memoryOverheadFactor", "nodeSelector", "queue"),
    runPolicy=_only("activeDeadlineSeconds"),
    volumes=_only("volumeClaimName"),
    executor=_only(*EXECUTOR_FIELDS, "labels", annotations=_annotations),
    dynamicAllocation=_only("enabled", "minExecutors"),
    replicatedJobs=_only("name", "replicas", "dependsOn", template=_JOB),
    leaderWorkerTemplate=_only(
        "size", "subGroupPolicy", leaderTemplate=_STAGED_TEMPLATE, workerTemplate=_STAGED_TEMPLATE
    ),
    headGroupSpec=_only(template=_TEMPLATE),
    workerGroupSpecs=_only(
        *("groupName", "replicas", "minReplicas", "maxReplicas", "numOfHosts"),
        *("suspend", "suspended"),
        template=_TEMPLATE,
    ),
)


def redacted(
    api: str, kind: str, source: ApiObject, rows: Mapping[GroupKind, WorkloadKind]
) -> Json:
    """Return the object as it is saved. `rows` has the kinds that own pods.

    Any other kind has no code or secret in it, but for the config of DRA drivers and the handle of
    a CSI volume.
    """
    item: Json = msgspec.to_builtins(source, enc_hook=str)
    metadata = item["metadata"]
    metadata.pop("resourceVersion", None)
    if kept := _annotations(metadata.pop("annotations", None)):
        metadata["annotations"] = kept
    if isinstance(source, PodObject):
        _redact_pod(item)
    elif isinstance(source, VolumeObject):
        _redact_handle(item["spec"].get("csi", {}))
    elif row := rows.get(GroupKind.of(api, kind)):
        item["spec"] = _owner_spec(item.get("spec", {}), row)
    elif api.startswith("resource.k8s.io/"):
        item = _without(item, {"config", "data"})
    return {"apiVersion": api, "kind": kind, **item}


def _redact_pod(pod: Json) -> None:
    _redact_pod_spec(pod["spec"])
    status = pod["status"]
    status["conditions"] = [c for c in status.get("conditions", ()) if c.get("type") in _CONDITIONS]


def _redact_pod_spec(spec: Json) -> None:
    for container in (*spec.get("containers", ()), *spec.get("initContainers", ())):
        container.pop("env", None)
        container.pop("volumeMounts", None)
    spec["volumes"] = list(filter(None, map(_pod_volume, spec.get("volumes", ()))))


def _pod_volume(volume: Json) -> Json:
    """Drop a volume's name, which is often a Secret's, unless its claim is named after it."""
    return volume if "ephemeral" in volume else _without(volume, {"name"})


def _redact_handle(csi: Json) -> None:
    """Replace a handle, which may have a server and a path, by a digest. Equal ones stay equal."""
    if handle := csi.get("volumeHandle"):
        csi["volumeHandle"] = blake2b(handle.encode(), digest_size=12, key=_DIGEST_KEY).hexdigest()


def _owner_spec(spec: Json, row: WorkloadKind) -> Json:
    kept: Json = _OWNER(spec)
    paths: Iterable[tuple[str | None, _Keep]] = (
        *((path, _whole) for path in (*row.min_member, row.replicas)),
        (row.roles, partial(_roles, is_staged=GroupKind(row.group, row.kind) in STAGED_KINDS)),
    )
    for path, keep in paths:
        _copy(spec, kept, path.split(".")[1:] if path else [], keep)
    return kept | (GPU_PLACEHOLDER if asks_for_gpus(spec) else {})


def _roles(value: Any, *, is_staged: bool) -> Any:
    template = _STAGED_TEMPLATE if is_staged else _TEMPLATE
    role = _only("name", "replicas", "minAvailable", "dependsOn", template=template)
    return {k: role(v) for k, v in value.items()} if isinstance(value, dict) else role(value)


def _copy(source: Any, target: Json, keys: list[str], keep: _Keep) -> None:
    if keys and isinstance(source, dict) and keys[0] in source:
        if keys[1:]:
            target[keys[0]] = target.get(keys[0]) or {}
            _copy(source[keys[0]], target[keys[0]], keys[1:], keep)
        else:
            target[keys[0]] = keep(source[keys[0]])


def _without(value: Any, keys: set[str]) -> Any:
    if isinstance(value, list):
        return [_without(each, keys) for each in value]
    if isinstance(value, dict):
        return {key: _without(each, keys) for key, each in value.items() if key not in keys}
    return value
