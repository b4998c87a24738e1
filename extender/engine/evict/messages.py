"""What each victim is told: for whom it goes, and why."""

from collections.abc import Sequence

from extender.model.pod import Pod
from extender.model.preemption import Recovery
from extender.preemption.find import PreemptionPlan
from extender.preemption.scenario import Disruption, PreemptionReason
from extender.state.actions import Eviction
from extender.state.gangs import Gang
from extender.state.state import SchedulerState

PREEMPTED, STALE = "Preempted", "GangBelowMinimum"


def eviction(victim: Pod, reason: str, why: str) -> Eviction:
    """Make an eviction, whose message also says if the pod will not come back."""
    if victim.traits.if_evicted.recovery is not Recovery.REPLACED:
        why += f"; {recovery_words(victim)}"
    return Eviction(victim, reason, why)


def recovery_words(pod: Pod) -> str:
    recovery, cause = pod.traits.if_evicted
    return f"it {'will' if recovery is Recovery.LOST else 'may'} not come back, as {cause}"


def stale_words(gang: str, grace_seconds: float) -> str:
    return f"gang {gang} has run below its minimum for over {grace_seconds:g} s"


def evictions_for(
    state: SchedulerState, gang: Gang | None, pods: Sequence[Pod], preemption_plan: PreemptionPlan
) -> list[Eviction]:
    return [
        _eviction(state, gang, pods, disruption, allocation.pod)
        for disruption in preemption_plan.disruptions
        if disruption.cost.reason is not PreemptionReason.LEAVING
        for allocation in disruption.allocations
    ]


def _eviction(
    state: SchedulerState,
    gang: Gang | None,
    pods: Sequence[Pod],
    disruption: Disruption,
    victim: Pod,
) -> Eviction:
    ours, theirs = state.queues.queue_node_of(pods[0]), state.queues.queue_node_of(victim)
    whom = f"gang {gang.name}" if gang else f"pod {pods[0].key}"
    whom += f" of Queue {ours.queue.name}" if ours else ""
    if disruption.cost.reason is PreemptionReason.MOVE:
        why = f"moved to open node {victim.node} for {whom}; room is held for its replacement"
        return eviction(victim, "Consolidated", why)
    if disruption.cost.reason is PreemptionReason.STALE and victim.gang:
        why = stale_words(victim.gang.name, state.evictions.protections.stale[victim.uid])
        return eviction(victim, STALE, f"{why}, and its room lets {whom} start")
    whole = (
        f"; the rest of {victim.gang.name} goes too"
        if victim.gang and disruption.allocations[1:]
        else ""
    )
    if disruption.cost.reason is PreemptionReason.RECLAIM and theirs:
        why = f"Queue {theirs.queue.name} has borrowed what is owed to {whom}"
        return eviction(victim, "Reclaimed", why + whole)
    return eviction(victim, PREEMPTED, preemption_words(victim, whom, pods[0]) + whole)


def preemption_words(victim: Pod, whom: str, pod: Pod) -> str:
    if victim.shape.qos.batch and not pod.shape.qos.batch:
        return f"it is batch work, which gives way to {whom}"
    return f"its priority, {victim.stated_priority}, is below the {pod.stated_priority} of {whom}"
