"""Size MIG slices, replicas and other vendors' GPUs, from GPU Feature Discovery's labels.

Sizes are in thousandths of a GPU.
"""

import re
from collections.abc import Container, Mapping

from app.dialects.names import GPU_RESOURCE, ONE_REPLICA
from extender.model.caches import bounded_cache
from extender.model.gpus import CountedGpus
from extender.model.resources import GPU, MILLI

PRODUCT = "nvidia.com/gpu.product"

_SHARED = ".shared"
_PROFILE = r"(?:([0-9]{1,2})c\.)?([0-9]{1,2})g\.[0-9]+gb"
_MIG_RESOURCE = re.compile(rf"nvidia\.com/mig-{_PROFILE}.*")
_SLICES_PER_GPU = ((re.compile(r"\bA30\b|RTX-PRO-6000"), 4), (re.compile(r"RTX-PRO-5000"), 2))
_USUAL_SLICES = 7


def devices_in(totals: Mapping[str, int], others: Container[str]) -> tuple[CountedGpus, ...]:
    """Pick out the GPU resources other than `nvidia.com/gpu`. `others` are other vendors'."""
    found = (
        CountedGpus(name, number, _usual_milli_gpus(name, ""))
        for name, number in totals.items()
        if "/" in name and number > 0 and (name in others or is_partial_gpu(name))
    )
    return tuple(sorted(found))


def is_partial_gpu(resource: str) -> bool:
    """Say whether a resource is a MIG slice or a replica of a GPU."""
    return resource == GPU_RESOURCE + _SHARED or bool(_MIG_RESOURCE.fullmatch(resource))


def milli_gpus_by_resource(
    labels: Mapping[str, str], totals: Mapping[str, int], others: Container[str]
) -> dict[str, int]:
    """Return the size of one unit of each GPU resource that a node has."""
    milli_gpus, product = {}, labels.get(PRODUCT, "")
    for name in (GPU, *(each.resource for each in devices_in(totals, others))):
        if totals.get(name):
            whole = _usual_milli_gpus(name, labels.get(f"{_base_of(name)}.product", product))
            milli_gpus[name] = max(whole // _replicas(labels, totals, name), 1)
    return milli_gpus


def gpus_are_partitioned(labels: Mapping[str, str], totals: Mapping[str, int]) -> bool:
    """Say whether `nvidia.com/gpu` stands for slices or replicas, which have no links."""
    product = labels.get(PRODUCT, "")
    return "-MIG-" in product or product.endswith("-SHARED") or _replicas(labels, totals, GPU) > 1


def has_replicas(labels: Mapping[str, str], totals: Mapping[str, int]) -> bool:
    names = (GPU, *(each.resource for each in devices_in(totals, ())))
    return labels.get(PRODUCT, "").endswith("-SHARED") or any(
        totals.get(name) and (name.endswith(_SHARED) or _replicas(labels, totals, name) > 1)
        for name in names
    )


def allows_one_replica(labels: Mapping[str, str], errors: list[str]) -> bool:
    """Say whether the device plugin has `failRequestsGreaterThanOne`, its default only for MPS.

    The plugin does not publish that option, so a node that differs says so in a label.
    """
    stated = labels.get(ONE_REPLICA)
    if stated in ("true", "false"):
        return stated == "true"
    if stated is not None:
        errors.append(f"label {ONE_REPLICA} is {stated[:40]!r}; use true or false")
    return labels.get(f"{GPU_RESOURCE}.sharing-strategy") == "mps"


def profile_milli_gpus(profile: str, product: str) -> int | None:
    """Return the size of a MIG profile such as `3g.20gb`, or None if the text has none."""
    match = re.search(_PROFILE, profile)
    if match is None:
        return None
    per_card = next((n for name, n in _SLICES_PER_GPU if name.search(product)), _USUAL_SLICES)
    return min(max(int(match[1] or match[2]) * MILLI // per_card, 1), MILLI)


@bounded_cache(256)
def _usual_milli_gpus(resource: str, product: str) -> int:
    """Return a resource's size, ignoring replicas.

    Under the `single` strategy the profile is in the product's name.
    """
    profile = (
        product.partition("-MIG-")[2] if resource in (GPU, GPU_RESOURCE + _SHARED) else resource
    )
    return profile_milli_gpus(profile, product) or MILLI


def _base_of(resource: str) -> str:
    """Return the prefix of the labels that describe a resource."""
    return GPU_RESOURCE if resource == GPU else resource.removesuffix(_SHARED)


def _replicas(labels: Mapping[str, str], totals: Mapping[str, int], name: str) -> int:
    """Return how many units of a resource make one device.

    Where replicas have a name of their own, the plain name is for what is not shared.
    """
    base = _base_of(name)
    if not name.endswith(_SHARED) and totals.get(base + _SHARED):
        return 1
    text = labels.get(f"{base}.replicas", "")
    return max(int(text), 1) if re.fullmatch(r"[0-9]{1,6}", text) else 1
