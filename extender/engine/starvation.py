"""A large job that has waited too long keeps what is freed on the nodes that it has chosen."""

from collections.abc import Sequence

from extender.engine.actions import Report
from extender.engine.evictions import REPLACEMENT_SECONDS, forget_departed
from extender.engine.gangs import Pending
from extender.engine.reservations import NOWHERE, Reservation
from extender.engine.state import Engine
from extender.eviction.clearing import find_blockers
from extender.eviction.jobs import ghost_of
from extender.index.claims import State
from extender.model.pod import Pod
from extender.placement.matching import mismatch
from extender.placement.shortfall import Shortfall

_MAX_COLLECTING_SECONDS = 24 * 3600
_RETRY_SECONDS = 5
_NODES_SHOWN = 4


def collect(
    engine: Engine, key: str, waiting: Sequence[Pending], shortfall: Shortfall, now: float
) -> None:
    """A job that its queue's ceiling keeps out collects the queue's allowance, and no nodes."""
    pods, case = [each.pod for each in waiting], engine.docket.cases[key]
    if old := engine.reservations.by_key.get(key):
        if not old.starving or (old.ghosts[0].node == NOWHERE) == bool(shortfall.excess):
            return
        engine.end_reservation(key)
    elif now < case.collect_at:
        return
    if not _is_starving(engine, pods, now) or _has_rival(engine, waiting, shortfall):
        return
    found = find_blockers(engine.planner, engine.court(now), engine.job_of(waiting), case.progress)
    engine.effort_left -= case.progress.take_effort()
    if found is None:
        case.collect_at = now + _RETRY_SECONDS
        return
    ghosts = [
        engine.index.new_hold(
            ghost_of(hold.pod), NOWHERE if shortfall.excess else hold.node, State.COLLECTING
        )
        for hold in found.holds
    ]
    blockers = frozenset(loss.claims[0].pod.uid for loss in found.losses)
    present = frozenset(
        uid for hold in found.holds for uid in engine.index.ledgers[hold.node].claims
    )
    reservation = Reservation(ghosts, now + _MAX_COLLECTING_SECONDS, pods, blockers, present)
    engine.reservations.add(key, reservation)
    if pending := engine.roster.pending.get(key):
        engine.enlist(pending)
    subject = min(pods, key=lambda pod: pod.rank)
    engine.outbox.append(Report(subject, "Starving", collection_words(reservation), series=key))


def collection_words(reservation: Reservation) -> str:
    nodes = sorted({ghost.node for ghost in reservation.ghosts})
    shown = ", ".join(nodes[:_NODES_SHOWN]) + ", ..." * (len(nodes) > _NODES_SHOWN)
    where = f"on {shown}" if shown else "in its queue"
    return f"it has waited past starvationSeconds, and now collects what is freed {where}"


def tend_reservations(engine: Engine, now: float) -> None:
    """End those that have expired, or can no longer be what they were made for."""
    for by_uid in list(engine.docket.departed.values()):
        for uid, departed in list(by_uid.items()):
            if uid in engine.index.claims:
                departed.until = now + REPLACEMENT_SECONDS
            if uid in engine.reservations.by_key:
                engine.reservations.by_key[uid].until = departed.until
            if now >= departed.until:
                forget_departed(engine, departed.pod)
    for key, reservation in list(engine.reservations.by_key.items()):
        expired = now >= reservation.until
        futile = reservation.starving and (expired or _is_overtaken(engine, reservation))
        if futile and (case := engine.docket.cases.get(key)):
            case.collect_at = now + engine.config.starvation_seconds
        if futile or expired or not _still_applies(engine, key, reservation):
            engine.end_reservation(key)


def _is_starving(engine: Engine, pods: Sequence[Pod], now: float) -> bool:
    large = len(pods) > 1 or pods[0].demand.gpus > 1
    waited = engine.unix_time(now) - max(pod.since for pod in pods)
    known = all(pod.since for pod in pods)
    return large and known and waited >= engine.config.starvation_seconds


def _has_rival(engine: Engine, waiting: Sequence[Pending], shortfall: Shortfall) -> bool:
    """Two jobs that each had a part of the same pool might both wait for ever."""
    others = engine.reservations.collecting.values()
    if excess := shortfall.excess:
        below = set(excess.account.subtree())
        return any(engine.queues.account_of(each.starving[0]) in below for each in others)
    nodes = {ghost.node for each in others for ghost in each.ghosts} & engine.index.nodes.keys()
    demands = {each.pod.demand for each in waiting}
    wishes = {each.constraints for each in [each for each in demands if each.gpus] or demands}
    return any(not mismatch(each, engine.index.nodes[node]) for each in wishes for node in nodes)


def _still_applies(engine: Engine, key: str, reservation: Reservation) -> bool:
    nodes, pending = engine.index.nodes, engine.roster.pending
    for ghost in reservation.ghosts:
        node = nodes.get(ghost.node)
        if ghost.node != NOWHERE and (node is None or mismatch(ghost.pod.demand.constraints, node)):
            return False
    if not reservation.starving:
        return True
    pods = [pending[pod.uid].pod for pod in reservation.starving if pod.uid in pending]
    able = [pod for pod in pods if not (pod.lacks_more_than_room or engine.queues.bar(pod))]
    return key in engine.backlog and len(able) == len(reservation.starving)


def _is_overtaken(engine: Engine, reservation: Reservation) -> bool:
    """A pod that outranks the job has taken collected room, for nobody knows how long."""
    ledgers = (engine.index.ledgers[ghost.node] for ghost in reservation.ghosts)
    return any(
        claim.state is State.BOUND
        and claim.pod.demand.gpus
        and uid not in reservation.present
        and not claim.pod.tenure.deadline_seconds
        for ledger in set(ledgers)
        for uid, claim in ledger.claims.items()
    )
