"""The background pass: what happens because time passes, then holds for whoever now fits."""

import math
from functools import cache

from extender.engine.actions import Report
from extender.engine.admitting import open_doors
from extender.engine.descheduling import deschedule
from extender.engine.events import enlist_unless_it_fits, forget_pod
from extender.engine.evictions import tend_departed, tend_survivors
from extender.engine.giving_back import give_back
from extender.engine.hearings import hold_hearings
from extender.engine.holders import tend_holders
from extender.engine.lending import review_lending
from extender.engine.looking_ahead import plan_ahead
from extender.engine.nominating import withdraw_lapsed
from extender.engine.other_schedulers import extend_foreign_nominations
from extender.engine.plans import Plan
from extender.engine.pruning import prune
from extender.engine.queueing import review_queues
from extender.engine.sightings import check_sightings
from extender.engine.starvation import tend_reservations
from extender.engine.state import Engine
from extender.engine.telemetry import review_policies
from extender.engine.vigils import keep_vigils
from extender.engine.waiters import plan_waiters
from extender.model.pod import Demand

_SWEEPS_PER_MEMORY = 4
_VIGIL_SECONDS = 0.5


def run_pass(engine: Engine, now: float, *, fresh: bool = True) -> None:
    """Do one bounded round. Call again soon while the engine `wants_a_pass`.

    `fresh` is whether the watches are live.
    """
    prune(engine, now)
    if not engine.synced:
        return
    engine.docket.fresh = fresh
    review_queues(engine, now)
    review_policies(engine, now)
    review_lending(engine, now)
    tend_survivors(engine, now)
    for plan in list(engine.plans.by_key.values()):
        _watch_over(engine, plan, now)
    for key, backoff in engine.backlog.backoffs.items():
        if engine.passed_at < backoff.until <= now:
            engine.reenlist(key)
    engine.passed_at = now
    if now >= engine.sweep_at:
        engine.sweep_at = now + engine.config.memory_seconds / _SWEEPS_PER_MEMORY
        _sweep(engine, now)
    plan_waiters(engine, now)
    plan_ahead(engine, now)
    tend_holders(engine, now)
    check_sightings(engine, now)
    if now >= engine.vigils_at or not fresh:
        engine.vigils_at = now + _VIGIL_SECONDS
        keep_vigils(engine, now, fresh=fresh)
        tend_departed(engine, now)
        extend_foreign_nominations(engine, now)
        tend_reservations(engine, now)
        give_back(engine, now)
        deschedule(engine, now)
        engine.usage.count(engine.unix_time(now))
        engine.telemetry.residents.settle(engine.unix_time(now) - engine.config.settle_seconds)
    hold_hearings(engine, now)
    open_doors(engine, now)
    withdraw_lapsed(engine)


def wants_a_pass(engine: Engine, now: float) -> bool:
    return engine.backlog.has_due or engine.telemetry.has_due or engine.runway.is_due(now)


def _watch_over(engine: Engine, plan: Plan, now: float) -> None:
    if now - next(iter(plan.arrived.values()), now) >= engine.config.gate_seconds:
        _give_up(engine, plan, "the gang did not gather within bindTimeoutSeconds", now)
    elif now >= plan.expires_at and now >= plan.expires_at + _victims_grace(engine, plan):
        _give_up(engine, plan, "kube-scheduler did not bring every member to its held node", now)
    elif now >= plan.nudge_at and not plan.victims:
        plan.nudge_at = now + engine.config.grace_seconds
        engine.wake(plan)


def _victims_grace(engine: Engine, plan: Plan) -> float:
    """Victims that are leaving get their grace period. One that was never deleted gets none."""
    if not plan.victims.isdisjoint(engine.docket.guards.doomed):
        # The evictions are still being written, and each will be seen or reported as failed.
        return math.inf
    victims = [engine.roster.pods[uid] for uid in plan.victims]
    if all(victim.terminating for victim in victims):
        return max((victim.grace_seconds for victim in victims), default=0)
    return 0


def _give_up(engine: Engine, plan: Plan, why: str, now: float) -> None:
    pending = engine.roster.pending.get(plan.key)
    if pending is None:
        engine.back_off(plan.key, why, now)
        absent = engine.roster.pods[min(plan.members - plan.arrived.keys())]
        name = engine.roster.gangs[plan.key].name
        message = f"gang {name} lost its holds without this pod reaching /bind: {why}"
        engine.outbox.append(Report(absent, "HoldExpired", message))
        engine.drop_plan(plan, why)
    elif plan.victims or engine.roster.unstarted_gang_of(pending.pod):
        # It was waiting for its victims or goes back to its gang, so it keeps its place.
        engine.drop_plan(plan, why)
    else:
        # A lone pod that let its turn pass gets no other hold until it comes to /filter.
        pending.parked = False
        pending.absences += 1
        node = engine.index.holds[plan.key].node
        engine.drop_plan(plan, why)
        _dismiss_absentees(engine, node)


def _dismiss_absentees(engine: Engine, node: str) -> None:
    """Keep pods that kube-scheduler refuses for its own reasons from each taking a turn at a node.

    It saw the held room as free, so any waiter that it could put there would have come to /filter.
    """
    fits = cache(lambda demand: engine.planner.rank_node(demand, node).refusal(0) is None)
    for key in list(engine.backlog):
        pending = engine.roster.pending.get(key)
        if pending and not pending.parked and fits(pending.pod.demand):
            engine.backlog.remove(key)


def _sweep(engine: Engine, now: float) -> None:
    """Forget what only the verbs vouched for, and try every waiter again.

    Taking a GPU can change the plugin's next choice for the better, and no event says so.
    """
    long_ago = now - engine.config.memory_seconds
    roster, backoffs = engine.roster, engine.backlog.backoffs
    for uid, seen_at in list(roster.unconfirmed.items()):
        if seen_at <= long_ago and uid not in engine.index.holds:
            forget_pod(engine, uid, now)
    fits: dict[Demand, bool] = {}
    for uid, pending in roster.pending.items():
        if pending.avoided and pending.avoided_at <= long_ago:
            pending.avoided = b""
            engine.reenlist(uid)
        if (
            uid not in engine.backlog
            and pending.is_stranded
            and engine.queues.account_of(pending.pod)
        ):
            enlist_unless_it_fits(engine, pending, fits)
    engine.strains.forget_old(now)
    engine.docket.guards.forget_expired(engine.unix_time(now))
    for key in [key for key, backoff in backoffs.items() if backoff.until <= long_ago]:
        del backoffs[key]
    engine.backlog.room_appeared()
