"""What is remembered of holder pods, and of the agents' reports."""

from dataclasses import dataclass, field

from extender.state.timers import Deadlines


@dataclass(slots=True)
class DeviceTracker:
    """The deadlines and counts of `engine/devices`."""

    holder_pod_deletions: Deadlines[str] = field(default_factory=Deadlines)
    """By UID: when to ask, or ask again, for a holder pod to be deleted."""
    sharing_suspended: Deadlines[str] = field(default_factory=Deadlines)
    """By node: until when it takes no sharers, because its agent was silent."""
    checks: Deadlines[str] = field(default_factory=Deadlines)
    """By node: when to compare its agent's report with the predictions."""
    reported: dict[str, set[str]] = field(default_factory=dict)
    """By UID: the mismatches that the pod has had an Event for."""
    unverified: set[str] = field(default_factory=set)
    """The pods whose predicted GPUs have yet to be counted as a hit or a miss."""
    hits: int = 0
    misses: int = 0

    def forget(self, uid: str) -> None:
        self.holder_pod_deletions.pop(uid, None)
        self.reported.pop(uid, None)
        self.unverified.discard(uid)
