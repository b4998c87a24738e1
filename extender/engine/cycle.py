"""The background pass: what happens because time passes, then holds for whoever now fits."""

import math
from functools import cache

from extender.engine.allocate.allocate import allocate
from extender.engine.allocate.nomination import clear_lapsed_nominations
from extender.engine.allocate.other_schedulers import extend_foreign_nominations
from extender.engine.allocate.plan_ahead import plan_ahead
from extender.engine.allocate.scheduling_gate import request_ungating
from extender.engine.allocate.starvation import expire_reservations
from extender.engine.colocation_events import review_lending
from extender.engine.devices.holder_pods import review_holder_pods
from extender.engine.devices.observed import check_observed_devices
from extender.engine.events import enqueue_unless_it_fits, forget_pod
from extender.engine.evict.descheduling import deschedule
from extender.engine.evict.evictor import follow_up_evictions
from extender.engine.evict.node_pressure import relieve_node_pressure
from extender.engine.evict.preemption_round import run_preemption_round
from extender.engine.evict.replacements import expire_replacements
from extender.engine.evict.stale_gangs import review_stale_gangs
from extender.engine.pruning import prune
from extender.engine.queue_events import review_queues
from extender.engine.telemetry_events import review_policies
from extender.model.pod import PodShape
from extender.state.actions import RecordEvent
from extender.state.plans import Plan
from extender.state.state import SchedulerState

_SWEEPS_PER_MEMORY = 4
_VIGIL_SECONDS = 0.5


def run_cycle(state: SchedulerState, now: float, *, watches_live: bool = True) -> None:
    """Do one bounded round. Call again soon while the engine `wants_a_pass`.

    `fresh` is whether the watches are live.
    """
    prune(state, now)
    if not state.synced:
        return
    state.evictions.watches_live = watches_live
    review_queues(state, now)
    review_policies(state, now)
    review_lending(state, now)
    follow_up_evictions(state, now)
    for plan in list(state.plans.by_key.values()):
        _watch_over(state, plan, now)
    for key, backoff in state.scheduling_queue.backoffs.items():
        if state.cycle_at < backoff.until <= now:
            state.reenlist(key)
    state.cycle_at = now
    if now >= state.sweep_at:
        state.sweep_at = now + state.config.verb_memory_seconds / _SWEEPS_PER_MEMORY
        _sweep(state, now)
    allocate(state, now)
    plan_ahead(state, now)
    review_holder_pods(state, now)
    check_observed_devices(state, now)
    if now >= state.vigils_at or not watches_live:
        state.vigils_at = now + _VIGIL_SECONDS
        review_stale_gangs(state, now, watches_live=watches_live)
        expire_replacements(state, now)
        extend_foreign_nominations(state, now)
        expire_reservations(state, now)
        relieve_node_pressure(state, now)
        deschedule(state, now)
        state.past_usage.count(state.unix_time(now))
        state.telemetry.recent_pods.settle(state.unix_time(now) - state.config.settle_seconds)
    run_preemption_round(state, now)
    request_ungating(state, now)
    clear_lapsed_nominations(state)


def has_work(state: SchedulerState, now: float) -> bool:
    return state.scheduling_queue.has_due or state.telemetry.has_due or state.lookahead.is_due(now)


def _watch_over(state: SchedulerState, plan: Plan, now: float) -> None:
    if now - next(iter(plan.waiting_pods.values()), now) >= state.config.permit_timeout_seconds:
        _give_up(state, plan, "the gang did not gather within bindTimeoutSeconds", now)
    elif now >= plan.expires_at and now >= plan.expires_at + _victims_grace(state, plan):
        _give_up(state, plan, "kube-scheduler did not bring every member to its held node", now)
    elif now >= plan.wake_at and not plan.victims:
        plan.wake_at = now + state.config.scheduler_lag_seconds
        state.wake(plan)


def _victims_grace(state: SchedulerState, plan: Plan) -> float:
    """Victims that are leaving get their grace period. One that was never deleted gets none."""
    if not plan.victims.isdisjoint(state.evictions.protections.pending_evictions):
        # The evictions are still being written, and each will be seen or reported as failed.
        return math.inf
    victims = [state.store.pods[uid] for uid in plan.victims]
    if all(victim.terminating for victim in victims):
        return max((victim.grace_seconds for victim in victims), default=0)
    return 0


def _give_up(state: SchedulerState, plan: Plan, why: str, now: float) -> None:
    pending = state.store.pending.get(plan.key)
    if pending is None:
        state.back_off(plan.key, why, now)
        absent = state.store.pods[min(plan.members - plan.waiting_pods.keys())]
        name = state.store.gangs[plan.key].name
        message = f"gang {name} lost its holds without this pod reaching /bind: {why}"
        state.outbox.append(RecordEvent(absent, "HoldExpired", message))
        state.drop_plan(plan, why)
    elif plan.victims or state.store.unstarted_gang_of(pending.pod):
        # It was waiting for its victims or goes back to its gang, so it keeps its place.
        state.drop_plan(plan, why)
    else:
        # A lone pod that let its turn pass gets no other hold until it comes to /filter.
        pending.refused_by_berth = False
        pending.unused_holds += 1
        node = state.index.holds[plan.key].node
        state.drop_plan(plan, why)
        _dismiss_absentees(state, node)


def _dismiss_absentees(state: SchedulerState, node: str) -> None:
    """Keep pods that kube-scheduler refuses for its own reasons from each taking a turn at a node.

    It saw the held room as free, so any waiter that it could put there would have come to /filter.
    """
    fits = cache(lambda shape: state.planner.rank_node(shape, node).refusal(0) is None)
    for key in list(state.scheduling_queue):
        pending = state.store.pending.get(key)
        if pending and not pending.refused_by_berth and fits(pending.pod.shape):
            state.scheduling_queue.remove(key)


def _sweep(state: SchedulerState, now: float) -> None:
    """Forget what only the verbs vouched for, and try every waiter again.

    Taking a GPU can change the plugin's next choice for the better, and no event says so.
    """
    long_ago = now - state.config.verb_memory_seconds
    store, backoffs = state.store, state.scheduling_queue.backoffs
    for uid, seen_at in list(store.unconfirmed.items()):
        if seen_at <= long_ago and uid not in state.index.holds:
            forget_pod(state, uid, now)
    fits: dict[PodShape, bool] = {}
    for uid, pending in store.pending.items():
        if pending.withheld and pending.withheld_at <= long_ago:
            pending.withheld = b""
            state.reenlist(uid)
        if (
            uid not in state.scheduling_queue
            and pending.refused_by_scheduler
            and state.queues.queue_node_of(pending.pod)
        ):
            enqueue_unless_it_fits(state, pending, fits)
    state.node_pressure.forget_old(now)
    state.evictions.protections.forget_expired(state.unix_time(now))
    for key in [key for key, backoff in backoffs.items() if backoff.until <= long_ago]:
        del backoffs[key]
    state.scheduling_queue.activate_all()
