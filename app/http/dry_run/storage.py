"""The claims, volumes and classes that a dry run's manifests would create."""

from typing import Any, TypeVar

from msgspec.structs import replace

from app.dialects.core.storage import STORAGE_KINDS, read_claim
from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import ApiObject
from app.dialects.decoding.storage_objects import ClaimObject
from app.dialects.decoding.values import Json, dig, entries, mapping, text
from app.dialects.workloads.membership import Replica
from app.http.wire import BadRequestError
from extender.model.pod import Pod
from extender.model.volumes import PersistentVolume, StorageClass, VolumeClaim

MAX_VOLUMES_AND_CLASSES = 512

_Object = TypeVar("_Object", bound=ApiObject)

_CLAIM = "PersistentVolumeClaim"
_KINDS = {
    kind.name.lower(): kind
    for kind in STORAGE_KINDS
    if kind.name in (_CLAIM, "PersistentVolume", "StorageClass")
}


class SubmittedStorage:
    """The storage objects of one submission. Raises `BadRequestError` for one that is invalid."""

    def __init__(self) -> None:
        self.volumes_and_classes: list[PersistentVolume | StorageClass] = []
        self._claims: dict[str, VolumeClaim] = {}
        self._default_class: str | None = None

    def add(self, item: Json, namespace: str) -> bool:
        """Take in a claim, a volume or a class, and say whether the object is one."""
        kind, name = _KINDS.get(text(item, "kind").lower()), text(item, "metadata.name")
        if kind is None or text(item, "apiVersion") not in ("", kind.api):
            return False
        if kind.name == _CLAIM:
            claim = _new_claim(f"{text(item, 'metadata.namespace') or namespace}/{name}", item)
            self._claims[claim.name] = claim
            return True
        if len(self.volumes_and_classes) == MAX_VOLUMES_AND_CLASSES:
            most = f"{MAX_VOLUMES_AND_CLASSES} PersistentVolumes and StorageClasses"
            raise BadRequestError(f"a dry run takes at most {most}")
        record = kind.read(_decoded(item, kind.decoded_as, f"{kind.name} {name}"))
        if isinstance(record, PersistentVolume | StorageClass):
            self.volumes_and_classes.append(record)
        if isinstance(record, StorageClass) and record.is_default:
            # Of several default classes, the API server takes the newest.
            self._default_class = record.name
        return True

    def with_planned_claims(self, pod: Pod, replica: Replica) -> Pod:
        """Give each of a pod's claims the one that would be created with it, if there is any."""
        templates, refs = _claim_templates(replica, pod.namespace), []
        for ref in pod.volume_claims:
            claim = None if ref.is_ephemeral else self._claims.get(ref.name)
            if claim is None and ref.name in templates:
                claim = _new_claim(ref.name, templates[ref.name])
            if claim and claim.request.storage_class is None:
                request = replace(claim.request, storage_class=self._default_class)
                claim = replace(claim, request=request)
            refs.append(replace(ref, planned=claim))
        return replace(pod, volume_claims=tuple(refs))


def volumes_of(replica: Replica) -> list[Any]:
    """Return a pod's volumes. One for a claim template replaces any other of that name."""
    claims = {text(each, "metadata.name"): _name(each, replica) for each in replica.claim_templates}
    stated = entries(replica.template, "spec.volumes")
    return [
        *({"name": key, "persistentVolumeClaim": {"claimName": v}} for key, v in claims.items()),
        *(each for each in stated if text(each, "name") not in claims),
    ]


def _name(template: object, replica: Replica) -> str:
    return f"{text(template, 'metadata.name')}-{replica.name}"


def _claim_templates(replica: Replica, namespace: str) -> dict[str, object]:
    """Return the templates of a pod's own claims, by the names that the claims would have."""
    templates = {f"{namespace}/{_name(each, replica)}": each for each in replica.claim_templates}
    for volume in entries(replica.template, "spec.volumes"):
        if dig(volume, "ephemeral") is not None:
            name = f"{namespace}/{replica.name}-{text(volume, 'name')}"
            templates[name] = mapping(volume, "ephemeral.volumeClaimTemplate")
    return templates


def _new_claim(name: str, manifest: object) -> VolumeClaim:
    """Read a claim as it would be created: with no status, and the default class if it has none."""
    source = _decoded(manifest, ClaimObject, f"{_CLAIM} {name}")
    request = read_claim(source).request
    if request.size_bytes <= 0:
        why = "spec.resources.requests.storage should be a size, such as 10Gi"
        raise BadRequestError(f"{_CLAIM} {name[:320]} would be rejected: {why}")
    if not request.storage_class and source.spec.storage_class_name is None:
        request = replace(request, storage_class=None)
    return VolumeClaim(name, request, volume=source.spec.volume_name)


def _decoded(manifest: object, decoded_as: type[_Object], title: str) -> _Object:
    source, error = salvage(manifest, decoded_as)
    if error:
        raise BadRequestError(f"{title[:340]} would be rejected: {error}")
    return source
