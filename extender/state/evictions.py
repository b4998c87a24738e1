"""The rate of evictions, what is still to follow each, and the budget for finding victims."""

from dataclasses import dataclass

from extender.model.pod import Pod
from extender.state.actions import Evict
from extender.state.timers import Deadlines

_MINUTE = 60
_EFFORT_PER_SECOND, _MAX_EFFORT = 4000, 1000
"""In writes to the index: about a tenth of a core, and a quarter of a second's worth at once."""
_QUIET_EFFORT_PER_SECOND, _QUIET_GAP_SECONDS = 200, (5, 60)


@dataclass(slots=True)
class ExpectedReplacement:
    """An evicted pod whose controller is expected to replace it."""

    pod: Pod
    until: float


class EvictionTracker:
    """The rate limit on evictions, and the victims that still need following up."""

    def __init__(self, per_minute: int) -> None:
        self.replacements: dict[str, dict[str, ExpectedReplacement]] = {}
        """By the owner's UID, then the pod's."""
        self.left_to_scheduler = Deadlines[str]()
        """By UID: until when kube-scheduler is expected to delete each victim of /preempt."""
        self.detached = Deadlines[str]()
        """By UID: when to reattach each detached pod, unless it is being evicted."""
        self.unmarked: list[tuple[Evict, int]] = []
        """Large sets that wait until all of their victims are marked, with how many are."""
        self.throttled_until = 0.0
        """Until when a set of victims waits for the limit. No smaller set may pass it."""
        self._per_minute = per_minute
        self._recent: dict[str, float] = {}
        """When each pod was evicted, oldest first."""

    def allows_at(self, pods: int, now: float) -> float:
        """Return when so many may go. A set above the limit goes alone, after a quiet minute."""
        self._recent = {uid: at for uid, at in self._recent.items() if at > now - _MINUTE}
        too_many = min(len(self._recent) + pods - self._per_minute, len(self._recent))
        return list(self._recent.values())[too_many - 1] + _MINUTE if too_many > 0 else now

    def count(self, uid: str, now: float) -> None:
        self.discount(uid)
        self._recent[uid] = now

    def discount(self, uid: str) -> None:
        self._recent.pop(uid, None)


@dataclass(slots=True)
class PreemptionBudget:
    """A token bucket for victim searches, so that they leave the verbs most of the CPU."""

    effort_left: float = 0
    refilled_at: float = 0
    round_at: float = 0
    """When the last preemption round began."""
    round_effort: float = 0

    @property
    def quiet_gap_seconds(self) -> float:
        """The time between rounds while nothing changes but the clock."""
        least, most = _QUIET_GAP_SECONDS
        return min(max(self.round_effort / _QUIET_EFFORT_PER_SECOND, least), most)

    def refill(self, now: float) -> None:
        earned = (now - self.refilled_at) * _EFFORT_PER_SECOND
        self.effort_left, self.refilled_at = min(self.effort_left + earned, _MAX_EFFORT), now
