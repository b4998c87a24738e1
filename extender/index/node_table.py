"""The nodes as integer arrays, so that rules and scores run over all of them at once.

Each node has a row, and each resource a column. `Index` writes a row from the node's `NodeInfo`
after every change. Placement, preemption and the kernels read the arrays.

What must hold:
- Arrays are replaced as they grow, and rows are reused, so keep neither across events.
- Cached verdicts and scores are recomputed by `written_in`. Whoever changes what a rule or score
  reads must `touch` the rows, or raise a version that the cache checks.
"""

from collections.abc import Container
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from extender.index.columns import Column, PolicyColumns, Scalar
from extender.index.devices.links import UNKNOWN_LINKS
from extender.index.node_info import NodeInfo
from extender.index.node_load import NodeLoad
from extender.model.gpu_links import MAX_LINKED_GPUS
from extender.model.gpus import GpuKind
from extender.model.node import Node
from extender.model.numa import TopologyManagerPolicy
from extender.model.pod import PodShape
from extender.model.ports import HostPort
from extender.model.resources import BATCH_RESOURCES, CPU, GPU, MEMORY, MILLI_GPU, PODS

_FIXED = (MILLI_GPU, CPU, MEMORY, *BATCH_RESOURCES, GPU, PODS, "")
MILLI_COLUMN, CPU_COLUMN, MEMORY_COLUMN, GPU_COLUMN, PODS_COLUMN, ABSENT_COLUMN = map(
    _FIXED.index, (MILLI_GPU, CPU, MEMORY, GPU, PODS, "")
)
"""The fixed columns. The first five are in the order of the queues' basic resources.

The absent column is all zeros, and stands for any resource that no node has.
"""
CAN_SHARE, ALL_TO_ALL_NVLINK, ONE_REPLICA, ZONED, ALIGNS, STRICT = (1 << bit for bit in range(6))
AWAITS_DRIVER, HAS_DRA, DRA_GPUS = (1 << bit for bit in range(6, 9))
"""The bits of `NodeTable.flags`. The first three are fields of `Node`.

ZONED: the NUMA zones are known. ALIGNS: kubelet aligns pods on them. STRICT: kubelet fails a pod
that it cannot align.
AWAITS_DRIVER: `Node.awaits_driver_upgrade`. HAS_DRA: it has DRA devices. DRA_GPUS: its GPUs are
among them.
"""

_MIN_SIGNED = -(1 << 60)


class NodeTable:
    """A mirror of every `NodeInfo` in arrays. All arrays are indexed by row."""

    def __init__(self) -> None:
        self.columns = {name: at for at, name in enumerate(_FIXED)}
        """Each resource's column."""
        self.nodes: list[Node | None] = []
        """None for a row that is not in use."""
        self.capacity = np.zeros((0, len(self.columns)), np.int64)
        self.free_of_bound = self.capacity.copy()
        """Capacity less bound pods, and at least 0."""
        self.free = self.capacity.copy()
        """Capacity less bound pods and holds, and at least 0."""
        self.free_signed = self.capacity.copy()
        """Like `free`, but negative where holds wait for pods to leave."""
        self.node_infos: dict[int, NodeInfo] = {}
        self.kind_numbers = {GpuKind(): 0}
        self.kind = np.zeros(0, np.int64)
        """Each node's number in `kind_numbers`."""
        self.memory_mib = np.zeros(0, np.int64)
        """The memory of one GPU."""
        self.flags = np.zeros(0, np.uint16)
        self.any_flags = 0
        """The flags that any node has ever had. Rules skip the work for the others."""
        self.unsafe = np.zeros(0, np.bool_)
        self.shared_free_units = np.zeros((0, MAX_LINKED_GPUS), np.int64)
        """What is free of each shared GPU that takes new sharers, least first."""
        self.shared_class_bits = np.zeros((0, MAX_LINKED_GPUS), np.uint8)
        """The `Qos.class_bit`s of the sharers on each of those GPUs."""
        self.shared_namespaces = np.zeros((0, MAX_LINKED_GPUS), np.int64)
        """The hash of each one's `SharedGpu.namespace`, which is 0 if it has no sharers."""
        self.shared_all_enforced = np.zeros((0, MAX_LINKED_GPUS), np.bool_)
        self.shared_counts = np.zeros(0, np.int64)
        """How many such GPUs there are. Later entries of the four arrays above are stale."""
        self.open = np.zeros(0, np.bool_)
        """Whether the node exists, is ready and is not cordoned."""
        self.links_id = np.zeros(0, np.int32)
        self.free_gpus = np.zeros(0, np.int64)
        """The mask of free GPUs, or 0 where the links are unknown."""
        self.ports: dict[int, list[HostPort]] = {}
        """Host ports that are taken or held, for the rows that have had any."""
        self.version = 0
        """Rises with each write of usage, and each `touch`."""
        self.written_in = np.zeros(0, np.int64)
        """The `version` at which anything in each row last changed."""
        self.node_version = 0
        """Rises whenever a node is added, updated or removed."""
        self.label_version = 0
        """Rises whenever a node is added, removed or given other labels."""
        self.changed_in = np.zeros(0, np.int64)
        """The `node_version` at which each row's node last changed."""
        self._spare_rows: list[int] = []
        self._own_columns: WeakSet[Column[Any]] = WeakSet()
        self.policy_columns: dict[str, PolicyColumns] = {}
        """By the key of a telemetry policy, or `LENDING_KEY`."""
        self.recent_pods = self.new_column(0, np.int64)
        """How many pods on each node are too new to show in its metrics."""
        self.metric_scores_version = 0
        """Rises when metric scores change. They do so on all rows, so `written_in` is spared."""
        self.load = NodeLoad(self.new_column)

    def new_column(self, blank: object, kind: type[Scalar], *width: int) -> Column[Scalar]:
        """Return a column that the table maintains for as long as the caller keeps it."""
        column = Column((len(self.links_id), *width), blank, kind)
        self._own_columns.add(column)
        return column

    def touch(self, rows: NDArray[np.integer]) -> None:
        """Mark rows as changed, so that their cached verdicts and scores are recomputed."""
        if len(rows):
            self.version += 1
            self.written_in[rows] = self.version

    def take_row(self) -> int:
        """Return an unused row, growing the arrays if there is none."""
        if self._spare_rows:
            return self._spare_rows.pop()
        if len(self.nodes) == len(self.links_id):
            more = max(16, len(self.nodes))
            self._pad(more, 0)
            self.kind, self.open = grown(self.kind, more), grown(self.open, more)
            self.flags, self.unsafe = grown(self.flags, more), grown(self.unsafe, more)
            self.memory_mib = grown(self.memory_mib, more)
            self.shared_free_units = grown(self.shared_free_units, more, 0)
            self.shared_class_bits = grown(self.shared_class_bits, more, 0)
            self.shared_namespaces = grown(self.shared_namespaces, more, 0)
            self.shared_all_enforced = grown(self.shared_all_enforced, more, 0)
            self.shared_counts = grown(self.shared_counts, more)
            self.links_id = grown(self.links_id, more)
            self.free_gpus = grown(self.free_gpus, more)
            self.written_in = grown(self.written_in, more)
            self.changed_in = grown(self.changed_in, more)
            for column in self._own_columns:
                column.grow(more)
        self.nodes.append(None)
        return len(self.nodes) - 1

    def release_row(self, row: int) -> None:
        self.nodes[row] = None
        self.open[row], self.flags[row] = False, 0
        del self.node_infos[row]
        for column in self._own_columns:
            column.values[row] = column.blank
        self.node_version += 1
        self.label_version += 1
        self.changed_in[row] = self.node_version
        self.touch(np.array([row]))
        self._spare_rows.append(row)

    def write_node(self, node_info: NodeInfo, node: Node) -> None:
        """Write a node's whole row, adding columns for resources that are new."""
        for name in node.allocatable:
            self.columns.setdefault(name, len(self.columns))
        if more := len(self.columns) - self.capacity.shape[1]:
            self._pad(0, more)
        row = node_info.row
        if (old := self.nodes[row]) is None or old.labels != node.labels:
            self.label_version += 1
        self.nodes[row], self.node_infos[row] = node, node_info
        self.node_version += 1
        self.changed_in[row] = self.node_version
        self.links_id[row] = node_info.links_id
        self.kind[row] = self.kind_numbers.setdefault(node.kind, len(self.kind_numbers))
        self.memory_mib[row] = node.kind.memory_mib
        self.flags[row] = flags = _flags_of(node)
        self.any_flags |= flags
        self.open[row] = not (node.cordoned or node.down)
        self.capacity[row] = [node_info.capacity.get(name, 0) for name in self.columns]
        self.free_of_bound[row] = self.free[row] = self.free_signed[row] = 0
        self.write_usage(node_info)

    def write_usage(self, node_info: NodeInfo) -> None:
        """Write the parts of a row that depend on the node's allocations."""
        row = node_info.row
        self.version += 1
        self.written_in[row] = self.version
        free_of_bound = self.free_of_bound[row]
        free, free_signed = self.free[row], self.free_signed[row]
        for name, allocatable in node_info.capacity.items():
            column, left = self.columns[name], allocatable - node_info.used.get(name, 0)
            free_of_bound[column] = left if left > 0 else 0
            left -= node_info.held.get(name, 0)
            free[column] = left if left > 0 else 0
            free_signed[column] = left if left > _MIN_SIGNED else _MIN_SIGNED
        self.free_gpus[row] = (
            node_info.assignment.free.gpus if node_info.links_id != UNKNOWN_LINKS else 0
        )
        self.unsafe[row] = node_info.unsafe
        if node_info.shared.gpus or self.shared_counts[row]:
            self._write_shared_gpus(node_info)
        if node_info.ports or row in self.ports:
            self.ports[row] = [port for own in node_info.ports.values() for port in own]

    def foreign_gpus(self, shape: PodShape, rows: NDArray[np.int32]) -> NDArray[np.bool_]:
        """Mark each shared GPU of these nodes that `SharedGpu.admits` would keep a sharer off."""
        namespaces = self.shared_namespaces.take(rows, 0)
        foreign = (namespaces != 0) & (namespaces != hash(shape.share_namespace))
        if shape.can_be_limited:
            foreign &= ~self.shared_all_enforced.take(rows, 0)
        return np.asarray(foreign)

    def keep_columns(self, resources: Container[str]) -> None:
        """Drop the columns of all other resources. The fixed columns stay."""
        kept = {n: at for n, at in self.columns.items() if at <= ABSENT_COLUMN or n in resources}
        if len(kept) < len(self.columns):
            self.columns = {name: at for at, name in enumerate(kept)}
            arrays = (self.capacity, self.free_of_bound, self.free, self.free_signed)
            self.capacity, self.free_of_bound, self.free, self.free_signed = (
                each.take(list(kept.values()), axis=1) for each in arrays
            )

    def keep_kinds(self, kinds: Container[GpuKind]) -> list[int] | None:
        """Drop all other kinds, and return the old numbers of those that stay, in their new order.

        Returns None if there was nothing to drop.
        """
        kept = {kind: at for kind, at in self.kind_numbers.items() if at == 0 or kind in kinds}
        if len(kept) == len(self.kind_numbers):
            return None
        old, new = list(kept.values()), np.zeros(len(self.kind_numbers), np.int64)
        new[old] = np.arange(len(old))
        self.kind, self.kind_numbers = new[self.kind], {kind: at for at, kind in enumerate(kept)}
        return old

    def _write_shared_gpus(self, node_info: NodeInfo) -> None:
        row, gpus = node_info.row, node_info.open_shared_gpus()
        gpus = sorted(gpus, key=lambda gpu: (gpu.free_units, gpu.class_bits))[-MAX_LINKED_GPUS:]
        self.shared_counts[row] = count = len(gpus)
        self.shared_free_units[row, :count] = [gpu.free_units for gpu in gpus]
        self.shared_class_bits[row, :count] = [gpu.class_bits for gpu in gpus]
        self.shared_namespaces[row, :count] = [hash(gpu.namespace) for gpu in gpus]
        self.shared_all_enforced[row, :count] = [gpu.all_enforced for gpu in gpus]

    def _pad(self, rows: int, columns: int) -> None:
        self.capacity = grown(self.capacity, rows, columns)
        self.free_of_bound = grown(self.free_of_bound, rows, columns)
        self.free = grown(self.free, rows, columns)
        self.free_signed = grown(self.free_signed, rows, columns)


def _flags_of(node: Node) -> int:
    zones = node.zones
    applies = {
        CAN_SHARE: node.can_share,
        AWAITS_DRIVER: node.awaits_driver_upgrade,
        ALL_TO_ALL_NVLINK: node.all_to_all_nvlink,
        ONE_REPLICA: node.one_replica,
        HAS_DRA: node.dra is not None,
        DRA_GPUS: node.dra is not None and node.dra.serves_gpus,
        ZONED: zones is not None,
        ALIGNS: zones is not None and zones.policy is not TopologyManagerPolicy.NONE,
        STRICT: zones is not None and zones.is_strict,
    }
    return sum(flag for flag, is_set in applies.items() if is_set)


def grown(array: NDArray[Scalar], *more: int) -> NDArray[Scalar]:
    """Return a copy with this many more zeros along each axis. `np.pad` takes far longer."""
    larger = np.zeros([sum(each) for each in zip(array.shape, more, strict=True)], array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger
