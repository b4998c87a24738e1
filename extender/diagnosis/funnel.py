"""The funnel of an explanation: how many nodes each refusal takes from a pod, in turn.

Rules run cheapest first, and a node keeps the first refusal that it meets. That is often not the
one that a person would blame: a node that is too small for the pod is not "busy". The funnel
gives each node its most lasting refusal, and lists the lasting ones first. The messages blame its
last stage, and the search for suggestions reads it to skip changes that cannot help.
"""

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from extender.diagnosis.messages.words import counted
from extender.diagnosis.result import FunnelStage
from extender.index.node_table import ABSENT_COLUMN, NodeTable
from extender.kernels.fit import copies_that_fit
from extender.model.constraints import NodeConstraints, Toleration
from extender.model.pod import Pod, PodShape
from extender.model.refusal import BLAME_ORDER, Refusal
from extender.model.resources import BATCH_RESOURCES, GPU, PODS
from extender.placement.context import request_arrays
from extender.placement.gang.pod_sets import Peers
from extender.placement.key import PlacementKey
from extender.placement.node_set import in_node_set
from extender.state.state import SchedulerState

CONFINING = (
    *(Refusal.VOLUME_UNREACHABLE, Refusal.NO_VOLUME, Refusal.NO_STORAGE),
    *(Refusal.POD_AFFINITY, Refusal.NO_SPREAD_LABEL, Refusal.RESERVED),
)
"""The refusals of cluster rules that no eviction cures."""

_TOLERATES_ALL = PodShape((), constraints=NodeConstraints(tolerations=(Toleration("", "Exists"),)))
_EXCLUDED = {
    Refusal.NOT_SELECTED: "ruled out by its node selector or affinity",
    Refusal.CORDONED: "cordoned",
    Refusal.TAINTED: "tainted",
}
_LESSER_SHORTAGES = (
    *(Refusal.NOT_ENOUGH_CPU, Refusal.NOT_ENOUGH_MEMORY, Refusal.NOT_ENOUGH_OTHER),
    *(Refusal.TOO_MANY_PODS, Refusal.NOT_ENOUGH_LENT),
)


class Funnel:
    """Every node's verdict for one pod. `verdicts` is parallel to `rows`, with 0 for a fit."""

    def __init__(
        self, state: SchedulerState, pod: Pod, placement_key: PlacementKey, peers: Peers
    ) -> None:
        self.pod, self.key, self.shape = pod, placement_key, placement_key.shape
        self.table = table = state.index.table
        self.free = state.index.refused_gpus.usable()
        """What is free on each node, less the GPUs that are refused to every pod."""
        self.rows = rows = state.index.node_names.all_rows
        if placement_key.relations:
            # The pod is ranked alone, so what the rest of its gang would satisfy is left out.
            pod = replace(pod, inter_pod=placement_key.relations.relaxed().own)
        ranking = state.planner.rank_pod(pod, peers, rows, closest=False)
        if placement_key.withheld:
            ranking.refuse(
                in_node_set(placement_key.withheld, rows) * np.uint8(Refusal.PLANNED_ELSEWHERE)
            )
        self.verdicts = verdicts = ranking.verdicts.copy()
        for at in np.flatnonzero(verdicts == Refusal.CORDONED).tolist():
            if (node := table.nodes[rows[at]]) and not self.shape.constraints.selects(node):
                verdicts[at] = Refusal.NOT_SELECTED
        if placement_key.has_cluster_rules:
            self._prefer_cluster_refusals(state)
        for resource, need in other_needs(self.shape):
            small = column_of(table, table.capacity, resource, rows) < need
            verdicts[small & (verdicts != 0)] = Refusal.TOO_SMALL
        for resource, need in gpu_needs(self.shape):
            if not self.shape.share:
                busy = column_of(table, table.free_of_bound, resource, rows) < need
                verdicts[busy & np.isin(verdicts, _LESSER_SHORTAGES)] = Refusal.GPUS_BUSY
            verdicts[column_of(table, table.capacity, resource, rows) < need] = Refusal.TOO_FEW_GPUS

    def stages(self) -> list[FunnelStage]:
        counts = np.bincount(self.verdicts, minlength=max(Refusal) + 1).tolist()
        left, stages = len(self.rows), []
        for refusal in (each for each in BLAME_ORDER if counts[each]):
            left -= counts[refusal]
            stages.append(FunnelStage(refusal, counts[refusal], left))
        return stages

    def lost_to(self, refusal: Refusal) -> NDArray[np.int32]:
        return self.rows.compress(self.verdicts == refusal)

    @property
    def fitting(self) -> NDArray[np.int32]:
        return self.rows.compress(self.verdicts == 0)

    def has(self, *refusals: Refusal) -> bool:
        return bool(np.isin(self.verdicts, refusals).any())

    def excluded_room_clause(self) -> str:
        """Return a clause such as "; 2 nodes with room are cordoned", or "" if there are none.

        Users see those nodes' free GPUs, and would otherwise doubt the answer.
        """
        parts, requests = [], request_arrays(self.table, self.shape)
        for refusal, words in _EXCLUDED.items():
            copies = copies_that_fit(self.lost_to(refusal), self.free, *requests)
            if number := int(np.count_nonzero(copies)):
                parts.append(
                    f"{counted(number, 'node')} with room {'are' if number > 1 else 'is'} {words}"
                )
        return "".join(f"; {each}" for each in parts)

    def _prefer_cluster_refusals(self, state: SchedulerState) -> None:
        """Blame a node that cannot reach a volume for that, and not for being busy or cordoned."""
        verdicts, needs = self.verdicts, self.key.volumes
        if needs and any(claim in state.index.storage.users for claim in needs.exclusive):
            later = BLAME_ORDER[BLAME_ORDER.index(Refusal.GPUS_BUSY) :]
            verdicts[np.isin(verdicts, later)] = Refusal.CLAIM_IN_USE
        lasting = lasting_cluster_verdicts(state, self.key, self.rows)
        np.copyto(verdicts, lasting, where=(lasting != 0) & (verdicts != Refusal.NOT_SELECTED))


def lasting_cluster_verdicts(
    state: SchedulerState, key: PlacementKey, rows: NDArray[np.int32]
) -> NDArray[np.uint8]:
    """Give the `CONFINING` refusals alone, whatever else is wrong with a node."""
    return state.planner.unresolvable_verdicts(key._replace(shape=_TOLERATES_ALL), rows)


def gpu_needs(shape: PodShape) -> list[tuple[str, int]]:
    """Return the pod's requests for GPUs of any kind, as (resource, number)."""
    gpus = shape.gpu_count
    counted_gpus = [(each.resource, each.number) for each in shape.counted_gpus]
    return [(GPU, gpus), *counted_gpus] if gpus else counted_gpus


def other_needs(shape: PodShape) -> list[tuple[str, int]]:
    """Return the pod's other requests for resources of which a node has a fixed amount."""
    apart = {PODS, *BATCH_RESOURCES, *(name for name, _ in gpu_needs(shape))}
    return [(name, need) for name, need in shape.requests if name not in apart]


def column_of(
    table: NodeTable, amounts: NDArray[np.int64], resource: str, rows: NDArray[np.int32]
) -> NDArray[np.int64]:
    """Return these rows' amounts of a resource, from one of the table's matrices."""
    return np.asarray(amounts[rows, table.columns.get(resource, ABSENT_COLUMN)])
