"""What is remembered of holder pods, of the agents' reports, and of ResourceClaims."""

from dataclasses import dataclass, field
from typing import NamedTuple

from extender.state.timers import Deadlines


class ClaimWrite(NamedTuple):
    """A write to a claim's allocation that the watch has yet to show."""

    node: str
    until: float
    allocates: bool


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
    claimants: set[str] = field(default_factory=set)
    """The pending pods that have ResourceClaims."""
    claim_writes: dict[str, ClaimWrite] = field(default_factory=dict)
    claim_checks: dict[str, float] = field(default_factory=dict)
    """By key: when to act on a claim that no pod on its node uses, or that a bound pod lacks."""
    deallocated: set[str] = field(default_factory=set)
    """The pods of which a claim has been deallocated."""
    nodes_with_unseen_users: set[str] = field(default_factory=set)
    allocates_plain_requests: bool = False
    """kube-scheduler has been seen to serve `nvidia.com/gpu` through DRA, which takes a gate."""
    left_to_scheduler: Deadlines[str] = field(default_factory=Deadlines)
    """By UID: until when Berth chooses no cards for the pod, because that could not be written."""
    hits: int = 0
    misses: int = 0

    def forget(self, uid: str) -> None:
        self.holder_pod_deletions.pop(uid, None)
        self.reported.pop(uid, None)
        self.unverified.discard(uid)
        self.claimants.discard(uid)
        self.deallocated.discard(uid)
