"""Take in readings of idle GPUs, and mark the pods that `reclaimIdleAfter` lets a waiting job have.

A pod is marked only when a reading has shown it idle for long enough, never because time has passed
since one, and the mark lapses with that reading. `preemption/policy.py` decides who may take it.
"""

from msgspec.structs import replace

from extender.engine.lifecycle import enqueue
from extender.model.gpu_activity import GpuActivity
from extender.model.pod import Pod
from extender.preemption.protections import IdleMark
from extender.state.actions import RecordQueueTime
from extender.state.journal import RETURN_SECONDS, names_of_job
from extender.state.pods import PendingPod
from extender.state.state import SchedulerState

_LATE_START_SECONDS = 10


def put_gpu_activity(
    state: SchedulerState, node: str, activity: GpuActivity | None, now: float, *, by_agent: bool
) -> None:
    """Set what one source says of a node, or with None that it says nothing."""
    readings = state.gpu_activities.by_agent if by_agent else state.gpu_activities.by_dcgm
    if readings.get(node) == activity:
        return
    if activity is None:
        del readings[node]
    else:
        readings[node] = activity
    mark_idle_pods(state, node, now)


def mark_idle_pods(state: SchedulerState, node: str, now: float) -> None:
    marks, node_info = state.protections.idle, state.index.node_infos.get(node)
    if node_info is None or not (marks or state.queues.tree.reclaims_idle):
        return
    before = {uid for uid in node_info.allocations if marks.pop(uid, None)}
    for pod, idleness in state.gpu_activities.idle_pods(node, state.unix_time(now)):
        queue_node, reading = state.queues.queue_node_of(pod), idleness.reading
        seconds = reading.read_at - idleness.since
        if idleness.is_whole and queue_node and 0 < queue_node.reclaim_idle_after <= seconds:
            marks[pod.uid] = IdleMark(seconds, reading.read_at + reading.max_age_seconds)
            state.changed |= pod.uid not in before


def note_containers_started(state: SchedulerState, old: Pod | None, pod: Pod, now: float) -> None:
    """Keep the time that a pod spent pulling its image, say, from counting as idle."""
    has_started = old and old.not_started and not pod.not_started and pod.shape.gpu_count
    if has_started and state.unix_time(now) > pod.since + _LATE_START_SECONDS:
        state.gpu_activities.late_starts[pod.uid] = state.unix_time(now)


def mark_if_of_idle_job(state: SchedulerState, pending: PendingPod, now: float) -> bool:
    """Keep a pod from taking back what its job has just lost as idle. Say whether it was marked.

    It goes by the job, as a gang may come back under new owners, and a waiting replica would do.
    """
    pod, evicted_at = pending.pod, state.journal.idle_jobs
    if pod.replaces_idle or not evicted_at:
        return False
    latest = max(evicted_at.get(name, 0) for name in names_of_job(pod))
    if not latest or state.unix_time(now) > latest + RETURN_SECONDS:
        return False
    state.store.put(replace(pod, queued=pod.created, replaces_idle=True))
    state.outbox.append(RecordQueueTime(pending.pod))
    return True


def review_idle_jobs(state: SchedulerState, now: float) -> None:
    """Mark the pods that already waited when their job was evicted, or when this leader began."""
    journal = state.journal
    if not journal.has_new_idle_jobs:
        return
    oldest, journal.has_new_idle_jobs = state.unix_time(now) - RETURN_SECONDS, False
    journal.idle_jobs = {name: at for name, at in journal.idle_jobs.items() if at >= oldest}
    for pending in list(state.store.pending.values()):
        is_waiting = pending.adopted and pending.pod.uid not in state.index.holds
        if is_waiting and mark_if_of_idle_job(state, pending, now) and pending.in_queue:
            enqueue(state, pending)
