"""A snapshot's storage as a day uses it: which claims its pods keep, and which are made anew."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from extender.model.pod import Pod
from extender.model.volumes import (
    ONE_POD,
    ClaimRef,
    CsiDriver,
    PersistentVolume,
    StorageClass,
    StorageObject,
    VolumeAttachment,
    VolumeClaim,
)

_ONE_WRITER = frozenset({"ReadWriteOnce", ONE_POD})


class SavedStorage:
    """The storage objects of a snapshot. `is_complete` says that it has all of the cluster's."""

    def __init__(self, records: Sequence[StorageObject], *, is_complete: bool) -> None:
        self.left_out: set[str] = set()
        """The claims of which the snapshot says too little."""
        self._records, self._is_complete = records, is_complete
        self._claims = {each.name: each for each in records if isinstance(each, VolumeClaim)}
        self._classes = {each.name: each for each in records if isinstance(each, StorageClass)}
        self._volumes = {each.name for each in records if isinstance(each, PersistentVolume)}
        self._ephemeral_volumes: set[str] = set()
        """Those that were made by hand. Each pod takes one, and frees it as it goes."""

    def claims_of(self, pod: Pod) -> tuple[ClaimRef, ...]:
        """Return a saved pod's claims. An ephemeral one becomes a template for each new pod's."""
        refs = []
        for ref in pod.volume_claims:
            claim = self._claims.get(ref.name)
            if not ref.is_ephemeral and (self._is_complete or self._has_volume(claim)):
                refs.append(ref)
            elif ref.is_ephemeral and claim and (storage_class := self._class_of(claim)):
                request = replace(claim.request, selector=())
                refs.append(replace(ref, planned=VolumeClaim(ref.name, request)))
                if not storage_class.driver:
                    self._ephemeral_volumes.add(claim.volume)
            else:
                self.left_out.add(ref.name)
        return tuple(refs)

    def for_later_job(self, pod: Pod, job: str) -> Pod:
        """Return a pod of a job like the saved one. It has a new claim for each that it writes."""
        return replace(pod, volume_claims=tuple(self._anew(ref, job) for ref in pod.volume_claims))

    def records(self) -> Iterator[StorageObject]:
        """Yield the objects with which the day begins. Ask for all pods' claims first."""
        for each in self._records:
            if isinstance(each, PersistentVolume) and each.name in self._ephemeral_volumes:
                yield replace(each, claim=None, labels={})
            elif isinstance(each, CsiDriver) and not self._is_complete:
                yield replace(each, publishes_capacity=False)
            # Nothing would ever detach a volume.
            elif not isinstance(each, VolumeAttachment):
                yield each

    def _anew(self, ref: ClaimRef, job: str) -> ClaimRef:
        claim = None if ref.is_ephemeral else self._claims.get(ref.name)
        storage_class = claim and self._class_of(claim)
        if not (claim and storage_class and storage_class.driver):
            return ref
        if not (storage_class.waits_for_consumer and claim.request.access_modes <= _ONE_WRITER):
            return ref
        name = f"{ref.name} of {job}"
        return ClaimRef(name, planned=VolumeClaim(name, claim.request))

    def _has_volume(self, claim: VolumeClaim | None) -> bool:
        return claim is not None and claim.is_bound and claim.volume in self._volumes

    def _class_of(self, claim: VolumeClaim) -> StorageClass | None:
        return self._classes.get(claim.request.storage_class or "")


def claims_for(pod: Pod, uid: str) -> tuple[ClaimRef, ...]:
    """Return the claims of a pod that is made from a template. Ephemeral ones are its own."""
    refs = []
    for ref in pod.volume_claims:
        name = f"{ref.name} of {uid}"
        own = ref.planned if ref.is_ephemeral else None
        refs.append(replace(ref, name=name, planned=replace(own, name=name)) if own else ref)
    return tuple(refs)
