"""Learn from /filter's offers which nodes kube-scheduler withholds for reasons of its own."""

import numpy as np
from numpy.typing import NDArray

from extender.engine.allocate.arrival_order import awaits_other_holds
from extender.engine.allocate.provisioning import awaits_volumes
from extender.engine.lifecycle import back_off, drop_plan, enqueue
from extender.placement.node_set import updated_node_set
from extender.state.gangs import Gang
from extender.state.pods import PendingPod
from extender.state.state import SchedulerState
from extender.state.units import Plan


def note_withheld(
    state: SchedulerState, pending: PendingPod, rows: NDArray[np.int32], now: float
) -> None:
    """Plan the pod without the nodes that fit it, but are not among the offered rows."""
    if not awaits_other_holds(state, pending.pod):
        pending.withheld = state.planner.withheld_nodes(state.placement_key(pending), rows)
        pending.withheld_at = now


def note_offered_again(state: SchedulerState, pending: PendingPod, rows: NDArray[np.int32]) -> None:
    """Stop avoiding nodes that are offered. A gang is tried once the last such member has come."""
    before = pending.withheld
    pending.withheld = state.planner.still_withheld(pending.withheld, rows)
    gang = state.store.unstarted_gang_of(pending.pod)
    if gang and all(each.withheld != before for each in gang.pending.values()):
        enqueue(state, gang)


def note_missed_hold(
    state: SchedulerState, pending: PendingPod, plan: Plan, rows: NDArray[np.int32], now: float
) -> None:
    """Note that a held node was not offered, and drop the plan if that is more than lag."""
    if awaits_other_holds(state, pending.pod) or awaits_volumes(state, plan, now):
        plan.missed.pop(pending.key, None)
        return
    with state.index.trial() as trial:
        trial.remove(pending.key)
        note_withheld(state, pending, rows, now)
    if now - plan.missed.setdefault(pending.key, now) >= state.config.scheduler_lag_seconds:
        why = "kube-scheduler does not offer a node that was held"
        if isinstance(plan.unit, Gang):
            _copy_to_identical_members(plan.unit, pending, plan)
            back_off(state, plan.unit, why, now)
        drop_plan(state, plan, why)


def _copy_to_identical_members(gang: Gang, source: PendingPod, plan: Plan) -> None:
    """Keep members that are alike from each being planned on the same withheld node in turn.

    Being alike is a guess, so a member that has missed a node itself keeps what it learnt.
    """
    alike = (source.pod.shape, source.pod.volume_claims)
    for uid, each in gang.pending.items():
        if uid not in plan.missed and (each.pod.shape, each.pod.volume_claims) == alike:
            each.withheld, each.withheld_at = source.withheld, source.withheld_at


def forget_node(state: SchedulerState, name: str) -> None:
    """Take a node that is being removed out of every node set, as another will get its row."""
    row = np.array([state.index.node_infos[name].row], np.int32)
    for each in state.store.pending.values():
        if each.withheld or each.vouched:
            each.withheld = updated_node_set(each.withheld, add=row[:0], remove=row)
            each.vouched = updated_node_set(each.vouched, add=row[:0], remove=row)
