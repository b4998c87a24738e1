"""A job's run time, stated or learnt, and the place in the order that follows from it.

Within a priority and a Queue, units go by their *due time*: when they were queued, plus a
*deferral* that grows with their size and run time. So a small or short job passes a large or long
one that came a little earlier. That is also the ageing: once a unit is due, no newcomer passes it.
docs/guides/run-times.md has the rule for users, and docs/benchmarks/traces.md what it gains.
"""

import math
from bisect import bisect_left
from itertools import islice

from msgspec.structs import replace

from extender.model.caches import bounded_cache
from extender.model.colocation import FORECAST_WINDOWS
from extender.model.pod import Pod, PodPhase, PodShape, with_traits
from extender.model.queue import JobOrder
from extender.model.resources import MILLI
from extender.queues.run_time_limits import runtime_in, shortest, stated_in
from extender.state.gangs import Gang
from extender.state.journal import DecisionKind
from extender.state.pods import PendingPod
from extender.state.run_times import job_class_of
from extender.state.state import SchedulerState
from extender.state.units import Unit

_DAY = 86400
_GUESS_FACTOR, _MAX_GUESSED_DEFERRAL = 8, 7 * _DAY
"""A mean hides jobs that run far longer, so a guess counts for more, but defers only so far."""
_STATED_FACTOR, _MAX_STATED_DEFERRAL = 0.75, 21 * _DAY
_MEMBERS_SEEN = 16


def stated_seconds(state: SchedulerState, pod: Pod) -> int:
    return stated_in(state.queues.queue_node_of(pod), pod)


def runtime_of(state: SchedulerState, pod: Pod) -> int:
    """Return the seconds after which a waiting pod would have overrun, or 0 for never."""
    return runtime_in(state.queues.queue_node_of(pod), pod)


def with_runtime_recorded(state: SchedulerState, pod: Pod) -> Pod:
    """Return a pod that is being bound with its Queue's time, which later edits do not change."""
    return with_traits(pod, runtime_seconds=runtime_of(state, pod))


def with_forecast_window(state: SchedulerState, pod: Pod) -> Pod:
    """Return a batch pod with the `Qos.window` of its run time, as Berth first knew that.

    A stated time is only a bound, so the time of like jobs counts if it is shorter.
    """
    if not pod.shape.qos.batch:
        return pod
    window = 0
    if known := state.store.pods.get(pod.uid):
        window = known.shape.qos.window
    elif not pod.node:
        learnt = 0 if pod.traits.long_running else state.run_times.usual(job_class_of(pod))
        if seconds := shortest(stated_seconds(state, pod), learnt):
            window = min(bisect_left(FORECAST_WINDOWS, seconds) + 1, len(FORECAST_WINDOWS))
    return replace(pod, shape=_with_window(pod.shape, window))


def update_deferral(state: SchedulerState, unit: Unit) -> None:
    unit.deferral_seconds = 0
    if isinstance(unit, PendingPod):
        unit.deferral_seconds = deferral_of(state, unit.pod)
    elif isinstance(unit, Gang) and not unit.running:
        members = (each.pod for each in islice(unit.pending.values(), _MEMBERS_SEEN))
        if pod := next((each for each in members if each.shape.has_gpus), None):
            unit.deferral_seconds = deferral_of(state, pod, max(unit.min_available.pods, 1))


def deferral_of(state: SchedulerState, pod: Pod, pods: int = 1) -> int:
    """Return for how many seconds later jobs may pass a job of so many pods like this one."""
    stated = stated_seconds(state, pod)
    if not pod.shape.has_gpus or (pod.traits.long_running and not stated):
        return 0
    if _order_of(state, pod) is JobOrder.AGE:
        return 0
    weight = math.sqrt(pod.shape.milli * pods / MILLI)
    if stated:
        seconds = min(weight * stated * _STATED_FACTOR, _MAX_STATED_DEFERRAL)
    else:
        guess = state.run_times.guess(job_class_of(pod))
        seconds = min(weight * guess * _GUESS_FACTOR, _MAX_GUESSED_DEFERRAL)
    return int(min(seconds, state.config.starvation_seconds))


def learn_run_time(state: SchedulerState, pod: Pod | None, new: Pod | None, now: float) -> None:
    """Note the time of a pod that ran until it became `new`, unless Berth evicted it.

    Call this once the store has the change. Of a gang, the last member with GPUs counts.
    """
    if not (state.synced and pod and _runs(pod)) or (new and _runs(new)):
        return
    if not (pod.shape.has_gpus or pod.shape.qos.batch):
        return
    if pod.traits.long_running or pod.is_holder_pod or not state.queues.usage.is_ours(pod):
        return
    decision, gang = state.journal.evictions.get(pod.uid), state.store.gang_of(pod)
    if not pod.since or (decision and decision.deed is DecisionKind.EVICTED):
        return
    if gang and any(each.shape.has_gpus for each in gang.running.values()):
        return
    seconds = max(int(state.unix_time(now)) - pod.since, 1)
    if pod.shape.has_gpus:
        state.run_times.add(job_class_of(pod), seconds, stated_seconds(state, pod))
    elif new is None or new.phase is PodPhase.SUCCEEDED:
        state.run_times.add_to_class(job_class_of(pod), [seconds])


def review_guesses(state: SchedulerState) -> None:
    if state.run_times.review_guesses():
        state.scheduling_queue.to_rank = list(state.scheduling_queue)


@bounded_cache(4096)
def _with_window(shape: PodShape, window: int) -> PodShape:
    return replace(shape, qos=replace(shape.qos, window=window))


def _runs(pod: Pod) -> bool:
    return bool(pod.node) and pod.phase is PodPhase.ACTIVE and not pod.terminating


def _order_of(state: SchedulerState, pod: Pod) -> JobOrder:
    queue_node = state.queues.queue_node_of(pod)
    orders = (each.queue.order for each in queue_node.path()) if queue_node else ()
    return next(filter(None, orders), state.config.order)
