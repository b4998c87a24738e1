"""The choice among nodes in a victim search: free some places where that costs least.

`VictimSearch` says how many places are wanted, and on which nodes. `NodeVictims` chooses the pods
on each node that is considered here.
"""

import heapq
from collections import deque
from collections.abc import Callable, Sequence, Set
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.model.pod import Pod
from extender.placement.cluster_rule import Room
from extender.placement.key import PlacementKey
from extender.placement.planner import Planner
from extender.preemption.candidates import CandidateNodes
from extender.preemption.domain_limits import rows_blocked_with
from extender.preemption.effort import Effort
from extender.preemption.node_victims import (
    NodeOption,
    NodeVictims,
    VictimOrder,
    least_work_lost,
    orders_for,
)
from extender.preemption.policy import VictimPolicy
from extender.preemption.scenario import (
    Disruption,
    DisruptionCost,
    GangImpact,
    PreemptionReason,
    Scenario,
    total_cost,
)

_CHOICES = 6
"""How many of the nodes with the best estimates are compared before one is taken."""

_Rows = NDArray[np.int32]


class RoomRequest(NamedTuple):
    """What one round looks for: places for pods like `example`, on these nodes."""

    key: PlacementKey
    example: Pod
    rows: _Rows
    may_move: bool


class PlaceSearch:
    """The part of one victim search that compares nodes, and removes the victims of the best."""

    def __init__(
        self,
        planner: Planner,
        policy: VictimPolicy,
        scenario: Scenario,
        effort: Effort,
        move: Callable[[Disruption, _Rows], bool],
        skipped: Set[str],
    ) -> None:
        """`move` holds a place for a moved pod's replacement, off the rows that it is given."""
        self.dead_ends: set[str] = set()
        """The nodes on which no place could be freed."""
        self._planner, self._policy, self._scenario = planner, policy, scenario
        self._effort, self._move, self._skipped = effort, move, skipped
        self._index = policy.context.fair_share.queues.index

    def free(
        self,
        request: RoomRequest,
        candidate_nodes: CandidateNodes,
        rows: _Rows,
        wanted: int,
        *,
        once: bool = False,
    ) -> int:
        """Free up to `wanted` places on the cheapest of these nodes, and return how many.

        A node's victims are worked out only once its lower bound is the best on offer. A node that
        gave one place is considered again for the next.
        With `once`, the first gain ends the call.
        """
        names, node_infos = self._index.node_names.names, self._index.node_infos
        fresh = deque(row for row in rows.tolist() if names[row] not in self._skipped)
        choices: list[tuple[DisruptionCost, int, str, NodeOption | None]] = []
        numbers, freed, now = count(), 0, self._policy.context.unix_time
        enough, used = 1 if once else wanted, set[str]()

        def consider(node: str, number: int, *, exactly: bool = False) -> None:
            if options := self._node_options(request, node, exactly=exactly):
                option = min(options, key=lambda each: each.cost_per_place(wanted - freed))
                cost = option.cost_per_place(wanted - freed)
                heapq.heappush(choices, (cost, number, node, option))

        while freed < enough:
            while (
                fresh
                and not self._effort.exhausted
                and (
                    sum(not (n in used or node_infos[n].holds) for _, _, n, _ in choices) < _CHOICES
                    or _may_spare_a_gang(candidate_nodes.lower_bound(fresh[0], 0), choices[0][0])
                )
            ):
                row = fresh.popleft()
                work = least_work_lost(node_infos[names[row]], request.key.shape, now)
                lower_bound = candidate_nodes.lower_bound(row, work)
                heapq.heappush(choices, (lower_bound, next(numbers), names[row], None))
            if not choices:
                break
            _, number, node, option = heapq.heappop(choices)
            if option is None:
                if not self._effort.exhausted:
                    consider(node, number)
                continue
            start = self._scenario.checkpoint()
            gain = self._remove_victims(request, node, option.order, option.disruptions)
            cost = total_cost(self._scenario.added_since(start))
            if cost.gang_impact > option.cost.gang_impact or cost.pods > option.cost.pods:
                # Since this was priced, spare members were used up, or a pod was moved here.
                self._scenario.undo(start)
                consider(node, number)
                continue
            freed += gain
            used.add(node)
            if (gain or option.disruptions) and freed < enough:
                consider(node, next(numbers), exactly=not gain)
        return freed

    def _node_options(self, request: RoomRequest, node: str, *, exactly: bool) -> list[NodeOption]:
        """Return the ways to free a place on a node, and change nothing.

        An estimate is many times cheaper than a trial, and most nodes are not chosen.
        """
        node_info, scenario = self._index.node_infos[node], self._scenario
        options: list[NodeOption] = []
        if node_info.allocations and not exactly:
            options = self._node_victims(request, node).estimate(self._policy, scenario)
        if options:
            return options
        may_have_victims = node_info.allocations or request.key.has_cluster_rules
        for order in orders_for(node_info, request.key.shape) if may_have_victims else ():
            start = scenario.checkpoint()
            if gain := self._remove_victims(request, node, order):
                options.append(NodeOption(total_cost(scenario.added_since(start)), gain, order))
                scenario.undo(start)
        if not options and request.may_move:
            self.dead_ends.add(node)
        return options

    def _remove_victims(
        self,
        request: RoomRequest,
        node: str,
        order: VictimOrder,
        estimated: Sequence[Disruption] = (),
    ) -> int:
        """Remove victims on a node, and return the places gained on all nodes. If 0, undo it."""
        scenario, node_victims = self._scenario, self._node_victims(request, node)
        if estimated and not request.key.has_cluster_rules:
            # The victims are all on this node, and no other node's room depends on it.
            request = request._replace(rows=np.array([self._index.node_infos[node].row], np.int32))
        start, before = scenario.checkpoint(), self._room(request)
        if estimated:
            done = node_victims.apply_estimate(self._policy, scenario, estimated)
        else:
            done = node_victims.select(self._policy, scenario, order, may_move=request.may_move)
        if done and (room := self._room(request)).total > before.total:
            added = scenario.added_since(start)
            moved = [each for each in added if each.cost.reason is PreemptionReason.MOVE]
            if not moved:
                return room.total - before.total
            moved.sort(key=lambda disruption: -disruption.milli)
            every, row = self._index.node_names.all_rows, self._index.node_infos[node].row
            # A gang that moves frees other nodes too, and may go back to those.
            is_wanted = (before.places > 0) | (request.rows == row)
            wanted = np.union1d(request.rows[is_wanted], rows_blocked_with(before, every, row))
            if all(self._move(each, wanted) for each in moved):
                after = self._room(request)
                total = min(int(np.minimum(room.places, after.places).sum()), after.total)
                if total > before.total:
                    return total - before.total
        scenario.undo(start)
        return 0

    def _node_victims(self, request: RoomRequest, node: str) -> NodeVictims:
        node_victims = NodeVictims(self._planner, self._index, node, request.key, request.rows)
        self._effort.add(node_victims.effort)
        return node_victims

    def _room(self, request: RoomRequest) -> Room:
        return self._planner.room(request.key, request.rows)


def _may_spare_a_gang(lower_bound: DisruptionCost, best: DisruptionCost) -> bool:
    """Say whether a node may have spare members to give, while the best so far ends a whole job."""
    has_spares = lower_bound.gang_impact < best.gang_impact is GangImpact.WHOLE
    return has_spares and lower_bound._replace(entitlement=best.entitlement) < best
