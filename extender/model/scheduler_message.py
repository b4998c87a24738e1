"""What kube-scheduler last wrote about a pod that it could not place."""

from typing import NamedTuple


class SchedulerMessage(NamedTuple):
    """A waiting pod's PodScheduled condition, parsed, and its gates."""

    message: str = ""
    cause: str = ""
    """The part of the message that is about more than room, taints and node affinity."""
    advice: str = ""
    everywhere: bool = False
    """The cause holds whatever the node."""
    has_other_rule: bool = False
    """Some of the cause is from a rule that Berth lacks, and not on claims, affinity or spread."""
    gates: tuple[str, ...] = ()
    tried_claims: bool = False
    """It has tried to allocate DRA devices to the pod."""
