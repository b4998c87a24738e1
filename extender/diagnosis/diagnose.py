"""The one answer for a pod: the thing that blocks it, or why it is where it is."""

from collections.abc import Callable, Sequence

from extender.diagnosis import impediments
from extender.diagnosis.findings import THOROUGH, Change, Depth, Diagnosis, Remedy, Stand, waiting
from extender.diagnosis.funnel import Funnel
from extender.diagnosis.line import is_ours
from extender.diagnosis.placed import why_there
from extender.diagnosis.prospects import Room, Unit, seek_room, spots_of
from extender.diagnosis.remedies import remedies
from extender.diagnosis.shortage import shortage_of
from extender.diagnosis.words import counted, listed
from extender.engine.gangs import Door, Gang, Pending
from extender.engine.journal import Deed, Entry
from extender.engine.lineup import unknown_level
from extender.engine.rights import right_of_way
from extender.engine.starvation import collection_words
from extender.engine.state import Engine
from extender.engine.waiters import attempt_gang
from extender.eviction.jobs import Job
from extender.index.claims import Claim, State
from extender.model.pod import Phase, Pod, RefusedBy
from extender.model.refusal import Obstacle, Refusal
from extender.model.topology import words_for
from extender.placement.cohorts import Company
from extender.placement.shortfall import Shortfall

CompanyOf = Callable[[Sequence[Pod]], Company]


def diagnose(engine: Engine, pod: Pod, now: float, depth: Depth = THOROUGH) -> Diagnosis:
    entry, claim = engine.journal.evictions.get(pod.uid), engine.index.claims.get(pod.uid)
    if entry and entry.deed is Deed.EVICTED:
        return evicted(entry)
    if pod.phase is not Phase.ACTIVE:
        return Diagnosis(Stand.FINISHED, f"{pod.phase.name.lower()} on node {pod.node}")
    if claim and claim.state is State.BOUND:
        return Diagnosis(Stand.PLACED, placed_words(engine, claim), spots=spots_of(engine, [pod]))
    pending = engine.roster.pending.get(pod.uid) or Pending(pod, ours=True)
    gang = engine.roster.unstarted_gang_of(pod) if pod.uid in engine.roster.pending else None
    members = list(gang.pending.values()) if gang else [pending]
    found = impediments.of_the_pod(pending) or impediments.of_kube_scheduler(
        members, everywhere=True
    )
    if found is None and claim:
        found = _holding(engine, claim, members)
    ours = is_ours(engine, pending)
    if found is None and not ours and pod.refused_by is RefusedBy.NOBODY:
        found = impediments.of_another_scheduler(engine, pending)
    found = found or _unheld(engine, pending, gang, members, now, depth, ours=ours)
    if not ours and pod.refused_by is not RefusedBy.NOBODY:
        found.notes.append(f"it names the scheduler {pod.scheduler}, which has not asked Berth")
    return found


def evicted(entry: Entry) -> Diagnosis:
    return Diagnosis(Stand.EVICTED, f"evicted from {entry.node} ({entry.reason}): {entry.message}")


def placed_words(engine: Engine, claim: Claim, *, recorded_only: bool = False) -> str:
    gpus = engine.index.devices_of(claim)
    why = why_there(engine, claim.pod, claim.node, recorded_only=recorded_only)
    where = f"on {claim.node}" + f", GPU{'s' * (gpus.bit_count() > 1)} {words_for(gpus)}" * bool(
        gpus
    )
    return ": ".join(filter(None, (where, why)))


def attempt(
    engine: Engine, pending: Pending, gang: Gang | None, company_of: CompanyOf, now: float
) -> tuple[Unit, Shortfall | None] | Obstacle:
    """Choose who would start with the pod, and try them as the background pass does."""
    tried: list[tuple[Unit, Shortfall | None]] = []

    def place(members: list[Pending]) -> Shortfall | None:
        job = Job(
            [(each.pod, each.shape) for each in members], company_of([m.pod for m in members])
        )
        with engine.index.trial() as trial:
            shortfall = engine.planner.place(job.members, job.company, trial)
        tried.append((Unit(gang.key if gang else pending.pod.uid, job, gang), shortfall))
        return shortfall

    if gang:
        obstacle = attempt_gang(engine, gang, now, place)
        return obstacle if obstacle and not tried else tried[0 if obstacle else -1]
    pod = pending.pod
    obstacle = pod.gang.awaits or unknown_level(engine, pod.gang.localities) if pod.gang else None
    if obstacle := obstacle or engine.backed_off(pod.uid, now):
        return obstacle
    place([pending])
    return tried[0]


def short_of_room(
    engine: Engine, unit: Unit, shortfall: Shortfall, room: Room, now: float, depth: Depth
) -> Diagnosis:
    job = unit.job
    funnel = Funnel(engine, job.example(shortfall.shape), shortfall.shape, job.company)
    cause, sentence, stages = shortage_of(engine, job, shortfall, funnel, now)
    found = Diagnosis(Stand.WAITING, sentence, cause, stages, victims=room.victims)
    if room.is_made and room.victims:
        keys = tuple(each.pod.key for each in room.victims)
        words = f"wait for its turn: Berth may evict {listed(keys)} for it"
        found.remedies = [Remedy((Change("wait", words, keys),))]
        depth = depth._replace(remedies=depth.remedies - 1)
    found.remedies = [*found.remedies, *remedies(engine, job, shortfall, funnel, now, depth)]
    found.notes += [room.hindrance] * bool(room.hindrance)
    return found


def _holding(engine: Engine, claim: Claim, members: list[Pending]) -> Diagnosis:
    plan = engine.plans.by_member.get(claim.pod.uid)
    spots = spots_of(engine, [each.pod for each in members])
    if plan and plan.victims:
        keys = tuple(sorted(engine.roster.pods[uid].key for uid in plan.victims))
        words = f"has its room on {claim.node}, which {counted(len(keys), 'pod')} must first leave"
        found = waiting(
            Refusal.VICTIMS_LEAVING,
            words,
            Change("wait", f"wait for {listed(keys)} to leave", keys),
        )
        found.spots = spots
        return found
    absent = [each for each in members if plan and each.pod.uid not in plan.arrived]
    if refused := impediments.of_kube_scheduler(absent, everywhere=False):
        return refused
    words = (
        f"is being bound {placed_words(engine, claim, recorded_only=True).replace('on', 'to', 1)}"
    )
    if plan:
        gathered = f"; {len(plan.arrived)} of {len(plan.members)} pods have reached /bind"
        words = f"has its room on {claim.node}" + (gathered if len(plan.members) > 1 else "")
    return Diagnosis(Stand.STARTING, words, spots=spots)


def _unheld(
    engine: Engine,
    pending: Pending,
    gang: Gang | None,
    members: list[Pending],
    now: float,
    depth: Depth,
    *,
    ours: bool,
) -> Diagnosis:
    key = gang.key if gang else pending.pod.uid
    with right_of_way(engine, key, [each.pod for each in members], now):
        outcome = attempt(engine, pending, gang, engine.company_of, now)
        refused = impediments.of_kube_scheduler(members, everywhere=False)
        if isinstance(outcome, Obstacle):
            repeats = refused if outcome.refusal is Refusal.BACKED_OFF else None
            return repeats or impediments.of_obstacle(
                engine, engine.roster, key, gang, outcome, now
            )
        unit, shortfall = outcome
        if shortfall is None:
            return refused or _fitting(engine, unit, pending)
        hopeless = any(pod.lacks_more_than_room for pod in unit.job.pods)
        looks = depth.effort and ours and not hopeless
        room = seek_room(engine, unit, now, depth.effort) if looks else Room()
        found = short_of_room(engine, unit, shortfall, room, now, depth)
    if refused and found.cause is Refusal.PLANNED_ELSEWHERE:
        refused.funnel = found.funnel
        return refused
    if pending.door is Door.SHUT:
        found.notes.append("it is held at its queue's scheduling gate, unseen by autoscalers")
    if collection := engine.reservations.collecting.get(key):
        found.notes.append(collection_words(collection))
    return found


def _fitting(engine: Engine, unit: Unit, pending: Pending) -> Diagnosis:
    job = unit.job
    stages = Funnel(engine, job.pods[0], job.members[0][1], job.company).stages()
    with engine.index.trial() as trial:
        engine.planner.place(job.members, job.company, trial)
        spots = spots_of(engine, job.pods)
    nodes = listed(sorted({each.node for each in spots}))
    turn = (
        "its gate is about to open"
        if pending.door is not Door.OPEN
        else "kube-scheduler has yet to bring it"
    )
    return Diagnosis(Stand.STARTING, f"fits on {nodes} now; {turn}", funnel=stages, spots=spots)
