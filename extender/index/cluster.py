"""The one index. Each event changes one ledger and one row; nothing is ever rebuilt or copied."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from extender.index.allocations import Allocation, AllocationState
from extender.index.data_locality import DataLocality
from extender.index.devices.links import GpuLinkCache
from extender.index.network_domains import NetworkDomains
from extender.index.node_info import NO_ROW, NodeInfo
from extender.index.node_names import NodeNames
from extender.index.node_table import NodeTable
from extender.index.workload_mix import WorkloadMix
from extender.model.gpus import GpuKind
from extender.model.node import Node
from extender.model.pod import Pod

AllocationListener = Callable[[Allocation, Node | None, int], None]
"""Is told of each claim as it comes (+1) and goes (-1), in trials too."""


class Index:
    def __init__(self, rack_labels: Iterable[str] = ()) -> None:
        self.table = NodeTable()
        self.domains = NetworkDomains(self.table)
        self.data_locality = DataLocality(self.table, self.domains, rack_labels)
        self.gpu_links = GpuLinkCache()
        self.workload_mix = WorkloadMix(self.table)
        self.nodes: dict[str, Node] = {}
        self.node_infos: dict[str, NodeInfo] = {}
        self.allocations: dict[str, Allocation] = {}
        """Bound pods and holds by UID. A pod has at most one claim."""
        self.holds: dict[str, Allocation] = {}
        self.listeners: list[AllocationListener] = []
        self.kinds: Counter[GpuKind] = Counter()
        """How many nodes there are of each."""
        self.on_new_kinds: Callable[[], None] = lambda: None
        self.sharing_nodes: set[str] = set()
        """The nodes that have shared cards."""
        self.nodes_to_repair: set[str] = set()
        """Those of them with a holder that is idle, leaving or lost."""
        self._node_names: NodeNames | None = None
        self._deferred: dict[str, NodeInfo] | None = None
        self.last_sequence = 0

    @property
    def node_names(self) -> NodeNames:
        """Built on first use after a node comes or goes, so a list of nodes builds it once."""
        if self._node_names is None:
            self._node_names = NodeNames([node.name if node else "" for node in self.table.nodes])
        return self._node_names

    def put_node(self, node: Node) -> None:
        node_info = self._node_info(node.name)
        self._count_kinds(node_info.node, node)
        with self._recounting(node_info):
            if node_info.row == NO_ROW:
                node_info.row = self.table.take_row()
                self._node_names = None
            self.nodes[node.name] = node
            node_info.set_node(node)
            self.table.write_node(node_info, node)
        self._track_sharing(node.name, node_info)

    def remove_node(self, name: str) -> None:
        if self.nodes.pop(name, None) is None:
            return
        node_info = self.node_infos[name]
        self._count_kinds(node_info.node, None)
        with self._recounting(node_info):
            self.table.release_row(node_info.row)
            self._node_names = None
            node_info.row = NO_ROW
            node_info.set_node(None)
        self._publish(name, node_info)

    def prune(self) -> None:
        """Drop the resources, kinds of GPU and topologies that no node has any more."""
        table = self.table
        table.keep_columns(set[str]().union(*(node.allocatable for node in self.nodes.values())))
        if numbers := table.keep_kinds(self.kinds):
            self.workload_mix.renumber(numbers)
        self.gpu_links.keep({node_info.links_id for node_info in table.node_infos.values()})

    def put(self, allocation: Allocation) -> Allocation | None:
        """Set a pod's claim and return the one it had."""
        previous = self._take(allocation.pod.uid)
        if previous and previous.node != allocation.node:
            self._publish(previous.node, self.node_infos[previous.node])
        self.allocations[allocation.pod.uid] = allocation
        if allocation.state is not AllocationState.BOUND:
            self.holds[allocation.pod.uid] = allocation
        node_info = self._node_info(allocation.node)
        node_info.add(allocation)
        self._notify(allocation, node_info, +1)
        self._publish(allocation.node, node_info)
        return previous

    def release(self, uid: str) -> Allocation | None:
        if allocation := self._take(uid):
            self._publish(allocation.node, self.node_infos[allocation.node])
        return allocation

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Lay each node out once, at the end. Till then, read only claims, totals and the books."""
        outer, self._deferred = self._deferred, {}
        try:
            yield
        finally:
            unsettled, self._deferred = self._deferred, outer
            for name, node_info in unsettled.items():
                self._publish(name, node_info)

    def new_hold(self, pod: Pod, node: str, state: AllocationState) -> Allocation:
        self.last_sequence += 1
        gpus: tuple[str, ...] = ()
        if pod.shape.share and node in self.node_infos:
            gpus = self.node_infos[node].shared_gpus_for(
                pod, f"{pod.uid} {node} {self.last_sequence}"
            )
        return Allocation(pod, node, state, self.last_sequence, shared_gpus=gpus)

    def devices_of(self, allocation: Allocation) -> int:
        return self.node_infos[allocation.node].devices_of(allocation.pod.uid)

    @contextmanager
    def trial(self) -> Iterator["Trial"]:
        """Change claims tentatively. All is undone at the end unless the trial was committed."""
        trial = Trial(self)
        try:
            yield trial
        finally:
            trial.undo()

    def _take(self, uid: str) -> Allocation | None:
        allocation = self.allocations.pop(uid, None)
        if allocation is not None:
            self.holds.pop(uid, None)
            node_info = self.node_infos[allocation.node]
            node_info.remove(allocation)
            self._notify(allocation, node_info, -1)
        return allocation

    def _count_kinds(self, old: Node | None, new: Node | None) -> None:
        if old and new and old.kind == new.kind:
            return
        before = set(self.kinds)
        self.kinds += Counter([new.kind] if new else [])
        self.kinds -= Counter([old.kind] if old else [])
        if self.kinds.keys() != before:
            self.on_new_kinds()

    def _notify(self, allocation: Allocation, node_info: NodeInfo, sign: int) -> None:
        if allocation.pod.shape.data and node_info.node:
            self.data_locality.count_user(node_info.row, allocation.pod.shape.data, sign)
        for follower in self.listeners:
            follower(allocation, node_info.node, sign)

    @contextmanager
    def _recounting(self, node_info: NodeInfo) -> Iterator[None]:
        """To followers, a node's claims leave before it changes and come back after."""
        self._notify_all(node_info, -1)
        yield
        self._notify_all(node_info, +1)

    def _notify_all(self, node_info: NodeInfo, sign: int) -> None:
        if node_info.node:
            self.data_locality.count_local_data(node_info.row, node_info.node.local_data, sign)
        for allocation in node_info.allocations.values():
            self._notify(allocation, node_info, sign)

    def _node_info(self, name: str) -> NodeInfo:
        if name not in self.node_infos:
            self.node_infos[name] = NodeInfo(self.gpu_links)
        return self.node_infos[name]

    def _track_sharing(self, name: str, node_info: NodeInfo) -> None:
        if (gpus := node_info.shared.gpus) or name in self.sharing_nodes:
            (self.sharing_nodes.add if gpus else self.sharing_nodes.discard)(name)
            untended = any(gpu.needs_repair for gpu in gpus)
            (self.nodes_to_repair.add if untended else self.nodes_to_repair.discard)(name)

    def _publish(self, name: str, node_info: NodeInfo) -> None:
        if self._deferred is not None:
            # Searches measure their effort by the version.
            self.table.version += 1
            self._deferred[name] = node_info
            return
        node_info.refresh()
        self._track_sharing(name, node_info)
        if node_info.node is not None:
            self.table.write_usage(node_info)
        elif not node_info.allocations:
            del self.node_infos[name]


class Trial:
    """Changes the real index and remembers how to change it back."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self.batch = index.batch
        self._before: list[tuple[str, Allocation | None]] = []

    def put(self, allocation: Allocation) -> None:
        self._before.append((allocation.pod.uid, self._index.put(allocation)))

    def hold(self, pod: Pod, node: str) -> None:
        self.put(self._index.new_hold(pod, node, AllocationState.PLANNED))

    def remove(self, uid: str) -> None:
        """Take a pod's claim out, if it has one."""
        if allocation := self._take_out(uid):
            self._before.append((uid, allocation))

    def commit(self) -> None:
        self._before.clear()

    def checkpoint(self) -> int:
        return len(self._before)

    def undo(self, checkpoint: int = 0) -> None:
        if len(self._before) <= checkpoint:
            return
        with self._index.batch():
            while len(self._before) > checkpoint:
                uid, allocation = self._before.pop()
                if allocation is None:
                    self._take_out(uid)
                else:
                    self._index.put(allocation)

    def _take_out(self, uid: str) -> Allocation | None:
        """A bound pod is remembered by its ledger, as it is only ever out for a while."""
        allocation = self._index.allocations.get(uid)
        if allocation and allocation.state is AllocationState.BOUND:
            self._index.node_infos[allocation.node].removed_in_trial[uid] = allocation
        return self._index.release(uid)
