"""What each victim is told: for whom it goes, and why."""

from collections.abc import Sequence

from extender.engine.actions import Eviction
from extender.engine.gangs import Gang
from extender.engine.state import Engine
from extender.eviction.clearing import Clearing
from extender.eviction.losses import Ground, Loss
from extender.model.pod import Pod
from extender.model.tenure import Recovery

PREEMPTED, STALE = "Preempted", "GangBelowMinimum"


def eviction(victim: Pod, reason: str, why: str) -> Eviction:
    """Make an eviction, whose message also says if the pod will not come back."""
    if victim.tenure.if_evicted.recovery is not Recovery.REPLACED:
        why += f"; {recovery_words(victim)}"
    return Eviction(victim, reason, why)


def recovery_words(pod: Pod) -> str:
    recovery, cause = pod.tenure.if_evicted
    return f"it {'will' if recovery is Recovery.LOST else 'may'} not come back, as {cause}"


def stale_words(gang: str, grace_seconds: float) -> str:
    return f"gang {gang} has run below its minimum for over {grace_seconds:g} s"


def evictions_for(
    engine: Engine, gang: Gang | None, pods: Sequence[Pod], clearing: Clearing
) -> list[Eviction]:
    return [
        _eviction(engine, gang, pods, loss, claim.pod)
        for loss in clearing.losses
        if loss.harm.ground is not Ground.LEAVING
        for claim in loss.claims
    ]


def _eviction(
    engine: Engine, gang: Gang | None, pods: Sequence[Pod], loss: Loss, victim: Pod
) -> Eviction:
    ours, theirs = engine.queues.account_of(pods[0]), engine.queues.account_of(victim)
    whom = f"gang {gang.name}" if gang else f"pod {pods[0].key}"
    whom += f" of Queue {ours.queue.name}" if ours else ""
    if loss.harm.ground is Ground.MOVE:
        why = f"moved to open node {victim.node} for {whom}; room is held for its replacement"
        return eviction(victim, "Consolidated", why)
    if loss.harm.ground is Ground.STALE and victim.gang:
        why = stale_words(victim.gang.name, engine.docket.guards.stale[victim.uid])
        return eviction(victim, STALE, f"{why}, and its room lets {whom} start")
    whole = f"; the rest of {victim.gang.name} goes too" if victim.gang and loss.claims[1:] else ""
    if loss.harm.ground is Ground.RECLAIM and theirs:
        why = f"Queue {theirs.queue.name} has borrowed what is owed to {whom}"
        return eviction(victim, "Reclaimed", why + whole)
    return eviction(victim, PREEMPTED, preemption_words(victim, whom, pods[0]) + whole)


def preemption_words(victim: Pod, whom: str, pod: Pod) -> str:
    if victim.demand.qos.batch and not pod.demand.qos.batch:
        return f"it is batch work, which gives way to {whom}"
    return f"its priority, {victim.stated_priority}, is below the {pod.stated_priority} of {whom}"
