"""Make room on one node for one more pod of a shape."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from extender.eviction.law import Law
from extender.eviction.losses import Ground, Harm, Loss, Part, Toll, total_harm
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
    harm, milli = loss.harm, loss.claims[0].pod.demand.milli or MILLI
    return False, Harm(*harm[:5], harm.work * MILLI / milli, *harm[6:])


def largest_first(loss: Loss) -> tuple[bool, Harm]:
    return False, Harm(*loss.harm[:3], 0, Part.EXTRA, -loss.milli, *loss.harm[6:])


def card_by_card(names: Sequence[str], loss: Loss) -> tuple[bool, Harm]:
    """Halves of two cards free neither, and may be all that their queue has to give."""
    places = (names.index(name) for each in loss.claims for name in each.cards if name in names)
    place = min(places, default=None)
    return place is None, loss.harm._replace(ground=Ground.LEAVING, standing=place or 0)


class Way(NamedTuple):
    """How one node would be vacated."""

    harm: Harm
    places: int
    order: Order
    losses: Sequence[Loss] = ()
    """If it is only sketched: each was lawful by itself, and together they free enough."""

    def harm_per_place(self, wanted: int) -> Harm:
        return self.harm._replace(work=self.harm.work / min(self.places, wanted))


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


def least_work_lost(ledger: Ledger, demand: Demand, unix_time: float) -> float:
    """Bound what a place on the node costs from below, as if any pod could go, and in part."""
    spare, claims = ledger.spare(GPU), ledger.claims.values()
    if not demand.gpus or ledger.seating.cards or any(each.pod.gang for each in claims):
        return 0
    lacking, work = demand.gpus - spare if spare < demand.gpus else 0, 0.0
    ages = (
        (0 if each.leaving else max(unix_time - each.pod.since, 1), each.pod.demand)
        for each in claims
        if each.state is State.BOUND and each.pod.demand.gpus
    )
    for seconds, own in sorted(ages, key=itemgetter(0)):
        taken = min(own.gpus, lacking)
        work += seconds * own.milli_on(ledger.kind) / MILLI * taken / own.gpus
        lacking -= taken
    return work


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
        minds_more = self._minds_devices or self._minds_zones or demand.qos.batch
        self._needs_rules = bool(minds_more or demand.ports)
        self._goal = self._places() + 1

    def sketch(self, law: Law, toll: Toll) -> list[Way]:
        """Work out from the node's totals what `run` would take in each order, and change nothing.

        Returns no way where more than totals decide, or where evictions are not enough.
        """
        if self._needs_rules or self._pod.aversions or self._ledger.seating.cards:
            return []
        losses = [loss for loss, _ in self._options(law.eviction_of, toll)]
        if not losses or any(loss.gang or loss.claims[1:] for loss in losses):
            return []
        losses.sort(key=lambda loss: loss.claims[0].pod.uid)
        tally = _Tally(self._ledger, self._demand, self._goal, losses)
        ways: list[Way] = []
        for order in orders_for(self._ledger, self._demand):
            taken = tally.enough_of(sorted(losses, key=order))
            if taken and all(set(taken) != set(each.losses) for each in ways):
                ways.append(Way(total_harm(taken), tally.places_after(taken), order, taken))
        return ways

    def follow(self, law: Law, toll: Toll, sketched: Sequence[Loss]) -> bool:
        """Take these if each is still lawful, and on the same ground, once the others are gone."""
        with toll.trial.batch():
            for old in sketched:
                present = old.claims[0].pod.uid in self._ledger.claims
                loss = law.eviction_of(old.claims[0], toll) if present else None
                if loss is None or loss.harm.ground is not old.harm.ground:
                    return False
                toll.take(loss)
        return self._places() >= self._goal

    def run(self, law: Law, toll: Toll, order: Order, *, moving: bool) -> bool:
        """Take losses until one more fits, then spare what can be. Moves are the last resort."""
        first = len(toll.losses)
        for ruling in (law.eviction_of, law.move_of)[: 1 + moving]:
            options = self._options(ruling, toll)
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

    def _options(
        self, ruling: Callable[[Claim, Toll], Loss | None], toll: Toll
    ) -> list[tuple[Loss, Claim]]:
        bound = (each for each in self._ledger.claims.values() if each.state is State.BOUND)
        return [
            (loss, each) for each in bound if self._helps(each) and (loss := ruling(each, toll))
        ]

    def _places(self) -> int:
        spare = self._ledger.spare
        places = max(min(spare(name) // amount for name, amount in self._demand.requests), 0)
        if self._pod.aversions and any(map(self._is_shunned, self._ledger.claims.values())):
            return 0
        if places and self._needs_rules:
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
        if self._pod.aversions and self._is_shunned(claim):
            return True
        if (self._minds_devices and held.has_gpus) or (self._minds_zones and held.steps):
            return True
        if (wanted.ports and held.ports) or (wanted.qos.batch and held.qos.batch):
            return True
        has, spare = dict(held.requests), self._ledger.spare
        for name, amount in wanted.requests:
            if (name in has or (held.share and name == GPU)) and spare(name) < amount * self._goal:
                return True
        return False


class _Tally:
    """Sums over the resources that a node lacks for one more place."""

    def __init__(self, ledger: Ledger, demand: Demand, goal: int, losses: Sequence[Loss]) -> None:
        self._ledger, self._wanted, self._goal = ledger, demand.requests, goal
        lacks = ((name, amount * goal - ledger.spare(name)) for name, amount in demand.requests)
        self._lacking = {name: amount for name, amount in lacks if amount > 0}
        self._frees = {loss: dict(loss.claims[0].pod.demand.requests) for loss in losses}

    def enough_of(self, losses: Sequence[Loss]) -> list[Loss]:
        """Take from the front until nothing lacks, then put back what can be, worst first."""
        lacking, taken = dict(self._lacking), []
        for loss in losses:
            frees = self._frees[loss]
            if any(amount > 0 and name in frees for name, amount in lacking.items()):
                taken.append(loss)
                lacking = {name: amount - frees.get(name, 0) for name, amount in lacking.items()}
        if max(lacking.values()) > 0:
            return []
        for loss in sorted(taken, key=lambda each: each.harm, reverse=True):
            frees = self._frees[loss]
            without = {name: amount + frees.get(name, 0) for name, amount in lacking.items()}
            if max(without.values()) <= 0:
                lacking = without
                taken.remove(loss)
        return taken

    def places_after(self, losses: Sequence[Loss]) -> int:
        frees, spare = [self._frees[loss] for loss in losses], self._ledger.spare
        fitting = (
            (spare(name) + sum(each.get(name, 0) for each in frees)) // amount
            for name, amount in self._wanted
        )
        return min(fitting) - self._goal + 1
