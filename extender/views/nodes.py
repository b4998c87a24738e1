"""The cluster's nodes, as `Scheduler.nodes`."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType

from extender.index.allocations import AllocationState
from extender.index.node_names import OfferedNodes
from extender.index.node_table import CAN_SHARE, GPU_COLUMN
from extender.model.gpus import GpuKind, GpuShare
from extender.model.node import Node
from extender.model.pod import Pod
from extender.state.state import SchedulerState
from extender.views.gpus import GpuReport


class NodesView:
    """The nodes in the index. An offer made of them is valid only until the next node event."""

    def __init__(self, state: SchedulerState) -> None:
        self._state, self._index = state, state.index

    @property
    def by_name(self) -> Mapping[str, Node]:
        return MappingProxyType(self._index.nodes)

    def offer(self, names: Iterable[str]) -> OfferedNodes:
        """Turn node names into the form that the verbs take."""
        return self._index.node_names.offer(names)

    def offer_from_json(self, text: memoryview) -> OfferedNodes | None:
        """Do the same, faster, for a compact JSON array of known names. Otherwise return None."""
        return self._index.node_names.offer_from_json(text)

    def offer_all(self) -> OfferedNodes:
        return OfferedNodes(self._index.node_names.all_rows)

    def gpu_kinds(self) -> list[GpuKind]:
        return list(self._index.kinds)

    def gpu_report(self, now: float) -> GpuReport:
        return GpuReport(self._state, now)

    def with_free_gpus(self, count: int) -> list[str]:
        """Return the names of the nodes on which `count` GPUs are neither allocated nor held."""
        names = self._index.node_names
        rows = names.all_rows
        return names.names_of(rows[self._index.table.free[rows, GPU_COLUMN] >= count])

    def any_could_serve(self, share: GpuShare) -> bool:
        """Say whether some node, if it were empty, could give a pod this share."""
        table, rows = self._index.table, self._index.node_names.all_rows
        can_share = table.flags[rows] & CAN_SHARE != 0
        has_memory = table.memory_mib[rows] >= share.mebibytes
        has_gpus = table.capacity[rows, GPU_COLUMN] >= share.gpu_count
        return bool((can_share & has_memory & has_gpus).any())

    def holder_pods_on(self, node: str) -> set[str]:
        """Return the names of the holder pods that exist on a node."""
        node_info = self._index.node_infos.get(node)
        if node_info is None:
            return set()
        return {gpu.name for gpu in node_info.shared.gpus if gpu.holder_pod}

    def holder_pods_for(self, pod: Pod, node: str) -> tuple[str, ...]:
        """Return the names of the holder pods, old or new, that a pod's share would use there."""
        return self._index.new_hold(pod, node, AllocationState.PLANNED).shared_gpus
