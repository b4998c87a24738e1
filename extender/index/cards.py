"""The shared cards of one node, and which sharer sits on which.

A card is known by its holder's name. It exists while that pod does, or while any claim names it or
is predicted to open it, and it takes one GPU and one pod slot however many of those there are.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from extender.index.claims import Claim, State
from extender.model.gpus import card_units
from extender.model.node import Node, Sighting
from extender.model.topology import indices_of

_UNSEEN = Sighting()


@dataclass(eq=False, slots=True)
class SharedCard:
    name: str
    """Empty while only holds that are not yet binding want it."""
    room: int
    holder: Claim | None = None
    sharers: list[Claim] = field(default_factory=list)
    """In their turns, so the first is bound if any is."""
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
    def needs_tending(self) -> bool:
        leaving = self.holder is not None and self.holder.leaving
        return leaving or self.is_lost or not self.sharers


@dataclass(slots=True)
class Seating:
    cards: list[SharedCard] = field(default_factory=list)
    seats: dict[str, list[SharedCard]] = field(default_factory=dict)
    """By the sharer's UID."""
    vacated: list[Claim] = field(default_factory=list)
    """Holders that would go, as a trial has lifted all their sharers."""


def seat(node: Node | None, claims: Sequence[Claim], lifted: Iterable[Claim]) -> Seating:
    """`claims` are in their turns. One that names no cards takes the fullest that have room."""
    memory_mib = node.kind.memory_mib if node else 0
    size, seating = card_units(memory_mib), Seating()
    named = {c.pod.name: SharedCard(c.pod.name, size, c) for c in claims if c.pod.is_holder}
    for claim in (each for each in claims if each.cards):
        for name in claim.cards:
            if name not in named:
                named[name] = SharedCard(name, size)
        cards = [named[name] for name in claim.cards]
        _sit(seating, claim, cards, memory_mib)
        for card, index in zip(cards, indices_of(claim.recorded_gpus), strict=False):
            card.recorded_gpu = 1 << index
    left = {name for claim in lifted for name in claim.cards}
    for name, card in sorted(named.items()):
        if card.holder and name in left and not card.sharers:
            seating.vacated.append(card.holder)
        else:
            card.closed = _is_closed(card, node)
            seating.cards.append(card)
    for claim in claims:
        if (share := claim.pod.demand.share) and not claim.cards:
            need = share.units(memory_mib)
            roomy = (card for card in seating.cards if card.room >= need and not card.closed)
            cards = sorted(roomy, key=lambda card: card.room)[: share.cards]
            opened = [SharedCard("", size) for _ in range(share.cards - len(cards))]
            seating.cards += opened
            _sit(seating, claim, cards + opened, memory_mib)
    return seating


def _sit(seating: Seating, claim: Claim, cards: list[SharedCard], memory_mib: int) -> None:
    share = claim.pod.demand.share
    seating.seats[claim.pod.uid] = cards
    for card in cards:
        card.sharers.append(claim)
        card.room -= share.units(memory_mib) if share else 0


def _is_closed(card: SharedCard, node: Node | None) -> bool:
    if card.holder is None or node is None:
        return card.is_lost
    seen = node.sightings.get(card.holder.pod.key, _UNSEEN).gpus
    return card.holder.leaving or bool(seen & node.unhealthy_gpus)
