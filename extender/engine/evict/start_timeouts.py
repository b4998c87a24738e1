"""Queue again the gangs that were bound and have not come up within `gangStartSeconds`.

A pod's status does not tell a slow pull of a large image from a mount that fails. So once a member
is overdue, the server is asked for kubelet's latest Event on it, and `note_start_event` decides.
"""

import math
from collections.abc import Sequence

from extender.engine.evict.causes import START_TIMEOUT
from extender.engine.evict.evictor import EvictionResult, evict, why_spared
from extender.engine.evict.messages import eviction
from extender.engine.ownership import evictable_members
from extender.model.pod import Pod
from extender.model.pod_start import CREATING, StartEvent
from extender.model.refusal import PodRefusal, Refusal
from extender.state.actions import InspectStart
from extender.state.gangs import Gang
from extender.state.start_failures import StartFailure
from extender.state.state import SchedulerState
from extender.state.timers import doubled

_RECHECK_SECONDS, _CHECKS_AT_ONCE = 60, 8
_MAX_BACKOFF_SECONDS = 3600
_KEPT_FOR_TIMEOUTS = 3
"""For how many time-outs after its back-off a gang's failure counts towards the next."""


def watch_start(state: SchedulerState, pod: Pod, now: float) -> None:
    """Keep a timer for a bound pod exactly while it is a gang's member that has yet to run."""
    checks = state.start_failures.checks
    if pod.not_started and pod.gang and not (pod.gang.is_trivial or pod.terminating):
        waited = max(state.unix_time(now) - pod.since, 0) if pod.since else 0
        checks.setdefault(pod.uid, now - waited + state.config.gang_start_seconds)
    else:
        checks.pop(pod.uid, None)


def review_starts(state: SchedulerState, now: float) -> None:
    """Ask about the overdue members, and end the back-offs that are over."""
    failures = state.start_failures
    for uid in failures.checks.due(now)[:_CHECKS_AT_ONCE] if state.watches_live else ():
        failures.checks[uid] = now + min(_RECHECK_SECONDS, state.config.gang_start_seconds)
        if _group_to_end(state, pod := state.store.pods[uid]):
            state.outbox.append(InspectStart(pod))
    for name, failure in list(failures.by_gang.items()):
        if failure.refusal and now >= failure.retry_at:
            failure.refusal = None
            state.scheduling_queue.activate_all()
        elif failure.avoided and now >= failure.avoid_until:
            failure.avoided = frozenset()
            state.scheduling_queue.activate_all()
        elif now >= failure.forget_at:
            del failures.by_gang[name]


def note_start_event(state: SchedulerState, uid: str, event: StartEvent | None, now: float) -> None:
    """Evict an overdue member's gang, unless kubelet is at work on the pod, or may be."""
    pod = state.store.pods[uid] if uid in state.start_failures.checks else None
    if pod is None or not (event.is_failure if event else pod.not_started != CREATING):
        return
    if (group := _group_to_end(state, pod)) is None:
        return
    cause = event.reason if event and pod.not_started == CREATING else pod.not_started
    within = f"within {state.config.gang_start_seconds:g} s"
    words = f"pod {pod.key} did not come up on node {pod.node} {within} ({cause})"
    stuck = [each for uid, each in group.running.items() if uid in state.start_failures.checks]
    goes_whole = not _is_serving(state, group, stuck)
    victims = evictable_members(state, list(group.running.values()) if goes_whole else stuck)
    if spared := why_spared(state, START_TIMEOUT, victims, now):
        message = f"{words}, but the pods of gang {group.name} are not evicted, {spared}"
        state.warn(pod, "GangNotEvicted", message, series=group.key)
        return
    why = f"gang {group.name} is queued again, as {words}" if goes_whole else words
    evictions = [eviction(each, START_TIMEOUT.reason, why) for each in victims]
    if victims and evict(state, START_TIMEOUT, evictions, now) is EvictionResult.GRANTED:
        _back_off(state, group, stuck, words if goes_whole else "", now)


def _group_to_end(state: SchedulerState, pod: Pod) -> Gang | None:
    """Return the outermost group that lacks its minimum without the members that are not up."""
    groups, protections = state.store.groups_of(pod), state.protections
    if not groups or groups[0].finishing or groups[0].blocked_by:
        return None
    if pod.uid in protections.pending_evictions or (
        pod.gang and pod.gang.grace_seconds == math.inf
    ):
        return None
    stuck = groups[0].running.keys() & state.start_failures.checks.keys()
    return next((each for each in groups if not each.meets_minimum_without(stuck)), None)


def _is_serving(state: SchedulerState, group: Gang, stuck: Sequence[Pod]) -> bool:
    """Say whether a service's other members ran long before the stuck ones, as in a rollout."""
    long_before = min(pod.since for pod in stuck) - state.config.gang_start_seconds / 10
    others = (pod for uid, pod in group.running.items() if uid not in state.start_failures.checks)
    return not group.is_staged and any(
        pod.traits.long_running and pod.since < long_before for pod in others
    )


def _back_off(
    state: SchedulerState, group: Gang, stuck: Sequence[Pod], cause: str, now: float
) -> None:
    """Keep the gang waiting, if there is a `cause`, and then for as long off the nodes at fault.

    If it failed on most of several nodes, the fault is its own.
    """
    by_gang, timeout = state.start_failures.by_gang, state.config.gang_start_seconds
    failure = by_gang.setdefault(group.root.name, StartFailure(stuck[0].controller))
    nodes = {pod.node for pod in stuck}
    if len(nodes) <= max(len({pod.node for pod in group.running.values()}) // 2, 1):
        failure.at_fault |= nodes
    seconds = doubled(timeout / 10, failure.attempts, _MAX_BACKOFF_SECONDS)
    failure.attempts, failure.avoided = failure.attempts + 1, failure.at_fault
    failure.refusal = PodRefusal(Refusal.BACKED_OFF, cause) if cause else None
    failure.retry_at = now + seconds if cause else now
    failure.avoid_until = failure.retry_at + seconds
    failure.forget_at = failure.avoid_until + _KEPT_FOR_TIMEOUTS * timeout
