"""Once the waiter is placed, put back every victim that turns out not to be in its way."""

from extender.eviction.law import Law
from extender.eviction.losses import Loss, Toll
from extender.index.claims import Claim
from extender.model.colocation import LENDING
from extender.model.resources import GPU
from extender.placement.planner import Planner
from extender.queues.limits import excess_of


class Sparing:
    def __init__(self, planner: Planner, law: Law, sequence: int, met_ceiling: bool) -> None:
        """The search's own holds are those that came after `sequence`."""
        self._planner = planner
        self._pods = law.pods
        self._queues = law.court.fairness.queues
        self._ledgers = self._queues.index.ledgers
        self._colocates = LENDING in self._queues.index.table.advice
        self._sequence = sequence
        self._met_ceiling = met_ceiling

    def run(self, toll: Toll) -> None:
        toll.reprieve(0, self._has_room, self._spoils)

    def _has_room(self, loss: Loss) -> bool:
        pod, node = loss.claims[0].pod, loss.claims[0].node
        contested = pod.demand.gpus and any(each.pod.demand.gpus for each in self._holds_on(node))
        return not contested or pod.demand.gpus <= self._ledgers[node].spare(GPU)

    def _spoils(self, loss: Loss) -> bool:
        for node in {claim.node for claim in loss.claims}:
            own, spare = self._holds_on(node), self._ledgers[node].spare
            needed = {name for each in own for name, _ in each.pod.demand.requests}
            needed.update(GPU for each in own if self._ledgers[node].opened_by(each))
            back = [claim.pod for claim in loss.claims if claim.node == node]
            if any(each.pod.shuns(pod) for each in own for pod in back):
                return True
            if self._colocates and self._breaks_colocation(node, own):
                return True
            if any(spare(name) < 0 for name in needed) or (
                own and self._planner.broken_holds(node)
            ):
                return True
        return self._met_ceiling and excess_of(self._queues, self._pods) is not None

    def _breaks_colocation(self, node: str, holds: list[Claim]) -> bool:
        load, row = self._queues.index.table.load, self._ledgers[node].row
        demands = [each.pod.demand for each in holds]
        lends_too_much = any(each.qos.batch for each in demands) and (load.room(row) < 0).any()
        return bool(lends_too_much or any(load.shunned_replicas(each, row) for each in demands))

    def _holds_on(self, node: str) -> list[Claim]:
        holds = self._ledgers[node].holds.values() if node in self._ledgers else ()
        return [each for each in holds if each.sequence > self._sequence]
