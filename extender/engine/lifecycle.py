"""The life cycle of a unit. Every change of its phase is a function of this module.

                enqueue           start_plan + await_victims
      UNQUEUED ◀───────▶ QUEUED ─────────────────────────────▶ CLEARING
        ▲  │    dequeue     │ start_plan                          │
        │  │                ▼                                     │ victims_left
        │  └───────────▶ PLANNED ◀────────────────────────────────┘
        │    start_plan     │
        └───────────────────┘ hand_to_binder

`drop_plan` takes a unit back to QUEUED, or to UNQUEUED if kube-scheduler will bring the pod again
by itself. `finish` cleans up after a unit in any phase.
docs/design/life-cycle.md explains it, and lists the timers. Between calls these hold:

- A pod has a planned or clearing hold exactly when it is a member of a plan.
- A gang's plan has the members that the gang lacks, and no more.
- A member of an unstarted gang has a plan of its own only while others run or are being bound.
- A unit that has a plan is not queued, and has no reservation.
"""

from collections.abc import Callable, Hashable, Iterable
from functools import partial

from msgspec.structs import replace

from extender.engine.allocate.nomination import is_large_gang, may_nominate, nominate
from extender.engine.equivalence import backlog_kind, gang_class, pod_class, queue_key_of
from extender.engine.ownership import waits_for_berth
from extender.engine.run_times import update_deferral
from extender.index.allocations import AllocationState
from extender.model.pod import Pod
from extender.model.refusal import PodRefusal, Refusal
from extender.preemption.preemptor import is_placeholder
from extender.queues.order import QueueKey
from extender.state.actions import ClearNomination, FinishBind, Wake
from extender.state.gangs import Gang
from extender.state.pods import GateState, PendingPod
from extender.state.reservations import Claim, subgroup_key
from extender.state.state import SchedulerState
from extender.state.timers import doubled
from extender.state.units import Backoff, Plan, Unit

_RANKED_PER_CYCLE = 256


def enqueue(state: SchedulerState, unit: Unit) -> None:
    """Have the cycle find room for a unit. A pod that must start with its gang queues the gang."""
    if isinstance(unit, PendingPod):
        unit = state.store.unit_of(unit)
    if isinstance(unit, PendingPod):
        _enqueue_pod(state, unit)
    elif isinstance(unit, Gang) and unit.starts_together:
        unit.extras_released = False
        if unit.is_adopted and unit.plan is None:
            _enqueue_gang(state, unit, unit.key)


def requeue(state: SchedulerState, unit: Unit) -> None:
    """Queue a gang again, or a lone pod that kube-scheduler will not bring back by itself."""
    if unit.removed:
        return
    if (
        not isinstance(unit, PendingPod)
        or unit.refused_by_berth
        or (unit.refused_by_scheduler and not state.fits(state.planner.key_of(unit.pod)))
    ):
        enqueue(state, unit)


def dequeue(state: SchedulerState, unit: Unit) -> None:
    state.scheduling_queue.remove(unit)
    unit.last_refusal = None


def start_plan(state: SchedulerState, unit: Unit, pods: Iterable[Pod], now: float) -> Plan:
    """Record the holds that these pods of the unit have just been given.

    Those of its later stages become reservations, in place of any that they had.
    """
    holds, reservations = [state.index.holds[pod.uid] for pod in pods], state.reservations
    later = [hold for hold in holds if is_placeholder(hold.pod)]
    plan = Plan(unit, unit.rank, {hold.pod.uid for hold in holds if not is_placeholder(hold.pod)})
    for key in {subgroup_key(hold.pod) for hold in later}:
        reservations.remove(key)
    had_room = any(subgroup_key(hold.pod) in reservations.for_members for hold in holds)
    reservations.take_placeholders(holds)
    for hold in later:
        reservations.expect(replace(hold, state=AllocationState.STANDBY))
    if isinstance(unit, Gang):
        plan.planned_size = (unit.started + len(plan.members), unit.min_available)
    renew_plan(state, plan, now)
    state.plans.add(plan)
    _take_turn(state, holds[0].pod, now)
    dequeue(state, unit)
    for uid in sorted(plan.members):
        dequeue(state, state.store.pending[uid])
        open_gate(state, state.store.pending[uid])
    plan.protected = had_room or unit.key in reservations.by_key
    if (starving := reservations.starving.get(unit.key)) and starving.claim is Claim.STARVING:
        until = state.unix_time(now) + state.config.least_starvation_seconds
        state.protections.reclaim_immune_until.update(dict.fromkeys(plan.members, until))
    end_reservation(state, unit.key)
    return plan


def await_victims(state: SchedulerState, plan: Plan, uids: set[str]) -> None:
    plan.victims, plan.protected, state.plans.clearing[plan] = uids, True, None
    for uid in plan.members:
        state.journal.note_victims(uid, state.index.holds[uid].node, len(uids))


def victims_left(state: SchedulerState, plan: Plan, now: float) -> None:
    """Turn a plan's clearing holds into planned ones, and have kube-scheduler bring its pods."""
    del state.plans.clearing[plan]
    for uid in plan.members:
        state.index.put(replace(state.index.holds[uid], state=AllocationState.PLANNED))
    renew_plan(state, plan, now)
    call_for_members(state, plan, has_preempted=True)


def call_for_members(state: SchedulerState, plan: Plan, *, has_preempted: bool = False) -> None:
    """Have kube-scheduler bring a plan's pods: nominate them if they may be, or else wake them.

    kube-scheduler may have nominated a preemptor itself, and the same write would not wake it.
    """
    # In the order of their arrival, which is the order in which kube-scheduler takes them.
    arrived = plan.unit.pending if isinstance(plan.unit, Gang) else plan.members
    pods = [state.store.pods[uid] for uid in arrived if uid in plan.members]
    if is_large_gang(pods) or (not has_preempted and all(may_nominate(state, pod) for pod in pods)):
        nominate(state, pods)
    else:
        wake_members(state, plan)


def renew_plan(state: SchedulerState, plan: Plan, now: float) -> None:
    plan.expires_at = now + state.config.hold_seconds
    plan.wake_at = now + state.config.scheduler_lag_seconds


def wake_members(state: SchedulerState, plan: Plan) -> None:
    members = (state.store.pending[uid] for uid in sorted(plan.members))
    state.outbox.extend(Wake(each.pod) for each in members if each.refused_by_berth)


def hand_to_binder(state: SchedulerState, plan: Plan) -> None:
    """End a plan whose Bindings are being written. Its holds stay until the watch shows them."""
    state.plans.remove(plan)


def leave_plan(state: SchedulerState, plan: Plan, uid: str) -> None:
    """Take out a member that somebody else has bound."""
    plan.members.remove(uid)
    plan.waiting_pods.pop(uid, None)
    plan.passed.discard(uid)
    del state.plans.by_member[uid]
    if not plan.members:
        state.plans.remove(plan)


def fail_waiting_binds(state: SchedulerState, plan: Plan, why: str) -> None:
    """Fail a plan's open /bind calls. kube-scheduler then brings those pods again."""
    state.outbox.extend(FinishBind(uid, why) for uid in plan.waiting_pods)
    plan.passed -= plan.waiting_pods.keys()
    plan.waiting_pods.clear()


def drop_plan(state: SchedulerState, plan: Plan, why: str) -> None:
    """Release every hold of a plan, and fail its open /bind calls with this message.

    Only a failed /bind makes kube-scheduler free the room that it has assumed for a pod.
    """
    state.plans.remove(plan)
    for uid in plan.members:
        state.index.release(uid)
        state.journal.placement_reasons.pop(uid, None)
    fail_waiting_binds(state, plan, why)
    state.scheduling_queue.activate_all()
    requeue(state, plan.unit)


def drop_broken_plans(state: SchedulerState, node: str) -> None:
    """Drop the plans that have a hold on this node which no longer passes the rules."""
    while broken := state.planner.broken_holds(node):
        plan = state.plans.by_member[broken[0].pod.uid]
        drop_plan(state, plan, f"node {node} no longer has what was held; planning again")


def drop_misplaced_plans(state: SchedulerState) -> None:
    """Drop the plans that a change to volumes, or to pods on any node, has put out of place.

    A pod that kube-scheduler has assumed is past its filters, so its hold stands.
    """
    planned = (plan for plan in state.plans if not plan.victims)
    uids = [
        uid for plan in planned for uid in plan.members - plan.passed - plan.waiting_pods.keys()
    ]
    members = [(pod := state.store.pods[uid], state.planner.key_of(pod)) for uid in uids]
    while misplaced := state.planner.misplaced(members):
        hold = max(misplaced, key=lambda each: each.sequence)
        plan = state.plans.by_member[hold.pod.uid]
        if not _stands_in_planned_order(state, plan, {each.pod.uid for each in misplaced}):
            why = f"volumes or other pods no longer allow node {hold.node}; planning again"
            drop_plan(state, plan, why)
            if isinstance(plan.unit, PendingPod) and plan.protected:
                # kube-scheduler keeps others off the node that it nominated for a preemptor.
                state.outbox.append(ClearNomination(hold.pod))
        members = [each for each in members if each[0].uid not in plan.members]


def _stands_in_planned_order(state: SchedulerState, plan: Plan, doubted: set[str]) -> bool:
    """Say whether each doubted hold passes without the members that were planned after it.

    A later member may upset an earlier one's spread or affinity, and would in a new plan too.
    """
    holds = sorted((state.index.holds[uid] for uid in plan.members), key=lambda each: each.sequence)
    with state.index.trial() as trial:
        for pod in (hold.pod for hold in reversed(holds)):
            if pod.uid in doubted and state.planner.misplaced([(pod, state.planner.key_of(pod))]):
                return False
            trial.remove(pod.uid)
    return True


def reclassify(state: SchedulerState, unit: Unit) -> bool:
    """Move a queued pod to another line if its key has changed, and say whether it moved."""
    if not (isinstance(unit, PendingPod) and unit.in_queue):
        return False
    class_ = pod_class(state, unit)
    if has_moved := state.scheduling_queue.class_of(unit) != class_:
        _enqueue_pod(state, unit)
    return has_moved


def join_equivalent_gangs(state: SchedulerState, gang: Gang) -> None:
    """Put a queued gang that was just tried in the class of those that would fare alike.

    A gang is queued in a class of its own after every change, as comparing it costs as much as an
    attempt.
    """
    if gang.in_queue and state.scheduling_queue.class_of(gang) != (
        class_ := gang_class(state, gang)
    ):
        _enqueue_gang(state, gang, class_)


def rank_again(state: SchedulerState) -> None:
    """Move some units whose place may have changed with a Queue, a guess or a Reservation."""
    queue = state.scheduling_queue
    batch, queue.to_rank[-_RANKED_PER_CYCLE:] = queue.to_rank[-_RANKED_PER_CYCLE:], []
    for unit in batch:
        if unit.in_queue:
            enqueue(state, unit)


def recall_turns(state: SchedulerState) -> None:
    """Take each user's last turn to be when their latest pod started."""
    for pod in (each.pod for each in state.running_pods.allocations.values()):
        state.scheduling_queue.turns.recall(pod.traits.queue, pod.traits.user, pod.since - 1)


def review_node(state: SchedulerState, node: str) -> None:
    """Follow a change that may free room on a node, or move its holds' predicted GPUs."""
    drop_broken_plans(state, node)
    state.scheduling_queue.activate_all()


def drop_members_own_plans(state: SchedulerState, gang: Gang) -> None:
    """Drop the plans that members hold alone, if no other member runs or is being bound."""
    if gang.running or not gang.starts_together or gang.plan:
        return
    holds = state.index.holds
    held = gang.pending.keys() & holds.keys()
    if all(holds[uid].state is not AllocationState.BINDING for uid in held):
        for plan in dict.fromkeys(state.plans.by_member[uid] for uid in sorted(held)):
            drop_plan(state, plan, "the rest of the gang is not bound")


def back_off(state: SchedulerState, unit: Unit, cause: str, now: float) -> None:
    """Give a unit no hold for a while, twice as long each time."""
    if not unit.backoff_refusal(now):
        attempts, config = unit.backoff.attempts if unit.backoff else 0, state.config
        until = now + doubled(config.backoff_seconds, attempts, config.max_backoff_seconds)
        refusal = PodRefusal(Refusal.BACKED_OFF, cause)
        set_backoff(state, unit, Backoff(until, attempts + 1, refusal))


def set_backoff(state: SchedulerState, unit: Unit, backoff: Backoff) -> None:
    unit.backoff, state.timers.backoff[unit] = backoff, backoff.until


def open_gate(state: SchedulerState, pending: PendingPod) -> None:
    """Have Berth's scheduling gate removed from a pod, which then counts against its limits."""
    if pending.gate is GateState.CLOSED:
        pending.gate, state.timers.ungate[pending] = GateState.OPENING, 0
        update_demand(state, pending)


def update_demand(state: SchedulerState, pending: PendingPod) -> None:
    """Count a pending pod in what its Queue requests and in the backlog, or stop counting it."""
    pod, gated = pending.pod, pending.gate is GateState.CLOSED
    if pod.has_queue_gate != gated:
        pod = replace(pod, has_queue_gate=gated)
    cannot_start = pod.error or pod.gpu_env_error or pod.has_other_gate
    counts = waits_for_berth(state, pending) and not cannot_start
    state.queues.note_waiting(pod.uid, pod if counts else None)
    if counts and not gated:
        state.backlog.put(pod.uid, backlog_kind(state, pod))
    else:
        state.backlog.remove(pod.uid)
    state.changed = True


def end_reservation(state: SchedulerState, key: str) -> None:
    if state.reservations.remove(key):
        state.scheduling_queue.activate_all()


def finish(state: SchedulerState, unit: Unit) -> None:
    """Clean up after a unit that waits no longer: it has started, or it is gone."""
    dequeue(state, unit)
    state.timers.cancel(unit)
    unit.backoff = unit.preemption = None
    end_reservation(state, unit.key)
    if isinstance(unit, PendingPod):
        state.queues.note_waiting(unit.key, None)
        state.backlog.remove(unit.key)
        state.scheduling_queue.newcomers.pop(unit, None)
        state.lookahead.remove(unit.key)
        state.lookahead.nominees.discard(unit.key)


def _take_turn(state: SchedulerState, pod: Pod, now: float) -> None:
    if state.queues.queue_node_of(pod):
        state.scheduling_queue.take_turn(pod.traits.queue, pod.traits.user, state.unix_time(now))


def _enqueue_pod(state: SchedulerState, pending: PendingPod) -> None:
    pod = pending.pod
    if pod.uid in state.index.holds or pod.error or pod.has_other_gate:
        return
    class_ = pod_class(state, pending)
    need, surplus = state.queues.usage.max_charge(pod), _surplus_of(state, state.store.gang_of(pod))
    update_deferral(state, pending)
    state.scheduling_queue.add(
        pending, class_, queue_key_of(state, pending, pending), need, surplus
    )


def _enqueue_gang(state: SchedulerState, gang: Gang, class_: Hashable) -> None:
    """Queue a gang. For its order, the members that it lacks are taken to be like its first."""
    queue_key, need = QueueKey("", "", non_preemptible=False), {}
    if first := next(iter(gang.pending.values()), None):
        missing = max(gang.min_available.pods - gang.started, 1)
        charge, queue_key = (
            state.queues.usage.max_charge(first.pod),
            queue_key_of(state, gang, first),
        )
        need = {resource: amount * missing for resource, amount in charge.items()}
    surplus = _surplus_of(state, gang.parent and gang.root)
    update_deferral(state, gang)
    state.scheduling_queue.add(gang, class_, queue_key, need, surplus)


def _surplus_of(state: SchedulerState, gang: Gang | None) -> Callable[[], int] | None:
    """Return what tells the scheduling queue how far beyond its minimum a gang's next member is."""
    return partial(gang.next_surplus, state.index.holds.keys()) if gang else None
