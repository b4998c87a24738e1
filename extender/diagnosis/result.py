"""`Diagnosis`, the answer that users are given about a pod, and its parts.

`/explain`, `/dry-run`, `/status` and the `Waiting` Event all show these records. The values of the
enums, and each change's `action`, are public.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from extender.model.pod import Pod
from extender.model.refusal import Refusal
from extender.state.actions import Eviction


class SchedulingStatus(StrEnum):
    """How far a pod has come. `STARTING` means that it has room, and is not yet bound."""

    WAITING = "waiting"
    STARTING = "starting"
    PLACED = "placed"
    FINISHED = "finished"
    EVICTED = "evicted"


class ExternalCause(StrEnum):
    """A cause of waiting that is not one of Berth's refusals."""

    SCHEDULING_GATE = "scheduling_gate"
    OTHER_SCHEDULER = "other_scheduler"
    KUBE_SCHEDULER = "kube_scheduler"
    NO_NODES = "no_nodes"


class Depth(NamedTuple):
    """How much work a diagnosis may do."""

    suggestions: int
    effort: int
    """Writes to the index allowed in the search for suggestions."""
    victim_effort: float
    """The same for victims. Without a bound here, the search goes as far as Berth's own."""


CAUSE_ONLY, BRIEF, THOROUGH = Depth(0, 0, 0), Depth(1, 1500, 1500), Depth(3, 6000, math.inf)


class Actor(StrEnum):
    """Who can make a change: the job's owner, the cluster's operator, or other pods' owners."""

    OWNER = "owner"
    OPERATOR = "operator"
    OTHERS = "others"


_ASKING = {Actor.OPERATOR: "ask an operator to ", Actor.OTHERS: "ask other users to "}


class Change(NamedTuple):
    """One thing that somebody could do, in words and in a form for programs."""

    action: str
    """A stable name, such as `uncordon`. The docs list them."""
    text: str
    targets: tuple[str, ...] = ()
    value: str = ""
    by: Actor = Actor.OWNER


class Suggestion(NamedTuple):
    """Changes that let a job start only if all are made."""

    changes: tuple[Change, ...]
    checked: bool = True
    """The planner has placed the job as if they had been made."""

    @property
    def text(self) -> str:
        """The changes as advice to the job's owner, which says whom to ask."""
        return "; and ".join(
            _ASKING.get(actor, "") + "; and ".join(texts)
            for actor in Actor
            if (texts := [change.text for change in self.changes if change.by is actor])
        )

    @property
    def needs_help(self) -> bool:
        """Whether the job's owner cannot make all of the changes."""
        return any(change.by is not Actor.OWNER for change in self.changes)


class FunnelStage(NamedTuple):
    """The number of nodes that one refusal takes away, and the number left after it."""

    refusal: Refusal
    lost: int
    left: int


class PodPlacement(NamedTuple):
    """Where a pod is, or would go."""

    pod: Pod
    node: str
    gpus: int
    """A bit for each GPU index."""


@dataclass(slots=True)
class Diagnosis:
    """The one thing that blocks a pod and what would start it, or why it is where it is."""

    status: SchedulingStatus
    sentence: str
    cause: Refusal | ExternalCause | None = None
    funnel: Sequence[FunnelStage] = ()
    suggestions: Sequence[Suggestion] = ()
    """Those that the job's owner can follow alone come first."""
    placements: Sequence[PodPlacement] = ()
    """Where its pods are, or would go."""
    victims: Sequence[Eviction] = ()
    notes: list[str] = field(default_factory=list)

    @property
    def cause_label(self) -> str:
        return self.cause.label if isinstance(self.cause, Refusal) else self.cause or ""


def waiting(cause: Refusal | ExternalCause, sentence: str, *changes: Change) -> Diagnosis:
    """Return a diagnosis whose suggestions no trial can check. Each change is one by itself."""
    suggestions = [Suggestion((change,), checked=False) for change in changes]
    return Diagnosis(SchedulingStatus.WAITING, sentence, cause, suggestions=suggestions)
