"""Count the GPUs that a pod asks for through ResourceClaims. kube-scheduler allocates them."""

import re
from collections import Counter
from collections.abc import Collection
from contextlib import nullcontext, suppress
from typing import Any

from msgspec.structs import replace

from app.dialects.decoding.interning import intern
from app.dialects.decoding.values import dig, entries, is_true, mapping, optional_int, text
from app.dialects.gpus.resource_slices import CLAIMED_GPU, CLAIMED_SLICE, GROUP
from app.dialects.workloads.catalog import RESOURCE_CLAIM, GroupKind, NotSeenError, OwnerLookup
from app.dialects.workloads.pod_facts import PodFacts, ResourceClaimRef
from extender.model.gpus import CountedGpus
from extender.model.pod import Pod
from extender.model.resources import MILLI, amounts

TEMPLATE, DEVICE_CLASS = GroupKind(GROUP, "ResourceClaimTemplate"), GroupKind(GROUP, "DeviceClass")
KINDS = (RESOURCE_CLAIM, TEMPLATE, DEVICE_CLASS)

_USUAL_MILLI = {CLAIMED_GPU: MILLI, CLAIMED_SLICE: MILLI // 7}
_IS_MIG = re.compile(r"""==\s*\\?['"]mig\\?['"]""")


def with_resource_claims(
    lookup: OwnerLookup, pod: Pod, facts: PodFacts, drivers: Collection[str]
) -> Pod:
    found: Counter[str] = Counter()
    for reference in dict.fromkeys(facts.resource_claims):
        # A bound pod has nothing to wait for. It is read again once its claim is seen.
        with suppress(NotSeenError) if pod.node else nullcontext():
            claim = _body_of(lookup, reference)
            found += _gpus_of(lookup, claim, pod, drivers)
            if not (pod.node or _asks_for_any_gpus(claim, drivers)):
                pod = replace(pod, unevaluated="what its ResourceClaims ask for")
    if not +found:
        return pod
    shape, error = pod.shape, pod.error
    if shape.share and not pod.node:
        error = (
            error or "gpu-fraction and gpu-memory cannot be mixed with a claim for GPUs; keep one"
        )
    claimed = (CountedGpus(name, number, _USUAL_MILLI[name]) for name, number in amounts(found))
    requests = amounts(dict(shape.requests) | found)
    shape = replace(shape, requests=requests, counted_gpus=(*shape.counted_gpus, *claimed))
    return replace(pod, shape=intern(shape), managed=True, error=error)


def _body_of(lookup: OwnerLookup, reference: ResourceClaimRef) -> dict[str, Any]:
    """Return a claim's content, or its template's until the claim has been made and seen."""
    with suppress(NotSeenError) if reference.template else nullcontext():
        if reference.claim and (claim := lookup.if_readable(RESOURCE_CLAIM, reference.claim)):
            return claim.body
    template = lookup.if_readable(TEMPLATE, reference.template) if reference.template else None
    return mapping(template.body, "spec") if template else {}


def _gpus_of(
    lookup: OwnerLookup, claim: dict[str, Any], pod: Pod, drivers: Collection[str]
) -> Counter[str]:
    """Count the devices of one claim that are charged to this pod.

    Of pods that share a claim, the first that it is reserved for is charged. A pending pod goes by
    its request even once that is allocated, which happens just before `/bind`: a shape that changed
    then would cost it its hold.
    """
    users = entries(claim, "status.reservedFor")
    if users and text(users[0], "name") != pod.name:
        return Counter()
    asked = Counter[str]()
    results = entries(claim, "status.allocation.devices.results")
    given = Counter(text(each, "request") for each in results)
    for request in entries(claim, "spec.devices.requests"):
        for number, (name, terms) in enumerate(_options(request)):
            resource = _resource_of(lookup, text(terms, "deviceClassName"), drivers)
            if resource and not is_true(dig(terms, "adminAccess")):
                wanted = 0 if number else optional_int(dig(terms, "count")) or 1
                asked[resource] += given[name] if pod.node and given else wanted
    return asked


def _asks_for_any_gpus(claim: dict[str, Any], drivers: Collection[str]) -> bool:
    """Say whether a claim is only a number of whole GPUs, so that a count decides its nodes."""
    requests = entries(claim, "spec.devices.requests")
    if (
        not requests
        or entries(claim, "spec.devices.constraints")
        or dig(claim, "status.allocation")
    ):
        return False
    return all(
        text(terms, "deviceClassName") in drivers
        and text(terms, "allocationMode") != "All"
        and not (entries(terms, "selectors") or dig(terms, "capacity"))
        for request in requests
        for _, terms in _options(request)
    )


def _options(request: Any) -> list[tuple[str, Any]]:
    """Return a request's alternatives by name.

    v1beta1 has a request's terms in the request itself.
    """
    name = text(request, "name")
    options = [
        (f"{name}/{text(each, 'name')}", each) for each in entries(request, "firstAvailable")
    ]
    return options or [(name, mapping(request, "exactly") or request)]


def _resource_of(lookup: OwnerLookup, name: str, drivers: Collection[str]) -> str:
    """Return the GPU resource that a DeviceClass gives, or "".

    Berth runs no CEL. A class is for GPUs if its selectors name a GPU driver.
    """
    if name == "mig.nvidia.com":
        return CLAIMED_SLICE
    if any(name == driver or name.endswith(f".{driver}") for driver in drivers):
        return CLAIMED_GPU
    bodies = (each.body for each in lookup.all_of(DEVICE_CLASS) if each.ref.name == name)
    selectors = entries(next(bodies, None), "spec.selectors")
    words = " ".join(text(each, "cel.expression") for each in selectors)
    if not any(re.search(rf"""['"]{re.escape(driver)}['"]""", words) for driver in drivers):
        return ""
    return CLAIMED_SLICE if _IS_MIG.search(words) else CLAIMED_GPU
