"""Read the GPUs that a node offers through Dynamic Resource Allocation (DRA)."""

from collections.abc import Container, Iterable
from typing import Any, NamedTuple

from app.dialects.decoding.objects import WorkloadObject
from app.dialects.decoding.values import entries, mapping, optional_int, text
from app.dialects.gpus.mig import profile_milli_gpus
from extender.model.resources import MILLI

GROUP = "resource.k8s.io"
APIS = tuple(f"{GROUP}/{version}" for version in ("v1", "v1beta2", "v1beta1"))
CLAIMED_GPU, CLAIMED_SLICE = "gpus by claim", "gpu slices by claim"
"""The index's names for DRA devices. The spaces keep them apart from any Kubernetes resource."""


class ResourceSlice(NamedTuple):
    """The GPUs and MIG devices in one ResourceSlice."""

    node: str
    pool: tuple[str, str]
    generation: int
    gpus: int
    mig_milli: tuple[int, ...]
    """The size of each MIG device, in thousandths of a GPU."""
    model: str


class DraDevices(NamedTuple):
    """A node's DRA devices by resource: how many, and the size of each in thousandths of a GPU."""

    counts: dict[str, int]
    milli_gpus: dict[str, int]
    model: str


def read_resource_slice(source: WorkloadObject, drivers: Container[str]) -> ResourceSlice | None:
    """Read a ResourceSlice. Returns None for another driver's, or one that has no single node."""
    spec = source.spec
    if text(spec, "driver") not in drivers or not text(spec, "nodeName"):
        return None
    # v1beta1 nests a device's fields under `basic`.
    devices = [mapping(each, "basic") or each for each in entries(spec, "devices")]
    devices = [each for each in devices if not _is_tainted(each)]
    kinds = [_attribute(each, "type") or "gpu" for each in devices]
    model = next((_attribute(each, "productName") for each in devices), "").replace(" ", "-")
    profiles = (_attribute(d, "profile") for d, k in zip(devices, kinds, strict=True) if k == "mig")
    return ResourceSlice(
        text(spec, "nodeName"),
        (text(spec, "driver"), text(spec, "pool.name")),
        optional_int(text(spec, "pool.generation")) or 0,
        # A GPU that can be passed through is listed a second time.
        max(kinds.count("gpu"), kinds.count("vfio")),
        tuple(profile_milli_gpus(profile, model) or MILLI for profile in profiles),
        model,
    )


def dra_devices(slices: Iterable[ResourceSlice]) -> DraDevices:
    """Add up a node's slices, counting only the newest generation of each pool.

    A claim does not say which MIG device it will get, so each counts at their mean size.
    """
    by_age = sorted(slices, key=lambda each: each.generation)
    newest = {each.pool: each.generation for each in by_age}
    current = [each for each in by_age if each.generation == newest[each.pool]]
    parts = [milli_gpus for each in current for milli_gpus in each.mig_milli]
    numbers = {CLAIMED_GPU: sum(each.gpus for each in current), CLAIMED_SLICE: len(parts)}
    milli_gpus = {CLAIMED_GPU: MILLI, CLAIMED_SLICE: sum(parts) // max(len(parts), 1)}
    return DraDevices(
        {name: number for name, number in numbers.items() if number},
        {name: milli_gpus[name] for name, number in numbers.items() if number},
        max((each.model for each in current), default=""),
    )


def _attribute(device: Any, name: str) -> str:
    """Return a device's string attribute, whose name may be qualified by its driver."""
    named = (v for k, v in mapping(device, "attributes").items() if str(k).split("/")[-1] == name)
    return text(next(named, None), "string")


def _is_tainted(device: Any) -> bool:
    effects = {text(each, "effect") for each in entries(device, "taints")}
    return not effects.isdisjoint(("NoSchedule", "NoExecute"))
