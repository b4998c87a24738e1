"""What is remembered about evictions: their rate, and each waiter's last hearing."""

from dataclasses import dataclass, field

from extender.model.pod import Pod
from extender.preemption.find import SearchState
from extender.preemption.protections import Protections

_MINUTE = 60


@dataclass(slots=True)
class PreemptionState:
    """Lasts until the waiter is bound or gone."""

    search: SearchState = field(default_factory=SearchState)
    note: str = ""
    """Why no room was made for it."""
    paused_until: float = 0
    attempts: int = 0
    """How often pods have gone for it, without its starting."""
    reserve_at: float = 0


@dataclass(slots=True)
class ExpectedReplacement:
    """An evicted pod whose controller is expected to replace it."""

    pod: Pod
    until: float


class EvictionTracker:
    def __init__(self, per_minute: int) -> None:
        self.watches_live = False
        """All that Berth knows is current."""
        self.protections = Protections()
        self.cases: dict[str, PreemptionState] = {}
        self.replacements: dict[str, dict[str, ExpectedReplacement]] = {}
        """By the owner's UID, then the pod's."""
        self.left_to_scheduler: dict[str, float] = {}
        """By UID: until when kube-scheduler is expected to delete each victim of `/preempt`."""
        self.detached: dict[str, float] = {}
        """By UID: when to reattach each detached pod, unless it is being evicted."""
        self.throttled_until = 0.0
        """A set of victims waits for the cap. Smaller ones must not keep passing it."""
        self._per_minute = per_minute
        self._recent: dict[str, float] = {}
        """When each pod was evicted, oldest first."""

    def case_of(self, key: str) -> PreemptionState:
        if key not in self.cases:
            self.cases[key] = PreemptionState()
        return self.cases[key]

    def allows_at(self, pods: int, now: float) -> float:
        """Say when so many may go. A set above the cap goes alone, after a quiet minute."""
        for uid in [uid for uid, at in self._recent.items() if at <= now - _MINUTE]:
            del self._recent[uid]
        too_many = min(len(self._recent) + pods - self._per_minute, len(self._recent))
        return list(self._recent.values())[too_many - 1] + _MINUTE if too_many > 0 else now

    def count(self, uid: str, now: float) -> None:
        self.discount(uid)
        self._recent[uid] = now

    def discount(self, uid: str) -> None:
        self._recent.pop(uid, None)
