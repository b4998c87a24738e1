"""Put a pod in the store, and bring its gangs' plans and places in the queue in line with it."""

from collections.abc import Sequence

from msgspec.structs import replace

from extender.engine.lifecycle import drop_members_own_plans, drop_plan, enqueue, finish, requeue
from extender.engine.run_times import with_forecast_window
from extender.model.pod import Pod, admitted_as, with_traits
from extender.model.preemption import Admission
from extender.state.actions import LIKELY_MISTAKE
from extender.state.admissions import gang_key_of
from extender.state.gangs import Gang, Staleness
from extender.state.state import SchedulerState
from extender.state.units import Plan


def as_known(state: SchedulerState, pod: Pod) -> Pod:
    """Return the pod with what Berth knows better than the object does.

    A detached pod keeps its Queue and gang, though its Job has let go of it. And once Berth
    decides, only Berth sets a pod's queue time, whatever an annotation says. A pod's user stays
    the same if its owner references are edited.
    """
    known = state.store.pods.get(pod.uid)
    if pod.detached and known and known.traits.fails_on_exit and not pod.traits.owner:
        pod = replace(pod, traits=known.traits, gang=known.gang, controller=known.controller)
    if known and known.traits.user and known.traits.user != pod.traits.user:
        pod = with_traits(pod, user=known.traits.user)
    if known and known.node and (was := known.traits).owners_seen > pod.traits.owners_seen:
        pod = with_traits(pod, workload=was.workload, owners_seen=was.owners_seen)
    pod = with_forecast_window(state, _with_known_admission(state, pod, known))
    queued, replaces_idle = (known.queued, known.replaces_idle) if known else (0, False)
    if state.synced and (pod.queued, pod.replaces_idle) != (queued, replaces_idle):
        return replace(pod, queued=queued, replaces_idle=replaces_idle)
    return pod


def _with_known_admission(state: SchedulerState, pod: Pod, known: Pod | None) -> Pod:
    """Keep what Berth has decided for a waiting pod, and the first record of a bound one.

    A promotion lasts while the pod, or a member of its gang, wants protection.
    """
    if not pod.node:
        if known is None or known.node:
            return admitted_as(pod, None)
        return admitted_as(pod, known.traits.admission, known.traits.peer_do_not_disrupt_key)
    if not (known and known.node and known.traits.admission):
        return pod
    seconds, priority = known.traits.runtime_seconds, known.traits.queue_priority
    pod = with_traits(pod, runtime_seconds=seconds, queue_priority=priority)
    if pod.traits.queue != known.traits.queue:
        traits = replace(pod.traits, queue=known.traits.queue)
        pod = replace(pod, traits=traits, managed=known.managed)
    if known.traits.admission is Admission.NON_PREEMPTIBLE and pod.is_reclaimable:
        gang = state.admissions.gangs.get(gang_key_of(pod))
        if not (
            pod.wants_protection or (gang and len(gang.claimants) > (pod.uid in gang.claimants))
        ):
            return pod
    return admitted_as(pod, known.traits.admission)


def store_pod(state: SchedulerState, pod: Pod) -> list[Gang]:
    """Add or update a pod, and return the groups that this left empty."""
    old, state.changed = state.store.pods.get(pod.uid), True
    if old is None:
        state.index.workload_mix.record(pod)
    # The pods that already run when Berth starts had their Events from an earlier one.
    if pod.mistakes and pod.mistakes != (old and old.mistakes) and (state.synced or not pod.node):
        state.warn(pod, LIKELY_MISTAKE, pod.mistakes, series=pod.uid)
    state.admissions.note(old, pod)
    return state.store.put(pod)


def review_gangs(state: SchedulerState, member: Pod, emptied: Sequence[Gang] = ()) -> None:
    """Follow a change to a member through every group that it is or was in."""
    for gang in (*state.store.groups_of(member), *emptied):
        if gang.plan and not _still_completes(gang, gang.plan):
            drop_plan(state, gang.plan, "the gang's members changed; planning again")
        if gang.removed or not gang.below_minimum:
            gang.staleness = None
        else:
            gang.staleness = gang.staleness or Staleness()
            if member.terminating and not gang.staleness.evict_at:
                gang.staleness.leaving[member.uid] = member.grace_seconds
        if not gang.removed and gang.starts_together:
            drop_members_own_plans(state, gang)
            enqueue(state, gang)
        else:
            finish(state, gang)
            _release_extras(state, gang)


def _still_completes(gang: Gang, plan: Plan) -> bool:
    size = gang.started + len(plan.members)
    return not gang.removed and plan.planned_size == (size, gang.min_available)


def _release_extras(state: SchedulerState, gang: Gang) -> None:
    """Let the members that waited for the gang start by themselves, or with their subgroup."""
    if not gang.extras_released:
        gang.extras_released = True
        for unit in dict.fromkeys(map(state.store.unit_of, gang.pending.values())):
            requeue(state, unit)


def adopt_gang_of(state: SchedulerState, pod: Pod) -> None:
    """Mark a member's gang as Berth's to plan, and queue it if it has yet to start."""
    if gang := state.store.gang_of(pod):
        gang.adopted = True
        if unstarted := state.store.unstarted_gang_of(pod):
            enqueue(state, unstarted)
