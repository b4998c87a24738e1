"""What Berth has decided, kept so that it can be asked why. Times are Unix times."""

from collections import deque
from enum import StrEnum
from typing import NamedTuple

from extender.model.pod import Pod

IDLE = "Idle"
"""The reason of an eviction for idle GPUs."""
RETURN_SECONDS = 900
"""A job's pods that wait within so long after it was evicted as idle count as its replacements."""

_BINDINGS_KEPT, _EVICTIONS_KEPT, _DELETED_KEPT = 1000, 10_000, 2000


class PlacementReason(NamedTuple):
    """How a node compared with the others at the time, which cannot be worked out later."""

    node: str
    fitting: int
    rival: str = ""
    """The next best."""
    score: str = ""
    """The first on which the rival was worse, if any."""
    victims: int = 0
    """How many pods had to leave first."""


class DecisionKind(StrEnum):
    """What Berth did, or would have done in a dry run or in shadow mode."""

    BOUND = "bound"
    EVICTED = "evicted"
    WOULD_EVICT = "would evict"
    WOULD_BIND = "would bind"
    WOULD_DELAY = "would delay"


class Decision(NamedTuple):
    """One entry of the journal."""

    at: float
    deed: DecisionKind
    """Named as in snapshots and in `/status`."""
    pod: str
    """As `namespace/name`."""
    uid: str
    node: str
    owner: str = ""
    """UID of the controller, by which a replacement finds the pod that it replaces."""
    reason: str = ""
    message: str = ""
    gang: str = ""
    """Its name, by which it is asked for once all of its pods have gone."""
    workload: str = ""
    """Likewise its workload, as `namespace/Kind/name`."""


def names_of_job(pod: Pod) -> tuple[str, str, str]:
    """Return a pod's owner, gang and workload, as a `Decision` has them."""
    job = pod.traits.workload
    workload = f"{pod.namespace}/{job.kind}/{job.name}" if job else ""
    return pod.traits.owner, pod.gang.name if pod.gang else "", workload


class Journal:
    """The latest decisions. Evictions are kept apart, so that bindings do not push them out."""

    def __init__(self) -> None:
        self.placement_reasons: dict[str, PlacementReason] = {}
        """By UID, for as long as the pod exists."""
        self.bindings: deque[Decision] = deque(maxlen=_BINDINGS_KEPT)
        self.bound = 0
        """How many there have been in all."""
        self.evictions: dict[str, Decision] = {}
        """By UID, oldest first."""
        self.evictions_version = 0
        self.idle_jobs: dict[str, float] = {}
        """When each was lately evicted as idle, by all of its `names_of_job`."""
        self.has_new_idle_jobs = False
        self.deleted: deque[tuple[Pod, float]] = deque(maxlen=_DELETED_KEPT)
        """The last pods with GPUs that ran and were deleted, with when they were."""

    def note(
        self, at: float, kind: DecisionKind, pod: Pod, reason: str = "", message: str = ""
    ) -> None:
        owner, gang, workload = names_of_job(pod)
        self.add(
            Decision(at, kind, pod.key, pod.uid, pod.node, owner, reason, message, gang, workload)
        )

    def add(self, entry: Decision) -> None:
        if entry.deed not in (DecisionKind.EVICTED, DecisionKind.WOULD_EVICT):
            self.bindings.append(entry)
            self.bound += 1
            return
        self.forget_eviction(entry.uid)
        self.evictions[entry.uid] = entry
        if entry.reason == IDLE and entry.deed is DecisionKind.EVICTED:
            names = filter(None, (entry.owner, entry.gang, entry.workload))
            self.idle_jobs |= dict.fromkeys(names, entry.at)
            self.has_new_idle_jobs = True
        if len(self.evictions) > _EVICTIONS_KEPT:
            del self.evictions[next(iter(self.evictions))]

    def forget_eviction(self, uid: str) -> None:
        self.evictions.pop(uid, None)
        self.evictions_version += 1

    def note_victims(self, uid: str, node: str, victims: int) -> None:
        self.placement_reasons[uid] = PlacementReason(node, 0, victims=victims)
