"""What a pod's claims come to: the nodes that they allow, and what they take of a node."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from extender.index.storage.attachments import CsiVolume
from extender.index.storage.storage import Storage
from extender.model.pod import Pod
from extender.model.refusal import PodRefusal, Refusal
from extender.model.volumes import (
    ANYWHERE,
    ONE_POD,
    ClaimRef,
    ClaimRequest,
    VolumeClaim,
    VolumeTopology,
)


class UnboundClaim(NamedTuple):
    """A claim that gets its volume when its pod is scheduled."""

    storage_class: str
    request: ClaimRequest
    selected_node: str = ""
    """Set once its volume is being made. No existing volume will then do."""
    shared: str = ""
    """The claim's name, if it is also another member's."""


class VolumeNeeds(Struct, frozen=True, cache_hash=True):
    """The needs of all of a pod's claims. A claim is named only if another pod uses it too."""

    topologies: frozenset[VolumeTopology] = frozenset()
    """Those of the volumes that it has."""
    unbound: tuple[UnboundClaim, ...] = ()
    """Smallest first, which is the order in which kube-scheduler matches them."""
    attachments: tuple[CsiVolume, ...] = ()
    """Its volumes whose driver has a limit. The handle is empty for one that is its alone."""
    exclusive: frozenset[str] = frozenset()
    """Its `ReadWriteOncePod` claims that another pod uses."""
    refusal: PodRefusal | None = None
    """Why kube-scheduler will try no node for it."""


_NOTHING = VolumeNeeds()


def volume_needs_of(storage: Storage, pods: Sequence[Pod]) -> list[VolumeNeeds | None]:
    """Return the needs of pods that are placed together, or None for each that has none."""
    uses = Counter(ref.name for pod in pods for ref in pod.volume_claims)
    if not uses:
        return [None] * len(pods)
    needs = (_needs(storage, pod, lambda claim: uses[claim] > 1) for pod in pods)
    return [None if each == _NOTHING else each for each in needs]


def _needs(storage: Storage, pod: Pod, is_shared: Callable[[str], bool]) -> VolumeNeeds:
    topologies, unbound, exclusive, problems = set(), [], set(), []
    for ref in pod.volume_claims:
        claim = storage.claim_of(ref)
        if problem := _problem(storage, pod, ref, claim):
            problems.append(f"PersistentVolumeClaim {ref.name.partition('/')[2]} {problem}")
        if claim is None or problem:
            continue
        if volume := storage.volume_of(claim):
            # kube-scheduler reads no zone labels for an ephemeral volume.
            is_zoned = claim.is_bound and not ref.is_ephemeral
            topologies |= {volume.topology, volume.zones if is_zoned else ANYWHERE}
        elif storage_class := storage.class_of(claim.request):
            shared = claim.name if is_shared(claim.name) else ""
            unbound.append(
                UnboundClaim(storage_class.name, claim.request, claim.selected_node, shared)
            )
        has_others = any(uid != pod.uid for uid in storage.users.get(claim.name, ()))
        if ONE_POD in claim.request.access_modes and (has_others or is_shared(claim.name)):
            exclusive.add(claim.name)
    # What Berth may not read, it does not know to be missing.
    is_refused = problems and storage.is_complete
    return VolumeNeeds(
        frozenset(topologies - {ANYWHERE}),
        tuple(sorted(unbound, key=lambda each: each.request.size_bytes)),
        tuple(sorted(_attachments(storage, pod, is_shared))),
        frozenset(exclusive),
        PodRefusal(Refusal.VOLUME_CLAIM, problems[0]) if is_refused else None,
    )


def _problem(storage: Storage, pod: Pod, ref: ClaimRef, claim: VolumeClaim | None) -> str:
    """Say why a pod cannot use a claim anywhere, in words that follow the claim's name."""
    if claim is None:
        return (
            "has yet to be made for its ephemeral volume" if ref.is_ephemeral else "does not exist"
        )
    if claim.defect:
        return claim.defect
    if ref.is_ephemeral and claim is not ref.planned and claim.controller != pod.uid:
        return "belongs to another pod, and has the name of its ephemeral volume"
    if claim.is_bound:
        exists = claim.volume in storage.volumes
        return "" if exists else f"is bound to the volume {claim.volume}, which does not exist"
    if claim.volume:
        return "" if claim is ref.planned else f"is not bound yet to the volume {claim.volume}"
    if storage_class := storage.class_of(claim.request):
        # A claim of a dry run would be bound before its pod was tried.
        is_pending = not storage_class.waits_for_consumer and claim is not ref.planned
        return f"is not bound yet by its class, {storage_class.name}" if is_pending else ""
    if name := claim.request.storage_class:
        return f"is not bound, and its class, {name}, does not exist"
    return "is not bound, and has no class"


def _attachments(
    storage: Storage, pod: Pod, is_shared: Callable[[str], bool]
) -> Iterator[CsiVolume]:
    volumes = {storage.csi_volume_of(ref): ref.name for ref in pod.volume_claims}
    for volume, claim in volumes.items():
        if volume and volume.driver in storage.limited_drivers:
            users = storage.users.get(claim, {})
            rows = storage.attachments.rows_using(volume)
            in_use = users.keys() - {pod.uid} or set(rows) - {users.get(pod.uid)}
            yield volume if in_use or is_shared(claim) else volume._replace(handle="")
