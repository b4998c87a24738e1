"""Every set of victims that makes room for a pod on one node, for the exhaustive search."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from extender.index.allocations import Allocation
from extender.preemption.effort import Effort
from extender.preemption.node_victims import NodeVictims
from extender.preemption.policy import VictimPolicy
from extender.preemption.scenario import Disruption, PreemptionReason, Scenario
from extender.queues.fair_share import Entitlement


class _Option(NamedTuple):
    """One way for a pod to leave: evicted, or moved to another node."""

    allocation: Allocation
    disruption_of: Callable[[Allocation, Scenario], Disruption | None]
    kind: Hashable
    """Equal for options that would have the same effect on the search."""


class VictimSets(NodeVictims):
    """The victims on one node. The goal is room for one pod, which the node may have already."""

    def each(self, policy: VictimPolicy, scenario: Scenario, effort: Effort) -> Iterator[None]:
        """Remove each set in turn, the cheapest first, and pause while it is removed."""
        self._goal = 1
        effort.add(self.effort)
        options = [] if self._meets_goal() else self._every_option(policy, scenario)
        yield from self._extend(options, scenario, effort)

    def _meets_goal(self) -> bool:
        has_room = super()._meets_goal()
        return has_room and self._planner.rank_node(self._key, self._node).refusal(0) is None

    def _extend(
        self, options: Sequence[_Option], scenario: Scenario, effort: Effort
    ) -> Iterator[None]:
        """Add to the victims so far each subset of these options that is enough."""
        effort.add(2)
        if self._meets_goal():
            yield
            return
        tried: set[Hashable] = set()
        for at, (allocation, disruption_of, kind) in enumerate(options):
            if effort.exhausted or not self._are_enough(options[at:]):
                return
            is_present = allocation.pod.uid in self._index.allocations
            if kind in tried or not (is_present and self._helps(allocation)):
                continue
            tried.add(kind)
            if disruption := disruption_of(allocation, scenario):
                start = scenario.checkpoint()
                scenario.add(disruption)
                if not self._has_lost_its_affinity():
                    yield from self._extend(options[at + 1 :], scenario, effort)
                scenario.undo(start)

    def _every_option(self, policy: VictimPolicy, scenario: Scenario) -> list[_Option]:
        """List the options, cheapest first. A pod within its quota is rather moved than evicted."""
        found: list[tuple[Disruption, _Option]] = []
        for disruption_of in (policy.eviction_of, policy.move_of):
            for disruption, each in self._options(disruption_of, scenario):
                found.append(
                    (disruption, _Option(each, disruption_of, self._kind(disruption, each)))
                )
        found.sort(
            key=lambda each: (each[0].cost.entitlement >= Entitlement.WITHIN_QUOTA, each[0].cost)
        )
        return [option for _, option in found]

    def _kind(self, disruption: Disruption, allocation: Allocation) -> Hashable:
        pod, reason = allocation.pod, disruption.cost.reason
        only_totals_count = not (self._freed_by or self._blockers or allocation.shared_gpus)
        has_rules = reason is PreemptionReason.MOVE and (pod.inter_pod or pod.volume_claims)
        return (
            pod.shape if only_totals_count and not has_rules else pod.uid,
            (pod.traits.queue, *disruption.budgets),
            pod.gang and (pod.gang.key, pod.gang.groups),
            reason,
        )

    def _are_enough(self, options: Sequence[_Option]) -> bool:
        """Say whether the node's totals would do, with the pods of all these options gone."""
        if self._node_info.shared.gpus:
            return True
        freed, present = Counter[str](), self._node_info.allocations
        for uid in present.keys() & {option.allocation.pod.uid for option in options}:
            freed.update(dict(present[uid].pod.shape.requests))
        free = self._node_info.free_signed
        return all(free(name) + freed[name] >= amount for name, amount in self._shape.requests)
