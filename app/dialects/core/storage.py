"""Read claims, volumes and the other storage kinds, and the claims that a pod names.

`STORAGE_KINDS` is the one list of those kinds, for the watches, snapshots and `berth doctor`.
Reading never raises: a quantity that cannot be read counts as 0.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

from app.dialects.core.selectors import requirements
from app.dialects.decoding.interning import intern
from app.dialects.decoding.objects import ApiObject, ClaimSpec, Metadata, PodObject
from app.dialects.decoding.quantity import parse_quantity
from app.dialects.decoding.storage_objects import (
    AttachmentObject,
    ClaimObject,
    CsiDriverObject,
    CsiNodeObject,
    StorageCapacityObject,
    StorageClassObject,
    VolumeObject,
    VolumeSpec,
)
from extender.model.constraints import Requirement
from extender.model.volumes import (
    AnyOf,
    ClaimRef,
    ClaimRequest,
    CsiDriver,
    CsiNode,
    PersistentVolume,
    StorageCapacity,
    StorageClass,
    StorageObject,
    VolumeAttachment,
    VolumeClaim,
    VolumeTopology,
)

_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
_IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"
STORAGE_ANNOTATIONS = (_BIND_COMPLETED, _SELECTED_NODE, _BETA_CLASS, _IS_DEFAULT)
"""The annotations that are read here."""

_ZONE, _REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
_ZONE_LABELS = {
    _ZONE: _ZONE,
    _REGION: _REGION,
    "failure-domain.beta.kubernetes.io/zone": _ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
}
"""Each with the label that stands in for it on a node that lacks it."""
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_MIGRATED = (
    ("aws_elastic_block_store", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("azure_disk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("gce_persistent_disk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("portworx_volume", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
)
"""The in-tree plugins that count against a driver's limit: source field, provisioner and driver."""
_inline_disks = attrgetter(*(field for field, _, _ in _MIGRATED), "iscsi", "rbd")


def claims_of(source: PodObject, namespace: str) -> tuple[ClaimRef, ...]:
    """Return the pod's claims. An ephemeral volume's is named after the pod and the volume."""
    refs = {}
    for volume in source.spec.volumes:
        if volume.persistent_volume_claim:
            refs[volume.persistent_volume_claim.claim_name] = False
        elif volume.ephemeral:
            refs[f"{source.metadata.name}-{volume.name}"] = True
    return tuple(ClaimRef(f"{namespace}/{name}", ephemeral) for name, ephemeral in refs.items())


def has_inline_disk(source: PodObject) -> bool:
    """Say whether the pod names a disk without a claim. Only kube-scheduler evaluates those."""
    return any(any(_inline_disks(each)) for each in source.spec.volumes)


def read_claim(source: ClaimObject) -> VolumeClaim:
    metadata, volume = source.metadata, source.spec.volume_name
    owners = (each.uid for each in metadata.owner_references if each.controller)
    defect = f"has lost its volume, {volume}" if source.status.phase == "Lost" else ""
    # A file that is written by hand has the phase, if anything, and not the annotation.
    is_bound = _BIND_COMPLETED in metadata.annotations or source.status.phase == "Bound"
    return VolumeClaim(
        _key(metadata),
        claim_request(source.spec, metadata.annotations),
        metadata.uid,
        volume,
        is_bound=bool(volume) and is_bound,
        selected_node="" if volume else metadata.annotations.get(_SELECTED_NODE, ""),
        controller=next(owners, ""),
        defect=defect or ("is being deleted" if metadata.deletion_timestamp else ""),
    )


def claim_request(spec: ClaimSpec, annotations: Mapping[str, str]) -> ClaimRequest:
    request = ClaimRequest(
        annotations.get(_BETA_CLASS, spec.storage_class_name or ""),
        _bytes(spec.resources.requests.get("storage") if spec.resources else None),
        frozenset(spec.access_modes),
        spec.volume_mode == "Block",
        requirements(spec.selector) if spec.selector else (),
        spec.volume_attributes_class_name or "",
    )
    return intern(request)


def read_volume(source: VolumeObject) -> PersistentVolume:
    metadata, spec, ref = source.metadata, source.spec, source.spec.claim_ref
    offer = ClaimRequest(
        metadata.annotations.get(_BETA_CLASS, spec.storage_class_name),
        _bytes(spec.capacity.get("storage")),
        frozenset(spec.access_modes),
        spec.volume_mode == "Block",
        attributes_class=spec.volume_attributes_class_name or "",
    )
    is_free = source.status.phase in ("", "Available") and not (ref or metadata.deletion_timestamp)
    in_tree = next((driver for field, _, driver in _MIGRATED if getattr(spec, field)), "")
    return PersistentVolume(
        metadata.name,
        intern(VolumeTopology(tuple(_node_affinity(spec)))),
        intern(VolumeTopology(tuple(_zones(metadata.labels)))),
        intern(offer),
        labels=metadata.labels if is_free else None,
        claim=(f"{ref.namespace}/{ref.name}", ref.uid) if ref else None,
        driver=intern(spec.csi.driver if spec.csi else in_tree),
        handle=(spec.csi and spec.csi.volume_handle) or metadata.name,
        is_in_tree=bool(in_tree),
        is_terminating=bool(metadata.deletion_timestamp),
    )


def _node_affinity(spec: VolumeSpec) -> Iterator[AnyOf]:
    """Yield a volume's terms. kube-scheduler skips their `matchFields`, and any empty term."""
    if spec.node_affinity and (required := spec.node_affinity.required):
        yield tuple(
            tuple(Requirement(e.key, e.operator, frozenset(e.values)) for e in t.match_expressions)
            for t in required.node_selector_terms or ()
            if t.match_expressions or t.match_fields
        )


def _zones(labels: Mapping[str, str]) -> Iterator[AnyOf]:
    """Yield a clause for each zone label. A node that has no such label at all meets them."""
    unzoned = tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS)
    for key, stand_in in _ZONE_LABELS.items():
        zones = frozenset(each.strip() for each in labels.get(key, "").split("__"))
        if "" not in zones:
            otherwise = (Requirement(key, "DoesNotExist"), Requirement(stand_in, "In", zones))
            yield unzoned, (Requirement(key, "In", zones),), otherwise


def read_storage_class(source: StorageClassObject) -> StorageClass:
    drivers = {provisioner: driver for _, provisioner, driver in _MIGRATED} | {_NO_PROVISIONER: ""}
    allowed = tuple(
        tuple(Requirement(e.key, "In", frozenset(e.values)) for e in each.match_label_expressions)
        for each in source.allowed_topologies
        if each.match_label_expressions
    )
    return StorageClass(
        source.metadata.name,
        drivers.get(source.provisioner, source.provisioner),
        waits_for_consumer=source.volume_binding_mode == "WaitForFirstConsumer",
        topology=VolumeTopology((allowed,) if source.allowed_topologies else ()),
        is_default=source.metadata.annotations.get(_IS_DEFAULT) == "true",
        created=source.metadata.creation_timestamp or "",
    )


def read_capacity(source: StorageCapacityObject) -> StorageCapacity:
    selector, largest = source.node_topology, source.maximum_volume_size
    return StorageCapacity(
        _key(source.metadata),
        source.storage_class_name,
        VolumeTopology((() if selector is None else (requirements(selector),),)),
        _bytes(source.capacity if largest is None else largest),
    )


def read_csi_driver(source: CsiDriverObject) -> CsiDriver:
    return CsiDriver(source.metadata.name, bool(source.spec.storage_capacity))


def read_csi_node(source: CsiNodeObject) -> CsiNode:
    drivers = source.spec.drivers or ()
    counts = ((each.name, each.allocatable and each.allocatable.count) for each in drivers)
    return CsiNode(
        source.metadata.name,
        intern(tuple((name, count) for name, count in counts if isinstance(count, int))),
        intern(tuple((each.name, key) for each in drivers for key in each.topology_keys or ())),
    )


def read_attachment(source: AttachmentObject) -> VolumeAttachment:
    volume = source.spec.source.persistent_volume_name or ""
    return VolumeAttachment(source.metadata.name, intern(source.spec.node_name), volume)


class StorageKind(NamedTuple):
    """One kind of storage object: where the API has it, and how it is read."""

    api: str
    name: str
    plural: str
    decoded_as: type[ApiObject]
    read: Callable[[Any], StorageObject]
    is_namespaced: bool = False

    @property
    def path(self) -> str:
        """Where the API server lists the objects of all namespaces."""
        return f"/{'apis' if '/' in self.api else 'api'}/{self.api}/{self.plural}"


_API = "storage.k8s.io/v1"
STORAGE_KINDS = (
    StorageKind(
        "v1", "PersistentVolumeClaim", "persistentvolumeclaims", ClaimObject, read_claim, True
    ),
    StorageKind("v1", "PersistentVolume", "persistentvolumes", VolumeObject, read_volume),
    StorageKind(_API, "StorageClass", "storageclasses", StorageClassObject, read_storage_class),
    StorageKind(
        _API,
        "CSIStorageCapacity",
        "csistoragecapacities",
        StorageCapacityObject,
        read_capacity,
        True,
    ),
    StorageKind(_API, "CSIDriver", "csidrivers", CsiDriverObject, read_csi_driver),
    StorageKind(_API, "CSINode", "csinodes", CsiNodeObject, read_csi_node),
    StorageKind(_API, "VolumeAttachment", "volumeattachments", AttachmentObject, read_attachment),
)


def _key(metadata: Metadata) -> str:
    return f"{metadata.namespace or 'default'}/{metadata.name}"


def _bytes(quantity: str | int | float | None) -> int:
    with suppress(ValueError):
        return parse_quantity(quantity or 0)
    return 0
