"""What evicting some pods would cost. `VictimPolicy` asks once it has allowed them to go."""

from collections.abc import Sequence
from typing import NamedTuple

from extender.index.cluster import Index
from extender.model.pod import Pod
from extender.model.preemption import Recovery
from extender.model.resources import BATCH_CPU, CPU, MILLI
from extender.preemption.preemptor import placeholder_for
from extender.preemption.protections import Protections
from extender.preemption.scenario import Disruption, DisruptionCost, GangImpact, PreemptionReason
from extender.queues.tree import QueueNode

CORES_PER_GPU = 16
"""Weighs the work of a pod without GPUs."""


class VictimGroup(NamedTuple):
    """A pod and the members of its gang that cannot stay without it."""

    pods: Sequence[Pod]
    ends_group: bool = False
    """A gang or a subgroup goes whole."""
    gang_impact: GangImpact = GangImpact.WHOLE
    since: int = 0
    """The Unix time from which a minimum runtime counts."""


class Eligibility(NamedTuple):
    """The reason for which some pods may go."""

    reason: PreemptionReason
    entitlement: int = 0
    """Of the victim's own queue. It is raised for a victim that should be spared all the same."""
    victim_queue: QueueNode | None = None


def disruption_of(
    index: Index,
    protections: Protections,
    victim_group: VictimGroup,
    eligibility: Eligibility,
    unix_time: float,
) -> Disruption:
    """Add up the pods' lost work, their GPUs and the budgets that they spend."""
    pods, first = victim_group.pods, victim_group.pods[0]
    allocations, work, milli, priority = [], 0.0, 0, first.priority
    recovery = Recovery.REPLACED
    for pod in pods:
        allocations.append(allocation := index.allocations[pod.uid])
        own = pod.shape.milli_on(index.node_infos[allocation.node].kind)
        size = (
            own
            or sum(n for name, n in pod.shape.requests if name in (CPU, BATCH_CPU)) / CORES_PER_GPU
        ) / MILLI
        work += size * max(unix_time - allocation.pod.since, 1)
        milli, priority = milli + own, max(priority, pod.priority)
        recovery = max(recovery, pod.traits.if_evicted.recovery)
    gang, member_index = (first.gang.key, first.gang.start_order[1]) if first.gang else ("", 0)
    cost = DisruptionCost(
        eligibility.reason,
        eligibility.entitlement,
        recovery,
        priority,
        victim_group.gang_impact,
        work,
        len(pods),
        -member_index,
    )
    is_move = eligibility.reason is PreemptionReason.MOVE
    budgets = [budget.uid for budget in protections.budgets_of(pods)]
    return Disruption(
        allocations,
        cost,
        gang,
        victim_group.ends_group,
        budgets,
        [placeholder_for(pod) for pod in pods] if is_move else (),
        eligibility.victim_queue,
        milli,
    )
