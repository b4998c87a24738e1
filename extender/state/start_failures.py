"""The gang members that have yet to come up, and the gangs that were requeued for one."""

from dataclasses import dataclass

from extender.model.pod import Pod
from extender.model.refusal import PodRefusal
from extender.state.timers import Deadlines


@dataclass(slots=True)
class StartFailure:
    """What is kept of a gang that did not come up. It outlasts the gang's pods."""

    attempts: int
    refusal: PodRefusal | None
    """Set while the gang backs off."""
    retry_at: float
    nodes: frozenset[str]
    """Those at fault, which it keeps off."""
    until: float


class StartFailures:
    """The start time-outs of gangs. Times are on the steady clock."""

    def __init__(self) -> None:
        self.checks = Deadlines[str]()
        """By UID: when to ask why a bound member is still not running."""
        self.by_gang: dict[str, StartFailure] = {}
        """By name."""

    def of(self, pod: Pod) -> StartFailure | None:
        return self.by_gang.get(pod.gang.name) if pod.gang else None
