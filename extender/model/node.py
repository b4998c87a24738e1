"""A node, reduced to what placement reads, so that a heartbeat changes nothing."""

from msgspec import Struct

from extender.model.resources import GPU
from extender.model.topology import Topology


class Taint(Struct, frozen=True):
    key: str
    value: str
    effect: str


class Node(Struct, frozen=True):
    name: str
    allocatable: dict[str, int]
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    topology: Topology | None = None
    """None when unknown. Otherwise it covers exactly the allocatable GPUs."""
    gpu_model: str = ""
    down: bool = False
    """It is not ready, or cannot be reached."""
    uid: str = ""
    fault: str = ""
    """What was wrong with the object. The parts that could be read still count."""

    @property
    def gpus(self) -> int:
        return self.allocatable.get(GPU, 0)
