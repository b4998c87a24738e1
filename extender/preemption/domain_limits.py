"""The victims that a cluster rule calls for, wherever they run.

Anti-affinity, spread, a `ReadWriteOncePod` claim or an attach limit may keep a pod off a node that
has room, and the pod in its way may be on another node. `VictimSearch` asks here which nodes could
be opened, and `NodeVictims` which pods would have to go for one.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from extender.index.allocations import Allocation, AllocationState
from extender.index.node_table import NodeTable
from extender.kernels.preemption_cost import PLACES, TIER, WORK
from extender.placement.cluster_rule import FullDomains, Room
from extender.preemption.candidates import Candidates
from extender.preemption.running_pods import ROW, RunningPods

MAX_BLOCKERS = 128
"""No domain is opened that more pods would have to leave. It is above a node's usual pod limit."""

_Ints = NDArray[np.int64]
_Rows = NDArray[np.int32]


def blockers_of(table: NodeTable, room: Room, row: int) -> dict[str, Allocation]:
    """Return, by UID, the bound pods that count towards a limit which is reached at a node."""
    return {each.pod.uid: each for full in room.full for each in _counted(table, full, row)}


def rows_blocked_with(room: Room, rows: _Rows, row: int) -> _Rows:
    """Keep the rows that share with a node the domain of a limit that is reached there."""
    near = np.zeros(len(rows), np.bool_)
    for limit, excess in room.full:
        if excess[limit.domains[row]]:
            near |= limit.domains.take(rows) == limit.domains[row]
    return rows.compress(near)


def with_limits(
    costs: _Ints, room: Room, roomy: _Rows, running_pods: RunningPods, candidates: Candidates
) -> _Ints:
    """Correct the nodes' estimated costs for the limits that are reached.

    A node drops out if its domain has too few candidates that count. Otherwise it costs at least
    the cheapest of them. The `roomy` nodes need no other victim, so one for each domain is enough.
    """
    costs, is_roomy = costs.copy(), np.zeros(len(costs), np.bool_)
    is_roomy[roomy] = True
    costs[roomy] = 0
    is_open, is_blocked = np.ones(len(costs), np.bool_), np.zeros(len(costs), np.bool_)
    for full in room.full:
        freed, tiers, works = _candidates_by_domain(full, running_pods, candidates)
        domains = full.limit.domains
        is_open &= (np.minimum(freed, MAX_BLOCKERS) >= full.excess).take(domains)
        is_blocked |= (full.excess > 0).take(domains)
        costs[:, TIER] = np.maximum(costs[:, TIER], tiers.take(domains))
        costs[:, WORK] = np.maximum(costs[:, WORK], works.take(domains))
    idle = np.flatnonzero(is_roomy & is_blocked & is_open)
    if len(idle):
        signatures = np.array([limit.domains.take(idle) for limit, _ in room.full])
        costs[idle[np.unique(signatures, axis=1, return_index=True)[1]], PLACES] = 1
    costs[~is_open, PLACES] = 0
    return costs


def _candidates_by_domain(
    full: FullDomains, running_pods: RunningPods, candidates: Candidates
) -> tuple[_Ints, _Ints, _Ints]:
    """Return how much of the count the candidates have, and the tier and work of the cheapest."""
    limit, rows = full.limit, running_pods.facts[candidates.slots, ROW]
    freed, tiers, works = np.zeros((3, len(full.excess)), np.int64)
    domains = limit.domains.take(rows)
    counted = np.fromiter(limit.counted_rows, np.int64, len(limit.counted_rows))
    for at in np.flatnonzero((full.excess.take(domains) > 0) & np.isin(rows, counted)).tolist():
        if weight := limit.weight(running_pods.allocations[candidates.slots.item(at)].pod):
            if not freed[domain := domains[at]]:
                tiers[domain], works[domain] = candidates.tiers[at], candidates.works[at]
            freed[domain] += weight
    return freed, tiers, works


def _counted(table: NodeTable, full: FullDomains, row: int) -> Iterator[Allocation]:
    limit, domain = full.limit, full.limit.domains[row]
    for other in np.flatnonzero(limit.domains == domain).tolist() if full.excess[domain] else ():
        if other in limit.counted_rows and other in table.node_infos:
            for each in table.node_infos[other].allocations.values():
                if each.state is AllocationState.BOUND and limit.weight(each.pod):
                    yield each
