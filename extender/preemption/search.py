"""One search for victims across nodes: remove pods, cheapest first, until the planner succeeds.

`find.py` runs one for each stage. Each round:

1. Ask the planner to place the preemptor. If it can, reprieve the victims that are not needed.
2. If the preemptor must be in one domain, try the cheapest few, each with rounds of its own.
3. Free the places that the shortfall names, on the cheapest nodes (`places.py`).
4. Failing that, if a queue's limit is in the way, remove pods that count towards it.

Only the planner says that the preemptor fits, so no pod is chosen for a job that would not start.
The search is greedy, and stops at a bound on its effort (`effort.py`).
"""

import math
from collections.abc import Callable, Iterator, Set
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from extender.index.pod_counts import Presence
from extender.model.gang import TopologyRequest
from extender.model.pod import Pod
from extender.placement.cluster_rule import Room
from extender.placement.gang.pod_sets import Peers
from extender.placement.key import PlacementKey, members_of
from extender.placement.node_set import updated_node_set
from extender.placement.planner import Planner
from extender.placement.quota import has_gpu_kind
from extender.placement.shortfall import Shortfall
from extender.preemption.candidates import (
    CandidateNodes,
    Candidates,
    candidates_under_limit,
    effort_of_a_scan,
    estimate_node_costs,
)
from extender.preemption.domain_limits import with_limits
from extender.preemption.effort import Effort
from extender.preemption.places import PlaceSearch, RoomRequest
from extender.preemption.policy import VictimPolicy
from extender.preemption.preemptor import Preemptor
from extender.preemption.reprieve import Reprieve
from extender.preemption.scenario import (
    Disruption,
    PreemptionReason,
    Scenario,
)
from extender.queues.limits import LimitExceeded

_ROUNDS = 10
_DOMAINS_TRIED = 4

_Rows = NDArray[np.int32]


class VictimSearch:
    """One search, for one preemptor, under the reasons that its policy allows."""

    def __init__(
        self,
        planner: Planner,
        policy: VictimPolicy,
        candidates: Callable[[VictimPolicy], Candidates],
        scenario: Scenario,
        dead_ends: Set[str] = frozenset(),
        max_effort: float = math.inf,
        scale: int = 1,
    ) -> None:
        """`dead_ends` are nodes that an earlier search tried before it ran out of effort."""
        self._planner, self._policy, self._scenario = planner, policy, scenario
        self._find_candidates = candidates
        self._queues = policy.context.fair_share.queues
        self._index = self._queues.index
        self._hit_limit = False
        self._sequence = self._index.last_sequence
        self._effort = Effort(self._index.table, policy.pods, max_effort, scale)
        self._places = PlaceSearch(planner, policy, scenario, self._effort, self._move, dead_ends)
        self.dead_ends = self._places.dead_ends

    @property
    def effort(self) -> int:
        return self._effort.spent

    @property
    def exhausted(self) -> bool:
        return self._effort.exhausted

    def run(self, preemptor: Preemptor) -> bool:
        """Say whether room was made. If so, the scenario has the holds and their victims."""
        self._remove_leaving_neighbours(preemptor)
        if not (self._fit(preemptor, None, may_move=True) and self._review_moves()):
            return False
        reprieve = Reprieve(self._planner, self._policy, self._sequence, self._hit_limit)
        reprieve.run(self._scenario, preemptor.members)
        return True

    def _remove_leaving_neighbours(self, preemptor: Preemptor) -> None:
        """Keep the preemptor's affinity from resting on a pod that will be gone when it starts."""
        counts, node_infos = self._index.pod_counts, self._index.table.node_infos
        rules = {pod.inter_pod for pod in preemptor.pods if pod.inter_pod}
        for selector in {term.selector for each in rules for term in each.affinity}:
            staying = counts.matching(selector, Presence.STAYING)
            for row in sorted(counts.matching(selector, Presence.LEAVING) - staying):
                for each in list(node_infos[row].allocations.values()):
                    is_neighbour = each.leaving and counts.matches(selector, each.pod)
                    if is_neighbour and (gone := self._policy.eviction_of(each, self._scenario)):
                        self._scenario.add(gone)

    def _fit(self, preemptor: Preemptor, domain: _Rows | None, *, may_move: bool) -> bool:
        """Run the rounds, making room only in `domain` if one is given. Undo them on failure."""
        start = self._scenario.checkpoint()
        for attempt in range(_ROUNDS):
            self._effort.add(8)
            shortfall = self._planner.place(
                preemptor.members, preemptor.peers, self._scenario.trial
            )
            if shortfall is None:
                return True
            exceeded = shortfall.limit_exceeded
            limits = [exceeded] if exceeded else shortfall.used_up_models
            self._hit_limit |= bool(limits)
            if self.exhausted or (shortfall.rejection and not limits):
                break
            request = self._room_request(preemptor, shortfall, domain, may_move)
            if domain is None and preemptor.topology_request:
                domains = islice(
                    self._domains(preemptor, preemptor.topology_request, request), _DOMAINS_TRIED
                )
                return any(self._fit(preemptor, rows, may_move=may_move) for rows in domains)
            # Where sums say that there is room, and yet there is none, free more each time.
            least = 0 if exceeded else 1 << attempt
            made_room = self._make_room(preemptor, request, least)
            if made_room and not attempt and request.key.has_cluster_rules:
                self._make_room_for_the_like(preemptor, request, shortfall, domain)
            if least and not made_room:
                made_room = self._make_room_for_others(preemptor, request, least)
            if not (made_room or any(map(self._get_under_limit, limits))):
                break
        self._scenario.undo(start)
        return False

    def _room_request(
        self, preemptor: Preemptor, shortfall: Shortfall, domain: _Rows | None, may_move: bool
    ) -> RoomRequest:
        rows = self._planner.eligible_rows(shortfall.key)
        if domain is not None:
            rows = rows[np.isin(rows, domain)]
        if shortfall.used_up_models and (domain is not None or not preemptor.topology_request):
            rows = rows[~has_gpu_kind(self._index, shortfall.used_up_models, rows)]
        return RoomRequest(shortfall.key, preemptor.example(shortfall.key), rows, may_move)

    def _make_room_for_the_like(
        self, preemptor: Preemptor, first: RoomRequest, shortfall: Shortfall, domain: _Rows | None
    ) -> None:
        """Go on to the members that differ from the first only in volumes or relations.

        There may be as many kinds as members, such as one for each local disk, which is too many
        for a round each. Each kind holds its places meanwhile, or the next would count them.
        """
        trial, names, held = self._scenario.trial, self._index.node_names.names, list[Pod]()
        others = [k for k in preemptor.keys if k.shape == first.key.shape and k != first.key]
        for key in (first.key, *others) if others else ():
            request = self._room_request(
                preemptor, shortfall._replace(key=key), domain, first.may_move
            )
            self._make_room(preemptor, request, 0)
            for pod in preemptor.pods_with(key):
                if (places := self._room(request).places).any():
                    trial.hold(pod, names[request.rows[places.argmax()]])
                    held.append(pod)
            if self.exhausted:
                break
        for pod in held:
            trial.remove(pod.uid)

    def _make_room_for_others(self, preemptor: Preemptor, first: RoomRequest, least: int) -> bool:
        """Free places for other shapes, if the first has its own but they would take them.

        A card may have one place for a large partition, over those of several small ones.
        """
        others = {key.shape: key for key in preemptor.keys if key.shape != first.key.shape}
        if not others or self._room(first).total < preemptor.count(first.key):
            return False
        for key in others.values():
            rows = np.intersect1d(first.rows, self._planner.eligible_rows(key))
            request = RoomRequest(key, preemptor.example(key), rows, first.may_move)
            if self._make_room(preemptor, request, least):
                return True
        return False

    def _domains(
        self, preemptor: Preemptor, scope: TopologyRequest, request: RoomRequest
    ) -> Iterator[_Rows]:
        """Yield the nodes of each domain that the whole preemptor might have, cheapest first."""
        every = self._index.node_names.all_rows
        level = self._planner.domains_at(scope, scope.required)
        lacking = np.maximum(preemptor.count(request.key) - self._room_by_domain(request, level), 0)
        chosen = preemptor.chosen_domain(self._index, level)
        for domain in (
            [chosen] if chosen else self._candidate_nodes(request).domains(level, lacking)
        ):
            yield every[level[every] == domain]

    def _make_room(self, preemptor: Preemptor, request: RoomRequest, least: int) -> bool:
        """Free the places that one shape lacks, and `least` if it can. Undo them on failure."""
        missing = preemptor.count(request.key) - self._room(request).total
        if (wanted := max(missing, least)) <= 0:
            return False
        start, nodes, freed = self._scenario.checkpoint(), self._candidate_nodes(request), 0
        if segment := preemptor.segment(self._planner, request.key):
            # Places count only in whole segments, each within one domain.
            level, size = segment
            room = self._room_by_domain(request, level)
            missing = preemptor.count(request.key) - int((room[1:] // size).sum()) * size
            lacking = size - room % size
            for domain in nodes.domains(level, lacking):
                before = self._scenario.checkpoint()
                inside = nodes.rows[level[nodes.rows] == domain]
                if self._places.free(request, nodes, inside, lacking[domain]) < lacking[domain]:
                    self._scenario.undo(before)
                elif (freed := freed + size) >= max(missing, least):
                    break
        elif any(full.limit.spans_nodes for full in self._room(request).full):
            # Each place changes which domains are worth another.
            while gain := self._places.free(request, nodes, nodes.rows, wanted - freed, once=True):
                if (freed := freed + gain) >= wanted:
                    break
                nodes = self._candidate_nodes(request)
        else:
            freed = self._places.free(request, nodes, nodes.rows, wanted)
        if freed < max(missing, 1):
            self._scenario.undo(start)
            return False
        return True

    def _move(self, disruption: Disruption, wanted: _Rows) -> bool:
        """Hold places for the replacements of moved pods. Pods that may be evicted make way."""
        preemptor = self._replacements_for(disruption, wanted)
        if self._policy.allowed_reasons - {PreemptionReason.MOVE}:
            return self._fit(preemptor, None, may_move=False)
        self._effort.add(8)
        return self._planner.place(preemptor.members, preemptor.peers, self._scenario.trial) is None

    def _replacements_for(self, disruption: Disruption, wanted: _Rows) -> Preemptor:
        """Return a move's placeholders as a job to place.

        They keep off the nodes that are `wanted`, but for a sharer, which may just change GPUs.
        """
        pods, gone = [each.pod for each in disruption.allocations], self._scenario.removed_uids
        withheld = updated_node_set(b"", add=wanted, remove=wanted[:0])
        keyed = [(pod, b"" if pod.shape.share else withheld) for pod in disruption.placeholders]
        staying = [
            each for each in self._policy.context.peers_of(pods).placed if each[0].uid not in gone
        ]
        return Preemptor(members_of(self._index, keyed), Peers(staying))

    def _review_moves(self) -> bool:
        """Place again each replacement whose affinity or spread was undone by what came after it.

        Say whether all have a place.
        """
        planner, trial = self._planner, self._scenario.trial
        for pod in self._scenario.placeholders:
            if pod.inter_pod and planner.misplaced([(pod, planner.key_of(pod))]):
                trial.remove(pod.uid)
                if planner.place([(pod, planner.key_of(pod))], Peers(), trial):
                    return False
        return True

    def _get_under_limit(self, exceeded: LimitExceeded) -> bool:
        """Remove pods that count towards a queue's limit, and say whether that was enough."""
        candidates = self._candidates()
        for allocation in candidates_under_limit(exceeded, self._policy.context, candidates):
            self._effort.add(1)
            if self.exhausted:
                break
            present = allocation.pod.uid in self._index.allocations
            if present and (disruption := self._policy.eviction_of(allocation, self._scenario)):
                self._scenario.add(disruption)
                if exceeded.is_resolved(self._queues.usage):
                    return True
        return False

    def _candidates(self) -> Candidates:
        self._effort.add(2 * effort_of_a_scan(self._policy.context.running_pods))
        return self._find_candidates(self._policy)

    def _candidate_nodes(self, request: RoomRequest) -> CandidateNodes:
        need = self._queues.usage.min_charge(request.example)
        running_pods, candidates = self._policy.context.running_pods, self._candidates()
        costs = estimate_node_costs(self._index.table, running_pods, candidates, need)
        if request.key.has_cluster_rules and (room := self._room(request)).full:
            by_shape = self._planner.room(PlacementKey(request.key.shape), request.rows).places
            roomy = request.rows.compress(by_shape > room.places)
            costs = with_limits(costs, room, roomy, running_pods, candidates)
        return CandidateNodes(costs, request.rows)

    def _room(self, request: RoomRequest) -> Room:
        return self._planner.room(request.key, request.rows)

    def _room_by_domain(self, request: RoomRequest, level: NDArray[np.int64]) -> NDArray[np.int64]:
        room = np.bincount(level[request.rows], self._room(request).places, int(level.max()) + 1)
        return room.astype(np.int64)
