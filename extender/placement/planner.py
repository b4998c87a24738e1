"""The one planner: it finds nodes for pods. A lone pod is a gang of one.

The verbs and the background cycle call it to place pods, preemption to test a set of victims, and
diagnosis to try a change. All of them therefore agree on what fits.

`place` applies the queues' limits, the gang's topology, the rules and the scores. It only adds
holds to the caller's trial. The other methods answer questions and leave the index as it was.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from itertools import compress

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from extender.index.allocations import Allocation, AllocationState
from extender.index.cluster import Index, Trial
from extender.index.node_table import CAN_SHARE, STRICT
from extender.kernels.fit import copies_that_fit, reaches_into_holds
from extender.model.gang import TopologyRequest
from extender.model.inter_pod import InterPodConstraints
from extender.model.pod import Pod, PodShape
from extender.model.refusal import PodRefusal, Refusal
from extender.model.resource_quota import ResourceQuota
from extender.placement.cluster_rule import Room
from extender.placement.context import request_arrays
from extender.placement.evaluator import NodeEvaluator
from extender.placement.gang.pod_sets import Peers
from extender.placement.gang.search import GangSearch
from extender.placement.gpu_quotas import GpuQuotas
from extender.placement.key import Member, PlacementKey, members_of
from extender.placement.node_set import in_node_set, union_of, updated_node_set
from extender.placement.quota import has_gpu_kind, place_within_limits
from extender.placement.ranking import Ranking
from extender.placement.rules import RULES
from extender.placement.shortfall import Shortfall
from extender.queues.limits import exceeded_limits_by_kind, refusal_of
from extender.queues.registry import Queues

_DROPPABLE = (AllocationState.PLANNED, AllocationState.CLEARING)


class Planner:
    """Placement over one index, within the limits of its queues if it is given any."""

    def __init__(
        self,
        index: Index,
        network_levels: Iterable[str] = (),
        queues: Queues | None = None,
        resource_quotas: Mapping[str, Mapping[str, ResourceQuota]] | None = None,
    ) -> None:
        self._index = index
        self._queues = queues
        self._gpu_quotas = None if resource_quotas is None else GpuQuotas(index, resource_quotas)
        self._evaluator = NodeEvaluator(index, network_levels)
        self.rank = self._evaluator.rank
        self.eligible_rows = self._evaluator.eligible_rows
        self.unresolvable_verdicts = self._evaluator.unresolvable_verdicts
        self.domains_at = self._evaluator.domains_at

    def without_queues(self) -> "Planner":
        """Return a planner that ignores the queues' limits, and shares this one's caches."""
        planner = copy(self)
        planner._queues = None
        return planner

    def key_of(self, pod: Pod, withheld: bytes = b"") -> PlacementKey:
        """Return the key of a pod that is placed by itself."""
        return members_of(self._index, [(pod, withheld)])[0][1]

    def rejection(self, pods: Sequence[Pod]) -> PodRefusal | None:
        """Return what keeps these pods off every node, and is no reason to evict for them."""
        for pod in pods:
            if pod.gpu_env_error:
                return PodRefusal(Refusal.UNWIRED, pod.gpu_env_error)
        return self._gpu_quotas.refusal(pods, self._gpu_sizes_for) if self._gpu_quotas else None

    def refusal_of(self, pod: Pod) -> PodRefusal | None:
        """Return that, or why its queue keeps a pod with no hold off every node."""
        return self.rejection([pod]) or (refusal_of(self._queues, pod) if self._queues else None)

    def place(self, members: Sequence[Member], peers: Peers, trial: Trial) -> Shortfall | None:
        """Hold a node for every member in the trial, or for none and say what is short."""
        for _, key in members:
            if key.claim_refusal:
                alike = sum(other == key for _, other in members)
                return Shortfall(key, alike, 0, rejection=key.claim_refusal)
        if rejection := self.rejection([pod for pod, _ in members]):
            return Shortfall(members[0][1], len(members), 0, rejection=rejection)
        if (windows := self._index.node_windows) and (avoided := windows.avoided_by(members[0][0])):
            wider = {
                key: key._replace(withheld=union_of(key.withheld, avoided))
                for key in {k for _, k in members}
            }
            if self._place([(pod, wider[key]) for pod, key in members], peers, trial) is None:
                return None
        return self._place(members, peers, trial)

    def _place(self, members: Sequence[Member], peers: Peers, trial: Trial) -> Shortfall | None:
        if self._queues:
            return place_within_limits(self._evaluator, self._queues, members, peers, trial)
        return GangSearch(self._evaluator, members, peers, trial).run()

    def fits_but_for_held_spreads(self, members: Sequence[Member], peers: Peers) -> bool:
        """Say whether the spread of some holds counts these pods, and they would fit but for it."""
        if not any(key.relations and key.relations.held_spreads for _, key in members):
            return False
        lifted = [(pod, key.without_held_spreads()) for pod, key in members]
        with self._index.trial() as trial:
            return self.place(lifted, peers, trial) is None

    def room(self, key: PlacementKey, rows: NDArray[np.int32]) -> Room:
        """Count how many pods with a key these nodes have room for."""
        return self._evaluator.room(key, self._evaluator.filter(key.shape, rows))

    def rank_pod(
        self, pod: Pod, peers: Peers, rows: NDArray[np.int32], *, closest: bool
    ) -> Ranking:
        """Rank nodes for one pod, given its queue and where the rest of its gang is.

        A claim that cannot be used refuses no node here. If kube-scheduler offers any, it has seen
        something that Berth has yet to. With `closest`, nor do nodes pass that the pod avoids
        because of a Reservation, unless no other does.
        """
        ranking = self._rank_pod(pod, peers, rows, closest=closest)
        if closest and (windows := self._index.node_windows):
            is_avoided = in_node_set(windows.avoided_by(pod), ranking.rows)
            if not (is_avoided | (ranking.verdicts != 0)).all():
                ranking.refuse(is_avoided * np.uint8(Refusal.PLANNED_ELSEWHERE))
        return ranking

    def _rank_pod(
        self, pod: Pod, peers: Peers, rows: NDArray[np.int32], *, closest: bool
    ) -> Ranking:
        key = self.key_of(pod)
        exceeded = exceeded_limits_by_kind(self._queues, [pod]) if self._queues else []
        if not (pod.gang or exceeded or peers.placed):
            return self._evaluator.with_cluster_rules(key, self.rank(pod.shape, rows))
        used_up_models = has_gpu_kind(self._index, exceeded, rows) * np.uint8(Refusal.MODEL_USED_UP)
        with self._index.trial() as trial:
            search = GangSearch(self._evaluator, [(pod, key)], peers, trial)
            return search.rank_only_member(rows, used_up_models, closest=closest)

    def rank_node(self, key: PlacementKey, node: str) -> Ranking:
        rows = np.array([self._index.node_infos[node].row], np.int32)
        return self._evaluator.with_cluster_rules(key, self.rank(key.shape, rows))

    def unknown_level(self, topology_requests: Iterable[TopologyRequest]) -> str:
        """Return a level that was asked for and that no node has a label for, or ""."""
        named = {level for request in topology_requests for level in request.named_levels}
        return min((level for level in named if not self._evaluator.is_level(level)), default="")

    def rows_near(self, hold: Allocation, rows: NDArray[np.int32]) -> NDArray[np.int32]:
        """Keep the rows that share with a held node every domain that its pod prefers."""
        for request in hold.pod.gang.topology_requests if hold.pod.gang else ():
            if request.preferred:
                level = self._evaluator.domains_at(request, request.preferred)
                rows = rows.compress(level[rows] == level[self._index.node_infos[hold.node].row])
        return rows

    def unmanaged_verdicts(self, pod: Pod, rows: NDArray[np.int32]) -> NDArray[np.uint8]:
        """Check nodes for a pod that asks nothing of Berth: by holds, Reservations and kubelet."""
        table, shape, verdicts = self._index.table, pod.shape, np.zeros(len(rows), np.uint8)
        if shape.containers and table.any_flags & STRICT:
            verdicts = self.rank(shape, rows).verdicts
            verdicts[table.flags[rows] & STRICT == 0] = 0
        if self._index.holds:
            held = reaches_into_holds(
                rows, table.free_of_bound, table.free, *request_arrays(table, shape)
            )
            verdicts[held] = Refusal.HELD
            # kube-scheduler has checked the pod against the bound pods, but not the holds.
            if relations := self.key_of(pod).relations:
                own = InterPodConstraints(anti_affinity=relations.own.anti_affinity)
                key = PlacementKey(shape, relations=replace(relations, own=own))
                verdicts = np.where(verdicts, verdicts, self._evaluator.cluster_verdicts(key, rows))
        if windows := self._index.node_windows:
            verdicts[in_node_set(windows.closed_to(pod), rows)] = Refusal.RESERVED
        return verdicts

    def fitting_rows(self, key: PlacementKey) -> NDArray[np.int32]:
        ranking = self._evaluator.filter(key.shape, self._evaluator.rows_for(key))
        return self._evaluator.with_cluster_rules(key, ranking).fitting_rows()

    def withheld_nodes(self, key: PlacementKey, offered: NDArray[np.int32]) -> bytes:
        """Return the nodes that were not offered, and that fit or were withheld before."""
        if len(offered) == len(self._index.nodes):
            return b""
        return updated_node_set(key.withheld, add=self.fitting_rows(key), remove=offered)

    def still_withheld(self, withheld: bytes, offered: NDArray[np.int32]) -> bytes:
        """Return the withheld nodes, less those that are offered again."""
        return updated_node_set(withheld, add=offered[:0], remove=offered)

    def holds_may_be_in_the_way(self, shortfall: Shortfall) -> bool:
        """Say, at little cost, whether there would be enough room if nothing were held."""
        table, shape = self._index.table, shortfall.key.shape
        rows = self.eligible_rows(shortfall.key)
        room = copies_that_fit(rows, table.free_of_bound, *request_arrays(table, shape)).sum()
        return bool(room >= shortfall.wanted)

    def is_eligible(self, shape: PodShape, name: str) -> bool:
        """Say whether a node exists and may be used, whether or not it has room."""
        if name not in self._index.nodes:
            return False
        return self._evaluator.is_eligible(shape, self._index.node_infos[name].row)

    def broken_holds(self, name: str) -> list[Allocation]:
        """Return holds that a node can no longer honour. Ask again once the first is dropped."""
        node_info = self._index.node_infos.get(name)
        if node_info is None or not node_info.holds:
            return []
        holds = [each for each in node_info.holds.values() if each.state in _DROPPABLE]
        shapes = {hold.pod.shape for hold in holds}
        if refused := {shape for shape in shapes if not self.is_eligible(shape, name)}:
            return [hold for hold in holds if hold.pod.shape in refused]
        return RULES.broken_holds(node_info)

    def misplaced(self, members: Iterable[Member]) -> list[Allocation]:
        """Return the holds of these pods that a cluster rule, or a claim, now refuses."""
        index, by_key = self._index, dict[PlacementKey, list[Allocation]]()
        for pod, key in members:
            if key.has_cluster_rules and (hold := index.holds[pod.uid]).node in index.nodes:
                by_key.setdefault(key, []).append(hold)
        refused: list[Allocation] = []
        for key, holds in by_key.items():
            rows = np.array([index.node_infos[hold.node].row for hold in holds], np.int32)
            verdicts = self._evaluator.cluster_verdicts(key, rows, is_held=True)
            refused += holds if key.claim_refusal else compress(holds, verdicts)
        return refused

    def _gpu_sizes_for(self, shape: PodShape) -> list[int]:
        """Return the memory of each kind of GPU that a sharer might get."""
        table, rows = self._index.table, self.eligible_rows(PlacementKey(shape))
        sizes = np.unique(table.memory_mib[rows[table.flags[rows] & CAN_SHARE != 0]]).tolist()
        return [size for size in sizes if shape.share and size >= shape.share.mebibytes]
