"""Give new lone pods the holds that /filter would give them, before kube-scheduler asks."""

from extender.engine.allocate.nomination import may_nominate, nominate
from extender.engine.verbs.filter import hold_before_filter
from extender.state.lookahead import BATCH
from extender.state.state import SchedulerState
from extender.state.units import UnitPhase


def plan_ahead(state: SchedulerState, now: float) -> None:
    """Hold and nominate for one batch of pods. Queued units come first, as they do in /filter."""
    lookahead = state.lookahead
    if state.scheduling_queue.has_due or not lookahead.is_due(now):
        return
    for _ in range(BATCH):
        if (pending := lookahead.first()) is None:
            return
        pod, is_queued = pending.pod, pending.phase is UnitPhase.QUEUED
        if pod.uid in state.index.holds or is_queued or pod.gang or pod.error:
            lookahead.remove(pod.uid)
        elif may_nominate(state, pod) and hold_before_filter(state, pending, now):
            lookahead.remove(pod.uid)
            lookahead.held.add(pod.uid)
            nominate(state, [pod])
        else:
            lookahead.is_blocked = True
            return
