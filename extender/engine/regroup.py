"""Bring a gang's plans and its places in the backlog in line with its members."""

from extender.model.pod import Pod
from extender.state.gangs import Gang, keys_of
from extender.state.state import SchedulerState, Vigil


def review_gang(state: SchedulerState, pod: Pod) -> None:
    """Follow a change to one member through every group that it is, or was, in."""
    for key in keys_of(pod.gang) if pod.gang else ():
        gang, plan = state.store.gangs.get(key), state.plans.by_key.get(key)
        if plan and not (
            gang and plan.planned_size == (gang.started + len(plan.members), gang.min_available)
        ):
            state.drop_plan(plan, "the gang's members changed; planning again")
        if gang and gang.below_minimum:
            vigil = state.vigils.setdefault(key, Vigil())
            if pod.terminating and not vigil.evict_at:
                vigil.leaving[pod.uid] = pod.grace_seconds
        else:
            state.vigils.pop(key, None)
        if gang and gang.starts_together:
            state.drop_stray_plans(gang)
            state.enlist_gang(gang)
            continue
        state.scheduling_queue.remove(key)
        # A job submitted again under the same name must not inherit its predecessor's back-off.
        state.scheduling_queue.backoffs.pop(key, None)
        state.evictions.cases.pop(key, None)
        state.end_reservation(key)
        if gang and not gang.extras_released:
            _release_extras(state, gang)


def _release_extras(state: SchedulerState, gang: Gang) -> None:
    """Members that waited for the gang now start by themselves, or with their subgroup."""
    gang.extras_released = True
    for key in dict.fromkeys(state.store.key_of(each.pod) for each in gang.pending.values()):
        state.reenlist(key)
