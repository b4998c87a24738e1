"""Note the jobs that come, and how long they waited once they start."""

from extender.model.pod import Pod, RefusedBy
from extender.state.pods import PendingPod
from extender.state.run_times import job_class_of
from extender.state.state import SchedulerState
from extender.state.waits import EstimateOutcome

_NEW_SECONDS = 60


def note_arrival(state: SchedulerState, pod: Pod, now: float) -> None:
    """Keep one pod of each new job with GPUs, as an example of those that are still to come."""
    if not pod.shape.has_gpus or pod.traits.long_running or pod.shape.claims or pod.error:
        return
    if pod.queued or pod.created < state.unix_time(now) - _NEW_SECONDS:
        return
    gang = state.store.unstarted_gang_of(pod)
    if not (gang and gang.has_arrived):
        state.waits.arrivals.append(pod)
    if gang:
        gang.has_arrived = True


def note_start(state: SchedulerState, pending: PendingPod | None, now: float) -> None:
    """Count the wait of a pod that has been bound. Call this before the store has that."""
    if pending is None or not (state.synced and pending.adopted):
        return
    pod, unit, unix_time = pending.pod, state.store.unit_of(pending), state.unix_time(now)
    if (first := unit.first_estimate) and unix_time < first.earliest:
        state.waits.outcomes[EstimateOutcome.EARLY] += 1
    elif first:
        is_late = unix_time > first.latest
        state.waits.outcomes[EstimateOutcome.LATE if is_late else EstimateOutcome.HELD] += 1
    unit.estimate = unit.first_estimate = None
    gang, waited = state.store.gang_of(pod), unix_time - pod.since
    if gang and any(each.shape.has_gpus for each in gang.running.values()):
        return
    was_refused = pod.refused_by is not RefusedBy.NOBODY
    if (
        pod.shape.has_gpus
        and pod.since
        and was_refused
        and waited >= state.config.scheduler_lag_seconds
    ):
        state.waits.add(job_class_of(pod), waited)
