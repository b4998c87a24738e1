"""A node, reduced to what placement reads, so that a heartbeat changes nothing."""

from typing import NamedTuple

from msgspec import Struct

from extender.model.colocation import Footing, Pair
from extender.model.gpus import Card, GpuKind
from extender.model.numa import Grid, Tally, Zones
from extender.model.resources import GPU
from extender.model.topology import Topology, mask_of


class Taint(Struct, frozen=True):
    key: str
    value: str
    effect: str


class Sighting(NamedTuple):
    """What kubelet has given to a pod."""

    gpus: int = 0
    pinned: Grid = ()


class Node(Struct, frozen=True):
    name: str
    allocatable: dict[str, int]
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    topology: Topology | None = None
    """None when unknown. Otherwise it covers the `cards` or, without them, the allocatable GPUs."""
    meshed: bool = False
    """Every two of its cards have NVLink, however they are handed out."""
    kind: GpuKind = GpuKind()
    cards: tuple[Card, ...] = ()
    """By index. Empty without the agent, and where the cards are cut into slices or replicas."""
    can_share: bool = False
    device_prefix: str = ""
    """What its container runtime needs before the UUID of a card."""
    one_replica: bool = False
    """Its device plugin fails a container that asks for more."""
    has_replicas: bool = False
    """Its device plugin hands out a card more than once."""
    zones: Zones | None = None
    tally: Tally | None = None
    sightings: dict[str, Sighting] = {}
    """By `namespace/name`: kubelet gives no UIDs."""
    memory_used_mib: dict[str, int] = {}
    """By pod UID: the most that it uses of any one shared card."""
    down: bool = False
    """It is not ready, or cannot be reached."""
    addresses: tuple[str, ...] = ()
    """Other names by which a metric may know it."""
    size: Pair = (0, 0)
    """Its CPU and memory, with what kubelet reserves."""
    footing: Footing = Footing.NONE
    """Why it has the batch resources that it has, if it was Berth that wrote them."""
    holdings: tuple[str, ...] = ()
    """The data that it has a copy of."""
    uid: str = ""
    fault: str = ""
    """What was wrong with the object. The parts that could be read still count."""

    @property
    def gpus(self) -> int:
        return self.allocatable.get(GPU, 0)

    @property
    def offered_gpus(self) -> int:
        """Mask of those that kubelet picks from."""
        if not self.cards:
            return (1 << self.gpus) - 1
        return mask_of(index for index, card in enumerate(self.cards) if card.offered)

    @property
    def unhealthy_gpus(self) -> int:
        return mask_of(n for n, card in enumerate(self.cards) if card.trouble)
