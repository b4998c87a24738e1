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
VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"

KEYS = frozenset({FRACTION, MEMORY, DEVICES, CONTAINER})
_MAX_MEBIBYTES = 1 << 20
_BINARY_SIZE = re.compile(r"([0-9.]+) *([KMGT])iB?", re.IGNORECASE)


def read_share(source: PodObject, errors: list[str], *, has_gpus: bool) -> GpuShare | None:
    """Return the share that a pod asks for. `has_gpus` says that it also requests whole GPUs."""
    annotations = source.metadata.annotations
    if KEYS.isdisjoint(annotations):
        return None
    try:
        return _share(annotations, source.spec, has_gpus)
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


def share_annotations(share: GpuShare, memory_mib: int) -> dict[str, str]:
    """Return the annotations that state a share's size, for Berth and for the container."""
    portion = share.portion(memory_mib)
    records = {
        names.SHARE: f"{share.mebibytes}Mi" if share.mebibytes else _decimal(portion),
        names.PORTION: _decimal(portion),
    }
    if share.mps:
        records[names.MPS_THREADS] = str(math.ceil(round(portion * 100, 4)))
    if share.mps and memory_mib:
        limits = (f"{gpu}={share.mebibytes_of(memory_mib)}M" for gpu in range(share.gpu_count))
        records[names.MPS_MEMORY] = ",".join(limits)
    return records


def gpu_env_for(share: GpuShare) -> dict[str, str]:
    """Return the annotation behind each variable that the sharing container gets."""
    env = {VISIBLE_DEVICES: names.VISIBLE, "GPU_PORTION": names.PORTION}
    if share.mps:
        env["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] = names.MPS_THREADS
        env["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] = names.MPS_MEMORY
    return env


def env_from_annotation(name: str, annotation: str) -> dict[str, object]:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": _field_path(annotation)}}}


def sharing_container(source: PodObject) -> str:
    """Return the name of the container that gets the share: the one named, or else the first."""
    first = next(iter(source.spec.containers or ()), Container())
    return source.metadata.annotations.get(CONTAINER, "").strip() or first.name


def gpu_env_error(source: PodObject) -> str:
    """Say why the pod's container will not find its shared GPU, or return "".

    Unless the pod names one, any container may have the variable, as a sidecar may have been
    injected before the first.
    """
    named = source.metadata.annotations.get(CONTAINER, "").strip()
    if any(named in ("", each.name) and _has_gpu_env(each) for each in _containers(source.spec)):
        return ""
    return (
        f"container {sharing_container(source)} will not find its GPU, or will see all of the"
        f" node's: Berth's webhook did not set {VISIBLE_DEVICES} from the annotation"
        f" {names.VISIBLE}."
        " Create the pod again once the webhook runs, or set the variable by the downward API"
    )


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
    containers = [each.name for each in _containers(spec)]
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


def _containers(spec: PodSpec) -> tuple[Container, ...]:
    return (*(spec.containers or ()), *spec.init_containers)


def _field_path(annotation: str) -> str:
    return f"metadata.annotations['{annotation}']"


def _has_gpu_env(container: Container) -> bool:
    """Say whether a container takes its visible devices from Berth's annotation.

    Of two variables with one name, the last counts.
    """
    variables = container.env if isinstance(container.env, list) else []
    own = [v for v in variables if isinstance(v, dict) and v.get("name") == VISIBLE_DEVICES]
    return bool(own) and _field_path(names.VISIBLE) in str(own[-1].get("valueFrom"))
