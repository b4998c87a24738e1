"""Give a backlog of lone pods the holds that `/filter` would, before kube-scheduler asks."""

from extender.engine.filter import hold_unasked
from extender.engine.nominating import may_nominate, nominate
from extender.engine.runway import BATCH
from extender.engine.state import Engine


def plan_ahead(engine: Engine, now: float) -> None:
    """Waiters come first, as they do in `/filter`."""
    runway = engine.runway
    if engine.backlog.has_due or not runway.is_due(now):
        return
    for _ in range(BATCH):
        if (pending := runway.first()) is None:
            return
        pod = pending.pod
        if pod.uid in engine.index.holds or pod.uid in engine.backlog or pod.gang or pod.fault:
            runway.remove(pod.uid)
        elif may_nominate(engine, pod) and hold_unasked(engine, pending, now):
            runway.remove(pod.uid)
            runway.ahead.add(pod.uid)
            nominate(engine, [pod])
        else:
            runway.is_blocked = True
            return
