"""Add a pod's ResourceClaims to its shape, from the claims or from their templates."""

from contextlib import nullcontext, suppress
from functools import partial

from msgspec.structs import replace

from app.dialects.decoding.interning import intern
from app.dialects.decoding.values import Json, entries, mapping, text
from app.dialects.dra import GROUP
from app.dialects.dra.inventory import DeviceInventory, allocation_results
from app.dialects.dra.requests import ClaimReader
from app.dialects.workloads.catalog import (
    RESOURCE_CLAIM,
    RESOURCE_SLICE,
    GroupKind,
    NotSeenError,
    ObjectRef,
    OwnerLookup,
)
from app.dialects.workloads.pod_facts import PodFacts, ResourceClaimRef
from extender.model.dra import DeviceClaim, PodClaims
from extender.model.pod import DEFAULT_SCHEDULER, Pod, PodShape
from extender.model.resources import GPU, amounts

TEMPLATE, DEVICE_CLASS = GroupKind(GROUP, "ResourceClaimTemplate"), GroupKind(GROUP, "DeviceClass")
KINDS = (RESOURCE_CLAIM, TEMPLATE, DEVICE_CLASS)


def topic_ref(topic: str) -> ObjectRef:
    """Return the reference by which pods depend on a topic of the device inventory."""
    return ObjectRef(RESOURCE_SLICE, "", topic)


def with_resource_claims(
    lookup: OwnerLookup, pod: Pod, facts: PodFacts, inventory: DeviceInventory
) -> Pod:
    """Return the pod with its claims. Of pods that share one, the first to have it is charged."""
    reader = ClaimReader(inventory, partial(_class_spec, lookup))
    own, shared = list[tuple[str, DeviceClaim]](), list[str]()
    for reference in dict.fromkeys(facts.resource_claims):
        # A bound pod has nothing to wait for. It is read again once its claim is seen.
        with suppress(NotSeenError) if pod.node else nullcontext():
            body = _body_of(lookup, reference)
            key = reference.claim and f"{pod.namespace}/{reference.claim}"
            users = entries(body, "status.reservedFor")
            if users and text(users[0], "name") != pod.name:
                drivers = {name.driver for name, *_ in allocation_results(body["status"])}
                shared += [key] * bool(drivers & inventory.drivers)
                reader.is_exact &= drivers <= inventory.drivers
            elif claim := reader.read(body, is_bound=bool(pod.node)):
                own.append((key, claim))
    lookup.refs += map(topic_ref, sorted(reader.topics))
    if not (pod.node or reader.is_exact):
        pod = replace(pod, unevaluated="what its ResourceClaims ask for")
    elif not pod.node and own and pod.shape.gpus and inventory.extended_selectors is not None:
        # kube-scheduler 1.34 then refuses the pod all nodes of the device plugin.
        pod = replace(pod, unevaluated="a ResourceClaim beside nvidia.com/gpu, which DRA may serve")
    if not (own or shared):
        return pod
    gpus, error = reader.gpus, pod.error
    claims = PodClaims(
        tuple(claim for _, claim in own),
        tuple(shared),
        gpus.whole,
        amounts(gpus.other_milli),
        gpus.other_devices,
        frozenset(reader.named_uuids),
    )
    if pod.shape.share and not pod.node and (gpus.whole or gpus.other_devices):
        error = (
            error or "gpu-fraction and gpu-memory cannot be mixed with a claim for GPUs; keep one"
        )
    shape = intern(_with_claims(pod.shape, claims))
    managed = pod.managed or shape.has_gpus or pod.scheduler != DEFAULT_SCHEDULER
    keys = tuple(key for key, _ in own)
    return replace(pod, shape=shape, claim_keys=keys, managed=managed, error=error)


def _with_claims(shape: PodShape, claims: PodClaims) -> PodShape:
    requests = dict(shape.requests) | {GPU: shape.gpus + claims.whole_gpus}
    steps = (*shape.gpus_per_container, *filter(None, [claims.whole_gpus]))
    return replace(shape, claims=claims, requests=amounts(requests), gpus_per_container=steps)


def _body_of(lookup: OwnerLookup, reference: ResourceClaimRef) -> Json:
    """Return a claim's content, or its template's until the claim has been made and seen."""
    with suppress(NotSeenError) if reference.template else nullcontext():
        if reference.claim and (claim := lookup.if_readable(RESOURCE_CLAIM, reference.claim)):
            return claim.body
    template = lookup.if_readable(TEMPLATE, reference.template) if reference.template else None
    return mapping(template.body, "spec") if template else {}


def _class_spec(lookup: OwnerLookup, name: str) -> Json | None:
    found = (each for each in lookup.all_of(DEVICE_CLASS) if each.ref.name == name)
    return next((mapping(each.body, "spec") for each in found), None)
