"""Holders for a snapshot, which has no kubelet to run them and may have been written by hand."""

from msgspec.structs import replace

from app.dialects.fractions import read_share
from app.dialects.objects import PodObject
from extender.engine import events
from extender.engine.state import Engine
from extender.index.claims import State
from extender.model.gpus import HOLDER_PREFIX
from extender.model.pod import HOLDER, Phase, Pod
from extender.model.topology import indices_of


def seat_by_hand(engine: Engine, source: PodObject, pod: Pod) -> Pod:
    """Give cards to a bound pod of Berth's that asks for a share and records no holders."""
    unrecorded = pod.node and pod.phase is Phase.ACTIVE and not pod.demand.has_gpus
    share = read_share(source, [], has_gpus=False) if unrecorded else None
    if share is None or pod.node not in engine.index.nodes:
        return pod
    pod_with_share = replace(pod, demand=replace(pod.demand, share=share), managed=True)
    if not engine.queues.books.is_ours(pod_with_share):
        return pod
    if pod.recorded_gpus.bit_count() == share.cards:
        names = [f"{HOLDER_PREFIX}{pod.node}-{index}" for index in indices_of(pod.recorded_gpus)]
    else:
        names = list(engine.index.new_hold(pod_with_share, pod.node, State.PLANNED).cards)
    return replace(pod_with_share, holders=tuple(names))


def add_holders(engine: Engine, pod: Pod, namespace: str, now: float) -> None:
    """Make up those that a sharer names and its node lacks. Call this before putting the sharer."""
    ledger = engine.index.ledgers.get(pod.node)
    present = {card.name for card in ledger.seating.cards if card.holder} if ledger else set()
    for name in pod.holders if pod.phase is Phase.ACTIVE else ():
        if name not in present:
            holder = Pod(name, namespace, name, HOLDER, node=pod.node, is_holder=True)
            events.put_pod(engine, holder, now)
