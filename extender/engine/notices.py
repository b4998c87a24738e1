"""What each victim is told: for whom it goes, and why."""

from collections.abc import Sequence

from extender.engine.actions import Eviction
from extender.engine.gangs import Gang
from extender.engine.state import Engine
from extender.eviction.clearing import Clearing
from extender.eviction.losses import Ground, Loss
from extender.model.pod import Pod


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
        return Eviction(victim, "Consolidated", why)
    whole = f"; the rest of {victim.gang.name} goes too" if victim.gang and loss.claims[1:] else ""
    if loss.harm.ground is Ground.RECLAIM and theirs:
        why = f"Queue {theirs.queue.name} has borrowed what is owed to {whom}"
        return Eviction(victim, "Reclaimed", why + whole)
    return Eviction(victim, "Preempted", preemption_words(victim, whom, pods[0]) + whole)


def preemption_words(victim: Pod, whom: str, pod: Pod) -> str:
    if victim.demand.qos.batch and not pod.demand.qos.batch:
        return f"it is batch work, which gives way to {whom}"
    return f"its priority, {victim.stated_priority}, is below the {pod.stated_priority} of {whom}"
