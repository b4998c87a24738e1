"""`Index`, the cache of nodes and allocations, and `Trial`, a tentative change to it.

The engine calls `put_node`, `put` and `release` as events arrive. Each call updates the `NodeInfo`
and the table row of the node concerned; the index is never rebuilt or copied. Placement and
preemption search by changing the real index inside a `Trial`.

What must hold:
- A pod has at most one allocation.
- Outside `batch`, each row of the table agrees with its `NodeInfo`.
- Listeners hear of every allocation that comes or goes, so their sums follow trials too.
- A trial that is not committed leaves the allocations as it found them.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol

from extender.index.allocations import Allocation, AllocationState
from extender.index.data_locality import DataLocality
from extender.index.devices.links import GpuLinkCache
from extender.index.network_domains import NetworkDomains
from extender.index.node_info import NO_ROW, NodeInfo
from extender.index.node_names import NodeNames
from extender.index.node_table import NodeTable
from extender.index.pod_counts import PodCounts
from extender.index.refused_gpus import RefusedGpus
from extender.index.storage.storage import Storage
from extender.index.workload_mix import WorkloadMix
from extender.model.gpu_health import reported_unhealthy
from extender.model.gpus import GpuKind
from extender.model.node import Node
from extender.model.pod import Pod

AllocationListener = Callable[[Allocation, Node | None, int], None]
"""Called with an allocation, its node if that exists, and +1 as it comes or -1 as it goes."""


class NodeWindows(Protocol):
    """What the Reservation objects mean for a pod, as sets of nodes."""

    def closed_to(self, pod: Pod) -> bytes: ...

    def avoided_by(self, pod: Pod) -> bytes: ...


class Index:
    """All nodes and allocations, with the views of them that rules and scores read."""

    def __init__(self, rack_labels: Iterable[str] = ()) -> None:
        self.table = NodeTable()
        self.domains = NetworkDomains(self.table)
        self.data_locality = DataLocality(self.table, self.domains, rack_labels)
        self.gpu_links = GpuLinkCache()
        self.workload_mix = WorkloadMix(self.table)
        self.nodes: dict[str, Node] = {}
        self.node_infos: dict[str, NodeInfo] = {}
        """By node name. Unlike `nodes`, includes absent nodes that still have allocations."""
        self.pod_counts = PodCounts(self.table)
        self.storage = Storage(self.table, self.domains, self.node_infos)
        self.allocations: dict[str, Allocation] = {}
        """Bound pods and holds, by pod UID."""
        self.holds: dict[str, Allocation] = {}
        """The allocations that are not bound, by pod UID."""
        self.listeners: list[AllocationListener] = []
        self.kinds: Counter[GpuKind] = Counter()
        """How many nodes there are of each kind."""
        self.on_new_kinds: Callable[[], None] = lambda: None
        """Called when a kind of GPU appears in the cluster or disappears from it."""
        self.sharing_nodes: set[str] = set()
        """The nodes that have shared GPUs."""
        self.nodes_to_repair: set[str] = set()
        """The sharing nodes with a holder pod that is idle, leaving or lost."""
        self.degraded_nodes: set[str] = set()
        """The nodes whose own objects show an unhealthy GPU."""
        self.refused_gpus = RefusedGpus(self.table)
        self.node_windows: NodeWindows | None = None
        """Set while any node is reserved."""
        self._node_names: NodeNames | None = None
        self._deferred: dict[str, NodeInfo] | None = None
        """Inside `batch`: the nodes to publish at its end."""
        self.last_sequence = 0

    @property
    def node_names(self) -> NodeNames:
        """The map of names to rows. Built lazily, so that a list of nodes builds it once."""
        if self._node_names is None:
            self._node_names = NodeNames([node.name if node else "" for node in self.table.nodes])
        return self._node_names

    def put_node(self, node: Node) -> None:
        """Add or update a node. Its allocations stay."""
        node_info = self._node_info(node.name)
        self._count_kinds(node_info.node, node)
        with self._recounting(node_info):
            if node_info.row == NO_ROW:
                node_info.row = self.table.take_row()
                self._node_names = None
            self.nodes[node.name] = node
            node_info.set_node(node)
            self.table.write_node(node_info, node)
            self.refused_gpus.write(node_info)
        self._track_sharing(node.name, node_info)
        self.degraded_nodes.discard(node.name)
        self.degraded_nodes.update(each.node for each in reported_unhealthy(node))

    def remove_node(self, name: str) -> None:
        """Remove a node and free its row. Its allocations stay until they are released."""
        if self.nodes.pop(name, None) is None:
            return
        node_info = self.node_infos[name]
        self._count_kinds(node_info.node, None)
        self.degraded_nodes.discard(name)
        with self._recounting(node_info):
            self.table.release_row(node_info.row)
            self._node_names = None
            node_info.row = NO_ROW
            node_info.set_node(None)
        self._publish(name, node_info)

    def prune(self) -> None:
        """Drop the resources, kinds of GPU, link matrices and selectors that are out of use."""
        table = self.table
        self.pod_counts.prune()
        table.keep_columns(set[str]().union(*(node.allocatable for node in self.nodes.values())))
        if (numbers := table.keep_kinds(self.kinds)) is not None:
            self.workload_mix.renumber(numbers)
        self.gpu_links.keep({node_info.links_id for node_info in table.node_infos.values()})

    def put(self, allocation: Allocation) -> Allocation | None:
        """Set a pod's allocation, and return the one that it replaces."""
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
        """Remove and return a pod's allocation, if it has one."""
        if allocation := self._take(uid):
            self._publish(allocation.node, self.node_infos[allocation.node])
        return allocation

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Defer device assignment and table writes, so that each node is done once, at the end.

        Inside the block, only allocations, node totals and queue usage are current.
        """
        outer, self._deferred = self._deferred, {}
        try:
            yield
        finally:
            deferred, self._deferred = self._deferred, outer
            for name, node_info in deferred.items():
                self._publish(name, node_info)

    def new_hold(self, pod: Pod, node: str, state: AllocationState) -> Allocation:
        """Make a hold that comes after all others, with its shared GPUs chosen. `put` adds it."""
        self.last_sequence += 1
        gpus: tuple[str, ...] = ()
        if pod.shape.share and node in self.node_infos:
            seed = f"{pod.uid} {node} {self.last_sequence}"
            gpus = self.node_infos[node].shared_gpus_for(pod, seed)
        return Allocation(pod, node, state, self.last_sequence, shared_gpus=gpus)

    def devices_of(self, allocation: Allocation) -> int:
        """Return the mask of the GPUs that an allocation has, or is predicted to get."""
        return self.node_infos[allocation.node].devices_of(allocation.pod.uid)

    @contextmanager
    def trial(self) -> Iterator["Trial"]:
        """Open a trial. Its changes are undone at the end of the block, unless committed."""
        trial = Trial(self)
        try:
            yield trial
        finally:
            trial.undo()

    def _take(self, uid: str) -> Allocation | None:
        """Remove an allocation without publishing its node."""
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
        if node_info.node:
            pod, row = allocation.pod, node_info.row
            self.pod_counts.count(allocation, row, sign)
            if pod.volume_claims:
                self.storage.count(pod, row, sign)
            if pod.shape.data:
                self.data_locality.count_user(row, pod.shape.data, sign)
        for listener in self.listeners:
            listener(allocation, node_info.node, sign)

    @contextmanager
    def _recounting(self, node_info: NodeInfo) -> Iterator[None]:
        """Show listeners a node's allocations leaving before it changes, and returning after."""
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
        gpus = node_info.shared.gpus
        if gpus:
            self.sharing_nodes.add(name)
        elif name in self.sharing_nodes:
            self.sharing_nodes.remove(name)
        else:
            return
        if any(gpu.needs_repair for gpu in gpus):
            self.nodes_to_repair.add(name)
        else:
            self.nodes_to_repair.discard(name)

    def _publish(self, name: str, node_info: NodeInfo) -> None:
        """Bring a node's devices and table row up to date, or drop it if nothing is left."""
        if self._deferred is not None:
            # Searches measure their effort by the version.
            self.table.version += 1
            self._deferred[name] = node_info
            return
        node_info.refresh()
        self._track_sharing(name, node_info)
        if node_info.node is not None:
            self.table.write_usage(node_info)
            self.refused_gpus.write(node_info)
        elif not node_info.allocations:
            del self.node_infos[name]


class Trial:
    """Tentative changes to the real index, with an undo log. Volcano and KAI say `Statement`."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self.batch = index.batch
        self._before: list[tuple[str, Allocation | None]] = []
        """For each change: the pod's UID, and the allocation that it had."""

    def put(self, allocation: Allocation) -> None:
        self._before.append((allocation.pod.uid, self._index.put(allocation)))

    def hold(self, pod: Pod, node: str) -> None:
        """Give a pod a planned hold on a node."""
        self.put(self._index.new_hold(pod, node, AllocationState.PLANNED))

    def remove(self, uid: str) -> None:
        """Remove a pod's allocation, if it has one."""
        if allocation := self._take_out(uid):
            self._before.append((uid, allocation))

    def commit(self) -> None:
        """Keep the changes made so far."""
        self._before.clear()

    def checkpoint(self) -> int:
        """Return a point that `undo` can go back to."""
        return len(self._before)

    def undo(self, checkpoint: int = 0) -> None:
        """Revert the changes made since a checkpoint, or all that are not committed."""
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
        """Release an allocation. A bound pod is noted on its node, where it really still runs."""
        allocation = self._index.allocations.get(uid)
        if allocation and allocation.state is AllocationState.BOUND:
            self._index.node_infos[allocation.node].removed_in_trial[uid] = allocation
        return self._index.release(uid)
