"""Apply readings of what the nodes use, and follow what they change."""

import numpy as np

from extender.colocation.node_usage import UsagePoll
from extender.model.pod import Pod, PodShape
from extender.model.refusal import PodRefusal, Refusal
from extender.state.scheduling_queue import Backoff
from extender.state.state import SchedulerState

_OVERRAN = PodRefusal(Refusal.BACKED_OFF, "a pod of its controller used far more than it requested")


def put_usage(state: SchedulerState, usage_poll: UsagePoll, asked_at: float, now: float) -> None:
    if state.lending:
        state.lending.put_usage(usage_poll, asked_at, state.unix_time(asked_at))
        review_lending(state, now)


def review_lending(state: SchedulerState, now: float) -> None:
    if state.lending and now >= state.lending.due_at:
        for name in state.index.node_names.names_of(state.lending.evaluate(now).astype(np.int32)):
            state.drop_broken_plans(name)
        state.changed = True
        state.scheduling_queue.activate_all()


def pause_if_overrun(state: SchedulerState, pod: Pod, now: float) -> None:
    """A gang is not paused, as it may have services."""
    overrun = state.node_pressure.overruns.get(pod.traits.owner)
    if (
        overrun
        and now < overrun.until
        and pod.shape.qos.batch
        and state.store.key_of(pod) == pod.uid
    ):
        state.scheduling_queue.backoffs[pod.uid] = Backoff(overrun.until, 0, _OVERRAN)


def lacks_usage(state: SchedulerState, shape: PodShape) -> bool:
    """Say whether a batch pod is kept off a node only because that node's readings are lost."""
    if not (state.lending and shape.qos.batch):
        return False
    rows = np.flatnonzero(state.lending.missing_metrics.values).astype(np.int32)
    return bool(len(rows) and (state.planner.rank(shape, rows).verdicts == Refusal.NO_USAGE).any())
