"""A plan by UIDs and node names, in which form it can come back from a copy of the state."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from extender.index.allocations import Allocation, AllocationState
from extender.index.cluster import Index
from extender.model.pod import Pod
from extender.preemption.find import PreemptionPlan
from extender.preemption.preemptor import placeholder_for
from extender.preemption.scenario import Disruption, DisruptionCost, PreemptionReason
from extender.queues.fair_share import Entitlement

_Place = tuple[int, str, tuple[str, ...]]
"""A hold's sequence, node and shared GPUs."""


class Victims(NamedTuple):
    """One disruption."""

    nodes: dict[str, str]
    """By UID."""
    reason: PreemptionReason
    work: float


class PlanOutline(NamedTuple):
    """A `PreemptionPlan`, and what was on its nodes when it was made."""

    holds: dict[str, _Place]
    """By UID."""
    disruptions: list[Victims]
    placeholders: dict[str, _Place]
    entitlement: Entitlement
    present: dict[str, set[str]]
    """The UIDs on each node that it holds."""
    node_version: int

    @classmethod
    def of(cls, plan: PreemptionPlan, index: Index) -> "PlanOutline":
        nodes = {hold.node for hold in (*plan.holds, *plan.placeholders.values())}
        return cls(
            {hold.pod.uid: _place_of(hold) for hold in plan.holds},
            [_victims_of(each) for each in plan.disruptions],
            {uid: _place_of(hold) for uid, hold in plan.placeholders.items()},
            plan.entitlement,
            {node: set(index.node_infos[node].allocations) for node in nodes},
            index.table.node_version,
        )

    def changed_nodes(self, index: Index) -> set[str]:
        """Return the held nodes that have changed since, and those of victims that have."""
        changed = {
            node
            for node, uids in self.present.items()
            if node not in index.nodes
            or index.table.changed_in[(node_info := index.node_infos[node]).row] > self.node_version
            or node_info.allocations.keys() != uids
        }
        for each in self.disruptions:
            if not _are_unchanged(each, index):
                changed.update(each.nodes.values())
        return changed

    def costliest(self, members: int) -> set[str]:
        """Return the held nodes on which most work would be lost, enough for so many members."""
        work, held = Counter[str](), Counter(node for _, node, _ in self.holds.values())
        for each in self.disruptions if members > 0 else ():
            work.update(dict.fromkeys(held.keys() & each.nodes.values(), math.ceil(each.work)))
        nodes = set[str]()
        for node, _ in work.most_common():
            if members > 0:
                nodes.add(node)
                members -= held[node]
        return nodes

    def with_linked(self, nodes: set[str]) -> set[str]:
        """Add to some nodes all that share a disruption with one of them."""
        outdated = set(nodes)
        spans = [set(each.nodes.values()) for each in self.disruptions if len(each.nodes) > 1]
        while more := [span for span in spans if span & outdated and span - outdated]:
            outdated.update(*more)
        return outdated

    def has_victims_elsewhere(self, nodes: set[str]) -> bool:
        """Say whether a disruption on these nodes touches none that the plan holds."""
        spans = (each.nodes.values() for each in self.disruptions)
        return any(self.present.keys().isdisjoint(s) for s in spans if not nodes.isdisjoint(s))

    def without(self, nodes: set[str]) -> "PlanOutline":
        return self._replace(
            holds={uid: place for uid, place in self.holds.items() if place[1] not in nodes},
            disruptions=[e for e in self.disruptions if nodes.isdisjoint(e.nodes.values())],
        )

    def as_plan(self, index: Index, pods: Iterable[Pod]) -> PreemptionPlan:
        """Make the plan for the preemptor's pods again. Victims that have gone are left out."""
        allocations, disruptions = index.allocations, []
        for uids, reason, work in self.disruptions:
            if left := [allocations[uid] for uid in uids if uid in allocations]:
                disruptions.append(Disruption(left, DisruptionCost(reason, work=work)))
        own = {pod.uid: pod for pod in pods if pod.uid in self.holds}
        moved = {uid: placeholder_for(allocations[uid].pod) for uid in self.placeholders}
        holds = _new_holds(index, own | moved, self.holds | self.placeholders)
        placeholders = {uid: holds[uid] for uid in moved}
        return PreemptionPlan(
            [holds[uid] for uid in own], disruptions, placeholders, self.entitlement
        )


def _place_of(hold: Allocation) -> _Place:
    return hold.sequence, hold.node, hold.shared_gpus


def _victims_of(disruption: Disruption) -> Victims:
    nodes = {each.pod.uid: each.node for each in disruption.allocations}
    return Victims(nodes, disruption.cost.reason, disruption.cost.work)


def _are_unchanged(victims: Victims, index: Index) -> bool:
    were_leaving = victims.reason is PreemptionReason.LEAVING
    for uid in victims.nodes:
        if (allocation := index.allocations.get(uid)) is None or allocation.leaving != were_leaving:
            return False
    return True


def _new_holds(
    index: Index, pods: Mapping[str, Pod], places: Mapping[str, _Place]
) -> dict[str, Allocation]:
    """Make holds that come after all others, and in the order that they had among themselves."""
    holds = {}
    for uid in sorted(pods, key=places.__getitem__):
        _, node, shared_gpus = places[uid]
        hold = index.new_hold(pods[uid], node, AllocationState.PLANNED)
        holds[uid] = replace(hold, shared_gpus=shared_gpus)
    return holds
