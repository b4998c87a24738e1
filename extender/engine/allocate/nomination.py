"""Write a pod's held node to `nominatedNodeName`, so that kube-scheduler tries that node first.

An autoscaler adds no node for a nominated pod, so a nomination lasts only as long as its hold.
"""

from collections.abc import Iterable, Sequence

from extender.engine.evict.vouching import unevaluated_constraint
from extender.model.pod import Pod
from extender.state.actions import ClearNomination, Wake
from extender.state.state import SchedulerState

SMALL_CLUSTER = 128
"""Up to so many nodes, a scan costs kube-scheduler less than a nomination."""
LARGE_GANG = 64
"""kube-scheduler scans for each member in turn, so in a gang this large all are nominated."""

_CREATION_SECONDS = 5


def may_nominate(state: SchedulerState, pod: Pod) -> bool:
    """Say whether the cluster is large, and Berth knows all that decides the pod's node.

    No pod with a hard spread is nominated. kube-scheduler counts the nominees of the node that it
    is trying and of no other, so it would find a skew where there is none.
    """
    has_a_say = unevaluated_constraint(state, pod) or pod.hard_spread
    has_a_choice = (state.config.shortlist or 1) > 1
    return _plans_ahead(state) and pod.managed and not (has_a_say or has_a_choice)


def is_large_gang(pods: Sequence[Pod]) -> bool:
    """Say whether these members are all nominated, whatever `may_nominate` says of each."""
    return len(pods) >= LARGE_GANG and not any(pod.hard_spread for pod in pods)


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


def gang_wait_seconds(state: SchedulerState, pod: Pod, now: float) -> float:
    """Return how long /filter should wait for the next member of a large gang that is coming fast.

    Each member that is refused meanwhile costs kube-scheduler a scan and two writes.
    """
    gang = state.store.unstarted_gang_of(pod)
    if gang is None or gang.min_available.pods < LARGE_GANG or not _plans_ahead(state):
        return 0
    missing = gang.min_available.pods - gang.started - len(gang.pending)
    since, missing_then = gang.first_filtered = gang.first_filtered or (now, missing)
    if not 0 < missing < missing_then:
        return 0
    return max(since + _CREATION_SECONDS * (1 - missing / missing_then) - now, 0)


def _plans_ahead(state: SchedulerState) -> bool:
    return state.config.plan_ahead and len(state.index.nodes) > SMALL_CLUSTER
