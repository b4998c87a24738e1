"""`StartTimes`, which `app` asks when waiting jobs will start. It is `Scheduler.start_times`.

The leader works out estimates for all waiting jobs now and then, and they are kept on their units.
A question about a job that has none, or that does not exist yet, works one out with less effort.
"""

import heapq
from collections.abc import Mapping, Sequence

from extender.model.pod import Pod
from extender.model.start_estimate import StartEstimate
from extender.replay.estimates import QUICK, THOROUGH, OnCopy, can_tell, estimate_starts
from extender.state.gangs import Gang
from extender.state.pods import PendingPod
from extender.state.state import SchedulerState
from extender.state.units import Unit

_FIRST_SECONDS = 1
"""Most jobs have started by then."""
_FRESH_SECONDS = 60
_MAX_UNITS = 2000


class StartTimes:
    """Estimates of when the waiting jobs will start."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._made_at = 0.0

    def are_due(self, now: float) -> bool:
        """Say whether a job that waits lacks a current estimate. It looks at only so many."""
        state = self._state
        if not (state.synced and state.scheduling_queue and can_tell(state)):
            return False
        unix_time, latest = state.unix_time(now), state.scheduling_queue.latest(_MAX_UNITS)
        if len(state.scheduling_queue) > _MAX_UNITS and unix_time < self._made_at + _FRESH_SECONDS:
            return False
        return any(_needs_estimate(unit, unix_time) for unit in latest)

    def work_out(self, now: float, on_copy: OnCopy) -> dict[str, StartEstimate]:
        """Return estimates for the next units, by key. This is slow, and changes nothing."""
        state = self._state
        units = heapq.nsmallest(_MAX_UNITS, state.scheduling_queue, key=lambda unit: unit.rank)
        pods = {unit.key: pod for unit in units if (pod := _first_pod(unit))}
        found = estimate_starts(state, list(pods.values()), now, on_copy, THOROUGH)
        return {key: found[pod.uid] for key, pod in pods.items()}

    def put(self, estimates: Mapping[str, StartEstimate]) -> None:
        for key, estimate in estimates.items():
            self._made_at = estimate.made_at
            if (unit := self._state.store.unit(key)) and unit.in_queue:
                unit.estimate = estimate
                if estimate.is_known:
                    unit.first_estimate = unit.first_estimate or estimate

    def kept(self, pods: Sequence[Pod], now: float) -> dict[str, StartEstimate]:
        return {pod.uid: each for pod in pods if (each := kept_estimate(self._state, pod, now))}

    def of_pods(
        self,
        pods: Sequence[Pod],
        now: float,
        on_copy: OnCopy,
        new_pods: Sequence[Pod] = (),
        effort: int = QUICK,
    ) -> dict[str, StartEstimate]:
        """Return an estimate for each pod by UID: the one that is kept, or else a new one."""
        kept = self.kept(pods, now)
        others = [pod for pod in pods if pod.uid not in kept]
        return kept | estimate_starts(self._state, others, now, on_copy, effort, new_pods)


def kept_estimate(state: SchedulerState, pod: Pod, now: float) -> StartEstimate | None:
    """Return the estimate on a pod's unit, unless its middle has passed or it is old."""
    unit, unix_time = state.store.unit(state.store.key_of(pod)), state.unix_time(now)
    if unit is None or unit.estimate is None:
        return None
    estimate = unit.estimate
    age, ahead = unix_time - estimate.made_at, estimate.middle - estimate.made_at
    return estimate if age <= min(ahead, 10 * _FRESH_SECONDS) else None


def _needs_estimate(unit: Unit, unix_time: float) -> bool:
    if estimate := unit.estimate:
        return unix_time >= min(estimate.made_at + _FRESH_SECONDS, estimate.latest)
    pod = _first_pod(unit)
    return pod is not None and unix_time >= pod.since + _FIRST_SECONDS


def _first_pod(unit: Unit) -> Pod | None:
    """Return a pod that starts when the unit does. Of a gang, that is the first in start order."""
    if isinstance(unit, Gang) and unit.pending:
        return min(unit.pending.values(), key=lambda each: (each.start_order, each.pod.rank)).pod
    return unit.pod if isinstance(unit, PendingPod) else None
