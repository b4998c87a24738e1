from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from extender.model.pod import Pod, RefusedBy
from extender.placement.key import PlacementKey

_MAX_UNUSED_HOLDS = 4


class GateState(Enum):
    """Where a pod stands with Berth's scheduling gate. It only ever moves down this list."""

    CLOSED = auto()
    OPENING = auto()
    OPEN = auto()


class SchedulerMessage(NamedTuple):
    """What the status and the gates of a waiting pod say. Only explanations read it."""

    message: str = ""
    """kube-scheduler's last word."""
    cause: str = ""
    """The part of that which is not about any rule that Berth has too."""
    advice: str = ""
    everywhere: bool = False
    """The cause holds whatever the node."""
    gates: tuple[str, ...] = ()


_NOTHING_SAID = SchedulerMessage()


@dataclass(slots=True)
class QueuedPod:
    """A pod with no node yet, and what the verbs have shown about it."""

    pod: Pod
    gate: GateState = GateState.OPEN
    adopted: bool = False
    """Its scheduler calls Berth. A pod of another scheduler is never planned."""
    examined: bool = False
    """Berth has judged it once, so the refusal in its status is old news."""
    refused_by_berth: bool = False
    """Berth refused it last, so kube-scheduler will not try again unless woken."""
    written: bool = False
    """Its Binding is written, and the watch has yet to show it."""
    reported: tuple[str, str, str] = ("", "", "")
    """The fault, the caveat and the word on its wiring that were last shown on it."""
    queue_message: str = ""
    """What it was last told about its queue."""
    unused_holds: int = 0
    """How many holds it has left unused since `/filter` last saw it."""
    withheld: bytes = b""
    withheld_at: float = 0
    scheduler_message: SchedulerMessage = _NOTHING_SAID

    @property
    def placement_key(self) -> PlacementKey:
        return PlacementKey(self.pod.shape, self.withheld)

    @property
    def was_tried(self) -> bool:
        """kube-scheduler has refused it, or cannot try it until Berth opens the gate."""
        refused = self.refused_by_berth or self.pod.refused_by is not RefusedBy.NOBODY
        return refused and self.gate is not GateState.OPENING

    @property
    def refused_by_scheduler(self) -> bool:
        """kube-scheduler finds no room for it, and so does not bring it to Berth."""
        pod = self.pod
        refused = pod.refused_by is RefusedBy.SCHEDULER and not pod.unresolvable
        return refused and self.examined and self.unused_holds < _MAX_UNUSED_HOLDS
