"""What decides whether a pod may be evicted, and what its eviction would cost.

`app.dialects` derives these from a pod's labels, annotations and owners, and from
PodDisruptionBudgets. `extender.preemption` and the evictor read them.
"""

from collections.abc import Mapping
from enum import IntEnum, StrEnum
from typing import NamedTuple

from msgspec import Struct

from extender.model.constraints import Requirement, matches_labels

NON_PREEMPTIBLE_PRIORITY = 100
"""In a queue, a pod of this priority or more is not preemptible unless it says so."""


class Admission(StrEnum):
    """How a pod was let into its queue. Its Binding records this, so the values are public."""

    PREEMPTIBLE = "preemptible"
    """It may borrow, and nothing that it says later keeps what it borrows from reclaim."""
    SURGE = "surge"
    """As `PREEMPTIBLE`, but it is a service's new replica, and is owed an old one's quota."""
    NON_PREEMPTIBLE = "non-preemptible"
    """It fits within the quota, and counts against that."""


class Recovery(IntEnum):
    """What becomes of a pod's work after an eviction, best first."""

    REPLACED = 0
    """The owner starts the pod again, and counts no failure."""
    UNCERTAIN = 1
    LOST = 2


class EvictionEffect(NamedTuple):
    """A pod's `Recovery` and, unless it is replaced, the reason."""

    recovery: Recovery
    cause: str = ""


class WorkloadName(NamedTuple):
    """The object that a user thinks of as a pod's job, in the pod's namespace."""

    group: str
    kind: str
    name: str


class PreemptionTraits(Struct, frozen=True, cache_hash=True):
    """A pod's job and queue, and all else that bears on evicting it or others for it."""

    queue: str = ""
    """The queue that the pod names, or named when it was bound. "" is the default queue."""
    admission: Admission | None = None
    """From a bound pod's record, or decided by the engine. With None, the pod's own word holds."""
    queue_is_foreign: bool = False
    """The queue was named in another scheduler's way, and is ignored if there are no Queues."""
    user: str = ""
    """Who created its workload. Pods for which that is not known count as one user's."""
    workload: WorkloadName | None = None
    owners_seen: int = 0
    """It falls when the workload is deleted, and the pod then keeps the name that it had."""
    paused: bool = False
    """It is not to start for now. A pod that runs is left alone."""
    priority_class: str = ""
    """For a waiting pod: the PriorityClass that its label names."""
    queue_priority: int | None = None
    """That class's value or, for a bound pod, what its Binding recorded."""
    preemptible: bool | None = None
    """None if the pod does not say. Its priority then decides."""
    do_not_disrupt_seconds: float = 0
    """For how long after its start the pod is not to be disrupted."""
    do_not_disrupt_key: str = ""
    """The annotation that says so."""
    peer_do_not_disrupt_key: str = ""
    """For a waiting member of a gang: such an annotation on another member."""
    preemption_delay_seconds: float = 0
    """How long the pod waits before anything is evicted for it."""
    deadline_seconds: int = 0
    """The longest that the pod runs, or 0 if that is not known."""
    runtime_seconds: int = 0
    """The run time that it states, or 0. That of a bound pod may be from its Queue."""
    owner: str = ""
    """The UID of the controller that would replace it."""
    if_evicted: EvictionEffect = EvictionEffect(Recovery.REPLACED)
    must_detach: bool = False
    """The owner counts an eviction as a failure, unless the pod is first detached from it."""
    fails_on_exit: bool = False
    """The Job's failure policy would act on the exit code, unless it no longer selects the pod."""
    rollout: str = ""
    """The UID of its workload, if that has rolling updates, as a Deployment does."""
    replicas: int = 0
    """For a Deployment's pod: how many the Deployment wants. `owner` tells its revisions apart."""
    movable: bool = False
    """The pod may be evicted to free a node, and could start on any that Berth's rules pass."""
    min_ready_peers: int = 0
    """If nobody has agreed to moves: how many other replicas must be ready before one."""
    per_node: bool = False
    """The pod belongs to its node, as a DaemonSet's does."""
    long_running: bool = False
    """A controller keeps the pod running for ever, so waiting for it to end is useless."""
    has_marker_resource: bool = False
    """The pod requests the resource that makes the default scheduler call Berth."""
    gpu_models: tuple[str, ...] = ()
    """The only GPU models that it accepts. Empty for any."""
    eviction_priority: int = 0
    """Among batch pods of one priority, the lowest is evicted first under node pressure."""


class DisruptionBudget(Struct, frozen=True):
    """A PodDisruptionBudget."""

    uid: str
    namespace: str
    name: str
    selector: tuple[Requirement, ...] | None
    """None selects no pod."""
    allowed: int
    """How many disruptions it allows now."""

    def covers(self, labels: Mapping[str, str]) -> bool:
        return self.selector is not None and matches_labels(self.selector, labels)
