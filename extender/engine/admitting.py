"""Let pods through Berth's scheduling gate.

A gated pod waits in the backlog like any other, and a hold opens its gate. So does finding no room,
for as many as its queue's ceilings allow: kube-scheduler then marks them unschedulable, and an
autoscaler buys nodes for those alone.
"""

from collections.abc import Sequence

from extender.engine.actions import Wake
from extender.engine.gangs import Door, Pending
from extender.engine.state import Engine
from extender.model.pod import Pod
from extender.model.refusal import Obstacle
from extender.queues.limits import Excess, admission_excess, has_ceilings, refusal_of


def needs_gate(engine: Engine, pod: Pod) -> bool:
    """Judge a pod that is being created. One that no ceiling could stop is spared the write."""
    queues = engine.queues
    if pod.passes_by or pod.node:
        return False
    if not engine.listed:
        return bool(pod.tenure.queue)
    if pod.gang and pod.gang.awaits:
        # Its owner, which may name its queue, has not been seen.
        return bool(queues.by_name)
    return bool(queues.bar(pod)) or has_ceilings(queues, pod)


def admit_within_ceilings(engine: Engine, waiting: Sequence[Pending]) -> None:
    gated = _gated(waiting)
    if gated and not (any(engine.queues.bar(each.pod) for each in gated) or _excess(engine, gated)):
        _admit(engine, gated)


def admit_to_evict(engine: Engine, waiting: Sequence[Pending]) -> bool:
    """Say whether any is gated: nothing is evicted for a pod until kube-scheduler has tried it.

    Of jobs that are alike, one at a time may pass a ceiling for that, or all would pass for the
    same victims.
    """
    gated, pending = _gated(waiting), engine.roster.pending
    if not gated:
        return False
    if _excess(engine, gated):
        passers = {kind: uid for kind, uid in engine.passers.items() if uid in pending}
        pod = gated[0].pod
        last = passers.get(kind := (pod.tenure.queue, pod.priority, pod.demand))
        if last and not (last in engine.index.holds or pending[last].pod.lacks_more_than_room):
            return True
        engine.passers = passers | {kind: pod.uid}
    _admit(engine, gated)
    return True


def gate_obstacle(engine: Engine, pending: Pending) -> Obstacle | None:
    """Say what keeps a lone pod at the gate, whatever nodes there are."""
    if pending.door is not Door.SHUT:
        return None
    excess = _excess(engine, [pending])
    return refusal_of(engine.queues, pending.pod) or (excess.obstacle() if excess else None)


def open_doors(engine: Engine, now: float) -> None:
    """Ask for each gate to be taken off, and again until the watch shows that it is."""
    for uid, at in engine.opening.items():
        if at <= now:
            engine.opening[uid] = now + engine.config.grace_seconds
            engine.outbox.append(Wake(engine.roster.pending[uid].pod))


def _gated(waiting: Sequence[Pending]) -> list[Pending]:
    return [each for each in waiting if each.door is Door.SHUT]


def _excess(engine: Engine, gated: Sequence[Pending]) -> Excess | None:
    return admission_excess(engine.queues, [each.pod for each in gated])


def _admit(engine: Engine, gated: Sequence[Pending]) -> None:
    for pending in gated:
        engine.admit(pending)
        if pending.pod.uid in engine.backlog:
            engine.enlist(pending)
