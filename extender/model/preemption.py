"""The terms on which a pod has its place: who pays for it, and who may take it away."""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from extender.model.constraints import Requirement

NON_PREEMPTIBLE_PRIORITY = 100
"""In a queue, a pod of this priority or more is not preemptible unless it says so."""


class Recovery(IntEnum):
    """What becomes of a pod's work after an eviction, best first."""

    REPLACED = 0
    """Its owner starts it again, and counts no failure."""
    UNCERTAIN = 1
    LOST = 2


class EvictionEffect(NamedTuple):
    """A pod's `Recovery` and, unless it is replaced, the reason."""

    recovery: Recovery
    cause: str = ""


class PreemptionTraits(Struct, frozen=True, cache_hash=True):
    queue: str = ""
    queue_is_foreign: bool = False
    """It was named in another scheduler's way, so it means nothing where there are no queues."""
    preemptible: bool | None = None
    do_not_disrupt_seconds: float = 0
    """It is not to be disrupted for so long after it starts."""
    preemption_delay_seconds: float = 0
    """It waits for so long before anything is evicted for it."""
    deadline_seconds: int = 0
    """It ends at most so long after it starts. 0 if that is not known."""
    owner: str = ""
    """UID of the controller that would replace it."""
    if_evicted: EvictionEffect = EvictionEffect(Recovery.REPLACED)
    must_detach: bool = False
    """Its owner counts an eviction as a failure, unless the pod is first detached from it."""
    fails_on_exit: bool = False
    """Its Job's failure policy would act on its exit code, unless the Job no longer selects it."""
    service: str = ""
    """UID of the workload with rolling updates, such as a Deployment, that it is a replica of."""
    movable: bool = False
    """It may be evicted to open a node, and could start on any node that Berth's rules pass."""
    min_ready_peers: int = 0
    """Where nobody has agreed to a move: how many other replicas must be ready for one."""
    per_node: bool = False
    """It belongs to its node, as a DaemonSet's pod does."""
    long_running: bool = False
    """Its controller keeps it running for ever."""
    has_marker_resource: bool = False
    """It asks the default scheduler to bring it to Berth."""
    gpu_models: tuple[str, ...] = ()
    """The only ones that it accepts, if it says."""
    eviction_priority: int = 0
    """Of batch pods of one priority, the lowest gives way first under pressure."""


class DisruptionBudget(Struct, frozen=True):
    """A PodDisruptionBudget."""

    uid: str
    namespace: str
    name: str
    selector: tuple[Requirement, ...] | None
    allowed: int

    def covers(self, labels: Mapping[str, str]) -> bool:
        return self.selector is not None and all(
            each.admits(labels.get(each.key)) for each in self.selector
        )
