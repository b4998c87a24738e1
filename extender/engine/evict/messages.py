"""What each victim is told: for whom it goes, and why."""

from collections.abc import Sequence

from extender.engine.evict.causes import PREEMPTION, STALE_GANG
from extender.model.pod import Pod
from extender.model.preemption import Recovery
from extender.model.text import go_duration
from extender.preemption.find import PreemptionPlan
from extender.preemption.scenario import Disruption, PreemptionReason
from extender.state.actions import Eviction
from extender.state.gangs import Gang
from extender.state.journal import IDLE
from extender.state.state import SchedulerState

INVALID_OR_CHANGING = "while they are invalid, or their gang is changing"


def eviction(victim: Pod, reason: str, why: str) -> Eviction:
    """Make an eviction, whose message also says if the pod will not come back."""
    if not comes_back(victim):
        why += f"; {recovery_words(victim)}"
    return Eviction(victim, reason, why)


def comes_back(pod: Pod) -> bool:
    """Say whether the pod's controller is known to replace it if it is evicted."""
    return pod.traits.if_evicted.recovery is Recovery.REPLACED


def recovery_words(pod: Pod) -> str:
    recovery, cause = pod.traits.if_evicted
    return f"it {'will' if recovery is Recovery.LOST else 'may'} not come back, as {cause}"


def stale_words(gang: str, grace_seconds: float) -> str:
    return f"gang {gang} has run below its minimum for over {grace_seconds:g} s"


def preemption_words(victim: Pod, whom: str, pod: Pod) -> str:
    if victim.shape.qos.batch and not pod.shape.qos.batch:
        return f"it is batch work, which gives way to {whom}"
    return f"its priority, {victim.stated_priority}, is below the {pod.stated_priority} of {whom}"


def evictions_for(
    state: SchedulerState, gang: Gang | None, pods: Sequence[Pod], plan: PreemptionPlan
) -> list[Eviction]:
    """Make the evictions that a plan needs for these pods. Pods that are leaving need none."""
    whom = f"gang {gang.name}" if gang else f"pod {pods[0].key}"
    if queue_node := state.queues.queue_node_of(pods[0]):
        whom += f" of Queue {queue_node.queue.name}"
    return [
        _eviction(state, disruption, allocation.pod, whom, pods[0])
        for disruption in plan.disruptions
        if disruption.cost.reason is not PreemptionReason.LEAVING
        for allocation in disruption.allocations
    ]


def _eviction(
    state: SchedulerState, disruption: Disruption, victim: Pod, whom: str, preemptor: Pod
) -> Eviction:
    reason, gang, theirs = disruption.cost.reason, victim.gang, state.queues.queue_node_of(victim)
    if reason is PreemptionReason.MOVE:
        why = f"moved to open node {victim.node} for {whom}; room is held for its replacement"
        return eviction(victim, "Consolidated", why)
    if reason is PreemptionReason.STALE and gang:
        why = stale_words(gang.name, state.protections.stale[victim.uid])
        return eviction(victim, STALE_GANG.reason, f"{why}, and its room lets {whom} start")
    rest = f"; the rest of {gang.name} goes too" if gang and disruption.allocations[1:] else ""
    if reason is PreemptionReason.IDLE:
        marks = (state.protections.idle.get(each.pod.uid) for each in disruption.allocations)
        seconds = min((mark.seconds for mark in marks if mark), default=0)
        why = f"its GPUs have been idle for {go_duration(int(seconds))}"
        return eviction(victim, IDLE, f"{why}, and its room lets {whom} start{rest}")
    if reason is PreemptionReason.OVERRUN:
        why = f"it has run for longer than its stated {go_duration(victim.traits.runtime_seconds)}"
        return eviction(victim, "Overrun", f"{why}, and its room lets {whom} start{rest}")
    if reason is PreemptionReason.RECLAIM and state.queues.is_orphan(victim):
        name = victim.traits.queue
        state_of_it = "is not ready" if name in state.queues.by_name else "does not exist"
        why = f"its Queue {name} {state_of_it}" if name else "it is in no Queue"
        return eviction(victim, "Reclaimed", f"{why}, so it borrows what is owed to {whom}{rest}")
    if reason is PreemptionReason.RECLAIM and theirs:
        why = f"Queue {theirs.queue.name} has borrowed what is owed to {whom}"
        return eviction(victim, "Reclaimed", why + rest)
    return eviction(victim, PREEMPTION.reason, preemption_words(victim, whom, preemptor) + rest)
