"""Who has each GPU of a node, and which GPUs NVLink joins."""

from functools import lru_cache
from typing import NamedTuple

from extender.index.claims import Claim, State
from extender.index.ledger import Ledger
from extender.kernels.links import NVLINK_SCORE
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.topology import Topology, indices_of

MAX_CARDS = 64
"""A node that offers more, as replicas, has only so many drawn."""


class Tenant(NamedTuple):
    pod: Pod
    portion: float
    held: bool


class CardView(NamedTuple):
    tenants: list[Tenant]
    shared: bool
    trouble: str


def cards_of(node: Node, ledger: Ledger) -> list[CardView]:
    number = min(len(node.cards) or node.gpus, MAX_CARDS)
    tenants: list[list[Tenant]] = [[] for _ in range(number)]
    for uid, claim in ledger.claims.items():
        if claim.pod.demand.has_gpus and not claim.pod.is_holder:
            for gpu in (each for each in indices_of(ledger.devices_of(uid)) if each < number):
                tenants[gpu].append(_tenant(claim, node))
    shared = sum(card.gpu for card in ledger.seating.cards)
    return [
        CardView(own, bool(shared >> gpu & 1), node.cards[gpu].trouble if node.cards else "")
        for gpu, own in enumerate(tenants)
    ]


def counted_devices(ledger: Ledger) -> list[tuple[Tenant, str, int]]:
    """Return the slices and claimed GPUs, which have no place on a card that Berth knows of."""
    return [
        (Tenant(claim.pod, 1, claim.state is not State.BOUND), each.resource, each.number)
        for claim in ledger.claims.values()
        for each in claim.pod.demand.devices
    ]


@lru_cache(maxsize=256)
def link_groups(topology: Topology) -> list[list[int]]:
    """Return the connected sets of two or more. Do not change the result."""
    unseen, groups = list(range(topology.gpus)), []
    while unseen:
        group = [unseen.pop(0)]
        for gpu in group:
            group += [each for each in unseen if topology.pair_scores[gpu][each] >= NVLINK_SCORE]
            unseen = [each for each in unseen if each not in group]
        groups += [sorted(group)] * (len(group) > 1)
    return groups


def _tenant(claim: Claim, node: Node) -> Tenant:
    share = claim.pod.demand.share
    portion = share.portion(node.kind.memory_mib) if share else 1
    return Tenant(claim.pod, portion, claim.state is not State.BOUND)
