"""When the waiting jobs will start: the engine is run through several futures, each on a copy.

A few futures show less than can happen, and no draw knows that a user's last ten jobs all ended at
once. So a job's starts are set beside the last waits of like jobs, and the range is widened by as
much as they differ. docs/benchmarks/traces.md says how often it then holds.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import itemgetter, or_
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from extender.engine import events
from extender.model.pod import Pod, RefusedBy
from extender.model.start_estimate import Basis, StartEstimate
from extender.preemption.running_pods import DEADLINE, LEAVING, RUNTIME
from extender.replay.draws import LEAST_ENDED, Draws, NoDelay
from extender.replay.replay import Replay
from extender.state.run_times import job_class_of
from extender.state.state import SchedulerState

BRIEF, QUICK, THOROUGH = 1_500, 10_000, 60_000
"""Each future's effort, in writes to the index or their like.

They are for a list of jobs, for a question about one, and for the estimates that are kept.
"""

_FUTURES = 7
_HORIZON_SECONDS = 60 * 86400
_COARSENESS = 0.05
_LEAST_WIDENING, _MOST_EARLIER, _MOST_LATER = 1.25, 8, 2
_SLACK_SECONDS = 5
"""For victims to leave, and for kube-scheduler to bring the pods."""


class Future(NamedTuple):
    """What one run of the engine came to. Times are seconds from now."""

    starts: dict[str, float]
    """By UID, for the pods that started."""
    until: float
    """How far it was followed."""
    first_uses: dict[Basis, float]
    """From when on each kind of draw had an effect."""
    unknown_from: float
    """From when on a job runs that might end at any moment."""


OnCopy = Callable[[Callable[[], Future]], Future]
"""Calls a function on a copy of the state, and returns its result."""


def can_tell(state: SchedulerState) -> bool:
    """Say, at little cost, whether Berth knows of anything that will change as time passes."""
    running = state.running_pods
    if len(state.run_times.recent) >= LEAST_ENDED or _has_timers(state):
        return True
    if running.has_trait(LEAVING).any():
        return True
    return bool(running.facts[running.with_gpus()][:, [DEADLINE, RUNTIME]].any())


def estimate_starts(
    state: SchedulerState,
    pods: Sequence[Pod],
    now: float,
    on_copy: OnCopy,
    effort: int,
    new_pods: Sequence[Pod] = (),
) -> dict[str, StartEstimate]:
    """Return an estimate for each of these pods, by UID, if `new_pods` were created now."""
    if not (pods and can_tell(state)):
        return {pod.uid: StartEstimate(state.unix_time(now)) for pod in pods}
    run = partial(_run_future, state, [pod.uid for pod in pods], new_pods, now, effort)
    futures = [on_copy(partial(run, seed)) for seed in range(_FUTURES)]
    soonest = on_copy(partial(run, None)).starts if _has_timers(state) else {}
    return {
        pod.uid: _estimate(state, pod, futures, soonest.get(pod.uid, 0), state.unix_time(now))
        for pod in pods
    }


def _has_timers(state: SchedulerState) -> bool:
    queues = state.queues.by_name.values()
    has_minimums = any(each.preempt_after_seconds or each.reclaim_after_seconds for each in queues)
    return has_minimums or bool(state.advance_reservations.in_force)


def _run_future(
    state: SchedulerState,
    uids: Sequence[str],
    new_pods: Sequence[Pod],
    now: float,
    effort: int,
    seed: int | None,
) -> Future:
    """Run the state on until these pods have started, or the effort is spent.

    With no seed, every job ends at once and none arrives, so only timers delay a start.
    """
    replay = Replay(state, now, 0 if seed is None else _COARSENESS)
    draws = NoDelay(state, 0, now) if seed is None else Draws(state, seed, now)
    arrivals, waiting = draws.arrivals(), list(uids)
    for pod in new_pods:
        events.put_pod(state, replace(pod, refused_by=RefusedBy.BERTH), now)
    replay.take_over(draws.duration_of)
    arrived: list[str] = []

    def arrive(pods: list[Pod]) -> None:
        if pods:
            arrived.append(pods[0].uid)
            replay.submit(pods, draws.duration_of(pods[0]))
        if following := next(arrivals, None):
            replay.at(following[0], partial(arrive, following[1]))

    arrive([])
    replay.decide()
    until = 0.0
    while replay.effort < effort:
        while waiting and waiting[-1] not in state.store.pending:
            waiting.pop()
        if not (waiting and replay.has_ends and replay.step(now + _HORIZON_SECONDS)):
            until = _HORIZON_SECONDS
            break
        until = replay.now - now
    starts = {uid: replay.started[uid] - now for uid in uids if uid in replay.started}
    uses = [(at, draws.bases[uid]) for uid, at in replay.finished.items() if uid in draws.bases]
    uses += [(replay.started[uid], Basis.ARRIVALS) for uid in arrived if uid in replay.started]
    first_uses = {basis: at - now for at, basis in sorted(uses, key=itemgetter(0), reverse=True)}
    unknown = (now if pod.node else replay.started.get(pod.uid, math.inf) for pod in draws.unknown)
    return Future(starts, until, first_uses, min(unknown, default=math.inf) - now)


def _estimate(
    state: SchedulerState, pod: Pod, futures: Sequence[Future], soonest: float, unix_time: float
) -> StartEstimate:
    """`soonest` are the seconds before which timers let the pod not start."""
    waits = sorted(each.starts.get(pod.uid, math.inf) for each in futures)
    typical = median(waits)
    unknown = (e.unknown_from for e in futures if e.unknown_from < e.starts.get(pod.uid, math.inf))
    unknown_from = min(unknown, default=math.inf)
    if math.isinf(typical):
        until = unix_time + median(each.until for each in futures)
        return StartEstimate(unix_time, looked_until=until if math.isinf(unknown_from) else 0)
    uses = (key for each in futures for key, at in each.first_uses.items() if at <= typical)
    basis, least, most, middle = reduce(or_, uses, Basis(0)), waits[0], waits[-1], typical
    soonest = min(soonest, least)
    if most <= soonest * (1 + _COARSENESS):
        basis, middle = Basis(0), soonest
    widening = _LEAST_WIDENING * (most + 1) / (least + 1) if basis else 1
    if basis and (like := _wait_of_like_jobs(state, pod, unix_time)):
        basis |= Basis.WAITS
        middle = max(min(typical, like), least / 2, soonest)
        least, most = min(least, like), max(most, like)
    earliest = max(min(least / min(widening, _MOST_EARLIER), unknown_from, middle), soonest)
    latest = most * min(widening, _MOST_LATER) + _SLACK_SECONDS
    times = (unix_time + seconds for seconds in (earliest, middle, latest))
    return StartEstimate(unix_time, next(times), next(times), next(times), basis)


def _wait_of_like_jobs(state: SchedulerState, pod: Pod, unix_time: float) -> float:
    """Return how much longer than the pod has so far like jobs have lately waited, or 0."""
    waited = max(unix_time - pod.since, 0)
    longer = [each for each in state.waits.of_jobs_like(job_class_of(pod)) if each > waited]
    return median(longer) - waited if longer else 0
