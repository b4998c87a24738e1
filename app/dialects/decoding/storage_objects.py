"""The few fields of the storage kinds that Berth reads, in the manner of `objects.py`.

A volume's source may name Secrets, servers and paths. None of those is decoded, so none can reach
a snapshot.
"""

from msgspec import field

from app.dialects.decoding.objects import (
    ApiObject,
    ApiStruct,
    ClaimSpec,
    Int32,
    LabelSelector,
    NodeSelector,
    Quantities,
)


class PhaseStatus(ApiStruct):
    phase: str = ""


class ClaimObject(ApiObject):
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: PhaseStatus = field(default_factory=PhaseStatus)


class ClaimReference(ApiStruct):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class CsiSource(ApiStruct):
    driver: str = ""
    volume_handle: str = ""


class VolumeNodeAffinity(ApiStruct):
    required: NodeSelector | None = None


class VolumeSpec(ApiStruct):
    capacity: Quantities = field(default_factory=dict)
    access_modes: tuple[str, ...] = ()
    storage_class_name: str = ""
    volume_attributes_class_name: str | None = None
    volume_mode: str | None = None
    claim_ref: ClaimReference | None = None
    node_affinity: VolumeNodeAffinity | None = None
    csi: CsiSource | None = None
    aws_elastic_block_store: ApiStruct | None = None
    azure_disk: ApiStruct | None = None
    cinder: ApiStruct | None = None
    gce_persistent_disk: ApiStruct | None = None
    portworx_volume: ApiStruct | None = None


class VolumeObject(ApiObject):
    spec: VolumeSpec = field(default_factory=VolumeSpec)
    status: PhaseStatus = field(default_factory=PhaseStatus)


class TopologyLabel(ApiStruct):
    key: str = ""
    values: tuple[str, ...] = ()


class AllowedTopology(ApiStruct):
    match_label_expressions: tuple[TopologyLabel, ...] = ()


class StorageClassObject(ApiObject):
    provisioner: str = ""
    volume_binding_mode: str | None = None
    allowed_topologies: tuple[AllowedTopology, ...] = ()


class StorageCapacityObject(ApiObject):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: str | int | float | None = None
    maximum_volume_size: str | int | float | None = None


class CsiDriverSpec(ApiStruct):
    storage_capacity: bool | None = None


class CsiDriverObject(ApiObject):
    spec: CsiDriverSpec = field(default_factory=CsiDriverSpec)


class VolumeCount(ApiStruct):
    count: Int32 | None = None


class CsiNodeDriver(ApiStruct):
    name: str = ""
    topology_keys: tuple[str, ...] | None = None
    allocatable: VolumeCount | None = None


class CsiNodeSpec(ApiStruct):
    drivers: tuple[CsiNodeDriver, ...] | None = None


class CsiNodeObject(ApiObject):
    spec: CsiNodeSpec = field(default_factory=CsiNodeSpec)


class AttachmentSource(ApiStruct):
    persistent_volume_name: str | None = None


class AttachmentSpec(ApiStruct):
    node_name: str = ""
    source: AttachmentSource = field(default_factory=AttachmentSource)


class AttachmentObject(ApiObject):
    spec: AttachmentSpec = field(default_factory=AttachmentSpec)
