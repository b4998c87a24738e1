"""Where a victim search should look first: estimates over all running pods at once.

`find.py` uses them to skip a stage that has no candidates, and `VictimSearch` to order the nodes.
They are array operations on `RunningPods`, so they know nothing of budgets, links or ports. A
candidate is only a suggestion: `VictimPolicy` decides whether it may go.

A candidate's *tier* packs the leading fields of `DisruptionCost` into one integer. From the highest
bits: the reason, whether its queue is to be spared, its recovery, priority and gang impact.
"""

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
    BATCH_MILLICORES,
    DETACHED,
    ENTITLED,
    GPUS,
    HOST_RESOURCES,
    MILLICORES,
    QUOTA,
    RETAINED,
)
from extender.model.preemption import Recovery
from extender.model.resources import MILLI
from extender.preemption.cost import CORES_PER_GPU
from extender.preemption.policy import PreemptionContext, VictimPolicy
from extender.preemption.running_pods import (
    GANG,
    INDEX,
    LEAVING,
    MINIMUM,
    MOVABLE,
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

_REASON_BIT, _IN_SHARE_BIT, _RECOVERY_BIT, _PRIORITY_BIT = 41, 40, 38, 2
_PRIORITY_OFFSET = 1 << 33
_MAX_WORK = 1e13

_Ints = NDArray[np.int64]
_Rows = NDArray[np.int32]


class Candidates(NamedTuple):
    """Pods that might be victims, cheapest first: slots of `RunningPods`, with their costs."""

    slots: _Ints
    tiers: _Ints
    works: _Ints

    @classmethod
    def in_order(cls, slots: _Ints, tiers: _Ints, works: _Ints) -> "Candidates":
        order = np.lexsort((works, tiers))
        return cls(slots[order], tiers[order], works[order])

    @property
    def has_spare_members(self) -> bool:
        is_reclaimed = self.have_reason(PreemptionReason.RECLAIM)
        return bool((is_reclaimed & (self.tiers & 3 != GangImpact.WHOLE)).any())

    def have_reason(self, reason: PreemptionReason) -> NDArray[np.bool_]:
        return np.asarray(self.tiers >> _REASON_BIT == reason)


def find_candidates(policy: VictimPolicy) -> Candidates:
    """Return the pods that might go for one of the reasons that the policy allows."""
    running_pods = policy.context.running_pods
    reasons = _possible_reasons(policy)
    slots = np.flatnonzero(reasons <= PreemptionReason.PREEMPT)
    facts = running_pods.facts.take(slots, 0)
    millicores = facts[:, MILLICORES] + facts[:, BATCH_MILLICORES]
    size = np.where(facts[:, GPUS], facts[:, GPUS], millicores // CORES_PER_GPU)
    seconds = np.maximum(policy.context.unix_time - facts[:, SINCE], 1)
    works = np.minimum(size / MILLI * seconds, _MAX_WORK)
    # A member that its gang cannot spare costs the work of the whole gang.
    core = np.ones(len(slots), np.bool_)
    if (members := np.flatnonzero(facts[:, GANG])).size:
        _, gang, counts = np.unique(facts[members, GANG], return_inverse=True, return_counts=True)
        core[members] = counts[gang] <= facts[members, MINIMUM]
        whole = np.bincount(gang, works[members])[gang]
        works[members] = np.where(core[members], np.minimum(whole, _MAX_WORK), works[members])
    impacts = np.where(core, GangImpact.WHOLE, facts[:, INDEX] < facts[:, MINIMUM])
    figures = policy.context.fair_share.queues.usage.matrix[:, GPUS]
    reasons = reasons[slots]
    in_share = (figures[RETAINED] <= figures[ENTITLED])[facts[:, QUEUE]]
    if overdrawn := policy.rules.overdrawn_ancestor():
        in_share |= ~np.isin(facts[:, QUEUE], [each.row for each in overdrawn.subtree()])
    in_share &= reasons == PreemptionReason.RECLAIM
    tiers = reasons << _REASON_BIT | in_share.astype(np.int64) << _IN_SHARE_BIT
    tiers |= facts[:, RECOVERY] << _RECOVERY_BIT
    tiers |= (facts[:, PRIORITY] + _PRIORITY_OFFSET) << _PRIORITY_BIT | impacts
    staying = reasons != PreemptionReason.LEAVING
    return Candidates.in_order(slots, tiers * staying, works.astype(np.int64) * staying)


def has_candidates(policy: VictimPolicy, reasons: Set[PreemptionReason]) -> bool:
    found = _possible_reasons(policy)
    return any((found == reason).any() for reason in reasons)


def milli_soon_free(index: Index, running_pods: RunningPods) -> int:
    """Count the thousandths of GPUs that nobody has or holds, once the leaving pods have left."""
    leaving = running_pods.facts[running_pods.has_trait(LEAVING)]
    free = index.table.free_signed[:, MILLI_COLUMN]
    free = free + np.bincount(leaving[:, ROW], leaving[:, GPUS], len(free))
    return int(np.maximum(free.take(index.node_names.all_rows), 0).sum())


def effort_of_a_scan(running_pods: RunningPods) -> int:
    """Say how many writes to the index take as long as one pass over the running pods."""
    return 4 + len(running_pods.facts) // 400


def _possible_reasons(policy: VictimPolicy) -> _Ints:
    """Return, by slot, the reason for which each pod might go, or `AWAIT` for none."""
    running_pods, queues = policy.context.running_pods, policy.context.fair_share.queues
    facts = running_pods.facts
    reasons = np.full(len(facts), PreemptionReason.AWAIT, np.int64)
    rows = facts[:, QUEUE]
    queued = queues.usage.parents[rows] != DETACHED if len(rows) else np.zeros(0, np.bool_)
    preemptible = running_pods.preemptible(queued)
    if PreemptionReason.MOVE in policy.allowed_reasons:
        smaller = facts[:, GPUS] < policy.rules.milli
        reasons[running_pods.has_trait(MOVABLE) & smaller] = PreemptionReason.MOVE
    if PreemptionReason.PREEMPT in policy.allowed_reasons:
        comparable = ~queued | (rows == policy.queue.row) if policy.queue else True
        reasons[preemptible & comparable & (facts[:, PRIORITY] < policy.priority)] = (
            PreemptionReason.PREEMPT
        )
    if PreemptionReason.RECLAIM in policy.allowed_reasons and len(rows):
        by_gpus = _queues_over_share(policy, [GPUS, *queues.tree.models.values()])[rows]
        by_others = _queues_over_share(policy, [*HOST_RESOURCES])[rows]
        gpus = facts[:, GPUS] > 0
        over = np.where(gpus, by_gpus if policy.rules.milli else by_gpus | by_others, by_others)
        reasons[preemptible & queued & over] = PreemptionReason.RECLAIM
        if orphans := queues.orphan_rows():
            orphaned = np.isin(rows, orphans)
            reasons[orphaned & running_pods.preemptible(orphaned)] = PreemptionReason.RECLAIM
    if PreemptionReason.OVERRUN in policy.allowed_reasons:
        outranks = facts[:, PRIORITY] > policy.priority
        if policy.queue:
            outranks &= ~queued | (rows == policy.queue.row)
        overruns = running_pods.overruns(policy.context.unix_time)
        reasons[overruns & preemptible & ~outranks] = PreemptionReason.OVERRUN
    if PreemptionReason.IDLE in policy.allowed_reasons:
        reasons[running_pods.slots_of(policy.context.protections.idle)] = PreemptionReason.IDLE
    if PreemptionReason.STALE in policy.allowed_reasons:
        reasons[running_pods.slots_of(policy.context.protections.stale)] = PreemptionReason.STALE
    reasons[running_pods.has_trait(LEAVING)] = PreemptionReason.LEAVING
    return reasons


def _queues_over_share(policy: VictimPolicy, resources: list[int]) -> NDArray[np.bool_]:
    """Mark the queues that the preemptor might reclaim from, and those below them.

    They are over their quota if the preemptor is within one, and otherwise over their fair share.
    """
    usage = policy.context.fair_share.queues.usage
    allowed = usage.matrix[QUOTA if policy.rules.is_within_a_quota() else ENTITLED]
    beyond = usage.matrix[RETAINED] > allowed
    over = np.asarray(np.logical_or.reduce(beyond.take(resources, 0)))
    own = [queue_node.row for queue_node in policy.queue.path()] if policy.queue else []
    over.put(own, False)
    below = (usage.parents >= 0).nonzero()[0]
    while len(below) and (more := over[usage.parents[below]] & ~over[below]).any():
        over[below[more]] = True
    # Pods that were there before their queue had children are entitled to nothing.
    over.put(own[1:], True)
    return over


def candidates_under_limit(
    exceeded: LimitExceeded, context: PreemptionContext, candidates: Candidates
) -> Iterator[Allocation]:
    """Yield the candidates, on any node, that count towards a queue's limit."""
    queues, facts, slots = context.fair_share.queues, context.running_pods.facts, candidates.slots
    resource = GPUS if exceeded.model else queues.usage.resource(exceeded.resource)
    inside = np.isin(facts[slots, QUEUE], [each.row for each in exceeded.queue_node.subtree()])
    slots = slots[inside & (facts[slots, resource] > 0)]
    for allocation in [context.running_pods.allocations[slot] for slot in slots.tolist()]:
        model = queues.index.nodes[allocation.node].kind.model
        counts = allocation.pod.non_preemptible or not exceeded.non_preemptible
        is_users = exceeded.user in (None, allocation.pod.traits.user)
        if counts and is_users and exceeded.model in ("", model):
            yield allocation


def estimate_node_costs(
    table: NodeTable, running_pods: RunningPods, candidates: Candidates, need: QuotaCharge
) -> _Ints:
    """Return, by row, the tier and the work lost to free one place, and how many could be freed."""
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
    """The nodes on which room could be made for one more pod of a shape, cheapest first."""

    def __init__(self, costs: _Ints, rows: _Rows) -> None:
        rows = rows.compress(costs[:, PLACES].take(rows))
        self.rows: _Rows = rows[np.lexsort((costs[rows, WORK], costs[rows, TIER]))]
        self._costs = costs

    def lower_bound(self, row: int, work: float) -> DisruptionCost:
        """Return the least that a place on the node could cost, given the least work lost."""
        tier = self._costs.item(row, TIER)
        if (reason := PreemptionReason(tier >> _REASON_BIT)) is PreemptionReason.LEAVING:
            return DisruptionCost()
        recovery = Recovery(tier >> _RECOVERY_BIT & 3)
        priority = (tier % (1 << _RECOVERY_BIT) >> _PRIORITY_BIT) - _PRIORITY_OFFSET
        return DisruptionCost(reason, 0, recovery, priority, GangImpact(tier & 3), work)

    def domains(self, level: _Ints, lacking: _Ints) -> Iterator[int]:
        """Yield the domains in which the places that they lack may be freed, cheapest first."""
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
