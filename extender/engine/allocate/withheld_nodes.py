"""Learn from kube-scheduler's offers which nodes it withholds for reasons of its own."""

from extender.index.node_names import OfferedNodes
from extender.state.gangs import Gang
from extender.state.plans import Plan
from extender.state.pods import QueuedPod
from extender.state.state import SchedulerState


def note_miss(
    state: SchedulerState, pending: QueuedPod, plan: Plan, offered_nodes: OfferedNodes, now: float
) -> None:
    """The held node was not offered and no other will do. Past the grace, it is not mere lag."""
    uid = pending.pod.uid
    with state.index.trial() as trial:
        trial.remove(uid)
        learn_from_offer(state, pending, offered_nodes, now)
    if now - plan.missed.setdefault(uid, now) >= state.config.scheduler_lag_seconds:
        why = "kube-scheduler does not offer a node that was held"
        if gang := state.store.gangs.get(plan.key):
            _teach_twins(gang, pending, plan)
            state.back_off(gang.key, why, now)
        state.drop_plan(plan, why)


def _teach_twins(gang: Gang, taught: QueuedPod, plan: Plan) -> None:
    """Otherwise members that are alike would each take a turn at the same withheld node.

    Being alike is a guess, so one that has missed a node itself keeps its own lesson.
    """
    likeness = (taught.pod.shape, taught.pod.volume_claims)
    for uid, twin in gang.pending.items():
        if uid not in plan.missed and (twin.pod.shape, twin.pod.volume_claims) == likeness:
            twin.withheld, twin.withheld_at = taught.withheld, taught.withheld_at


def learn_from_offer(
    state: SchedulerState, pending: QueuedPod, offered_nodes: OfferedNodes, now: float
) -> None:
    pending.withheld = state.planner.withheld_nodes(pending.placement_key, offered_nodes.rows)
    pending.withheld_at = now


def unlearn_from_offer(
    state: SchedulerState, pending: QueuedPod, offered_nodes: OfferedNodes
) -> None:
    """Stop avoiding what is offered again. A gang is tried when the last such member has come."""
    lesson = pending.withheld
    pending.withheld = state.planner.still_withheld(pending.placement_key, offered_nodes.rows)
    gang = state.store.unstarted_gang_of(pending.pod)
    if gang and all(each.withheld != lesson for each in gang.pending.values()):
        state.enlist_gang(gang)
