"""One attempt to give every member of a gang a node, or none.

The planner runs it for gangs and lone pods alike. It walks the `PodSetTree`:

- a topology group is tried on the closest subsets of nodes first, then on whole required domains;
- a pod set takes the best nodes one pod at a time, each as a hold in the caller's trial;
- pod sets whose affinity or spread counts other members take turns, until all are placed;
- a part that finds no room goes first in another attempt, for a few orders at most.

So it is greedy, and may miss a placement of unlike members. Its methods return None when they have
placed their pods, and otherwise a `Shortfall`. After `run` fails, the trial is as it was before.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from extender.index.cluster import Trial
from extender.index.network_domains import NO_DOMAIN
from extender.model.refusal import Refusal
from extender.placement.evaluator import NodeEvaluator
from extender.placement.gang.domains import NodeSubsets
from extender.placement.gang.node_capacity import measure_capacity, prefer_most_free_gpus
from extender.placement.gang.pod_sets import Peers, PodSet, PodSetTree, TopologyGroup, difficulty
from extender.placement.key import Member, PlacementKey
from extender.placement.node_set import in_node_set
from extender.placement.ranking import Ranking, count_refusals
from extender.placement.shortfall import Shortfall

_ORDERS_TRIED = 4

_Rows = NDArray[np.int32]


class GangSearch:
    """The state of one attempt: the members' tree, and where those placed so far are."""

    def __init__(
        self,
        evaluator: NodeEvaluator,
        members: Sequence[Member],
        peers: Peers,
        trial: Trial,
    ) -> None:
        self._evaluator = evaluator
        self._index = evaluator.index
        self._trial = trial
        self._tree = tree = PodSetTree(members, peers, self._index.pod_counts.namespaces)
        self._anchors: dict[str, list[int]] = defaultdict(list)
        """By scope: the rows of its placed members."""
        self._held: list[PodSet] = []
        self._held_counts = Counter[PodSet]()
        for pod, node in peers.placed:
            if node in self._index.nodes:
                for request in tree.topology_requests_of(pod):
                    self._anchors[request.scope].append(self._index.node_infos[node].row)
        everyone = (*members, *((pod, None) for pod in peers.waiting))
        self._unplaced = Counter(
            request.scope
            for pod, key in everyone
            for request in tree.topology_requests_of(pod, key)
        )
        self._placed = {scope: len(rows) for scope, rows in self._anchors.items()}

    def run(self) -> Shortfall | None:
        """Hold a node for every member, or for none and return what is short."""
        rows = self._index.node_names.all_rows
        return self._quick_shortfall() or self._place_all(self._tree.parts, rows, widen=True)

    def rank_only_member(
        self, rows: _Rows, refused: NDArray[np.uint8], *, closest: bool
    ) -> Ranking:
        """Rank nodes for a single member. With `closest`, only its closest subset passes."""
        [pod_set], [part] = self._tree.pod_sets, self._tree.parts
        ranking = self._evaluator.with_cluster_rules(pod_set.key, self._rank(pod_set, rows))
        ranking.refuse(refused)
        if not closest:
            return ranking
        every = self._index.node_names.all_rows
        near = every[np.isin(every, ranking.fitting_rows())]
        while isinstance(part, TopologyGroup):
            if subsets := self._subsets(part, near):
                near = next((each.rows for each in subsets.closest(widen=True)), near)
            [part] = part.parts
        ranking.refuse(~np.isin(rows, near) * np.uint8(Refusal.FARTHER))
        return ranking

    def _quick_shortfall(self) -> Shortfall | None:
        """Look for a shape that lacks room in the whole cluster, before any hold is made.

        Most attempts fail, and most of them for this reason.
        """
        wanted: Counter[PlacementKey] = Counter()
        for pod_set in self._tree.pod_sets:
            wanted[pod_set.key] += len(pod_set.pods)
        for key, pods in wanted.items():
            ranking = self._evaluator.filter(key.shape, self._evaluator.rows_for(key))
            if pods == 1 and not (key.has_cluster_rules or ranking.verdicts.all()):
                continue
            if (room := self._evaluator.room(key, ranking).total) < pods:
                return self._shortfall(key, pods, room, ranking)
        return None

    def _place_all(
        self, parts: list[PodSet | TopologyGroup], rows: _Rows, *, widen: bool
    ) -> Shortfall | None:
        """Place all parts or none. One that finds no room goes first in another attempt."""
        order, tried, start = list(parts), set(), self._checkpoint()
        while True:
            tried.add(tuple(order))
            if (failure := self._place_in_order(order, rows, widen)) is None:
                return None
            short, shortfall = failure
            self._undo(start)
            if short is order[0]:
                return shortfall
            futile = _equivalence_key(short) == _equivalence_key(order[0])
            order.remove(short)
            order.insert(0, short)
            if futile or tuple(order) in tried or len(tried) == _ORDERS_TRIED:
                return shortfall._replace(crowded=True)

    def _place_in_order(
        self, parts: list[PodSet | TopologyGroup], rows: _Rows, widen: bool
    ) -> tuple[PodSet | TopologyGroup, Shortfall] | None:
        """Place the parts, and return the first that finds no room. The caller undoes that."""
        unfinished: dict[PodSet, Shortfall] = {}
        for part in parts:
            if shortfall := self._place(part, rows, widen):
                if not (isinstance(part, PodSet) and part.key.awaits_peers):
                    return part, shortfall
                unfinished[part] = shortfall
        while unfinished:
            held = len(self._held)
            outcomes = {each: self._place_pod_set(each, rows) for each in unfinished}
            unfinished = {each: shortfall for each, shortfall in outcomes.items() if shortfall}
            if unfinished and len(self._held) == held:
                return next(iter(unfinished.items()))
        return None

    def _place(self, part: PodSet | TopologyGroup, rows: _Rows, widen: bool) -> Shortfall | None:
        if isinstance(part, PodSet):
            return self._place_pod_set(part, rows)
        subsets = self._subsets(part, rows)
        if subsets is None:
            shortfall = self._place_all(part.parts, rows, widen=widen)
        else:
            shortfall = self._place_group(part, subsets, widen)
        if shortfall and not shortfall.level:
            return shortfall._replace(level=part.request.required)
        return shortfall

    def _place_group(
        self, group: TopologyGroup, subsets: NodeSubsets, widen: bool
    ) -> Shortfall | None:
        """Try the closest subsets, and then each whole required domain.

        Within a subset the inner groups may not widen: it is not worth their preferred level.
        """
        outcomes: dict[int, Shortfall | None] = {}
        start = self._checkpoint()
        for rows, domain in subsets.closest(widen=widen):
            if outcomes.get(domain):
                continue
            if not self._place_all(group.parts, rows, widen=False):
                return None
            if domain not in outcomes:
                # If the whole domain will not do, none of its other subsets is worth a try.
                whole = subsets.rows_of(domain)
                outcomes[domain] = self._place_all(group.parts, whole, widen=widen)
                self._undo(start)
        if group.request.preferred and not widen:
            return Shortfall(group.pod_sets[0].key, len(group.pod_sets[0].pods), 0)
        shortfalls = []
        for domain in subsets.required_domains():
            rows = subsets.rows_of(domain)
            shortfall = outcomes.get(domain) or self._place_all(group.parts, rows, widen=widen)
            if shortfall is None:
                return None
            shortfalls.append(shortfall)
        return min(shortfalls, key=lambda each: each.wanted - each.room)

    def _subsets(self, group: TopologyGroup, rows: _Rows) -> NodeSubsets | None:
        """Return the group's choices of nodes, or None if there are no levels or no room at all."""
        request = group.request
        topology = self._evaluator.topology_levels(request)
        if not topology.levels:
            return None
        rankings = ((each.key, self._rank(each, rows)) for each in group.pod_sets)
        places = [self._evaluator.room(key, ranking).places for key, ranking in rankings]
        capacity = measure_capacity(self._evaluator, rows, group.pod_sets, places)
        if not len(capacity.rows):
            return None
        placed, unplaced = self._placed.get(request.scope, 0), self._unplaced[request.scope]
        growth = max(request.expected - placed, unplaced)
        growth -= sum(len(pod_set.pods) for pod_set in group.pod_sets)
        anchors = self._anchors[request.scope]
        has_gpus = any(pod_set.key.shape.has_gpus for pod_set in group.pod_sets)
        if request.for_gpus and growth > 0 and not (has_gpus or anchors):
            # A driver or a leader is about to choose the domain for workers that it is not like.
            level = self._evaluator.domains_at(request, request.named_levels[0])
            capacity, growth = prefer_most_free_gpus(self._evaluator, capacity, level), 0
        return NodeSubsets(topology, capacity, anchors, growth)

    def _place_pod_set(self, pod_set: PodSet, rows: _Rows) -> Shortfall | None:
        """Put each pod that has no hold yet on the best node. A failure may leave some placed."""
        key, wanted = pod_set.key, len(pod_set.pods)
        ranking = self._rank(pod_set, rows)
        room = self._held_counts[pod_set] + self._evaluator.room(key, ranking).total
        if room >= wanted:
            if key.has_cluster_rules or key.shape.preferences:
                self._place_ranking_all(pod_set, rows)
            else:
                self._place_ranking_one(pod_set, ranking)
            room = self._held_counts[pod_set]
        return self._shortfall(key, wanted, room, ranking) if room < wanted else None

    def _place_ranking_one(self, pod_set: PodSet, ranking: Ranking) -> None:
        """Place pods that change only their own node, which alone is then ranked again."""
        left = len(pod_set.pods)
        queue = [(ranking.sort_key(at), int(ranking.rows[at])) for at in ranking.best(left)]
        while queue and left:
            _, row = heapq.heappop(queue)
            self._hold(pod_set, row)
            if left := left - 1:
                again = self._evaluator.rank(pod_set.key.shape, np.array([row], np.int32))
                if again.refusal(0) is None:
                    heapq.heappush(queue, (again.sort_key(0), row))

    def _place_ranking_all(self, pod_set: PodSet, rows: _Rows) -> None:
        """Place pods that may open or close other nodes, so that all are ranked again each time."""
        while self._held_counts[pod_set] < len(pod_set.pods):
            ranking = self._evaluator.with_cluster_rules(pod_set.key, self._rank(pod_set, rows))
            if not len(best := ranking.best(1)):
                return
            self._hold(pod_set, int(rows[best[0]]))

    def _shortfall(self, key: PlacementKey, wanted: int, room: int, ranking: Ranking) -> Shortfall:
        verdicts = self._evaluator.with_cluster_rules(key, ranking).verdicts
        return Shortfall(key, wanted, room, refusals=frozenset(count_refusals(verdicts)))

    def _rank(self, pod_set: PodSet, rows: _Rows) -> Ranking:
        """Rank nodes by the shape's rules, and by the domains of the members placed so far."""
        ranking = self._evaluator.rank(pod_set.key.shape, rows)
        if pod_set.key.withheld:
            withheld = in_node_set(pod_set.key.withheld, rows)
            ranking.refuse(withheld * np.uint8(Refusal.PLANNED_ELSEWHERE))
        for request in pod_set.topology_requests:
            if request.required:
                level = self._evaluator.domains_at(request, request.required)
                by_domain = np.bincount(level[self._anchors[request.scope]], minlength=2)[1:]
                if by_domain.any():
                    inside = level[rows] == by_domain.argmax() + 1
                else:
                    inside = level[rows] != NO_DOMAIN
                ranking.refuse(~inside * np.uint8(Refusal.OUTSIDE_DOMAIN))
        return ranking

    def _hold(self, pod_set: PodSet, row: int) -> None:
        """Hold a node for the next pod of a set."""
        pod = pod_set.pods[self._held_counts[pod_set]]
        self._trial.hold(pod, self._index.node_names.names[row])
        self._held.append(pod_set)
        self._held_counts[pod_set] += 1
        for request in pod_set.topology_requests:
            self._anchors[request.scope].append(row)

    def _checkpoint(self) -> tuple[int, int]:
        return self._trial.checkpoint(), len(self._held)

    def _undo(self, checkpoint: tuple[int, int]) -> None:
        self._trial.undo(checkpoint[0])
        while len(self._held) > checkpoint[1]:
            self._held_counts[pod_set := self._held.pop()] -= 1
            for request in pod_set.topology_requests:
                self._anchors[request.scope].pop()


def _equivalence_key(part: PodSet | TopologyGroup) -> object:
    """Return a value that is equal for parts not worth swapping, such as equal segments."""
    if isinstance(part, PodSet):
        return part
    return (part.request.named_levels, difficulty(part), [each.key for each in part.pod_sets])
