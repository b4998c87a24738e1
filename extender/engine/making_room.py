"""Reclaim, preemption and consolidation: find victims, hold their room, and evict them."""

from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from extender.engine.actions import Eviction, Report
from extender.engine.config import EvictionMode
from extender.engine.docket import Case
from extender.engine.evictions import REPLACEMENT_SECONDS, Verdict, evict, permit
from extender.engine.gangs import Pending
from extender.engine.reservations import Reservation
from extender.engine.rights import court_of, job_of, right_of_way
from extender.engine.state import Engine
from extender.eviction.clearing import Clearing, Progress, find_victims
from extender.eviction.law import Court
from extender.eviction.losses import Ground, Loss
from extender.index.claims import State
from extender.model.pod import Pod, Rank
from extender.queues.fairness import Standing

_SOON_SECONDS = 120
_REHEARSED, _REHEARSAL_EFFORT = 32, 8000
_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 60, 6 * 3600
_NOTES = {
    Verdict.THROTTLED: "evictions for it wait for evictionsPerMinute",
    Verdict.REHEARSED: "pods would be evicted for it, but this is a dry run",
    Verdict.DENIED: "",
}


def make_room(engine: Engine, key: str, rank: Rank, waiting: Sequence[Pending], now: float) -> bool:
    """Say whether the waiter now has holds."""
    pods, case = [each.pod for each in waiting], engine.docket.case_of(key)
    if not _may_evict_for(engine, case, pods, now):
        return False
    with right_of_way(engine, key, pods, now):
        job, court, moving = (
            job_of(engine, waiting),
            court_of(engine, now),
            engine.config.consolidation,
        )
        clearing = find_victims(engine.planner, court, job, case.progress, moving=moving)
    engine.effort_left -= case.progress.take_effort()
    if clearing is None:
        objections = ", ".join(sorted(case.progress.objections)[:3])
        _note(engine, key, pods, objections and f"pods in its way are protected by {objections}")
        return False
    evictions = _evictions(engine, key, pods, clearing)
    if not evictions and not _is_worth_a_hold(clearing):
        return False
    verdict = evict(engine, evictions, now, together=True) if evictions else Verdict.GRANTED
    if evictions and verdict in (Verdict.GRANTED, Verdict.REHEARSED):
        # If the waiter then does not start, the cause is one that Berth cannot see.
        case.paused_until = now + min(_PAUSE_SECONDS << min(case.strikes, 16), _MAX_PAUSE_SECONDS)
        case.strikes += verdict is Verdict.GRANTED
    _note(engine, key, pods, _NOTES.get(verdict, ""))
    if verdict is Verdict.GRANTED:
        _hold(engine, key, rank, clearing, now)
    elif verdict is Verdict.REHEARSED:
        _rehearse_line(engine, key, court, clearing, now)
    return verdict is Verdict.GRANTED


def _rehearse_line(engine: Engine, key: str, court: Court, clearing: Clearing, now: float) -> None:
    """Show what would go for the pods behind this one too, as if each had then had its way."""
    doomed, progress, pretended = court.guards.doomed, Progress(), []
    with engine.index.trial() as trial:
        for behind in islice(engine.backlog.line_of(key), 1, _REHEARSED):
            for claim in (claim for loss in clearing.losses for claim in loss.claims):
                trial.lift(claim.pod.uid)
                pretended.append(doomed.setdefault(claim.pod.uid, claim.pod))
            for hold in (*clearing.holds, *clearing.stand_ins.values()):
                trial.put(hold)
            job, moving = (
                job_of(engine, [engine.roster.pending[behind]]),
                engine.config.consolidation,
            )
            if not (found := find_victims(engine.planner, court, job, progress, moving=moving)):
                break
            clearing, evictions = found, _evictions(engine, behind, job.pods, found)
            if (
                permit(engine, evictions, now) is not Verdict.REHEARSED
                or progress.effort > _REHEARSAL_EFFORT
            ):
                break
    for pod in pretended:
        del doomed[pod.uid]
    engine.effort_left -= progress.effort


def _may_evict_for(engine: Engine, case: Case, pods: Sequence[Pod], now: float) -> bool:
    docket, accounts = engine.docket, {engine.queues.account_of(pod) for pod in pods}
    if engine.config.evictions is EvictionMode.DISABLED or not docket.fresh:
        return False
    if now < max(case.paused_until, docket.throttled_until) or len(accounts) > 1:
        return False
    if accounts == {None} and not any(pod.managed for pod in pods):
        return False
    return all(has_waited(engine, pod, now) for pod in pods)


def has_waited(engine: Engine, pod: Pod, now: float) -> bool:
    return max(engine.unix_time(now) - pod.since, 0) >= pod.tenure.patience_seconds


def _is_worth_a_hold(clearing: Clearing) -> bool:
    """Pods that are leaving anyway make the room. A hold ties the waiter to them."""
    soon = all(loss.harm.work <= _SOON_SECONDS for loss in clearing.losses)
    return soon and clearing.title >= Standing.OWED and bool(clearing.losses)


def _hold(engine: Engine, key: str, rank: Rank, clearing: Clearing, now: float) -> None:
    index = engine.index
    victims = {claim.pod.uid for loss in clearing.losses for claim in loss.claims}
    for hold in clearing.holds:
        index.put(replace(hold, state=State.CLEARING))
    plan = engine.start_plan(key, rank, [hold.pod for hold in clearing.holds], now)
    engine.plans.await_victims(plan, victims)
    for uid, hold in clearing.stand_ins.items():
        ghost = replace(hold, state=State.STANDBY)
        engine.reservations.add(uid, Reservation([ghost], now + REPLACEMENT_SECONDS))


def _evictions(engine: Engine, key: str, pods: Sequence[Pod], clearing: Clearing) -> list[Eviction]:
    return [
        _eviction(engine, key, pods, loss, claim.pod)
        for loss in clearing.losses
        if loss.harm.ground is not Ground.LEAVING
        for claim in loss.claims
    ]


def _eviction(engine: Engine, key: str, pods: Sequence[Pod], loss: Loss, victim: Pod) -> Eviction:
    ours, theirs = engine.queues.account_of(pods[0]), engine.queues.account_of(victim)
    gang = engine.roster.gangs.get(key)
    whom = f"gang {gang.name}" if gang else f"pod {pods[0].key}"
    whom += f" of Queue {ours.queue.name}" if ours else ""
    if loss.harm.ground is Ground.MOVE:
        why = f"moved to open node {victim.node} for {whom}; room is held for its replacement"
        return Eviction(victim, "Consolidated", why)
    whole = f"; the rest of {victim.gang.name} goes too" if victim.gang and loss.claims[1:] else ""
    if loss.harm.ground is Ground.RECLAIM and theirs:
        why = f"Queue {theirs.queue.name} has borrowed what is owed to {whom}"
        return Eviction(victim, "Reclaimed", why + whole)
    return Eviction(victim, "Preempted", preemption_words(victim, whom, pods[0]) + whole)


def preemption_words(victim: Pod, whom: str, pod: Pod) -> str:
    return f"its priority, {victim.priority}, is below the {pod.priority} of {whom}"


def _note(engine: Engine, key: str, pods: Sequence[Pod], note: str) -> None:
    case = engine.docket.cases[key]
    if note and note != case.note:
        subject = min(pods, key=lambda pod: pod.rank)
        engine.outbox.append(Report(subject, "EvictionBlocked", note, series=key))
    case.note = note
