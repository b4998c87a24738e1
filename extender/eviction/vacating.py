"""Make room on one node for one more pod of a shape."""

from collections import Counter
from collections.abc import Callable, Sequence

from extender.eviction.law import Law
from extender.eviction.losses import Harm, Loss, Part, Toll
from extender.index.claims import Claim, State
from extender.index.ledger import Ledger
from extender.model.pod import Pod
from extender.placement.planner import Planner

Order = Callable[[Loss], Harm]


def least_work(loss: Loss) -> Harm:
    return loss.harm


def least_work_per_gpu(loss: Loss) -> Harm:
    gpus = sum(claim.pod.demand.gpus for claim in loss.claims[:1])
    return loss.harm._replace(work=loss.harm.work / max(gpus, 1))


def largest_first(loss: Loss) -> Harm:
    return loss.harm._replace(priority=0, part=Part.EXTRA, work=-loss.gpus)


def orders_for(ledger: Ledger) -> Sequence[Order]:
    """Small pods may each cost less than a large one but more in all, or stand in its way."""
    sizes = {(each.pod.demand.gpus, bool(each.pod.gang)) for each in ledger.claims.values()}
    return (least_work, least_work_per_gpu, largest_first) if len(sizes) > 1 else (least_work,)


class Vacating:
    def __init__(self, planner: Planner, ledger: Ledger, node: str, pod: Pod) -> None:
        self._planner = planner
        self._ledger = ledger
        self._node = node
        self._pod, self._demand = pod, (demand := pod.demand)
        self._picky = demand.needs_links or bool(demand.ports)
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
        if places and self._picky:
            refused = self._planner.rank_node(self._demand, self._node).refusal(0)
            return 0 if refused else 1 if self._demand.ports else places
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
        if (wanted.needs_links and held.gpus) or (wanted.ports and held.ports):
            return True
        spare, has = self._ledger.spare, dict(held.requests)
        return any(name in has and spare(name) < n * self._goal for name, n in wanted.requests)
