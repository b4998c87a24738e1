"""What a waiter may use, and what a search on its behalf is told."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from extender.model.pod import Pod
from extender.queues.entitlement import QuotaRequest, precedes, quota_request_of
from extender.queues.limits import first_exceeded_limit
from extender.state.plans import Plan
from extender.state.state import SchedulerState

OUTRANKED = "the hold went to a pod that outranks it"


def with_usable_reservations(
    state: SchedulerState, key: str, pods: Sequence[Pod], now: float
) -> AbstractContextManager[None]:
    """Lift the waiter's own reservation, and those that it may use.

    A pod that has room elsewhere leaves them alone, unless it will have ended in time.
    """
    if not state.reservations.by_key:
        return nullcontext()
    state.fair_share.refresh()
    others = state.reservations.usable_by(pods, state.unix_time(now))
    if others and len(pods) == 1 and not pods[0].traits.deadline_seconds:
        fits = state.rank_nodes(pods[0], state.index.node_names.all_rows).fitting_rows().size
        others = [] if fits and not first_exceeded_limit(state.queues, pods) else others
    return state.reservations.without([key, *others])


def outranks(state: SchedulerState, quota_request: QuotaRequest, plan: Plan) -> bool:
    holds = [state.index.holds[uid] for uid in sorted(plan.members)]
    theirs = quota_request_of(state.fair_share, [hold.pod for hold in holds], holds[0].node)
    rivals = state.queues.queue_node_of(quota_request.first) is not state.queues.queue_node_of(
        theirs.first
    )
    if plan.protected and rivals:
        return False
    return precedes(state.fair_share, quota_request, theirs, starving=False)


def is_gang_being_evicted(state: SchedulerState, pod: Pod) -> bool:
    """The pod's gang is being evicted, and the watch has yet to show it."""
    doomed = state.evictions.protections.pending_evictions.keys()
    return bool(doomed) and any(
        not (doomed.isdisjoint(group.running.keys()) or group.meets_minimum_without(doomed))
        for group in state.store.groups_of(pod)
    )
