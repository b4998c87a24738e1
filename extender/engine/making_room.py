"""Reclaim, preemption and consolidation: find victims, hold their room, and evict them."""

from collections.abc import Sequence

from msgspec.structs import replace

from extender.engine.actions import Report
from extender.engine.admitting import admit_to_evict
from extender.engine.config import EvictionMode
from extender.engine.docket import Case
from extender.engine.evictions import REPLACEMENT_SECONDS, Verdict, evict
from extender.engine.gangs import Pending
from extender.engine.notices import evictions_for
from extender.engine.rehearsal import rehearse_line
from extender.engine.reservations import Reservation
from extender.engine.rights import court_of, job_of, right_of_way
from extender.engine.state import Engine
from extender.engine.telemetry import is_blinded
from extender.eviction.clearing import Clearing, Progress, find_victims
from extender.index.claims import State
from extender.model.pod import Pod, Rank
from extender.queues.fairness import Standing

DISABLED = "evictions are disabled"
PAUSED = "pods were evicted for it and it did not start, so no more are for now"
REHEARSED = "pods would be evicted for it, but this is a dry run"

_SOON_SECONDS = 120
_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 60, 6 * 3600
_NOTES = {
    Verdict.THROTTLED: "evictions for it wait for evictionsPerMinute",
    Verdict.REHEARSED: REHEARSED,
    Verdict.DENIED: "",
}


def make_room(engine: Engine, key: str, rank: Rank, waiting: Sequence[Pending], now: float) -> bool:
    """Say whether the waiter now has holds."""
    pods, case = [each.pod for each in waiting], engine.docket.case_of(key)
    if not engine.docket.fresh or restraint(engine, case, pods, now):
        return False
    job, court = job_of(engine, waiting), court_of(engine, now)
    with right_of_way(engine, key, pods, now):
        clearing = find_victims(engine.planner, court, job, case.progress)
    engine.effort_left -= case.progress.take_effort()
    if clearing is None:
        _note(engine, key, pods, protection_words(case.progress))
        return False
    evictions = evictions_for(engine, engine.roster.gangs.get(key), pods, clearing)
    if not evictions and not _is_worth_a_hold(clearing):
        return False
    if evictions and admit_to_evict(engine, waiting):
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
        rehearse_line(engine, key, court, clearing, now)
    return verdict is Verdict.GRANTED


def restraint(engine: Engine, case: Case, pods: Sequence[Pod], now: float) -> str:
    """Say why nothing is evicted for these pods, whoever is in their way, or return ""."""
    accounts = {engine.queues.account_of(pod) for pod in pods}
    if engine.config.evictions is EvictionMode.DISABLED:
        return DISABLED
    if now < case.paused_until:
        rehearsing = engine.config.evictions is EvictionMode.DRY_RUN
        return REHEARSED if rehearsing else PAUSED if case.strikes else "an eviction was refused"
    if now < engine.docket.throttled_until:
        return _NOTES[Verdict.THROTTLED]
    if len(accounts) > 1:
        return "nothing is evicted for a gang whose members are in different queues"
    if accounts == {None} and not any(pod.managed for pod in pods):
        return "Berth evicts nothing for a pod that has no Queue and asks nothing of it"
    if not all(has_waited(engine, pod, now) for pod in pods):
        return "its preemptionPolicy, or its preemption delay, lets nothing be evicted for it now"
    return "nothing is evicted for it while readings are lost" if is_blinded(engine, pods) else ""


def protection_words(progress: Progress) -> str:
    objections = ", ".join(sorted(progress.objections)[:3])
    return objections and f"pods in its way are protected by {objections}"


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
    engine.await_victims(plan, victims)
    for uid, hold in clearing.stand_ins.items():
        ghost = replace(hold, state=State.STANDBY)
        engine.reservations.add(uid, Reservation([ghost], now + REPLACEMENT_SECONDS))


def _note(engine: Engine, key: str, pods: Sequence[Pod], note: str) -> None:
    case = engine.docket.cases[key]
    if note and note != case.note:
        subject = min(pods, key=lambda pod: pod.rank)
        engine.outbox.append(Report(subject, "EvictionBlocked", note, series=key))
    case.note = note
