"""A pod that has no node yet, and what kube-scheduler has done with it."""

from dataclasses import dataclass
from enum import Enum, auto

from extender.model.pod import Pod, Rank, RefusedBy
from extender.model.scheduler_message import SchedulerMessage
from extender.state.units import Unit

_MAX_UNUSED_HOLDS = 4


class GateState(Enum):
    """The state of Berth's scheduling gate on a pod. It only moves down this list."""

    CLOSED = auto()
    OPENING = auto()
    OPEN = auto()


_NO_MESSAGE = SchedulerMessage()


@dataclass(eq=False, slots=True)
class PendingPod(Unit):
    """A pending pod. It is a unit of its own whenever it need not start with its gang."""

    pod: Pod
    gate: GateState = GateState.OPEN
    adopted: bool = False
    """Its scheduler calls Berth. A pod of another scheduler is never planned."""
    examined: bool = False
    """Berth has considered it once, so the refusal in its status is no news."""
    refused_by_berth: bool = False
    """Berth refused or gated it last, so kube-scheduler will not try again unless woken."""
    written: bool = False
    """Its Binding is written, and the watch has yet to show that."""
    reported: tuple[str, str, str] = ("", "", "")
    """The pod's `error`, `warning` and `gpu_env_error`, as last shown in Events."""
    queue_message: str = ""
    """The last Event about its Queue."""
    unused_holds: int = 0
    """How many holds it has left unused since /filter last saw it."""
    withheld: bytes = b""
    """The set of nodes that Berth finds fitting, and that kube-scheduler did not offer."""
    withheld_at: float = 0
    vouched: bytes = b""
    """The set of nodes that passed kube-scheduler's filters, if Berth cannot tell by itself."""
    scheduler_message: SchedulerMessage = _NO_MESSAGE

    def __post_init__(self) -> None:
        self.key = self.pod.uid

    @property
    def rank(self) -> Rank:
        priority, queued_at, name = self.pod.rank
        return priority, queued_at + self.deferral_seconds, name

    @property
    def start_order(self) -> tuple[int, int]:
        return self.pod.gang.start_order if self.pod.gang else (0, 0)

    @property
    def was_tried(self) -> bool:
        """Whether kube-scheduler has refused it, or cannot try it until Berth opens the gate."""
        refused = self.refused_by_berth or self.pod.refused_by is not RefusedBy.NOBODY
        return refused and self.gate is not GateState.OPENING

    @property
    def refused_by_scheduler(self) -> bool:
        """Whether kube-scheduler finds no room for it, and so does not bring it to /filter."""
        refused = self.pod.refused_by is RefusedBy.SCHEDULER and not self.pod.unresolvable
        return refused and self.examined and self.unused_holds < _MAX_UNUSED_HOLDS
