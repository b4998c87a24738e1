"""Watch over the gangs that lack members: say what they lack, and end those that stay broken."""

from extender.engine.actions import Report
from extender.engine.evictions import evict
from extender.engine.gangs import Gang
from extender.engine.lineup import unknown_level
from extender.engine.notices import STALE, eviction, recovery_words, stale_words
from extender.engine.state import Engine, Vigil
from extender.engine.telemetry import is_blinded
from extender.engine.waiters import gang_obstacle
from extender.index.claims import State
from extender.model.pod import Pod, all_batch
from extender.model.refusal import Refusal
from extender.model.tenure import Recovery

_NOTICE_GAP_SECONDS = 5
_NOTICE_LIFE_SECONDS = 1800
"""The API server drops an Event after an hour."""
_EVICTION_RETRY_SECONDS = 5


def keep_vigils(engine: Engine, now: float, *, fresh: bool) -> None:
    broken = []
    for key, vigil in engine.vigils.items():
        gang = engine.roster.gangs[key]
        if key not in engine.backlog:
            vigil.notice_at = None
        elif vigil.notice_at is None:
            # Most gangs are complete and placed before this is over.
            vigil.notice_at = now + engine.config.grace_seconds
        elif now >= vigil.notice_at:
            _give_notice(engine, gang, vigil, now)
        if fresh and _is_broken(engine, gang):
            broken.append(gang)
        else:
            vigil.short_since, vigil.evict_at = None, 0
    _end_overdue(engine, broken, now)


def _give_notice(engine: Engine, gang: Gang, vigil: Vigil, now: float) -> None:
    """One Event, on the first member, stands for the gang. It is rewritten as things change."""
    vigil.notice_at = now + _NOTICE_GAP_SECONDS
    obstacle = gang_obstacle(engine, gang)
    if not gang.pending or obstacle.refusal is Refusal.GANG_QUEUED:
        return
    subject = min((each.pod for each in gang.pending.values()), key=lambda pod: pod.rank)
    message = f"{gang.name}: {obstacle.full_text}"
    if vigil.notice != subject.uid + message or now >= vigil.noticed_at + _NOTICE_LIFE_SECONDS:
        vigil.notice, vigil.noticed_at = subject.uid + message, now
        engine.outbox.append(Report(subject, "GangWaiting", message, series=gang.key))


def _is_broken(engine: Engine, gang: Gang) -> bool:
    """It runs below a minimum that its running members started under, and is not just finishing.

    A newcomer that claims a larger size, a level that is mistyped, or an outage of telemetry costs
    the others nothing. Nor does a service pay for being in a gang with batch work.
    """
    if not (gang.running and gang.forming) or gang.awaits or unknown_level(engine, gang.localities):
        return False
    if gang.has_had_batch and not all_batch(gang.running.values()):
        return False
    if is_blinded(engine, (each.pod for each in gang.pending.values())):
        return False
    return not gang.finishing and all(
        each.terms in each.agreed for each in gang.tree() if each.running
    )


def _grace_seconds(engine: Engine, gang: Gang) -> float:
    own = (pod.gang.grace_seconds for pod in gang.running.values() if pod.gang)
    return max(engine.config.gang_grace_seconds if each is None else each for each in own)


def _end_overdue(engine: Engine, broken: list[Gang], now: float) -> None:
    """Evict the last in rank first, and give those that its room may complete another grace.

    Two gangs that block each other would otherwise both start over, again and again. A gang with
    a pod that might not come back is only offered to the search for victims.
    """
    guards, stale = engine.docket.guards, dict[str, float]()
    for gang in sorted(broken, key=lambda gang: gang.rank, reverse=True):
        vigil, grace = engine.vigils[gang.key], _grace_seconds(engine, gang)
        if now < _deadline(engine, vigil, grace, now) or _may_yet_complete(engine, gang):
            continue
        victims = _victims(engine, gang)
        if any(pod.tenure.if_evicted.recovery is not Recovery.REPLACED for pod in victims):
            stale |= dict.fromkeys((pod.uid for pod in victims), grace)
            if victims[0].uid not in guards.stale:
                _report_kept(engine, gang, victims, grace)
            continue
        if victims and not vigil.evict_at:
            for other in broken:
                if other is not gang and _lacks_only_room(engine, other):
                    engine.vigils[other.key].short_since = now
        vigil.evict_at = now + _EVICTION_RETRY_SECONDS
        message = f"{stale_words(gang.name, grace)}: {gang_obstacle(engine, gang).full_text}"
        if victims:
            evict(engine, [eviction(pod, STALE, message) for pod in victims], now, together=False)
    engine.stirred |= stale != guards.stale
    guards.stale = stale


def _report_kept(engine: Engine, gang: Gang, members: list[Pod], grace: float) -> None:
    pod = max(members, key=lambda each: each.tenure.if_evicted.recovery)
    message = f"{stale_words(gang.name, grace)}; this pod is evicted only if another job can then"
    message += f" start, since {recovery_words(pod)}"
    engine.outbox.append(Report(pod, "GangNotEvicted", message, series=gang.key))


def _deadline(engine: Engine, vigil: Vigil, grace: float, now: float) -> float:
    """The grace runs from when a terminating member is gone, or should have been."""
    leaving = {uid: each for uid, each in vigil.leaving.items() if uid in engine.roster.pods}
    if vigil.short_since is None or (leaving != vigil.leaving and not vigil.evict_at):
        vigil.short_since, vigil.leaving = now, leaving
    return vigil.evict_at or vigil.short_since + grace + max(leaving.values(), default=0)


def _lacks_only_room(engine: Engine, gang: Gang) -> bool:
    last = engine.backlog.obstacles.get(gang.key)
    unharmed = not engine.vigils[gang.key].evict_at
    return unharmed and last is not None and last.refusal is Refusal.GANG_DOES_NOT_FIT


def _may_yet_complete(engine: Engine, gang: Gang) -> bool:
    """Holds get one chance. Once the gang has been backed off, only a write under way counts."""
    holds = engine.index.holds
    states = {holds[uid].state for uid in gang.pending if uid in holds}
    return State.BINDING in states or (bool(states) and gang.key not in engine.backlog.backoffs)


def _victims(engine: Engine, gang: Gang) -> list[Pod]:
    """A scheduler is Berth's if it is configured, or if Berth bound one of these pods for it."""
    members = gang.running.values()
    schedulers = {pod.scheduler for pod in members if pod.recorded_gpus}
    schedulers |= engine.config.scheduler_names
    doomed = engine.docket.guards.doomed
    return [pod for pod in members if pod.scheduler in schedulers and pod.uid not in doomed]
