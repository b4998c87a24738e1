"""Give a backlog of lone pods the holds that `/filter` would, before kube-scheduler asks."""

from extender.engine.filter import hold_unasked
from extender.engine.gangs import Pending
from extender.engine.nominating import may_nominate, nominate
from extender.engine.state import Engine


def plan_ahead(engine: Engine, now: float) -> None:
    """Waiters come first, as they do in `/filter`."""
    runway = engine.runway
    if engine.backlog.has_due or not runway.is_due(now):
        return
    for pending in runway.take_batch():
        pod = pending.pod
        if _is_clear(engine, pending) and hold_unasked(engine, pending, now):
            runway.ahead.add(pod.uid)
            nominate(engine, [pod])
        elif pod.uid not in engine.index.holds:
            runway.passed_over.add(pod.uid)


def _is_clear(engine: Engine, pending: Pending) -> bool:
    """It must leave a node for each pod before it that was passed over."""
    pod = pending.pod
    if pod.uid in engine.index.holds or pod.uid in engine.backlog:
        return False
    if pod.gang or pod.fault or not may_nominate(engine, pod):
        return False
    return len(engine.planner.fitting_rows(pending.shape)) > len(engine.runway.passed_over)
