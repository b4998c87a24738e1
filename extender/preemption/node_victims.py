"""Chooses victims on one node, to make room for one more pod of a shape.

This is kube-scheduler's `SelectVictimsOnNode`: remove pods until the preemptor fits, then reprieve
those that were not needed. `PlaceSearch` calls it for each node that it considers, once for each
of a few orders, since no one order always loses the least work.

`select` does it in the scenario's trial. Where resource totals alone decide, `estimate` finds the
same victims from sums, many times faster. What more than totals decides, the rules say through
`Rule.freed_by`, and the cluster rules through their limits, whose victims may be on other nodes.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.allocations import Allocation, AllocationState
from extender.index.cluster import Index
from extender.index.node_info import NodeInfo
from extender.model.inter_pod import InterPodConstraints
from extender.model.pod import PodShape
from extender.model.resources import GPU, MILLI
from extender.placement.key import PlacementKey
from extender.placement.planner import Planner
from extender.placement.relations import Relations
from extender.placement.rules import RULES
from extender.preemption.domain_limits import blockers_of
from extender.preemption.policy import VictimPolicy
from extender.preemption.scenario import (
    Disruption,
    DisruptionCost,
    GangImpact,
    PreemptionReason,
    Scenario,
    total_cost,
)

_GPUS_TRIED = 8

VictimOrder = Callable[[Disruption], tuple[bool, DisruptionCost]]
"""A sort key for the order in which victims are taken."""


def least_work(disruption: Disruption) -> tuple[bool, DisruptionCost]:
    return False, disruption.cost


def least_work_per_gpu(disruption: Disruption) -> tuple[bool, DisruptionCost]:
    cost, milli = disruption.cost, disruption.allocations[0].pod.shape.milli or MILLI
    # This is `_replace(work=...)`, which is too slow for a sort key.
    return False, DisruptionCost(*cost[:5], cost.work * MILLI / milli, *cost[6:])


def largest_first(disruption: Disruption) -> tuple[bool, DisruptionCost]:
    """Order by reason, entitlement and recovery as ever, and then by size alone."""
    cost = disruption.cost
    return False, DisruptionCost(*cost[:3], 0, GangImpact.ELASTIC, -disruption.milli, *cost[6:])


def gpu_by_gpu(names: Sequence[str], disruption: Disruption) -> tuple[bool, DisruptionCost]:
    """Order sharers so as to empty one GPU after another, as halves of two GPUs free neither."""
    places = (
        names.index(name)
        for each in disruption.allocations
        for name in each.shared_gpus
        if name in names
    )
    place = min(places, default=None)
    # The GPU's position takes the place of the two leading fields.
    cost = disruption.cost._replace(reason=PreemptionReason.LEAVING, entitlement=place or 0)
    return place is None, cost


class NodeOption(NamedTuple):
    """One way to make room on a node: its cost, the places freed, and the order that found it."""

    cost: DisruptionCost
    places: int
    order: VictimOrder
    disruptions: Sequence[Disruption] = ()
    """Set only by `estimate`: each was allowed by itself, and together they free enough."""

    def cost_per_place(self, wanted: int) -> DisruptionCost:
        return self.cost._replace(work=self.cost.work / min(self.places, wanted))


def orders_for(node_info: NodeInfo, shape: PodShape) -> Sequence[VictimOrder]:
    """Return the orders that are worth trying on a node.

    Small pods may each cost less than a large one but more in all, or stand in its way.
    """
    sizes = {(each.pod.shape.milli, bool(each.pod.gang)) for each in node_info.allocations.values()}
    orders: list[VictimOrder] = [least_work]
    if len(sizes) > 1:
        orders += (least_work_per_gpu, largest_first)
    gpus = [gpu for gpu in node_info.shared.gpus if gpu.holder_pod]
    if len(gpus) > 1 and shape.has_gpus:
        names = [gpu.name for gpu in sorted(gpus, key=lambda gpu: -gpu.free_units)]
        firsts = range(min(len(names), _GPUS_TRIED))
        orders += [partial(gpu_by_gpu, names[at:] + names[:at]) for at in firsts]
    return orders


def least_work_lost(node_info: NodeInfo, shape: PodShape, unix_time: float) -> float:
    """Return a lower bound on the work lost for a place, as if any pod could go, even in part."""
    free, allocations = node_info.free_signed(GPU), node_info.allocations.values()
    if not shape.gpus or node_info.shared.gpus or any(each.pod.gang for each in allocations):
        return 0
    lacking, work = max(shape.gpus - free, 0), 0.0
    ages = (
        (0 if each.leaving else max(unix_time - each.pod.since, 1), each.pod.shape)
        for each in allocations
        if each.state is AllocationState.BOUND and each.pod.shape.gpus
    )
    for seconds, own in sorted(ages, key=itemgetter(0)):
        taken = min(own.gpus, lacking)
        work += seconds * own.milli_on(node_info.kind) / MILLI * taken / own.gpus
        lacking -= taken
    return work


class NodeVictims:
    """The choice of victims on one node. Its goal is one place more than the node has at first."""

    def __init__(
        self, planner: Planner, index: Index, node: str, key: PlacementKey, rows: NDArray[np.int32]
    ) -> None:
        """`rows` are all the nodes on which room is sought, this one among them."""
        self._planner, self._index, self._node = planner, index, node
        self._node_info = node_info = index.node_infos[node]
        self._key, self._shape = key, key.shape
        self._row = np.array([node_info.row], np.int32)
        # What a spread allows on one node depends on the room in the other domains.
        self._rows = rows if key.relations and key.relations.own.spread else self._row
        self._affinity = self._affinity_to_keep()
        self._freed_by = RULES.freed_by(node_info, key.shape)
        self._blockers: dict[str, Allocation] = {}
        if key.has_cluster_rules:
            self._blockers = blockers_of(index.table, planner.room(key, rows), node_info.row)
        self._goal = self._places() + 1

    @property
    def effort(self) -> int:
        """What looking at the pods counts as. Those on other nodes are mostly only listed."""
        return 4 + len(self._node_info.allocations) + len(self._blockers) // 4

    def estimate(self, policy: VictimPolicy, scenario: Scenario) -> list[NodeOption]:
        """Work out from the node's totals what `select` would take in each order. Change nothing.

        There are no options where more than totals decide, or where evictions are not enough.
        """
        if self._freed_by or self._blockers or self._node_info.shared.gpus:
            return []
        disruptions = [disruption for disruption, _ in self._options(policy.eviction_of, scenario)]
        if not disruptions or any(each.gang or each.allocations[1:] for each in disruptions):
            return []
        disruptions.sort(key=lambda disruption: disruption.allocations[0].pod.uid)
        sums = _ResourceSums(self._node_info, self._shape, self._goal, disruptions)
        options: list[NodeOption] = []
        for order in orders_for(self._node_info, self._shape):
            taken = sums.enough_of(sorted(disruptions, key=order))
            if taken and all(set(taken) != set(each.disruptions) for each in options):
                options.append(
                    NodeOption(total_cost(taken), sums.places_after(taken), order, taken)
                )
        return options

    def apply_estimate(
        self, policy: VictimPolicy, scenario: Scenario, estimated: Sequence[Disruption]
    ) -> bool:
        """Remove these, and say whether that met the goal. If not, the caller undoes the scenario.

        Each must still be allowed, and for the same reason, once those before it are gone. Each
        victim only makes the next harder to take, so of a run of like ones the last is asked about.
        """
        with scenario.trial.batch():
            for old, following in zip_longest(estimated, estimated[1:]):
                [victim] = old.allocations
                if victim.pod.uid not in self._node_info.allocations:
                    return False
                is_covered = following and _are_alike(old, following)
                new = old if is_covered else policy.eviction_of(victim, scenario)
                if new is None or new.cost.reason is not old.cost.reason:
                    return False
                scenario.add(new)
        return self._meets_goal() and not self._has_lost_its_affinity()

    def select(
        self, policy: VictimPolicy, scenario: Scenario, order: VictimOrder, *, may_move: bool
    ) -> bool:
        """Remove victims until one more pod fits, then reprieve those that are not needed.

        Moves are the last resort. If this returns False, the caller undoes the scenario.
        """
        first = len(scenario.disruptions)
        ways = (policy.eviction_of, policy.move_of) if may_move else (policy.eviction_of,)
        for disruption_of in ways:
            options = [
                self._priced(*each, order) for each in self._options(disruption_of, scenario)
            ]
            heapq.heapify(options)
            while options:
                _, grade, allocation = heapq.heappop(options)
                # Ask again: each victim changes what its queue, its gang and its budget can give.
                present = allocation.pod.uid in self._index.allocations
                if not (present and self._helps(allocation)):
                    continue
                disruption = disruption_of(allocation, scenario)
                if disruption and disruption.cost.grade > grade:
                    heapq.heappush(options, self._priced(disruption, allocation, order))
                elif disruption:
                    before = scenario.checkpoint()
                    scenario.add(disruption)
                    if self._has_lost_its_affinity():
                        scenario.undo(before)
                    elif self._meets_goal():
                        scenario.reprieve(first, self._has_room, lambda _: not self._meets_goal())
                        return True
        return False

    def _priced(
        self, disruption: Disruption, allocation: Allocation, order: VictimOrder
    ) -> tuple[object, tuple[int, ...], Allocation]:
        """Return a victim's entry in the heap of `select`: its place, and the grade of its cost."""
        uid = allocation.pod.uid
        # Otherwise a pod that has to go may be left as the last that the preemptor must be near.
        is_later = self._affinity is not None and uid not in self._blockers
        return (is_later, order(disruption), uid), disruption.cost.grade, allocation

    def _affinity_to_keep(self) -> PlacementKey | None:
        """Return a key with only the preemptor's affinity, if pods near the node now meet that.

        It does not match itself: with the last such pod gone, a gang would have to agree on a
        domain afresh, and the victim's replacement might choose another before it.
        """
        relations = self._key.relations
        if relations is None or not (terms := relations.relaxed().own.affinity):
            return None
        key = PlacementKey(self._shape, relations=Relations(InterPodConstraints(terms)))
        return None if self._is_refused(key) else key

    def _has_lost_its_affinity(self) -> bool:
        """Say whether the pods that the preemptor must be near are gone from the node's domain."""
        return self._affinity is not None and self._is_refused(self._affinity)

    def _is_refused(self, key: PlacementKey) -> bool:
        return bool(self._planner.unresolvable_verdicts(key, self._row)[0])

    def _meets_goal(self) -> bool:
        return self._places() >= self._goal

    def _options(
        self, disruption_of: Callable[[Allocation, Scenario], Disruption | None], scenario: Scenario
    ) -> list[tuple[Disruption, Allocation]]:
        """Return what each bound pod that helps would take with it, if it may go."""
        return [
            (disruption, each)
            for each in self._bound()
            if each.pod.uid in self._index.allocations
            and self._helps(each)
            and (disruption := disruption_of(each, scenario))
        ]

    def _places(self) -> int:
        """Count the pods of the shape that the node has room for. Totals are cheaper than rules."""
        free = self._node_info.free_signed
        places = max(min(free(name) // amount for name, amount in self._shape.requests), 0)
        if places and (self._freed_by or self._key.has_cluster_rules):
            room = self._planner.room(self._key, self._rows)
            return int(room.places[self._rows == self._node_info.row].sum())
        return places

    def _bound(self) -> list[Allocation]:
        allocations = (self._node_info.allocations | self._blockers).values()
        return [each for each in allocations if each.state is AllocationState.BOUND]

    def _has_room(self, disruption: Disruption) -> bool:
        """Say whether the totals would still meet the goal with these pods back."""
        taken = Counter[str]()
        for allocation in disruption.allocations:
            if allocation.node == self._node:
                taken.update(dict(allocation.pod.shape.requests))
        free, wanted = self._node_info.free_signed, self._shape.requests
        return all(free(name) - taken[name] >= n * self._goal for name, n in wanted)

    def _helps(self, allocation: Allocation) -> bool:
        """Say whether a bound pod has a resource that is lacking, or some rule may need it gone."""
        pod, free = allocation.pod, self._node_info.free_signed
        if pod.uid in self._blockers:
            return True
        for test in self._freed_by:
            if test(pod):
                return True
        has = dict(pod.shape.requests)
        for name, amount in self._shape.requests:
            frees_some = name in has or (pod.shape.share and name == GPU)
            if frees_some and free(name) < amount * self._goal:
                return True
        return False


def _are_alike(one: Disruption, other: Disruption) -> bool:
    """Say whether both reclaim pods of one shape from one queue, and spend no budget."""
    if one.victim_queue is None or one.victim_queue is not other.victim_queue:
        return False
    is_same_shape = one.allocations[0].pod.shape == other.allocations[0].pod.shape
    return is_same_shape and not (one.budgets or other.budgets)


class _ResourceSums:
    """Sums over the resources that a node lacks for one more place."""

    def __init__(
        self, node_info: NodeInfo, shape: PodShape, goal: int, disruptions: Sequence[Disruption]
    ) -> None:
        self._node_info, self._wanted, self._goal = node_info, shape.requests, goal
        lacks = (
            (name, amount * goal - node_info.free_signed(name)) for name, amount in shape.requests
        )
        self._lacking = {name: amount for name, amount in lacks if amount > 0}
        self._frees = {
            disruption: dict(disruption.allocations[0].pod.shape.requests)
            for disruption in disruptions
        }

    def enough_of(self, disruptions: Sequence[Disruption]) -> list[Disruption]:
        """Take from the front until nothing lacks, then put back what can be, costliest first.

        The result is empty if all of them together are not enough.
        """
        lacking, taken = dict(self._lacking), []
        for disruption in disruptions:
            frees = self._frees[disruption]
            if any(amount > 0 and name in frees for name, amount in lacking.items()):
                taken.append(disruption)
                lacking = {name: amount - frees.get(name, 0) for name, amount in lacking.items()}
        if max(lacking.values()) > 0:
            return []
        for disruption in sorted(taken, key=lambda each: each.cost, reverse=True):
            frees = self._frees[disruption]
            without = {name: amount + frees.get(name, 0) for name, amount in lacking.items()}
            if max(without.values()) <= 0:
                lacking = without
                taken.remove(disruption)
        return taken

    def places_after(self, disruptions: Sequence[Disruption]) -> int:
        """Count the places that the node would gain."""
        frees = [self._frees[disruption] for disruption in disruptions]
        free = self._node_info.free_signed
        fitting = (
            (free(name) + sum(each.get(name, 0) for each in frees)) // amount
            for name, amount in self._wanted
        )
        return min(fitting) - self._goal + 1
