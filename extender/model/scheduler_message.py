"""What kube-scheduler last wrote about a pod that it could not place."""

from typing import NamedTuple


class SchedulerMessage(NamedTuple):
    """A waiting pod's PodScheduled condition, parsed, and its gates. Only explanations read it."""

    message: str = ""
    cause: str = ""
    """The part of the message that is about no rule that Berth has too."""
    advice: str = ""
    everywhere: bool = False
    """The cause holds whatever the node."""
    gates: tuple[str, ...] = ()
