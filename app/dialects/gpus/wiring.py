"""Wiring: the variables by which a sharer's container learns its GPUs and its memory limit.

A pod's variables are fixed at its creation, before it has a node. So each takes its value from an
annotation of the Binding, and is empty if there is none. HAMi-core ignores an empty variable, and
without it the variable does nothing. But the hook of NVIDIA's container toolkit fails a container
whose variables are empty, or that has them on a node whose driver cannot apply them. A pod that has
those two is therefore bound only to a node that can.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from app.dialects import names
from app.dialects.decoding.objects import Container, PodObject
from app.dialects.gpus.fractions import containers_of, named_container
from extender.model.gpus import GpuShare, MemoryLimiter
from extender.model.pod import Pod

VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
NRI_PREFIX = "nvidia.cdi.k8s.io/container."
"""With a container's name: the annotation from which the toolkit's NRI plugin takes its devices."""
MAX_NRI_NAME_CHARS = 63 - len("container.")

_HAMI_LIMIT = "CUDA_DEVICE_MEMORY_LIMIT"
_ENV = {
    VISIBLE_DEVICES: names.VISIBLE,
    "GPU_PORTION": names.PORTION,
    _HAMI_LIMIT: names.HAMI_MEMORY,
}
_HOOK_ENV = dict.fromkeys(
    ("NVIDIA_GPU_MEMORY_REQUEST", "NVIDIA_GPU_MEMORY_LIMIT"), names.MEMORY_LIMIT
)
_MPS_ENV = {
    "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": names.MPS_THREADS,
    "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": names.MPS_MEMORY,
}
_ANNOTATION_OF = _ENV | _HOOK_ENV
_LIMITERS = {each.value: each for each in MemoryLimiter}

Enforcement = Literal["driver", "hami-core", "mps", "advisory"]


class Wiring(NamedTuple):
    """What a sharer's containers take from its Binding."""

    containers: tuple[str, ...] = ()
    """The names of those that get its GPUs."""
    limiter: MemoryLimiter = MemoryLimiter.NONE
    error: str = ""


def gpu_env_for(share: GpuShare, *, with_hook: bool = False) -> dict[str, str]:
    """Return the annotation behind each variable that the sharing container gets."""
    return _ENV | (_HOOK_ENV if with_hook else {}) | (_MPS_ENV if share.mps else {})


def env_from_annotation(name: str, annotation: str) -> dict[str, object]:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": _field_path(annotation)}}}


def read_wiring(source: PodObject) -> Wiring:
    """Read a sharer's wiring. Unless the pod names a container, any may be the one that has it."""
    variables = {each.name: _wired_variables(each) for each in containers_of(source.spec)}
    wired = tuple(name for name, own in variables.items() if VISIBLE_DEVICES in own)
    named = named_container(source.metadata.annotations)
    if not wired or (named and named not in wired):
        return Wiring(error=_not_wired(named or next(iter(variables), "")))
    hooked = tuple(name for name, own in variables.items() if not own.isdisjoint(_HOOK_ENV))
    if not hooked:
        has_hami = all(_HAMI_LIMIT in variables[name] for name in wired)
        return Wiring(wired, MemoryLimiter.HAMI_CORE if has_hami else MemoryLimiter.NONE)
    # The driver limits each container by itself, so two would have twice the share.
    if hooked == wired == wired[:1] and variables[wired[0]] >= _HOOK_ENV.keys():
        return Wiring(wired, MemoryLimiter.DRIVER)
    return Wiring(wired, error=_partly_wired(hooked[0]))


def enforcement_of(pod: Pod) -> Enforcement:
    """Name what keeps a sharer within its share. HAMi-core counts once the node is known."""
    if pod.shape.has_enforced_limit:
        return "driver"
    if pod.node and pod.memory_limiter is MemoryLimiter.HAMI_CORE:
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


def _partly_wired(container: str) -> str:
    return (
        f"container {container} has only a part of the memory limit. Create the pod again with both"
        f" or neither of {' and '.join(_HOOK_ENV)} from the annotation {names.MEMORY_LIMIT}, in the"
        f" only container that has {VISIBLE_DEVICES}"
    )


def _field_path(annotation: str) -> str:
    return f"metadata.annotations['{annotation}']"


def _wired_variables(container: Container) -> set[str]:
    """Return the variables that come from their annotations. Of namesakes, the last counts."""
    env = container.env if isinstance(container.env, list) else []
    sources = {str(v.get("name")): v.get("valueFrom") for v in env if isinstance(v, dict)}
    return {
        name
        for name in sources.keys() & _ANNOTATION_OF.keys()
        if _field_path(_ANNOTATION_OF[name]) in str(sources[name])
    }
