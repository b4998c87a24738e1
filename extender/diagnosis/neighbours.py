"""The pods that a waiting pod's affinity, anti-affinity and spread count, and where they are.

The rules keep only counts. Messages and suggestions need the names of pods and of domains.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from extender.index.allocations import Allocation
from extender.index.cluster import Index
from extender.index.network_domains import NO_DOMAIN
from extender.index.pod_counts import Presence
from extender.model.inter_pod import InterPodConstraints, SpreadConstraint
from extender.model.pod import Pod, PodShape
from extender.placement.key import PlacementKey
from extender.placement.node_affinity import included_by
from extender.placement.relations import Relations
from extender.state.state import SchedulerState

_Rows = NDArray[np.int32]


class SpreadDomain(NamedTuple):
    """One domain of a spread constraint."""

    name: str
    pods: int
    """Those that the constraint counts."""
    room: int
    """How many of the waiting pods it could take, but for the spread."""


def relations_in(key: PlacementKey) -> Relations:
    """Return a key's relations, without the terms that the pod's own gang is yet to satisfy."""
    return key.relations.relaxed() if key.relations else Relations()


def domain_values(index: Index, label: str, rows: Iterable[int]) -> set[str]:
    nodes = (index.table.nodes[row] for row in rows)
    return {node.labels[label] for node in nodes if node and label in node.labels}


def rows_near(index: Index, label: str, rows: Iterable[int], others: _Rows) -> list[int]:
    """Keep, in order, the rows that share a domain with one of the others."""
    domains, ordered = index.domains.level(label).domains, np.array(sorted(rows), np.intp)
    near = np.isin(domains[ordered], domains[others]) & (domains[ordered] != NO_DOMAIN)
    return list(ordered[near].tolist())


def allocations_on(
    index: Index, rows: Iterable[int], counts: Callable[[Pod], bool]
) -> Iterator[Allocation]:
    for row in rows:
        allocations = index.table.node_infos[row].allocations.values()
        yield from (each for each in allocations if counts(each.pod))


def spread_domains(
    state: SchedulerState, key: PlacementKey, constraint: SpreadConstraint
) -> list[SpreadDomain]:
    """Return a constraint's domains. The first is the one that could reach the fewest pods."""
    index, planner, relations = state.index, state.planner, key.relations or Relations()
    counting = PlacementKey(
        PodShape((), constraints=included_by(constraint, key.shape.constraints)),
        relations=Relations(InterPodConstraints(spread=relations.own.spread)),
    )
    rows, level = planner.eligible_rows(counting), index.domains.level(constraint.level)
    included = np.zeros(index.domains.size, np.bool_)
    included[rows] = True
    matching = index.pod_counts.matching(constraint.selector, Presence.STAYING)
    pods = level.totals(matching, only=included)
    unspread = key._replace(relations=replace(relations, own=replace(relations.own, spread=())))
    room = np.bincount(level.domains[rows], planner.room(unspread, rows).places, len(pods))
    domains, first = np.unique(level.domains[rows], return_index=True)
    found = (
        SpreadDomain(node.labels[constraint.level], int(pods[domain]), int(room[domain]))
        for domain, row in zip(domains.tolist(), rows[first].tolist(), strict=True)
        if (node := index.table.nodes[row])
    )
    return sorted(found, key=lambda each: (each.pods + each.room, each.name))
