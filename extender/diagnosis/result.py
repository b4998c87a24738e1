"""What a diagnosis consists of."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from extender.model.pod import Pod
from extender.model.refusal import Refusal
from extender.state.actions import Eviction


class Stand(StrEnum):
    WAITING = "waiting"
    STARTING = "starting"
    PLACED = "placed"
    FINISHED = "finished"
    EVICTED = "evicted"


class ExternalCause(StrEnum):
    """The causes that are no refusal of Berth's."""

    SCHEDULING_GATE = "scheduling_gate"
    OTHER_SCHEDULER = "other_scheduler"
    KUBE_SCHEDULER = "kube_scheduler"
    NO_NODES = "no_nodes"


class Depth(NamedTuple):
    """How far to look. The verbs wait meanwhile."""

    suggestions: int
    effort: int
    """In writes to the index: for victims, and again for remedies."""


CAUSE_ONLY, BRIEF, THOROUGH = Depth(0, 0), Depth(1, 1500), Depth(3, 6000)


class Change(NamedTuple):
    action: str
    """docs/explain.md lists these."""
    text: str
    targets: tuple[str, ...] = ()
    value: str = ""


class Suggestion(NamedTuple):
    """Changes that let a job start only if all are made."""

    changes: tuple[Change, ...]
    checked: bool = True
    """The planner has placed the job as if they had been made."""

    @property
    def text(self) -> str:
        return "; and ".join(change.text for change in self.changes)


class FunnelStage(NamedTuple):
    refusal: Refusal
    lost: int
    left: int


class PodPlacement(NamedTuple):
    pod: Pod
    node: str
    gpus: int


@dataclass(slots=True)
class Diagnosis:
    status: Stand
    sentence: str
    cause: Refusal | ExternalCause | None = None
    funnel: Sequence[FunnelStage] = ()
    suggestions: Sequence[Suggestion] = ()
    """The smallest first."""
    placements: Sequence[PodPlacement] = ()
    """Where its pods are, or would go."""
    victims: Sequence[Eviction] = ()
    notes: list[str] = field(default_factory=list)

    @property
    def cause_label(self) -> str:
        return self.cause.label if isinstance(self.cause, Refusal) else self.cause or ""


def waiting(cause: Refusal | ExternalCause, sentence: str, *changes: Change) -> Diagnosis:
    """For a cause that no trial can suppose away. Each change is a remedy by itself."""
    remedies = [Suggestion((change,), checked=False) for change in changes]
    return Diagnosis(Stand.WAITING, sentence, cause, suggestions=remedies)
