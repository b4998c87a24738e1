"""Compare what the agent sees with what was predicted and promised. The ledger has taken it in."""

from collections.abc import Iterator

from msgspec.structs import replace

from extender.engine.actions import Correct, Report
from extender.engine.state import Engine
from extender.index.admission import zones_of
from extender.index.claims import Claim, State
from extender.index.ledger import Ledger
from extender.model.node import Node, Sighting
from extender.model.pod import Need, Pod
from extender.model.topology import indices_of, words_for

_AWAITED = "awaited"


def note_node(engine: Engine, old: Node | None, node: Node) -> None:
    if node.sightings or node.memory_used_mib:
        engine.sightings.due.setdefault(node.name, 0)
    before = {card.uuid: card for card in old.cards} if old else {}
    for index, card in enumerate(node.cards):
        was = before.get(card.uuid, card._replace(fault=""))
        if (card.fault and card.fault != was.fault) or was.offered > card.offered:
            message = f"GPU {index} ({card.uuid}) is not used: {card.trouble}"
            engine.outbox.append(Report(node, "UnhealthyGpu", message, series=card.uuid))


def note_binding(engine: Engine, pod: Pod, now: float, *, predicted: bool) -> None:
    """What is known under the pod's name already may be of an earlier pod, so that can wait."""
    node = engine.index.nodes.get(pod.node)
    if node and node.cards and predicted:
        engine.sightings.told.setdefault(pod.uid, set()).add(_AWAITED)
    if node and pod.key in node.sightings:
        engine.sightings.due[node.name] = now + engine.config.grace_seconds


def check_sightings(engine: Engine, now: float) -> None:
    due, books = engine.sightings.due, engine.queues.books
    for name in [name for name, at in due.items() if at <= now]:
        del due[name]
        if node := engine.index.nodes.get(name):
            ledger = engine.index.ledgers[name]
            for claim in list(ledger.claims.values()):
                if claim.state is State.BOUND and claim.outdated:
                    engine.index.put(replace(claim, outdated=None))
                    engine.review_node(name)
                if claim.state is State.BOUND and not claim.leaving and books.is_ours(claim.pod):
                    _check(engine, ledger, node, claim)


def overrun_of(node: Node, pod: Pod) -> str:
    """Say by how much a sharer exceeds its memory, if it does."""
    share, size = pod.demand.share, node.kind.memory_mib
    used = node.memory_used_mib.get(pod.uid, 0)
    if not (share and size and used > (allowed := share.mebibytes_of(size))):
        return ""
    return (
        f"it uses {used} MiB or more of a GPU, and its share is {allowed} MiB; shares are advisory"
    )


def _check(engine: Engine, ledger: Ledger, node: Node, claim: Claim) -> None:
    pod, seen = claim.pod, node.sightings.get(claim.pod.key)
    if seen and seen.gpus.bit_count() != pod.demand.gpus:
        seen = None
    if not (seen or pod.demand.share):
        return
    told = engine.sightings.told.setdefault(pod.uid, set())
    if seen and seen.gpus and claim.recorded_gpus:
        _score(engine, claim, seen.gpus, told)
    for reason, message in _grievances(ledger, node, claim, seen):
        if reason not in told:
            told.add(reason)
            engine.outbox.append(Report(pod, reason, message, series=pod.uid))


def _score(engine: Engine, claim: Claim, gpus: int, told: set[str]) -> None:
    got, expected = words_for(gpus), words_for(claim.recorded_gpus)
    if gpus != claim.recorded_gpus and got not in told:
        told.add(got)
        engine.sightings.misses += 1
        message = f"kubelet gave it GPU {got}, and not {expected} as predicted"
        engine.outbox.append(Report(claim.pod, "GpusCorrected", message, normal=True))
        engine.outbox.append(Correct(claim.pod, gpus))
    elif _AWAITED in told:
        engine.sightings.hits += 1
    told.discard(_AWAITED)


def _grievances(
    ledger: Ledger, node: Node, claim: Claim, seen: Sighting | None
) -> Iterator[tuple[str, str]]:
    pod, gpus = claim.pod, ledger.devices_of(claim.pod.uid)
    if seen and ledger.wiring and ledger.lacks_links(claim):
        message = f"NVLink is required, but kubelet gave it GPUs {words_for(gpus)}"
        yield "LinksNotDelivered", f"{message}, which are not connected"
    if seen and node.zones and pod.demand.numa is Need.REQUIRED:
        span = zones_of(node.zones, seen.gpus, seen.pinned).bit_count()
        if span > 1:
            yield "NumaNotDelivered", f"one NUMA zone is required, but kubelet gave it {span}"
    if bad := gpus & node.unhealthy_gpus:
        cause = node.cards[indices_of(bad)[0]].trouble
        yield "UnhealthyGpu", f"it has GPU {words_for(bad)}, which is unhealthy: {cause}"
    if overrun := overrun_of(node, pod):
        yield "ShareExceeded", overrun
