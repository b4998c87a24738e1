"""Whether a file has all of a cluster's storage, so that a claim that it lacks does not exist.

Berth's own file says so in its memory. kubectl's shows no kind that has no objects, so there a kind
counts as left out only if other objects show that the cluster has some.
"""

from collections.abc import Collection, Iterable

from app.dialects.core.storage import STORAGE_KINDS
from app.dialects.workloads.catalog import GroupKind
from extender.model.pod import Pod
from extender.model.volumes import (
    CsiDriver,
    PersistentVolume,
    StorageCapacity,
    StorageClass,
    StorageObject,
    VolumeClaim,
)

LISTED_STORAGE = frozenset(str(GroupKind.of(each.api, each.name)) for each in STORAGE_KINDS)
"""What `Memory.listed` has if every storage kind could be read."""

_RESOURCES = {
    VolumeClaim: "pvc",
    PersistentVolume: "pv",
    StorageClass: "sc",
    StorageCapacity: "csistoragecapacities",
}


def kinds_left_out(records: Collection[StorageObject], pods: Iterable[Pod]) -> list[str]:
    """Name, as kubectl takes them, the storage kinds that a file needs and has no object of."""
    present, needed = {type(each) for each in records}, set[type]()
    if present.isdisjoint((VolumeClaim, PersistentVolume, StorageClass)):
        needed |= {VolumeClaim, PersistentVolume, StorageClass}
    if any(pod.node and pod.volume_claims for pod in pods):
        needed.add(VolumeClaim)
    needed.update(filter(None, map(_kind_implied_by, records)))
    return [name for kind, name in _RESOURCES.items() if kind in needed - present]


def _kind_implied_by(record: StorageObject) -> type | None:
    match record:
        case VolumeClaim(is_bound=True):
            return PersistentVolume
        case VolumeClaim() if record.request.storage_class:
            return StorageClass
        case PersistentVolume() if record.claim:
            return VolumeClaim
        case CsiDriver(publishes_capacity=True):
            return StorageCapacity
    return None
