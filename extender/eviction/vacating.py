"""Make room on one node for one more pod of a shape."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from extender.eviction.law import Law
from extender.eviction.losses import Ground, Harm, Loss, Part, Toll
from extender.index.claims import Claim, State
from extender.index.ledger import Ledger
from extender.model.pod import Demand, Need, Pod
from extender.model.resources import GPU, MILLI
from extender.placement.cohorts import Shape
from extender.placement.planner import Planner

_CARDS_TRIED = 8

Order = Callable[[Loss], tuple[bool, Harm]]
"""A sort key. False marks the losses to begin with."""


def least_work(loss: Loss) -> tuple[bool, Harm]:
    return False, loss.harm


def least_work_per_gpu(loss: Loss) -> tuple[bool, Harm]:
    milli = loss.claims[0].pod.demand.milli or MILLI
    return False, loss.harm._replace(work=loss.harm.work * MILLI / milli)


def largest_first(loss: Loss) -> tuple[bool, Harm]:
    return False, loss.harm._replace(priority=0, part=Part.EXTRA, work=-loss.milli)


def card_by_card(names: Sequence[str], loss: Loss) -> tuple[bool, Harm]:
    """Halves of two cards free neither, and may be all that their queue has to give."""
    places = (names.index(name) for each in loss.claims for name in each.cards if name in names)
    place = min(places, default=None)
    return place is None, loss.harm._replace(ground=Ground.LEAVING, standing=place or 0)


def orders_for(ledger: Ledger, demand: Demand) -> Sequence[Order]:
    """Small pods may each cost less than a large one but more in all, or stand in its way."""
    sizes = {(each.pod.demand.milli, bool(each.pod.gang)) for each in ledger.claims.values()}
    orders: list[Order] = [least_work]
    if len(sizes) > 1:
        orders += (least_work_per_gpu, largest_first)
    cards = [card for card in ledger.seating.cards if card.holder]
    if len(cards) > 1 and demand.has_gpus:
        names = [card.name for card in sorted(cards, key=lambda card: -card.room)]
        firsts = range(min(len(names), _CARDS_TRIED))
        orders += [partial(card_by_card, names[at:] + names[:at]) for at in firsts]
    return orders


class Vacating:
    def __init__(self, planner: Planner, ledger: Ledger, node: str, pod: Pod) -> None:
        self._planner = planner
        self._ledger = ledger
        self._node = node
        self._pod, self._demand = pod, (demand := pod.demand)
        node_now = ledger.node
        unhealthy = bool(node_now and node_now.unhealthy_gpus) or ledger.unsafe
        picky = unhealthy or bool(node_now and node_now.has_replicas)
        self._minds_devices = (
            demand.needs_links or bool(demand.share) or (picky and demand.has_gpus)
        )
        zones = node_now.zones if node_now else None
        self._minds_zones = bool(zones and (zones.is_strict or demand.numa is Need.REQUIRED))
        self._goal = self._places() + 1

    def run(self, law: Law, toll: Toll, order: Order, *, moving: bool) -> bool:
        """Take losses until one more fits, then spare what can be. Moves are the last resort."""
        first = len(toll.losses)
        for ruling in (law.eviction_of, law.move_of)[: 1 + moving]:
            bound = [each for each in self._ledger.claims.values() if each.state is State.BOUND]
            options = [
                (loss, each) for each in bound if self._helps(each) and (loss := ruling(each, toll))
            ]
            options.sort(key=lambda option: (order(option[0]), option[1].pod.uid))
            for _, claim in options:
                # Each loss changes what its queue, its gang and its budget can still give.
                present = claim.pod.uid in self._ledger.claims and self._helps(claim)
                if present and (loss := ruling(claim, toll)):
                    toll.take(loss)
                    if self._places() >= self._goal:
                        toll.reprieve(first, self._has_room, lambda _: self._places() < self._goal)
                        return True
        return False

    def _places(self) -> int:
        spare = self._ledger.spare
        places = max(min(spare(name) // amount for name, amount in self._demand.requests), 0)
        if self._pod.aversions and any(map(self._is_shunned, self._ledger.claims.values())):
            return 0
        minds_more = self._minds_devices or self._minds_zones or self._demand.qos.batch
        if places and (minds_more or self._demand.ports):
            rows = np.array([self._ledger.row], np.int32)
            return int(self._planner.room(Shape(self._demand), rows)[0])
        return places

    def _is_shunned(self, claim: Claim) -> bool:
        return claim.state is State.BOUND and self._pod.shuns(claim.pod)

    def _has_room(self, loss: Loss) -> bool:
        taken = Counter[str]()
        for claim in loss.claims:
            taken.update(dict(claim.pod.demand.requests) if claim.node == self._node else {})
        spare, wanted = self._ledger.spare, self._demand.requests
        return all(spare(name) - taken[name] >= n * self._goal for name, n in wanted)

    def _helps(self, claim: Claim) -> bool:
        held, wanted = claim.pod.demand, self._demand
        if self._is_shunned(claim):
            return True
        if (self._minds_devices and held.has_gpus) or (self._minds_zones and held.steps):
            return True
        if (wanted.ports and held.ports) or (wanted.qos.batch and held.qos.batch):
            return True
        spare, has = self._ledger.spare, {name for name, _ in held.requests}
        if held.share:
            has.add(GPU)
        return any(name in has and spare(name) < n * self._goal for name, n in wanted.requests)
