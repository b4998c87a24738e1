"""A pod's claim on a node: a hold, or the pod itself once the watch shows it bound.

    CLEARING ──▶ PLANNED ──▶ BINDING ──▶ BOUND
    victims      promised    written     seen by the watch
    leaving                  or in doubt

Two more states keep room for a pod that has no plan yet, under a made-up UID: STANDBY for the
replacement of a pod that is being moved or for a pod that another scheduler has nominated, and
COLLECTING for a job that has waited too long.

Every state counts as used for everyone else.
"""

from enum import IntEnum

from msgspec import Struct

from extender.model.node import ObservedDevices
from extender.model.pod import Pod


class AllocationState(IntEnum):
    """Numbered by who gets a node's devices first."""

    BOUND = 0
    BINDING = 1
    PLANNED = 2
    CLEARING = 3
    STANDBY = 4
    COLLECTING = 5


class Allocation(Struct, frozen=True, gc=False):
    pod: Pod
    node: str
    state: AllocationState
    sequence: int = 0
    """Orders the holds on a node, and then the pods that were bound from them."""
    recorded_gpus: int = 0
    """Mask of the devices on the pod's Binding, or 0 while they are only predicted."""
    leaving: bool = False
    """The pod is terminating, or its eviction has been asked for."""
    shared_gpus: tuple[str, ...] = ()
    """The holders of a sharer's cards. A hold may name one that is yet to be created."""
    stale_observation: ObservedDevices | None = None
    """What the agent showed under the pod's name before it was bound, and so of an earlier pod."""
