"""The shared cards of one node, and which sharer sits on which.

A card is known by its holder's name. It exists while that pod does, or while any claim names it,
and it takes one GPU and one pod slot however many of those there are.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256

from extender.index.claims import Claim, State
from extender.model.gpus import HOLDER_PREFIX, card_units
from extender.model.node import Node, Sighting
from extender.model.topology import indices_of

_UNSEEN = Sighting()


@dataclass(eq=False, slots=True)
class SharedCard:
    name: str
    room: int
    holder: Claim | None = None
    sharers: list[Claim] = field(default_factory=list)
    """In their turns, so the first is bound if any is."""
    marks: int = 0
    """See `Qos.mark`."""
    gpu: int = 0
    """Its device as a mask, observed or predicted."""
    recorded_gpu: int = 0
    closed: bool = False
    """It takes no new sharers."""

    @property
    def is_lost(self) -> bool:
        """Pods run on it, and yet kubelet may hand it to another."""
        return self.holder is None and self.sharers[0].state is State.BOUND

    @property
    def is_idle(self) -> bool:
        """Room that is kept for a pod with no plan does not keep a holder."""
        return self.holder is not None and all(
            each.state > State.CLEARING for each in self.sharers[:1]
        )

    @property
    def needs_tending(self) -> bool:
        leaving = self.holder is not None and self.holder.leaving
        return leaving or self.is_lost or self.is_idle


@dataclass(slots=True)
class Seating:
    cards: list[SharedCard] = field(default_factory=list)
    seats: dict[str, list[SharedCard]] = field(default_factory=dict)
    """By the sharer's UID."""
    vacated: list[Claim] = field(default_factory=list)
    """Holders that would go, as a trial has lifted all their sharers."""


def seat(node: Node | None, claims: Sequence[Claim], lifted: Iterable[Claim]) -> Seating:
    """`claims` are in their turns."""
    memory_mib = node.kind.memory_mib if node else 0
    size, seating = card_units(memory_mib), Seating()
    named = {c.pod.name: SharedCard(c.pod.name, size, c) for c in claims if c.pod.is_holder}
    for claim in (each for each in claims if each.cards):
        demand, recorded = claim.pod.demand, claim.recorded_gpus
        cards = seating.seats[claim.pod.uid] = []
        for name in _names_of(claim, named, node) if claim.pod.gpu_uuids else claim.cards:
            card = named[name] = named.get(name) or SharedCard(name, size)
            card.sharers.append(claim)
            card.marks |= demand.qos.mark
            card.room -= demand.share.units(memory_mib) if demand.share else 0
            if recorded:
                card.recorded_gpu = recorded & -recorded
                recorded ^= card.recorded_gpu
            cards.append(card)
    left = {name for claim in lifted for name in claim.cards}
    for name, card in sorted(named.items()):
        if card.holder and name in left and not card.sharers:
            seating.vacated.append(card.holder)
        else:
            card.closed = _is_closed(card, node)
            seating.cards.append(card)
    return seating


def choose_cards(open_cards: list[SharedCard], need: int, cards: int, seed: str) -> tuple[str, ...]:
    """Name the fullest cards that have room, and then new ones."""
    roomy = sorted((card for card in open_cards if card.room >= need), key=lambda card: card.room)
    digests = (sha256(f"{seed} {n}".encode()).hexdigest() for n in range(len(roomy), cards))
    return (*(card.name for card in roomy[:cards]), *(HOLDER_PREFIX + d[:16] for d in digests))


def _names_of(claim: Claim, named: dict[str, SharedCard], node: Node | None) -> list[str]:
    """After a reboot, kubelet may give a holder another card. The sharer's own then has none."""
    names = list(claim.cards)
    for at, (name, uuid) in enumerate(zip(claim.cards, claim.pod.gpu_uuids, strict=False)):
        if node and name in named and (holder := named[name].holder):
            seen = indices_of(node.sightings.get(holder.pod.key, _UNSEEN).gpus)
            if seen and node.cards[seen[0]].uuid != uuid:
                names[at] = f"{name} on {uuid}"
    return names


def _is_closed(card: SharedCard, node: Node | None) -> bool:
    if card.holder is None or node is None:
        return card.is_lost
    seen = node.sightings.get(card.holder.pod.key, _UNSEEN).gpus
    return card.holder.leaving or bool(seen & node.unhealthy_gpus)
