"""A waiting pod's PersistentVolumeClaims, by what each means for where the pod can run.

The planner's key leaves out the names of claims, which messages and suggestions need.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from extender.index.cluster import Index
from extender.index.storage.storage import Storage
from extender.model.constraints import Requirement
from extender.model.node import HOSTNAME
from extender.model.pod import Pod
from extender.model.volumes import ANYWHERE, StorageClass, VolumeClaim, VolumeTopology


class LocatedClaim(NamedTuple):
    """A claim whose volume exists, or is being made, where only some nodes can reach it."""

    claim: VolumeClaim
    topology: VolumeTopology


def short_name(claim: str) -> str:
    """Return a claim's name without its namespace, which is the pod's."""
    return claim.partition("/")[2]


def located_claims(index: Index, pod: Pod) -> Iterator[LocatedClaim]:
    storage = index.storage
    for claim in storage.claims_of(pod.volume_claims):
        if volume := storage.volume_of(claim):
            zones = volume.zones if claim.is_bound else ANYWHERE
            if clauses := volume.topology.clauses + zones.clauses:
                yield LocatedClaim(claim, VolumeTopology(clauses))
        elif name := claim.selected_node:
            host = index.nodes[name].labels.get(HOSTNAME, name) if name in index.nodes else name
            on_node = Requirement(HOSTNAME, "In", frozenset({host}))
            yield LocatedClaim(claim, VolumeTopology((((on_node,),),)))


def unbound_claims(storage: Storage, pod: Pod) -> dict[StorageClass, list[VolumeClaim]]:
    """Return the claims that get their volumes when the pod is scheduled, by class."""
    found: dict[StorageClass, list[VolumeClaim]] = {}
    for claim in storage.claims_of(pod.volume_claims):
        has_volume = claim.volume or storage.volume_of(claim)
        if not has_volume and (storage_class := storage.class_of(claim.request)):
            found.setdefault(storage_class, []).append(claim)
    return found


def provisioning_words(storage: Storage, pods: Iterable[Pod]) -> str:
    """Name a volume that is being made for one of these pods, or return ""."""
    for pod in pods:
        for claim in storage.claims_being_provisioned(pod):
            volume = f"the volume of claim {short_name(claim.name)}"
            return f"{volume} is being made for node {claim.selected_node}"
    return ""
