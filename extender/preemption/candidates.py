"""Where to look first. These are estimates over all pods at once; the law has the last word."""

from collections.abc import Iterator, Set
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.allocations import Allocation
from extender.index.cluster import Index
from extender.index.network_domains import NO_DOMAIN
from extender.index.node_table import MILLI_COLUMN, NodeTable
from extender.kernels.preemption_cost import PLACES, TIER, WORK, preemption_costs
from extender.kernels.queue_usage import (
    BASIC_RESOURCES,
    BYTES,
    DETACHED,
    ENTITLED,
    GPUS,
    MILLICORES,
    QUOTA,
    RETAINED,
)
from extender.model.preemption import Recovery
from extender.model.resources import MILLI
from extender.preemption.policy import CORES_PER_GPU, PreemptionContext, VictimPolicy
from extender.preemption.running_pods import (
    GANG,
    INDEX,
    LEAVING,
    MINIMUM,
    MOVABLE,
    NON_PREEMPTIBLE,
    PRESENT,
    PRIORITY,
    QUEUE,
    RECOVERY,
    ROW,
    SINCE,
    RunningPods,
)
from extender.preemption.scenario import DisruptionCost, GangImpact, PreemptionReason
from extender.queues.limits import LimitExceeded
from extender.queues.usage import QuotaCharge

_Ints = NDArray[np.int64]
_Rows = NDArray[np.int32]


class Candidates(NamedTuple):
    """Slots of `Tenants`, cheapest first."""

    slots: _Ints
    tiers: _Ints
    works: _Ints

    @classmethod
    def in_order(cls, slots: _Ints, tiers: _Ints, works: _Ints) -> "Candidates":
        order = np.lexsort((works, tiers))
        return cls(slots[order], tiers[order], works[order])


def find_candidates(policy: VictimPolicy) -> Candidates:
    running_pods = policy.context.running_pods
    reasons = _possible_reasons(policy)
    slots = np.flatnonzero(reasons <= PreemptionReason.PREEMPT)
    facts = running_pods.facts.take(slots, 0)
    size = np.where(facts[:, GPUS], facts[:, GPUS], facts[:, MILLICORES] // CORES_PER_GPU)
    works = np.minimum(
        size / MILLI * np.maximum(policy.context.unix_time - facts[:, SINCE], 1), 1e13
    )
    core = np.ones(len(slots), np.bool_)
    if (members := np.flatnonzero(facts[:, GANG])).size:
        _, gang, counts = np.unique(facts[members, GANG], return_inverse=True, return_counts=True)
        core[members] = counts[gang] <= facts[members, MINIMUM]
        whole = np.bincount(gang, works[members])[gang]
        works[members] = np.where(core[members], np.minimum(whole, 1e13), works[members])
    parts = np.where(core, GangImpact.WHOLE, facts[:, INDEX] < facts[:, MINIMUM])
    figures = policy.context.fair_share.queues.usage.matrix[:, GPUS]
    in_share = (figures[RETAINED] <= figures[ENTITLED])[facts[:, QUEUE]] & (
        reasons[slots] == PreemptionReason.RECLAIM
    )
    tiers = (2 * reasons[slots] + in_share) << 40 | facts[:, RECOVERY] << 38
    tiers |= (facts[:, PRIORITY] + (1 << 33)) << 2 | parts
    staying = reasons[slots] != PreemptionReason.LEAVING
    return Candidates.in_order(slots, tiers * staying, works.astype(np.int64) * staying)


def has_candidates(policy: VictimPolicy, reasons: Set[PreemptionReason]) -> bool:
    found = _possible_reasons(policy)
    return any((found == reason).any() for reason in reasons)


def milli_soon_free(index: Index, running_pods: RunningPods) -> int:
    """Count the thousandths of GPUs that nobody has or holds, once the leaving pods have left."""
    leaving, spare = (
        running_pods.facts[running_pods.has_trait(LEAVING)],
        index.table.free_signed[:, MILLI_COLUMN],
    )
    spare = spare + np.bincount(leaving[:, ROW], leaving[:, GPUS], len(spare))
    return int(np.maximum(spare.take(index.node_names.all_rows), 0).sum())


def effort_of_a_scan(running_pods: RunningPods) -> int:
    """Say how many writes to the index take as long as one estimate."""
    return 4 + len(running_pods.facts) // 400


def _possible_reasons(policy: VictimPolicy) -> _Ints:
    """Return, by slot, the ground on which each pod might go, or `AWAIT` for none."""
    running_pods, queues = policy.context.running_pods, policy.context.fair_share.queues
    facts, reasons = (
        running_pods.facts,
        np.full(len(running_pods.facts), PreemptionReason.AWAIT, np.int64),
    )
    rows = facts[:, QUEUE]
    queued = queues.usage.parents[rows] != DETACHED if len(rows) else np.zeros(0, np.bool_)
    soft = running_pods.has_trait(PRESENT) & ~(queued & running_pods.has_trait(NON_PREEMPTIBLE))
    if PreemptionReason.MOVE in policy.allowed_reasons:
        reasons[running_pods.has_trait(MOVABLE) & (facts[:, GPUS] < policy.milli)] = (
            PreemptionReason.MOVE
        )
    if PreemptionReason.PREEMPT in policy.allowed_reasons:
        near = ~queued | (rows == policy.queue.row) if policy.queue else True
        reasons[soft & near & (facts[:, PRIORITY] < policy.priority)] = PreemptionReason.PREEMPT
    if PreemptionReason.RECLAIM in policy.allowed_reasons and len(rows):
        by_gpus = _queues_over_share(policy, [GPUS, *queues.tree.models.values()])[rows]
        by_others = _queues_over_share(policy, [MILLICORES, BYTES])[rows]
        gpus = facts[:, GPUS] > 0
        over = np.where(gpus, by_gpus if policy.milli else by_gpus | by_others, by_others)
        reasons[soft & queued & over] = PreemptionReason.RECLAIM
    if PreemptionReason.STALE in policy.allowed_reasons:
        reasons[running_pods.slots_of(policy.context.protections.stale)] = PreemptionReason.STALE
    reasons[running_pods.has_trait(LEAVING)] = PreemptionReason.LEAVING
    return reasons


def _queues_over_share(policy: VictimPolicy, resources: list[int]) -> NDArray[np.bool_]:
    """Mark the queues that are, or are below one that is, beyond a line that the waiter is not."""
    usage = policy.context.fair_share.queues.usage
    beyond = (
        usage.matrix[RETAINED] > usage.matrix[QUOTA if policy.is_within_a_quota() else ENTITLED]
    )
    over = np.asarray(np.logical_or.reduce(beyond.take(resources, 0)))
    own = [queue_node.row for queue_node in policy.queue.path()] if policy.queue else []
    over.put(own, False)
    below = (usage.parents >= 0).nonzero()[0]
    while len(below) and (more := over[usage.parents[below]] & ~over[below]).any():
        over[below[more]] = True
    # Pods that were there before their queue had children have no title at all.
    over.put(own[1:], True)
    return over


def candidates_under_limit(
    exceeded: LimitExceeded, context: PreemptionContext, candidates: Candidates
) -> Iterator[Allocation]:
    """Give the suspects, wherever they are, that count towards a queue's ceiling."""
    queues, facts, slots = context.fair_share.queues, context.running_pods.facts, candidates.slots
    resource = GPUS if exceeded.model else queues.usage.resource(exceeded.resource)
    inside = np.isin(facts[slots, QUEUE], [each.row for each in exceeded.queue_node.subtree()])
    slots = slots[inside & (facts[slots, resource] > 0)]
    for allocation in [context.running_pods.allocations[slot] for slot in slots.tolist()]:
        model = queues.index.nodes[allocation.node].kind.model
        if (
            exceeded.model in ("", model)
            and allocation.pod.non_preemptible >= exceeded.non_preemptible
        ):
            yield allocation


def estimate_node_costs(
    table: NodeTable, running_pods: RunningPods, candidates: Candidates, need: QuotaCharge
) -> _Ints:
    facts = running_pods.facts.take(candidates.slots, 0)
    return preemption_costs(
        facts[:, ROW].copy(),
        facts,
        candidates.tiers,
        candidates.works,
        table.free_signed,
        np.array([need.get(resource, 0) for resource in range(BASIC_RESOURCES)], np.int64),
    )


class CandidateNodes:
    """The nodes on which room could be made for one more of a shape, cheapest first."""

    def __init__(self, costs: _Ints, rows: _Rows) -> None:
        rows = rows.compress(costs[:, PLACES].take(rows))
        self.rows: _Rows = rows[np.lexsort((costs[rows, WORK], costs[rows, TIER]))]
        self._costs = costs

    def lower_bound(self, row: int, work: float) -> DisruptionCost:
        """Say what opening a node costs at best, given the least work that would be lost."""
        tier = self._costs.item(row, TIER)
        if (reason := PreemptionReason(tier >> 41)) is PreemptionReason.LEAVING:
            return DisruptionCost()
        recovery, priority = Recovery(tier >> 38 & 3), (tier % (1 << 38) >> 2) - (1 << 33)
        return DisruptionCost(reason, 0, recovery, priority, GangImpact(tier & 3), work)

    def domains(self, level: _Ints, lacking: _Ints) -> Iterator[int]:
        """Give the domains in which as many places as they lack may be opened, cheapest first."""
        left, found = lacking.tolist(), {}
        spent = [0] * len(left)
        for domain in np.flatnonzero(lacking == 0).tolist():
            found[domain] = (0, 0)
        for domain, (tier, work, places) in zip(
            level[self.rows].tolist(), self._costs[self.rows].tolist(), strict=True
        ):
            if left[domain] > 0:
                spent[domain] += work * min(places, left[domain])
                left[domain] -= places
                if left[domain] <= 0:
                    found[domain] = (tier, spent[domain])
        found.pop(NO_DOMAIN, None)
        return iter(sorted(found, key=found.__getitem__))
