"""The background cycle: what happens because time passes, and holds for the units that now fit.

The server runs it several times a second, and again at once while `has_work` says so. Each run is
bounded, as the verbs wait for it.
"""

from functools import cache

from extender.engine.accounting import review_accounting
from extender.engine.admission import review_admissions
from extender.engine.advance_reservations.review import review_advance_reservations
from extender.engine.allocate.allocate import allocate, awaits_search
from extender.engine.allocate.expected_members import review_expected_members
from extender.engine.allocate.gang_events import report_waiting_gangs
from extender.engine.allocate.nomination import clear_lapsed_nominations
from extender.engine.allocate.other_schedulers import extend_foreign_nominations
from extender.engine.allocate.plan_ahead import plan_ahead
from extender.engine.allocate.plan_expiry import expire_plans
from extender.engine.allocate.scheduling_gate import request_ungating
from extender.engine.allocate.starvation import expire_reservations
from extender.engine.devices.claim_repairs import review_claims
from extender.engine.devices.holder_pods import review_holder_pods
from extender.engine.devices.observed import check_observed_devices
from extender.engine.events import forget_pod
from extender.engine.evict.descheduling import deschedule
from extender.engine.evict.evictor import follow_up_evictions
from extender.engine.evict.node_pressure import relieve_node_pressure
from extender.engine.evict.preemption_round import run_preemption_round
from extender.engine.evict.quota_splits import resolve_quota_splits
from extender.engine.evict.replacements import expire_replacements
from extender.engine.evict.reserved_nodes import clear_reserved_nodes
from extender.engine.evict.stale_gangs import evict_stale_gangs
from extender.engine.evict.start_timeouts import review_starts
from extender.engine.idle_gpus import review_idle_jobs
from extender.engine.lifecycle import drop_misplaced_plans, enqueue, rank_again, reclassify, requeue
from extender.engine.metric_events import review_lending, review_policies
from extender.engine.pruning import prune
from extender.engine.queue_events import review_queues
from extender.engine.recorded_minimums import record_minimums
from extender.engine.run_times import review_guesses
from extender.state.state import SchedulerState
from extender.state.units import UnitPhase


def run_standby_cycle(state: SchedulerState, now: float) -> None:
    """Run the steps that decide nothing, which a replica needs whether or not it leads."""
    state.cycle_at = now
    prune(state, now)
    review_accounting(state, now)


def run_cycle(state: SchedulerState, now: float, *, watches_live: bool = True) -> None:
    run_standby_cycle(state, now)
    review_admissions(state, now)
    if not state.synced:
        return
    state.watches_live = watches_live
    review_queues(state, now)
    review_advance_reservations(state, now)
    review_policies(state, now)
    review_lending(state, now)
    follow_up_evictions(state, now)
    expire_plans(state, now)
    for unit in state.timers.backoff.pop_due(now):
        requeue(state, unit)
    if state.timers.sweep.restart_if_due(now):
        _sweep(state, now)
    rank_again(state)
    state.preemption_budget.refill(now)
    allocate(state, now)
    plan_ahead(state, now)
    review_holder_pods(state, now)
    check_observed_devices(state, now)
    if state.timers.review.restart_if_due(now, force=not watches_live):
        _review(state, now)
    run_preemption_round(state, now)
    request_ungating(state, now)
    clear_lapsed_nominations(state)


def has_work(state: SchedulerState, now: float) -> bool:
    if state.telemetry.has_due or state.evictions.unmarked:
        return True
    has_units = state.scheduling_queue.has_due or state.lookahead.is_due(now)
    return has_units and not awaits_search(state)


def _review(state: SchedulerState, now: float) -> None:
    """Run the steps for which twice a second is enough."""
    drop_misplaced_plans(state)
    report_waiting_gangs(state, now)
    record_minimums(state, now)
    review_claims(state, now)
    evict_stale_gangs(state, now)
    review_starts(state, now)
    resolve_quota_splits(state, now)
    expire_replacements(state, now)
    review_idle_jobs(state, now)
    extend_foreign_nominations(state, now)
    review_expected_members(state, now)
    expire_reservations(state, now)
    relieve_node_pressure(state, now)
    deschedule(state, now)
    clear_reserved_nodes(state, now)
    state.past_usage.count(state.unix_time(now))
    state.telemetry.recent_pods.settle(state.unix_time(now) - state.config.settle_seconds)


def _sweep(state: SchedulerState, now: float) -> None:
    """Forget what was learnt long ago from the verbs alone, and try every queued unit again.

    Taking a GPU can change the device plugin's next choice for the better, and no event says so.
    """
    long_ago, store = now - state.config.verb_memory_seconds, state.store
    for uid, seen_at in list(store.unconfirmed.items()):
        if seen_at <= long_ago and uid not in state.index.holds:
            forget_pod(state, uid, now)
    fits = cache(state.fits)
    for pending in store.pending.values():
        if pending.withheld and pending.withheld_at <= long_ago:
            pending.withheld = b""
            requeue(state, pending)
        is_stuck = pending.phase is not UnitPhase.QUEUED and pending.refused_by_scheduler
        if is_stuck and state.queues.queue_node_of(pending.pod):
            if not fits(state.planner.key_of(pending.pod)):
                enqueue(state, pending)
        elif pending.pod.volume_claims:
            reclassify(state, pending)
    for unit in store.units():
        if unit.backoff and unit.backoff.until <= long_ago:
            unit.backoff = None
    review_guesses(state)
    state.node_pressure.forget_old(now)
    state.protections.forget_expired(state.unix_time(now))
    state.scheduling_queue.activate_all()
