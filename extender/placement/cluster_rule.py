"""What a cluster rule is: a rule that reads more than the pod's shape and one node.

Volumes and the constraints between pods are such rules. A pod in one rack may open or close the
others, so their verdicts are not cached. They are a few array operations, and cost nothing for a
pod whose key has neither volumes nor relations.

A rule has two kinds of refusal. Those of `check` no eviction cures. The others come from a
`DomainLimit`, which says once what the planner, the holds and the victim search each need to know.
The rules are listed in `cluster_rules/__init__.py`.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.cluster import Index
from extender.index.network_domains import NO_DOMAIN
from extender.model.pod import Pod
from extender.model.refusal import Refusal
from extender.placement.key import PlacementKey
from extender.placement.node_affinity import MatchCache
from extender.placement.rule import Verdicts

UNLIMITED = 1 << 40

_Ints = NDArray[np.int64]
_Rows = NDArray[np.int32]


@dataclass(frozen=True, slots=True)
class ClusterContext:
    """A pod's key and some nodes. The arrays that a rule returns follow `rows`."""

    index: Index
    matches: MatchCache
    key: PlacementKey
    rows: _Rows
    is_held: bool = False
    """Such a pod has a hold on each of the rows, and the question is whether that still stands."""


class DomainLimit(NamedTuple):
    """A limit on how many of some pods a domain may have, if the pod is to be there."""

    refusal: Refusal
    domains: _Ints
    """By row."""
    room: _Ints
    """By domain: how far the count is below the limit. The pod needs at least 1."""
    takes: int
    """What the pod itself adds to the count."""
    weight: Callable[[Pod], int]
    """What any other pod adds to it."""
    counted_rows: Collection[int]
    """The rows on which such pods may be."""
    spans_nodes: bool = True
    """A pod on one node changes what another can take."""
    balanced: NDArray[np.bool_] | None = None
    """For a spread: the domains whose lowest count sets the limit, which therefore rises."""

    def room_with(self, domains: _Ints, places: _Ints) -> _Ints:
        """Return `room` as it would be if such pods took some places in these domains."""
        if self.balanced is None:
            return self.room
        places = sum_by_domain(domains, places, len(self.room))
        room = self.room[self.balanced]
        return np.asarray(self.room + (room.max() - room + places[self.balanced]).min())

    def copies(self, room: _Ints) -> _Ints:
        """Count how many such pods each domain could take."""
        if not self.takes:
            return np.where(room > 0, UNLIMITED, 0)
        free = np.maximum(room, 0)
        return np.asarray(free if self.takes == 1 else -(-free // self.takes))


class FullDomains(NamedTuple):
    """Where a limit, and not the nodes' resources, is what keeps one more pod out."""

    limit: DomainLimit
    excess: _Ints
    """By domain: how much of the count would have to go. It is 0 for one that is not full."""


class Room(NamedTuple):
    """How many pods with one key some nodes could take."""

    places: _Ints
    """By node, if the others took only what makes room for these."""
    total: int
    """On all of them together, which may be less than the sum."""
    full: tuple[FullDomains, ...] = ()


class ClusterRule(NamedTuple):
    """A condition on a pod's volumes, or on the pods around it. All fields are optional."""

    check: Callable[[ClusterContext], Verdicts | None] | None = None
    """Refuses the nodes that no eviction would open. Returns None if it does not apply."""
    max_copies: Callable[[ClusterContext], _Ints | None] | None = None
    """Says how many such pods each node that passes `check` could take."""
    limits: Callable[[ClusterContext], Iterable[DomainLimit]] | None = None


class ClusterRuleSet:
    """An ordered list of cluster rules. A node's verdict is the first refusal, checks first."""

    def __init__(self, *rules: ClusterRule) -> None:
        self._checks = [rule.check for rule in rules if rule.check]
        self._max_copies = [rule.max_copies for rule in rules if rule.max_copies]
        self._limits = [rule.limits for rule in rules if rule.limits]

    def unresolvable_verdicts(self, context: ClusterContext) -> Verdicts:
        found = [each for check in self._checks if (each := check(context)) is not None]
        return reduce(first_refusal, found) if found else np.zeros(len(context.rows), np.uint8)

    def verdicts(self, context: ClusterContext) -> Verdicts:
        verdicts = self.unresolvable_verdicts(context)
        for limit in self._all_limits(context):
            room = limit.room.take(limit.domains.take(context.rows))
            is_full = room < (1 - limit.takes if context.is_held else 1)
            verdicts = first_refusal(verdicts, is_full * np.uint8(limit.refusal))
        return verdicts

    def room(self, context: ClusterContext, places: _Ints) -> Room:
        """Cut down the places that the nodes have by all other rules."""
        places = places * (self.unresolvable_verdicts(context) == 0)
        for max_copies in self._max_copies:
            if (copies := max_copies(context)) is not None:
                places = np.minimum(places, copies)
        applied = []
        for limit in self._all_limits(context):
            domains = limit.domains.take(context.rows)
            room = limit.room_with(domains, places)
            copies = limit.copies(room)
            places = np.minimum(places, copies.take(domains))
            applied.append((limit, domains, room, copies))
        total, full = int(places.sum()), []
        for limit, domains, room, copies in applied:
            there = sum_by_domain(domains, places, len(room))
            total = min(total, int(np.minimum(there, copies).sum()))
            full.append(FullDomains(limit, np.maximum(1 - room, 1) * (there >= copies)))
        return Room(places, total, tuple(full))

    def _all_limits(self, context: ClusterContext) -> list[DomainLimit]:
        return [limit for limits in self._limits for limit in limits(context)]


def first_refusal(first: Verdicts, second: Verdicts) -> Verdicts:
    return np.where(first, first, second)


def sum_by_domain(domains: _Ints, amounts: _Ints, size: int) -> _Ints:
    return np.bincount(domains, amounts, size).astype(np.int64)


def room_below(limit: int, counts: _Ints) -> _Ints:
    """Return each domain's room under one limit. The nodes that are in no domain have no limit."""
    room = limit - counts
    room[NO_DOMAIN] = UNLIMITED
    return room
