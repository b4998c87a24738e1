"""The actions that the engine leaves in its outbox, for `app` to carry out on the cluster."""

from collections.abc import Callable
from typing import NamedTuple

from extender.model.advance_reservation import AdvanceReservation
from extender.model.dra import DeviceName
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.queue import Queue
from extender.model.telemetry import TelemetryPolicy
from extender.state.large_searches import SearchAnswer

LIKELY_MISTAKE = "LikelyMistake"


class Owner(NamedTuple):
    """A workload, as the subject of an Event."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str


EventSubject = Pod | Node | Queue | AdvanceReservation | TelemetryPolicy | Owner


class GpuShareAssignment(NamedTuple):
    """One of a sharer's GPUs."""

    gpu: int
    holder_pod: str
    uuid: str
    """Empty until the agent has seen which device the holder pod got."""
    device: str
    """As the node's container runtime names it."""
    memory_mib: int
    safe: bool


class Binding(NamedTuple):
    """One pod to be bound, with the devices that were chosen for it."""

    pod: Pod
    node: str
    gpus: int
    """Mask of the devices that the pod is expected to get."""
    holder_pods: tuple[str, ...] = ()
    """For a sharer: these must exist, and have been given their devices, before it is written."""
    ordered: bool = False
    """What kubelet gives the pod depends on which pods reach it first."""
    shares: tuple[GpuShareAssignment, ...] = ()
    """Filled in by the writer."""


class Bind(NamedTuple):
    """Write these Bindings, in this order on each node, and report each outcome."""

    bindings: tuple[Binding, ...]


class FinishBind(NamedTuple):
    """End the pod's `/bind` call, if one is open. An empty error is success."""

    uid: str
    error: str = ""


class Wake(NamedTuple):
    """Make kube-scheduler try a refused pod again, or a gated one for the first time."""

    pod: Pod
    node: str = ""
    """Nominate this node, so that kube-scheduler tries it before it scans the others."""


class ClearNomination(NamedTuple):
    """Take back a nomination."""

    pod: Pod


class RecordEvent(NamedTuple):
    """Write an Event on an object: a Warning, unless it is `normal`."""

    subject: EventSubject
    reason: str
    message: str
    series: str = ""
    """Events of one series replace each other."""
    normal: bool = False


class Eviction(NamedTuple):
    """One victim, with the reason and message of its Event."""

    pod: Pod
    reason: str
    message: str


class Evict(NamedTuple):
    """End pods, as far as budgets allow, and say why on each. Report those that stay."""

    evictions: tuple[Eviction, ...]
    together: bool


class SearchOnCopy(NamedTuple):
    """Call this on a copy of the scheduler's state, and report the result."""

    search: Callable[[], SearchAnswer]


class Reattach(NamedTuple):
    """Give a pod that was detached from its owner back to it, as the pod stays after all."""

    pod: Pod


class RecordQueueTime(NamedTuple):
    """Write a replacement's inherited queue time on it, for the next Berth to read."""

    pod: Pod


class RecordMinimums(NamedTuple):
    """Write a running member's `recorded_minimums` on it."""

    pod: Pod


class InspectStart(NamedTuple):
    """Report kubelet's latest Event on a pod that is slow to start."""

    pod: Pod


class DeleteHolderPod(NamedTuple):
    """Delete a holder pod."""

    holder_pod: Pod


class PatchGpuAnnotation(NamedTuple):
    """Correct the annotation that lists a pod's GPUs."""

    pod: Pod
    gpus: int


class AllocateClaim(NamedTuple):
    """Allocate a pod's ResourceClaim and reserve it for the pod. Report a failure."""

    pod: Pod
    key: str
    node: str
    devices: tuple[tuple[str, DeviceName], ...]
    """Each with the name of the request that it serves."""


class DeallocateClaim(NamedTuple):
    """Clear the allocation of a ResourceClaim, unless one of its pods runs, or others use it."""

    pods: tuple[Pod, ...]
    key: str
    uid: str


class InspectClaim(NamedTuple):
    """Report if a bound pod's ResourceClaim does not exist."""

    pod: Pod
    key: str


PodAction = (
    ClearNomination
    | Reattach
    | RecordQueueTime
    | RecordMinimums
    | InspectStart
    | DeleteHolderPod
    | PatchGpuAnnotation
    | AllocateClaim
    | DeallocateClaim
    | InspectClaim
)
"""The actions that are one request about one pod."""
Action = Bind | FinishBind | Wake | RecordEvent | Evict | SearchOnCopy | PodAction


def log_fields(subject: EventSubject) -> dict[str, str]:
    """Name the subject of an Event, as a field of the log."""
    if isinstance(subject, TelemetryPolicy):
        return {"policy": subject.key}
    if isinstance(subject, AdvanceReservation):
        return {"reservation": subject.name}
    if isinstance(subject, Owner):
        return {"owner": f"{subject.kind} {subject.namespace}/{subject.name}"}
    return {
        type(subject).__name__.lower(): subject.key if isinstance(subject, Pod) else subject.name
    }
