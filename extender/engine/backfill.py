"""Backfill: room that is reserved for a job is lent to others that will have left it in time."""

import math
from collections.abc import Sequence

from extender.engine.evict.eligibility import why_never_evicts
from extender.engine.run_times import runtime_of
from extender.model.pod import Pod
from extender.queues.run_time_limits import shortest
from extender.state.config import EvictionMode
from extender.state.reservations import StarvationReservation
from extender.state.state import SchedulerState


def enforced_seconds(state: SchedulerState, pod: Pod) -> float:
    """Return how long a waiting pod could keep its room from a job that needs it, if it started.

    A deadline ends it. A stated time counts only if the pod can be evicted for passing it.
    """
    runtime = runtime_of(state, pod) if state.config.evictions is EvictionMode.ENABLED else 0
    if runtime and (
        pod.wants_protection or pod.non_preemptible or state.protections.budgets_of([pod])
    ):
        runtime = 0
    return shortest(runtime, pod.traits.deadline_seconds) or math.inf


def reservations_to_backfill(state: SchedulerState, pods: Sequence[Pod], now: float) -> list[str]:
    """Return the keys of the reservations whose room these pods will have left in time."""
    if not state.reservations.starving:
        return []
    unix_time = state.unix_time(now)
    end = unix_time + max(enforced_seconds(state, pod) for pod in pods)
    deadline = unix_time + max(pod.traits.deadline_seconds or math.inf for pod in pods)
    return [
        key
        for key, each in state.reservations.starving.items()
        if deadline <= each.expected_at or (end <= each.expected_at and _ends_overruns(state, each))
    ]


def _ends_overruns(state: SchedulerState, reservation: StarvationReservation) -> bool:
    """Say whether the reservation's job could have a pod evicted that stays past its time."""
    return not why_never_evicts(state, reservation.members) and all(
        pod.since + pod.traits.preemption_delay_seconds <= reservation.expected_at
        and not pod.has_lost_place
        for pod in reservation.members
    )
