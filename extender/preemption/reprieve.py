"""Once the waiter is placed, put back every victim that turns out not to be in its way."""

from extender.index.allocations import Allocation
from extender.model.colocation import LENDING_KEY
from extender.model.resources import GPU
from extender.placement.planner import Planner
from extender.preemption.policy import VictimPolicy
from extender.preemption.scenario import Disruption, Scenario
from extender.queues.limits import first_exceeded_limit


class Reprieve:
    def __init__(
        self, planner: Planner, policy: VictimPolicy, sequence: int, hit_limit: bool
    ) -> None:
        """The search's own holds are those that came after `sequence`."""
        self._planner = planner
        self._pods = policy.pods
        self._queues = policy.context.fair_share.queues
        self._node_infos = self._queues.index.node_infos
        self._colocates = LENDING_KEY in self._queues.index.table.policy_columns
        self._sequence = sequence
        self._hit_limit = hit_limit

    def run(self, scenario: Scenario) -> None:
        scenario.reprieve(0, self._has_room, self._breaks_placement)

    def _has_room(self, disruption: Disruption) -> bool:
        pod, node = disruption.allocations[0].pod, disruption.allocations[0].node
        contested = pod.shape.gpus and any(each.pod.shape.gpus for each in self._holds_on(node))
        return not contested or pod.shape.gpus <= self._node_infos[node].free_signed(GPU)

    def _breaks_placement(self, disruption: Disruption) -> bool:
        for node in {allocation.node for allocation in disruption.allocations}:
            own, spare = self._holds_on(node), self._node_infos[node].free_signed
            needed = {name for each in own for name, _ in each.pod.shape.requests}
            needed.update(GPU for each in own if self._node_infos[node].holder_pods_needed_by(each))
            back = [
                allocation.pod for allocation in disruption.allocations if allocation.node == node
            ]
            if any(each.pod.conflicts_with(pod) for each in own for pod in back):
                return True
            if self._colocates and self._breaks_colocation(node, own):
                return True
            if any(spare(name) < 0 for name in needed) or (
                own and self._planner.broken_holds(node)
            ):
                return True
        return self._hit_limit and first_exceeded_limit(self._queues, self._pods) is not None

    def _breaks_colocation(self, node: str, holds: list[Allocation]) -> bool:
        load, row = self._queues.index.table.load, self._node_infos[node].row
        shapes = [each.pod.shape for each in holds]
        lends_too_much = any(each.qos.batch for each in shapes) and (load.room(row) < 0).any()
        return bool(lends_too_much or any(load.replica_conflicts(each, row) for each in shapes))

    def _holds_on(self, node: str) -> list[Allocation]:
        holds = self._node_infos[node].holds.values() if node in self._node_infos else ()
        return [each for each in holds if each.sequence > self._sequence]
