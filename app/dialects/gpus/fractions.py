"""Read and write a share of a GPU: the request, in KAI's spelling, and the Binding's record."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction

from app.dialects import names
from app.dialects.decoding.objects import Container, PodObject, PodSpec
from app.dialects.decoding.quantity import exact_quantity
from app.dialects.decoding.values import is_true
from extender.model.gpu_links import MAX_LINKED_GPUS
from extender.model.gpus import MILLION, GpuShare

FRACTION, MEMORY = "gpu-fraction", "gpu-memory"
DEVICES, CONTAINER, MPS = "gpu-fraction-num-devices", "gpu-fraction-container-name", "mps"

BY_CONTAINER = "nvidia.com/container."
"""Begins KAI's newer spelling, which names the container and its memory at once."""

KEYS = frozenset({FRACTION, MEMORY, DEVICES, CONTAINER})
_CONTAINER_MEMORY = re.compile(re.escape(BY_CONTAINER) + r"(.+)\.gpu-memory\.(?:request|limit)")
_MAX_MEBIBYTES = 1 << 20
_BINARY_SIZE = re.compile(r"([0-9.]+) *([KMGT])iB?", re.IGNORECASE)


def read_share(source: PodObject, errors: list[str], *, has_gpus: bool) -> GpuShare | None:
    """Return the share that a pod asks for. `has_gpus` says that it also requests whole GPUs."""
    annotations = source.metadata.annotations
    try:
        asked = _respelt(annotations)
        return None if KEYS.isdisjoint(asked) else _share(asked, source.spec, has_gpus)
    except ValueError as error:
        errors.append(str(error))
        return None


def recorded_share(
    annotations: Mapping[str, str], namespace: str | None
) -> tuple[GpuShare | None, tuple[str, ...]]:
    """Return a bound pod's share and holder pods, from what its Binding recorded.

    The request may have been edited since. A holder pod outside `namespace` counts as an ordinary
    pod, so the pods that share its GPU count as using nothing.
    """
    if not annotations.get(names.HOLDER_PODS):
        return None, ()
    keys = [key.partition("/") for key in annotations[names.HOLDER_PODS].split(",")]
    holder_pods = tuple(
        dict.fromkeys(name for where, _, name in keys if namespace in (None, where))
    )
    text = annotations.get(names.SHARE, "")
    try:
        amounts = (0, _mebibytes(text)) if text.endswith("i") else (_millionths(text), 0)
    except ValueError:
        amounts = (MILLION, 0)
    holder_pods = holder_pods[:MAX_LINKED_GPUS]
    return (
        (GpuShare(*amounts, len(holder_pods), _wants_mps(annotations)), holder_pods)
        if holder_pods
        else (None, ())
    )


def limit_mib(share: GpuShare, memory_mib: int) -> int:
    """Return a share's limit on each of its GPUs. To a limiter, 0 would mean none."""
    return max(share.mebibytes_of(memory_mib), 1)


def share_annotations(share: GpuShare, memory_mib: int) -> dict[str, str]:
    """Return the annotations that state a share's size, for Berth and for the container."""
    portion = share.portion(memory_mib)
    records = {
        names.SHARE: f"{share.mebibytes}Mi" if share.mebibytes else _decimal(portion),
        names.PORTION: _decimal(portion),
    }
    if memory_mib:
        records[names.HAMI_MEMORY] = f"{limit_mib(share, memory_mib)}m"
    if share.mps:
        records[names.MPS_THREADS] = str(math.ceil(round(portion * 100, 4)))
    if share.mps and memory_mib:
        limits = (f"{gpu}={share.mebibytes_of(memory_mib)}M" for gpu in range(share.gpu_count))
        records[names.MPS_MEMORY] = ",".join(limits)
    return records


def asks_for_share(annotations: Mapping[str, str]) -> bool:
    return not KEYS.isdisjoint(annotations) or bool(_memory_keys(annotations))


def named_container(annotations: Mapping[str, str]) -> str:
    """Return the name of the container that is to get the share, or "" if the pod does not say."""
    return min(_memory_keys(annotations), default="") or annotations.get(CONTAINER, "").strip()


def _memory_keys(annotations: Mapping[str, str]) -> dict[str, str]:
    """Return the key of each container's memory in the newer spelling: its request, else its limit.

    Beside the older spelling they are not read.
    """
    keys = [key for key in annotations if key.startswith(BY_CONTAINER)]
    if not keys or FRACTION in annotations or MEMORY in annotations:
        return {}
    return {found[1]: key for key in sorted(keys) if (found := _CONTAINER_MEMORY.fullmatch(key))}


def _respelt(annotations: Mapping[str, str]) -> Mapping[str, str]:
    """Return the annotations with a request in the newer spelling put in the older."""
    if not (keys := _memory_keys(annotations)):
        return annotations
    if len(keys) > 1:
        raise ValueError(f"containers {' and '.join(keys)} each ask for GPU memory; keep one")
    [(container, key)] = keys.items()
    size = _number(annotations[key])
    if size is None or not 1 << 20 <= size <= _MAX_MEBIBYTES << 20:
        raise _bad(key, annotations[key], "use a size such as 8Gi, from 1Mi to 1Ti")
    return {**annotations, MEMORY: str(math.ceil(size / (1 << 20))), CONTAINER: container}


def _share(annotations: Mapping[str, str], spec: PodSpec, has_gpus: bool) -> GpuShare:
    given = [key for key in (FRACTION, MEMORY) if key in annotations]
    if not given:
        raise ValueError(
            f"annotation {min(KEYS & annotations.keys())} needs {FRACTION} or {MEMORY}"
        )
    if len(given) > 1:
        raise ValueError(f"annotations {FRACTION} and {MEMORY} exclude each other; keep one")
    if has_gpus:
        raise ValueError(f"annotation {given[0]} cannot be mixed with a request for GPUs; keep one")
    containers = [each.name for each in containers_of(spec)]
    if CONTAINER in annotations and annotations[CONTAINER].strip() not in containers:
        raise _bad(CONTAINER, annotations[CONTAINER], f"name just one of {', '.join(containers)}")
    gpus = annotations.get(DEVICES, "1").strip()
    if not (re.fullmatch(r"[0-9]{1,4}", gpus) and 1 <= int(gpus) <= MAX_LINKED_GPUS):
        raise _bad(DEVICES, gpus, f"use a whole number from 1 to {MAX_LINKED_GPUS}")
    return GpuShare(
        _millionths(annotations[FRACTION]) if FRACTION in given else 0,
        _mebibytes(annotations[MEMORY]) if MEMORY in given else 0,
        int(gpus),
        _wants_mps(annotations),
    )


def _millionths(text: str) -> int:
    value = _number(text)
    if value is not None and Fraction(1, 1000) <= value <= 1:
        return math.floor(value * MILLION)
    if value is not None and value > 1:
        advice = f"it may be 1 at most: write half a GPU as 0.5, and use {DEVICES} for several"
        raise _bad(FRACTION, text, advice)
    raise _bad(FRACTION, text, "use a number from 0.001 to 1, such as 0.5 or 500m")


def _mebibytes(text: str) -> int:
    """Parse `gpu-memory`: a plain number is MiB, as in KAI, and one with a unit is a quantity."""
    binary = _BINARY_SIZE.fullmatch(text.strip())
    size = f"{binary[1]}{binary[2].upper()}i" if binary else text.strip()
    value = _number(size)
    if value is not None and size[-1] in "ikMGT":
        value /= 1 << 20
    elif not size.isdecimal():
        value = None
    if value is None or not 1 <= value <= _MAX_MEBIBYTES:
        raise _bad(MEMORY, text, "use whole MiB such as 8192, or a size such as 8Gi, up to 1Ti")
    return math.ceil(value)


def _number(text: str) -> Fraction | None:
    try:
        return exact_quantity(text)
    except ValueError:
        return None


def _bad(key: str, value: str, advice: str) -> ValueError:
    return ValueError(f"annotation {key} is {value[:40]!r}; {advice}")


def _wants_mps(annotations: Mapping[str, str]) -> bool:
    return is_true(annotations.get(MPS))


def _decimal(number: float) -> str:
    return f"{number:.6f}".rstrip("0").rstrip(".")


def containers_of(spec: PodSpec) -> tuple[Container, ...]:
    return (*(spec.containers or ()), *spec.init_containers)
