"""A pod's place on a node: a hold at first, and a bound pod once the watch shows it there.

A hold is what kube-scheduler calls an assumed pod. The engine moves it through these states:

    CLEARING ──▶ PLANNED ──▶ BINDING ──▶ BOUND

Two more states, STANDBY and COLLECTING, keep room for a pod that has no plan yet. They belong to
placeholder pods with made-up UIDs. In every state, the room counts as used for all other pods.
"""

from enum import IntEnum

from msgspec import Struct

from extender.model.node import ObservedDevices
from extender.model.pod import Pod

NOWHERE = ""
"""The node of a hold that keeps only a Queue's quota."""


class AllocationState(IntEnum):
    """How far a pod is from running on its node. Lower states get the node's devices first."""

    BOUND = 0
    """The watch shows the pod on the node."""
    BINDING = 1
    """The Binding is being written, has been written, or may have been."""
    PLANNED = 2
    """The room is free, and promised to the pod."""
    CLEARING = 3
    """The room is promised, but victims have yet to leave it."""
    STANDBY = 4
    """Kept for the replacement of a moved pod, or for a pod that another scheduler nominated."""
    COLLECTING = 5
    """Kept, as it comes free, for a job that has waited too long."""


class Allocation(Struct, frozen=True, gc=False):
    """One pod's resources on one node. Any allocation that is not BOUND is a hold."""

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
    """A sharer's GPUs, by their holder pods' names. A hold may name one yet to be created."""
    stale_observation: ObservedDevices | None = None
    """What the agent reported under this pod's name before it was bound: an earlier pod's."""
    abandoned: bool = False
    """The pod is overdue on a node that is down or gone, so its queue is not charged for it."""

    @property
    def is_placeholder(self) -> bool:
        """Whether it only keeps room, for a pod that has no plan yet."""
        return self.state > AllocationState.CLEARING
