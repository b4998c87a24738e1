"""Name a pod's held node to kube-scheduler, which then tries it before it scans the others.

An autoscaler buys no node for a nominated pod, so a nomination lasts only as long as its hold.
"""

from collections.abc import Iterable

from extender.model.pod import Pod
from extender.state.actions import ClearNomination, Wake
from extender.state.state import SchedulerState

SMALL_CLUSTER = 128
"""Up to here, a scan costs kube-scheduler less than a write."""
LARGE_GANG = 64
"""Members are scanned for one at a time, so a gang this large is worth a write for each."""

_GATHERING_SECONDS = 5


def plans_ahead(state: SchedulerState) -> bool:
    return state.config.plan_ahead and len(state.index.nodes) > SMALL_CLUSTER


def may_nominate(state: SchedulerState, pod: Pod) -> bool:
    """A lone pod is not, if kube-scheduler has a say in its node that Berth cannot foresee."""
    if not (plans_ahead(state) and pod.managed):
        return False
    has_a_say = (
        pod.has_soft_preferences
        or pod.has_external_constraints
        or (state.config.shortlist or 1) > 1
    )
    return not has_a_say


def nominate(state: SchedulerState, pods: Iterable[Pod]) -> None:
    for pod in pods:
        state.lookahead.nominees.add(pod.uid)
        state.outbox.append(Wake(pod, state.index.holds[pod.uid].node))


def clear_lapsed_nominations(state: SchedulerState) -> None:
    nominees, holds = state.lookahead.nominees, state.index.holds
    for uid in sorted(uid for uid in nominees if uid not in holds):
        nominees.remove(uid)
        state.lookahead.held.discard(uid)
        state.outbox.append(ClearNomination(state.store.pods[uid]))


def is_nearly_complete(state: SchedulerState, pod: Pod, now: float) -> bool:
    """Say whether the rest of a large gang is being created so fast that it is worth a wait.

    Each member that is refused meanwhile costs kube-scheduler a scan and two writes.
    """
    gang = state.store.unstarted_gang_of(pod)
    if gang is None or gang.min_available.pods < LARGE_GANG or not plans_ahead(state):
        return False
    missing = gang.min_available.pods - gang.started - len(gang.pending)
    since, missed = gang.first_asked = gang.first_asked or (now, missing)
    return 0 < missing < missed * (1 - (now - since) / _GATHERING_SECONDS)
