"""The search for victims that is running on a copy of the state, and the answers that came back."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.placement.key import Member
from extender.preemption.find import SearchState
from extender.preemption.outline import PlanOutline
from extender.state.units import Unit


class SearchAnswer(NamedTuple):
    """What a search found on the copy."""

    outline: PlanOutline | None
    search: SearchState
    misplaced: frozenset[str] = frozenset()
    """The holds that seem to break a cluster rule only because later ones came after them."""
    room_elsewhere: int = 0
    """How many members would have fitted on nodes that the plan does not use."""


@dataclass(slots=True)
class LargeSearch:
    """One search that was sent to a copy, with the inputs that its answer rests on."""

    members: list[Member]
    queues_version: int
    tries: int
    answer: SearchAnswer | None = None
    """None while it runs, and if the copy failed."""


@dataclass(slots=True)
class LargeSearches:
    """The searches of the preemption round's current attempt, which is for `unit`."""

    unit: Unit | None = None
    running: LargeSearch | None = None
    sent: dict[Hashable, LargeSearch] = field(default_factory=dict)
    """By purpose and members."""
