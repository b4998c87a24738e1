"""The last step of a victim search: put back every victim that is not in the preemptor's way.

Victims are chosen node by node before the planner places anything, so it may not use all the room
that was made. The holds stay where they are. A victim comes back if they all still meet the rules.
"""

from collections.abc import Sequence

from extender.index.allocations import Allocation
from extender.model.resources import GPU
from extender.placement.hold_check import HoldCheck
from extender.placement.key import Member
from extender.placement.planner import Planner
from extender.placement.rules import RULES
from extender.preemption.policy import VictimPolicy
from extender.preemption.scenario import Disruption, Scenario
from extender.queues.limits import first_exceeded_limit


class Reprieve:
    """The tests that decide whether a victim can be put back beside the search's holds."""

    def __init__(
        self, planner: Planner, policy: VictimPolicy, sequence: int, hit_limit: bool
    ) -> None:
        """The search's own holds are those that came after `sequence`."""
        self._planner = planner
        self._pods = policy.pods
        self._queues = policy.context.fair_share.queues
        self._node_infos = self._queues.index.node_infos
        self._sequence = sequence
        self._hit_limit = hit_limit

    def run(self, scenario: Scenario, members: Sequence[Member]) -> None:
        keyed = (*members, *((each, self._planner.key_of(each)) for each in scenario.placeholders))
        check = HoldCheck(self._planner, self._queues.index, keyed)

        def breaks(disruption: Disruption) -> bool:
            returned = (each.pod for each in disruption.allocations)
            return self._breaks_placement(disruption) or check.is_broken_by(returned)

        scenario.reprieve(0, self._has_room, breaks)

    def _has_room(self, disruption: Disruption) -> bool:
        """Say, by GPUs alone and without a trial, whether the victim might fit back."""
        pod, node = disruption.allocations[0].pod, disruption.allocations[0].node
        contested = pod.shape.gpus and any(each.pod.shape.gpus for each in self._holds_on(node))
        return not contested or pod.shape.gpus <= self._node_infos[node].free_signed(GPU)

    def _breaks_placement(self, disruption: Disruption) -> bool:
        """Say whether the victims, now back, break one of the search's holds or a queue's limit."""
        if any(map(self._breaks_holds_on, {each.node for each in disruption.allocations})):
            return True
        return self._hit_limit and first_exceeded_limit(self._queues, self._pods) is not None

    def _breaks_holds_on(self, node: str) -> bool:
        table, node_info = self._queues.index.table, self._node_infos[node]
        holds = self._holds_on(node)
        if not all(RULES.allows_reprieve(table, node_info, hold) for hold in holds):
            return True
        # Room that is kept for others counts too, though it comes after these holds.
        needed = {name for hold in holds for name, _ in hold.pod.shape.requests}
        needed.update(GPU for hold in holds if node_info.holder_pods_needed_by(hold))
        if any(node_info.free_signed(name) < 0 for name in needed):
            return True
        return bool(holds and self._planner.broken_holds(node))

    def _holds_on(self, node: str) -> list[Allocation]:
        """Return the holds that this search has made on a node."""
        holds = self._node_infos[node].holds.values() if node in self._node_infos else ()
        return [each for each in holds if each.sequence > self._sequence]
