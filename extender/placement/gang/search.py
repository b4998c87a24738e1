"""One attempt to give every member of a gang a node, or none.

The planner runs it for gangs and lone pods alike. It walks the `PodSetTree`:

- a topology group is tried on the closest subsets of nodes first, then on whole required domains;
- a pod set takes the best nodes one pod at a time, each as a hold in the caller's trial;
- a part that finds no room goes first in another attempt, for a few orders at most.

So it is greedy, and may miss a placement of unlike members. Its methods return None when they have
placed their pods, and otherwise a `Shortfall`. After `run` fails, the trial is as it was before.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from extender.index.cluster import Trial
from extender.index.network_domains import NO_DOMAIN
from extender.model.pod import Pod
from extender.model.refusal import Refusal
from extender.placement.evaluator import NodeEvaluator
from extender.placement.gang.domains import NodeSubsets
from extender.placement.gang.node_capacity import measure_capacity, prefer_most_free_gpus
from extender.placement.gang.pod_sets import Peers, PodSet, PodSetTree, TopologyGroup, difficulty
from extender.placement.key import PlacementKey
from extender.placement.node_set import in_node_set
from extender.placement.ranking import Ranking, count_refusals
from extender.placement.shortfall import Shortfall

_ORDERS_TRIED = 4

_Rows = NDArray[np.int32]


class GangSearch:
    """The state of one attempt: the members' tree, and the marks of those placed so far."""

    def __init__(
        self,
        evaluator: NodeEvaluator,
        members: Sequence[tuple[Pod, PlacementKey]],
        peers: Peers,
        trial: Trial,
    ) -> None:
        self._evaluator = evaluator
        self._index = evaluator.index
        self._trial = trial
        self._tree = tree = PodSetTree(members, peers)
        self._marked: dict[Hashable, list[int]] = defaultdict(list)
        """The rows on which members have left each mark."""
        self._held: list[PodSet] = []
        for pod, node in peers.placed:
            if node in self._index.nodes:
                for mark in tree.constraints_of(pod).marks():
                    self._marked[mark].append(self._index.node_infos[node].row)
        everyone = (*(pod for pod, _ in members), *peers.waiting)
        self._unplaced = Counter(
            request.scope for pod in everyone for request in tree.topology_requests_of(pod)
        )
        self._placed = {mark: len(rows) for mark, rows in self._marked.items()}

    def run(self) -> Shortfall | None:
        """Hold a node for every member, or for none and return what is short."""
        rows = self._index.node_names.all_rows
        return self._quick_shortfall() or self._place_all(self._tree.parts, rows, widen=True)

    def rank_only_member(
        self, rows: _Rows, refused: NDArray[np.uint8], *, closest: bool
    ) -> Ranking:
        """Rank nodes for a single member. With `closest`, only its closest subset passes."""
        [pod_set], [part] = self._tree.pod_sets, self._tree.parts
        ranking = self._rank(pod_set, rows)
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
            if pods == 1 and not ranking.verdicts.all():
                continue
            if (room := int(self._evaluator.max_copies(key, ranking).sum())) < pods:
                refusals = frozenset(count_refusals(ranking.verdicts))
                return Shortfall(key, pods, room, refusals=refusals)
        return None

    def _place_all(
        self, parts: list[PodSet | TopologyGroup], rows: _Rows, *, widen: bool
    ) -> Shortfall | None:
        """Place all parts or none. One that finds no room goes first in another attempt."""
        order, tried, start = list(parts), set(), self._checkpoint()
        while True:
            tried.add(tuple(order))
            outcomes = ((part, self._place(part, rows, widen)) for part in order)
            short, shortfall = next((pair for pair in outcomes if pair[1]), (order[0], None))
            if shortfall is None:
                return None
            self._undo(start)
            if short is order[0]:
                return shortfall
            futile = _equivalence_key(short) == _equivalence_key(order[0])
            order.remove(short)
            order.insert(0, short)
            if futile or tuple(order) in tried or len(tried) == _ORDERS_TRIED:
                return shortfall._replace(crowded=True)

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
        places = [self._places(pod_set, self._rank(pod_set, rows)) for pod_set in group.pod_sets]
        capacity = measure_capacity(self._evaluator, rows, group.pod_sets, places)
        if not len(capacity.rows):
            return None
        placed, unplaced = self._placed.get(request.scope, 0), self._unplaced[request.scope]
        growth = max(request.expected - placed, unplaced)
        growth -= sum(len(pod_set.pods) for pod_set in group.pod_sets)
        anchors = self._marked[request.scope]
        has_gpus = any(pod_set.key.shape.has_gpus for pod_set in group.pod_sets)
        if request.for_gpus and growth > 0 and not (has_gpus or anchors):
            # A driver or a leader is about to choose the domain for workers that it is not like.
            level = self._evaluator.domains_at(request, request.named_levels[0])
            capacity, growth = prefer_most_free_gpus(self._evaluator, capacity, level), 0
        return NodeSubsets(topology, capacity, anchors, growth)

    def _place_pod_set(self, pod_set: PodSet, rows: _Rows) -> Shortfall | None:
        """Put each pod on the best node. After each, only the node it took is ranked again."""
        key, pods = pod_set.key, pod_set.pods
        ranking = self._rank(pod_set, rows)

        def short(room: int) -> Shortfall:
            has_anti_affinity = any(pod_set.constraints.forbidden_marks())
            refusals = frozenset(count_refusals(ranking.verdicts))
            return Shortfall(
                key, len(pods), room, has_anti_affinity=has_anti_affinity, refusals=refusals
            )

        if (room := int(self._places(pod_set, ranking).sum())) < len(pods):
            return short(room)
        apart = [(level, set[int]()) for level in self._exclusive_levels(pod_set)]
        best = ranking.best(None if apart else len(pods))
        queue = [(ranking.sort_key(at), int(ranking.rows[at])) for at in best]
        placed = 0
        while queue and placed < len(pods):
            _, row = heapq.heappop(queue)
            if any(level[row] != NO_DOMAIN and level[row] in used for level, used in apart):
                continue
            for level, used in apart:
                used.add(level[row])
            self._hold(pod_set, pods[placed], row)
            placed += 1
            if placed < len(pods):
                again = self._evaluator.rank(key.shape, np.array([row], np.int32))
                if again.refusal(0) is None:
                    heapq.heappush(queue, (again.sort_key(0), row))
        return short(placed) if placed < len(pods) else None

    def _rank(self, pod_set: PodSet, rows: _Rows) -> Ranking:
        """Rank nodes by the rules, and by what the members placed so far forbid."""
        ranking = self._evaluator.rank(pod_set.key.shape, rows)
        if pod_set.key.withheld:
            withheld = in_node_set(pod_set.key.withheld, rows)
            ranking.refuse(withheld * np.uint8(Refusal.PLANNED_ELSEWHERE))
        for request in pod_set.constraints.topology_requests:
            if request.required:
                level = self._evaluator.domains_at(request, request.required)
                members_by_domain = np.bincount(level[self._marked[request.scope]], minlength=2)[1:]
                if members_by_domain.any():
                    inside = level[rows] == members_by_domain.argmax() + 1
                else:
                    inside = level[rows] != NO_DOMAIN
                ranking.refuse(~inside * np.uint8(Refusal.OUTSIDE_DOMAIN))
        for label, mark in pod_set.constraints.forbidden_marks():
            level = self._evaluator.domains.level(label).domains
            excluded = np.isin(level[rows], level[self._marked[mark]]) & (level[rows] != NO_DOMAIN)
            ranking.refuse(excluded * np.uint8(Refusal.ANTI_AFFINITY))
        return ranking

    def _places(self, pod_set: PodSet, ranking: Ranking) -> NDArray[np.int64]:
        """Count how many pods of the set each node could take at most."""
        places = self._evaluator.max_copies(pod_set.key, ranking)
        for level in self._exclusive_levels(pod_set):
            places = np.where(level[ranking.rows] == NO_DOMAIN, places, np.minimum(places, 1))
        return places

    def _exclusive_levels(self, pod_set: PodSet) -> list[NDArray[np.int64]]:
        return [
            self._evaluator.domains.level(term.level).domains
            for term in pod_set.constraints.exclusive_terms()
        ]

    def _hold(self, pod_set: PodSet, pod: Pod, row: int) -> None:
        self._trial.hold(pod, self._index.node_names.names[row])
        self._held.append(pod_set)
        for mark in pod_set.constraints.marks():
            self._marked[mark].append(row)

    def _checkpoint(self) -> tuple[int, int]:
        return self._trial.checkpoint(), len(self._held)

    def _undo(self, checkpoint: tuple[int, int]) -> None:
        self._trial.undo(checkpoint[0])
        while len(self._held) > checkpoint[1]:
            for mark in self._held.pop().constraints.marks():
                self._marked[mark].pop()


def _equivalence_key(part: PodSet | TopologyGroup) -> object:
    """Return a value that is equal for parts not worth swapping, such as equal segments."""
    if isinstance(part, PodSet):
        return part
    members = [
        (each.key, each.constraints.anti_affinity, each.constraints.matched)
        for each in part.pod_sets
    ]
    return (part.request.named_levels, difficulty(part), members)
