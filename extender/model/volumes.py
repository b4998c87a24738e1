"""The storage objects that decide where a pod's volumes can be used, reduced to what is read.

Each record has a `name` that is unique among its kind. That of a namespaced object is
`namespace/name`.
"""

from msgspec import Struct

from extender.model.constraints import Requirement, matches_labels

ONE_POD = "ReadWriteOncePod"
MANY_NODES = ("ReadOnlyMany", "ReadWriteMany")

AnyOf = tuple[tuple[Requirement, ...], ...]
"""Alternatives, each of requirements on a node's labels that must all hold."""


class VolumeTopology(Struct, frozen=True, cache_hash=True):
    """The nodes from which some storage can be reached: those that meet every clause."""

    clauses: tuple[AnyOf, ...] = ()


ANYWHERE = VolumeTopology()


class ClaimRequest(Struct, frozen=True, cache_hash=True):
    """What a claim asks for. Unbound claims with equal requests can use the same volumes."""

    storage_class: str | None = ""
    """None only in a claim that is yet to be created, which will get the default class."""
    size_bytes: int = 0
    access_modes: frozenset[str] = frozenset()
    is_block: bool = False
    selector: tuple[Requirement, ...] = ()
    attributes_class: str = ""


class VolumeClaim(Struct, frozen=True, gc=False):
    """A PersistentVolumeClaim."""

    name: str
    request: ClaimRequest
    uid: str = ""
    volume: str = ""
    """The volume that it names, which it may not be bound to yet."""
    is_bound: bool = False
    selected_node: str = ""
    """The node for which its volume is being provisioned."""
    controller: str = ""
    """The UID of its owner, which for an ephemeral volume must be the pod."""
    defect: str = ""
    """Why no pod can use it, as words that follow its name."""


class ClaimRef(Struct, frozen=True, gc=False):
    """One volume of a pod that has a claim."""

    name: str
    is_ephemeral: bool = False
    planned: VolumeClaim | None = None
    """In a dry run: the claim that would be created with the pod, if none of its name exists."""


class PersistentVolume(Struct, frozen=True, gc=False):
    """A PersistentVolume."""

    name: str
    topology: VolumeTopology = ANYWHERE
    """From its node affinity."""
    zones: VolumeTopology = ANYWHERE
    """From its zone and region labels, which count only once it is bound."""
    offer: ClaimRequest = ClaimRequest()
    """The most that a claim can ask of it."""
    labels: dict[str, str] | None = None
    """None unless it is available to any claim."""
    claim: tuple[str, str] | None = None
    """The name and the UID, which may be empty, of the claim that it is bound to or kept for."""
    driver: str = ""
    """Its CSI driver, if it has one."""
    handle: str = ""
    is_in_tree: bool = False
    """Its source is an in-tree plugin, which that driver now serves."""
    is_terminating: bool = False

    def is_kept_for(self, claim: VolumeClaim) -> bool:
        """Say whether it refers to an unbound claim, and can be bound to it."""
        offer, request = self.offer, claim.request
        return (
            self.claim in ((claim.name, claim.uid), (claim.name, ""))
            and request.storage_class in (offer.storage_class, None)
            and request.size_bytes <= offer.size_bytes
            and request.is_block == offer.is_block
            and not self.is_terminating
        )

    def satisfies(self, request: ClaimRequest) -> bool:
        """Say whether a claim of its class could be bound to it."""
        offer, labels = self.offer, self.labels or {}
        return (
            request.size_bytes <= offer.size_bytes
            and request.access_modes <= offer.access_modes
            and request.is_block == offer.is_block
            and request.attributes_class == offer.attributes_class
            and matches_labels(request.selector, labels)
        )


def binding_order(volume: PersistentVolume) -> tuple[int, str]:
    """Return a sort key. Of the volumes that satisfy a claim, kube-scheduler takes a smallest."""
    return volume.offer.size_bytes, volume.name


class StorageClass(Struct, frozen=True):
    """A StorageClass."""

    name: str
    driver: str = ""
    """Its provisioner, or "" if its volumes are made by hand."""
    waits_for_consumer: bool = False
    topology: VolumeTopology = ANYWHERE
    """Its `allowedTopologies`."""
    is_default: bool = False
    created: str = ""
    """Of several default classes, a new claim gets the newest."""


class StorageCapacity(Struct, frozen=True, gc=False):
    """A CSIStorageCapacity: the largest volume of a class that can be made for some nodes."""

    name: str
    storage_class: str
    topology: VolumeTopology
    size_bytes: int


class CsiDriver(Struct, frozen=True):
    """A CSIDriver."""

    name: str
    publishes_capacity: bool = False


class CsiNode(Struct, frozen=True, gc=False):
    """A CSINode, which has its node's name."""

    name: str
    attach_limits: tuple[tuple[str, int], ...] = ()
    """How many volumes of each driver the node can have."""
    levels: tuple[tuple[str, str], ...] = ()
    """Each driver with each node label by which it tells where a volume is."""


class VolumeAttachment(Struct, frozen=True, gc=False):
    """A VolumeAttachment, which may outlast the pod that needed it."""

    name: str
    node: str
    volume: str


StorageObject = (
    VolumeClaim
    | PersistentVolume
    | StorageClass
    | StorageCapacity
    | CsiDriver
    | CsiNode
    | VolumeAttachment
)
