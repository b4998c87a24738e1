"""The gang members that have yet to come up, and the gangs that were requeued for one."""

import math
from dataclasses import dataclass

from extender.model.pod import Pod
from extender.model.refusal import PodRefusal
from extender.state.timers import Deadlines


@dataclass(slots=True)
class StartFailure:
    """What is kept of a gang that did not come up. It outlasts the gang's pods."""

    controller: str
    """The UID of its workload. Another of the same name starts afresh."""
    attempts: int = 0
    refusal: PodRefusal | None = None
    """Set while the gang backs off."""
    retry_at: float = math.inf
    at_fault: frozenset[str] = frozenset()
    """The nodes on which it has failed so far."""
    avoided: frozenset[str] = frozenset()
    """The same, while it keeps off them. Then it may as well use them as wait."""
    avoid_until: float = math.inf
    forget_at: float = math.inf


class StartFailures:
    """The start time-outs of gangs. Times are on the steady clock."""

    def __init__(self) -> None:
        self.checks = Deadlines[str]()
        """By UID: when to ask why a bound member is still not running."""
        self.by_gang: dict[str, StartFailure] = {}
        """By name."""

    def of(self, pod: Pod) -> StartFailure | None:
        return self.by_gang.get(pod.gang.name) if pod.gang else None

    def forget_workload(self, uid: str) -> None:
        for name in [name for name, each in self.by_gang.items() if each.controller == uid]:
            del self.by_gang[name]
