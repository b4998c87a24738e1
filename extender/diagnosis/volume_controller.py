"""What Kubernetes' volume controller and the provisioners would do with claims.

Dry runs and the simulator have neither, so they ask here.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace

from extender.index.storage.storage import Storage
from extender.model.constraints import Requirement
from extender.model.node import Node
from extender.model.volumes import (
    ClaimRef,
    PersistentVolume,
    StorageClass,
    VolumeClaim,
    VolumeTopology,
    binding_order,
)


@contextmanager
def assuming(
    storage: Storage, records: Iterable[PersistentVolume | StorageClass]
) -> Iterator[None]:
    """Add volumes and classes for the length of the block, unless one of that name exists."""
    pools = set(storage.free_volumes)
    with ExitStack() as undo:
        for each in records:
            if isinstance(each, PersistentVolume) and each.name not in storage.volumes:
                storage.put(each)
                undo.callback(storage.put, each, present=False)
            elif isinstance(each, StorageClass) and each.name not in storage.classes:
                # `put` would review every claim that is in use, and none of those waits for it.
                storage.classes[each.name] = each
                undo.callback(storage.classes.pop, each.name)
        yield
    for name in storage.free_volumes.keys() - pools:
        del storage.free_volumes[name]


def bound_at_once(storage: Storage, claims: Sequence[VolumeClaim]) -> Iterator[VolumeClaim]:
    """Yield new claims, in order, as they would be before any pod that uses them is scheduled.

    One that does not wait for its first consumer takes the smallest free volume that satisfies it.
    """
    taken = {claim.volume for claim in claims} | {each.name for each in storage.assumed.values()}
    volumes = storage.volumes.values() if claims else ()
    free = [each for each in volumes if each.labels is not None and each.name not in taken]
    free.sort(key=binding_order)
    for claim in claims:
        storage_class, volume = storage.class_of(claim.request), storage.volume_of(claim)
        if not (claim.volume or volume or (storage_class and storage_class.waits_for_consumer)):
            name = storage_class.name if storage_class else claim.request.storage_class or ""
            volume = _take_first(free, name, claim)
        if volume and volume.claim and volume.claim[0] != claim.name:
            yield replace(claim, defect=f"names the volume {volume.name}, which is another claim's")
        elif name := (volume.name if volume else claim.volume):
            yield replace(claim, volume=name, is_bound=True)
        else:
            yield claim


def _take_first(
    free: list[PersistentVolume], storage_class: str, claim: VolumeClaim
) -> PersistentVolume | None:
    for at, volume in enumerate(free):
        if volume.offer.storage_class == storage_class and volume.satisfies(claim.request):
            return free.pop(at)
    return None


def new_volumes(
    storage: Storage, refs: Iterable[ClaimRef], node: Node
) -> Iterator[PersistentVolume]:
    """Yield the volumes that would be made for the claims of a pod that has been given a node."""
    for claim in storage.claims_of(refs):
        storage_class = storage.class_of(claim.request)
        if claim.volume or storage.volume_of(claim) or not (storage_class and storage_class.driver):
            continue
        levels = (each for each in storage.levels_of(storage_class) if each in node.labels)
        domain = tuple(Requirement(each, "In", frozenset({node.labels[each]})) for each in levels)
        yield PersistentVolume(
            f"made for {claim.name}",
            VolumeTopology(((domain,),)),
            offer=replace(claim.request, storage_class=storage_class.name),
            claim=(claim.name, claim.uid),
            driver=storage_class.driver,
            handle=claim.name,
        )
