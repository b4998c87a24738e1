"""The cluster's pods and what has been decided about them, as `Scheduler.pods`."""

import heapq
from collections.abc import Iterator, Mapping, Set
from itertools import islice
from types import MappingProxyType

from extender.engine import events, ownership
from extender.engine.devices.holder_pods import share_assignments
from extender.engine.store_updates import as_known
from extender.index.allocations import Allocation
from extender.model.pod import Pod
from extender.state.actions import GpuShareAssignment
from extender.state.journal import Decision
from extender.state.state import SchedulerState


class PodsView:
    """Every pod that the scheduler knows. Keys are UIDs."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state

    @property
    def by_uid(self) -> Mapping[str, Pod]:
        return MappingProxyType(self._state.store.pods)

    @property
    def pending(self) -> Set[str]:
        """The pods that have no node yet."""
        return self._state.store.pending.keys()

    @property
    def allocations(self) -> Mapping[str, Allocation]:
        """The place on a node of each pod that is bound or has a hold."""
        return MappingProxyType(self._state.index.allocations)

    @property
    def holds(self) -> Mapping[str, Allocation]:
        """The allocations that are not bound yet."""
        return MappingProxyType(self._state.index.holds)

    @property
    def being_evicted(self) -> Set[str]:
        """The pods whose eviction has been asked for, and not yet seen."""
        return self._state.protections.pending_evictions.keys()

    def named(self, namespace: str, name: str) -> Pod | None:
        return self._state.store.named(namespace, name)

    def is_current(self, pod: Pod) -> bool:
        """Say whether the scheduler has the pod exactly as given, and counts it where it runs."""
        return events.has_pod(self._state, as_known(self._state, pod))

    def watched(self) -> set[str]:
        """Return the pods that a full list should show: all but those that only a verb brought."""
        store = self._state.store
        return (store.pods.keys() | events.counted_pods(self._state)) - store.unconfirmed.keys()

    def comes_through_berth(self, pod: Pod) -> bool:
        """Say whether the object itself shows that Berth schedules the pod."""
        return ownership.comes_through_berth(self._state, pod)

    def has_budget(self, pod: Pod) -> bool:
        """Say whether a disruption budget covers the pod."""
        return bool(self._state.protections.budgets_of([pod]))

    def has_plan(self, uid: str) -> bool:
        """Say whether the pod has a hold whose Binding is not yet being written."""
        return uid in self._state.plans.by_member

    def waits_for_victims(self, uid: str) -> bool:
        plan = self._state.plans.by_member.get(uid)
        return bool(plan and plan.victims)

    def is_nominated(self, uid: str) -> bool:
        return uid in self._state.lookahead.nominees

    def gpus_of(self, uid: str) -> int | None:
        """Return the mask of the pod's GPUs, or None if it has no allocation."""
        allocation = self._state.index.allocations.get(uid)
        return self._state.index.devices_of(allocation) if allocation else None

    def share_assignments(self, uid: str) -> list[GpuShareAssignment]:
        """Return the pod's places on shared GPUs, for as long as it has a hold."""
        hold = self._state.index.holds.get(uid)
        return share_assignments(self._state, hold) if hold else []

    def placeable(self) -> Iterator[tuple[Pod, str]]:
        """Yield each pending pod that fits on a node as things are, with one such node."""
        state = self._state
        for pending in state.store.pending.values():
            rows = state.planner.fitting_rows(state.placement_key(pending))
            if len(rows):
                yield pending.pod, state.index.node_names.names[rows[0]]

    def latest_decisions(self, count: int) -> list[Decision]:
        """Return the journal's bindings and evictions, latest first."""
        journal = self._state.journal
        lists = (reversed(journal.bindings), reversed(journal.evictions.values()))
        return list(islice(heapq.merge(*lists, key=lambda each: -each.at), count))

    def creation_denial(self, pod: Pod) -> str:
        """Say why a new pod must wait for another gang's under a ResourceQuota, or return ""."""
        return self._state.resource_quotas.denial(pod)
