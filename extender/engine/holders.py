"""End the holders of idle cards, and evict the sharers of a lost one."""

from collections.abc import Container

from msgspec.structs import replace

from extender.engine.actions import Release, Report, Seat
from extender.engine.evictions import Verdict, evict
from extender.engine.notices import eviction
from extender.engine.state import Engine
from extender.index.cards import SharedCard
from extender.index.claims import Claim, State
from extender.model.pod import Phase, Pod

_RETRY_SECONDS = 5
_PAUSE_SECONDS = 30


def seats_of(engine: Engine, claim: Claim) -> list[Seat]:
    """Return them in the order of their devices."""
    ledger, seats = engine.index.ledgers[claim.node], []
    for card in ledger.seating.seats.get(claim.pod.uid, ()):
        node, index, uuid = ledger.node, card.gpu.bit_length() - 1, ""
        seen = node.sightings.get(card.holder.pod.key) if node and card.holder else None
        if node and seen and seen.gpus == card.gpu != 0:
            uuid = node.cards[index].uuid
        device = node.device_prefix + uuid if node else uuid
        seats.append(Seat(index, card.name, uuid, device, ledger.kind.memory_mib, not card.closed))
    return sorted(seats)


def release_idle(engine: Engine, node: str, names: Container[str], now: float) -> set[str]:
    """End those of these holders that nobody sits with. Returns the UIDs of the idle ones."""
    ledger = engine.index.ledgers.get(node)
    cards = ledger.seating.cards if ledger and engine.synced else []
    idle = [each.holder for each in cards if each.name in names and each.holder and each.is_idle]
    for holder in idle:
        if not holder.leaving:
            engine.index.put(replace(holder, leaving=True))
            _ask_for_release(engine, holder.pod, now)
    return {holder.pod.uid for holder in idle}


def mute(engine: Engine, name: str, now: float) -> None:
    """No holder's device was reported in time. Keep sharers off until the node speaks again."""
    if (node := engine.index.nodes.get(name)) and node.can_share:
        engine.muted[name] = now + engine.config.memory_seconds
        engine.index.put_node(replace(node, can_share=False))
        engine.review_node(name)


def tend_holders(engine: Engine, now: float) -> None:
    index = engine.index
    # Another Berth, or this one before a restart, may be about to bind a young holder's sharer.
    born_by = engine.unix_time(now) - engine.config.holder_seconds
    for node in sorted(index.untended):
        cards = index.ledgers[node].seating.cards
        old = {card.name for card in cards if card.holder and card.holder.pod.since <= born_by}
        release_idle(engine, node, old, now)
        for card in cards:
            if card.is_lost or (card.holder and card.holder.pod.terminating):
                _evict_sharers(engine, card, now)
    for uid, at in list(engine.releases.items()):
        if at <= now and not _is_awaited(engine, engine.roster.pods[uid]):
            _ask_for_release(engine, engine.roster.pods[uid], now)
    for name in [name for name, until in engine.muted.items() if until <= now]:
        del engine.muted[name]
        index.put_node(replace(index.nodes[name], can_share=True))
        engine.review_node(name)


def _ask_for_release(engine: Engine, holder: Pod, now: float) -> None:
    engine.releases[holder.uid] = now + _RETRY_SECONDS
    engine.outbox.append(Release(holder))


def _is_awaited(engine: Engine, holder: Pod) -> bool:
    """A holder that failed stays until the binds that wait for it have found that out."""
    ledger = engine.index.ledgers.get(holder.node)
    holds = ledger.holds.values() if ledger and holder.phase is not Phase.ACTIVE else ()
    return any(holder.name in hold.cards for hold in holds if hold.state is State.BINDING)


def _evict_sharers(engine: Engine, card: SharedCard, now: float) -> None:
    why = f"{card.name} no longer holds its GPU, so kubelet may give that to another pod"
    guards, unix_time = engine.docket.guards, engine.unix_time(now)
    for claim in card.sharers if engine.docket.fresh else ():
        pod = claim.pod
        staying = claim.state is State.BOUND and not engine.index.claims[pod.uid].leaving
        if not staying or guards.refused.get(pod.uid, 0) > unix_time:
            continue
        verdict = evict(engine, [eviction(pod, "HolderLost", why)], now, together=False)
        if verdict in (Verdict.DENIED, Verdict.REHEARSED):
            guards.refused[pod.uid] = unix_time + _PAUSE_SECONDS
        if verdict is Verdict.DENIED:
            engine.outbox.append(Report(pod, "HolderLost", f"not evicted, but {why}", pod.uid))
