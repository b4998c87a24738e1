"""Wiring: the variables by which a sharer's container learns its GPUs and its memory limit.

A pod's variables are fixed at its creation, before it has a node. So each takes its value from an
annotation of the Binding, and is empty if there is none. HAMi-core ignores an empty variable, and
without it the variable does nothing. But the hook of NVIDIA's container toolkit fails a container
whose variables are empty, or that has them on a node whose driver cannot apply them. So those two
come from an optional ConfigMap, as in KAI Scheduler, and are absent unless the binder creates it.
"""

import secrets
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from app.dialects import names
from app.dialects.decoding.objects import Container, PodObject
from app.dialects.decoding.values import Json, text
from app.dialects.gpus.fractions import containers_of, named_container
from extender.model.gpus import GpuShare, MemoryLimiter
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.sharing import as_wired_on

VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
MAX_NRI_NAME_CHARS = 63 - len("container.")
LIMIT_PREFIX = "berth-gpu-limit-"
"""Begins the name of each ConfigMap with a limit. The chart lets Berth write no other."""

_HOOK_ENV = ("NVIDIA_GPU_MEMORY_REQUEST", "NVIDIA_GPU_MEMORY_LIMIT")
_HAMI_LIMIT = "CUDA_DEVICE_MEMORY_LIMIT"
_PRELOAD = "/etc/ld.so.preload"
"""kai-resource-isolator mounts this file to have HAMi-core loaded, wherever the library is."""
_ENV = {
    VISIBLE_DEVICES: names.VISIBLE,
    "GPU_PORTION": names.PORTION,
    _HAMI_LIMIT: names.HAMI_MEMORY,
}
_MPS_ENV = {
    "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": names.MPS_THREADS,
    "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": names.MPS_MEMORY,
}
_LIMITERS = {each.value: each for each in MemoryLimiter}

Enforcement = Literal["driver", "hami-core", "mps", "advisory"]


class Wiring(NamedTuple):
    """What a sharer's containers take from its Binding."""

    containers: tuple[str, ...] = ()
    """The names of those that get its GPUs."""
    limiter: MemoryLimiter = MemoryLimiter.NONE
    config_map: str = ""
    """Where the driver's limit is to be written, or "" if it cannot have one."""
    error: str = ""


def gpu_env_for(share: GpuShare) -> list[Json]:
    """Return the variables that the sharing container gets, with a new name for its ConfigMap."""
    annotations = _ENV | (_MPS_ENV if share.mps else {})
    source = {"name": LIMIT_PREFIX + secrets.token_hex(10), "optional": True}
    return [
        *(env_from_annotation(*each) for each in annotations.items()),
        *({"name": k, "valueFrom": {"configMapKeyRef": source | {"key": k}}} for k in _HOOK_ENV),
    ]


def limit_config_map(pod: Pod, limit_mib: int) -> Json:
    """Return the ConfigMap that gives a sharer the driver's limit, and is deleted with it."""
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": pod.limit_config_map, "ownerReferences": [owner]},
        "immutable": True,
        "data": dict.fromkeys(_HOOK_ENV, str(limit_mib)),
    }


def env_from_annotation(name: str, annotation: str) -> dict[str, object]:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": _field_path(annotation)}}}


def read_wiring(source: PodObject) -> Wiring:
    """Read a sharer's wiring. Unless the pod names a container, any may be the one that has it."""
    sources = {each.name: _sources_of(each) for each in containers_of(source.spec)}
    wired = tuple(name for name, own in sources.items() if _is_wired(own, VISIBLE_DEVICES))
    named = named_container(source.metadata.annotations)
    if not wired or (named and named not in wired):
        return Wiring(error=_not_wired(named or next(iter(sources), "")))
    has_hami = all(
        _is_wired(sources[each.name], _HAMI_LIMIT)
        and any(mount.mount_path == _PRELOAD for mount in each.volume_mounts)
        for each in containers_of(source.spec)
        if each.name in wired
    )
    limiter = MemoryLimiter.HAMI_CORE if has_hami else MemoryLimiter.NONE
    # The driver limits each container by itself, so two would have twice the share.
    return Wiring(wired, limiter, "" if wired[1:] else _config_map_in(sources[wired[0]]))


def enforcement_of(pod: Pod, node: Node | None = None) -> Enforcement:
    """Name what keeps a bound sharer within its share, or would keep another on this node."""
    limiter = pod.memory_limiter if pod.node else node and as_wired_on(pod, node).memory_limiter
    if limiter is MemoryLimiter.DRIVER:
        return "driver"
    if limiter is MemoryLimiter.HAMI_CORE:
        return "hami-core"
    return "mps" if pod.shape.share and pod.shape.share.mps else "advisory"


def recorded_limiter(annotations: Mapping[str, str]) -> MemoryLimiter:
    return _LIMITERS.get(annotations.get(names.ENFORCEMENT, ""), MemoryLimiter.NONE)


def _not_wired(container: str) -> str:
    return (
        f"container {container} will not find its GPU, or will see all of the node's: Berth's"
        f" webhook did not set {VISIBLE_DEVICES} from the annotation {names.VISIBLE}."
        " Create the pod again once the webhook runs, or set the variable by the downward API"
    )


def _field_path(annotation: str) -> str:
    return f"metadata.annotations['{annotation}']"


def _sources_of(container: Container) -> dict[str, Any]:
    """Return each variable's `valueFrom`. Of namesakes, the last counts."""
    env = container.env if isinstance(container.env, list) else []
    return {str(v.get("name")): v.get("valueFrom") for v in env if isinstance(v, dict)}


def _is_wired(sources: Mapping[str, Any], variable: str) -> bool:
    return _field_path(_ENV[variable]) in str(sources.get(variable))


def _config_map_in(sources: Mapping[str, Any]) -> str:
    """Return the ConfigMap of Berth's from which both of the hook's variables come, or ""."""
    request, limit = (
        text(sources.get(key), "configMapKeyRef.name")
        if text(sources.get(key), "configMapKeyRef.key") == key
        else ""
        for key in _HOOK_ENV
    )
    return limit if limit == request and limit.startswith(LIMIT_PREFIX) else ""
