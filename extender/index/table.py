"""The arrays that kernels read: a row per node, a column per resource, integers only."""

from collections.abc import Container
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from extender.index.advice import Advice, Column, Scalar
from extender.index.ledger import Ledger
from extender.index.load import Load
from extender.index.wirings import UNKNOWN
from extender.model.conflicts import HostPort
from extender.model.gpus import GpuKind
from extender.model.node import Node
from extender.model.numa import Policy
from extender.model.resources import CPU, GPU, MEMORY, MILLI_GPU, PODS
from extender.model.topology import MAX_WIRED_GPUS

MILLI_COLUMN, CPU_COLUMN, MEMORY_COLUMN, GPU_COLUMN, PODS_COLUMN, ABSENT_COLUMN = range(6)
"""The first three are in the order of the queues' books. The absent column is all zeros: it stands
for any resource that no node has."""
CAN_SHARE, MESHED, ONE_REPLICA, ZONED, ALIGNS, STRICT = (1 << bit for bit in range(6))
"""A node's traits. The last three: its zones are known, kubelet aligns on them, and insists."""

_DEEPEST = -(1 << 60)


class Table:
    """Mirrors the ledgers. Arrays are replaced as they grow, so do not keep one across events."""

    def __init__(self) -> None:
        self.columns = {name: at for at, name in enumerate((MILLI_GPU, CPU, MEMORY, GPU, PODS, ""))}
        self.nodes: list[Node | None] = []
        self.capacity = np.zeros((0, len(self.columns)), np.int64)
        self.unused = self.capacity.copy()
        """Capacity less bound pods."""
        self.free = self.capacity.copy()
        """Capacity less bound pods and holds."""
        self.spare = self.capacity.copy()
        """The same, but negative where holds wait for pods to leave."""
        self.ledgers: dict[int, Ledger] = {}
        self.kind_numbers = {GpuKind(): 0}
        self.kind = np.zeros(0, np.int64)
        self.memory_mib = np.zeros(0, np.int64)
        """Of one card."""
        self.traits = np.zeros(0, np.uint8)
        self.any_traits = 0
        """Those that any node has had. Rules skip the work for the others."""
        self.unsafe = np.zeros(0, np.bool_)
        self.card_rooms = np.zeros((0, MAX_WIRED_GPUS), np.int64)
        """What is left of each shared card that takes newcomers, least first."""
        self.card_marks = np.zeros((0, MAX_WIRED_GPUS), np.uint8)
        """Those of each such card's sharers."""
        self.card_counts = np.zeros(0, np.int64)
        self.open = np.zeros(0, np.bool_)
        """Whether each node is there, ready and not cordoned."""
        self.wiring = np.zeros(0, np.int32)
        self.free_gpus = np.zeros(0, np.int64)
        """Mask of free devices, where the wiring is known."""
        self.ports: dict[int, list[HostPort]] = {}
        """Host ports that are taken or held, for the rows that have had any."""
        self.version = 0
        self.written_in = np.zeros(0, np.int64)
        """The `version` at which anything in each row last changed."""
        self.node_version = 0
        self.changed_in = np.zeros(0, np.int64)
        """The `node_version` at which each row's node last changed."""
        self._spare_rows: list[int] = []
        self._own_columns: WeakSet[Column[Any]] = WeakSet()
        self.advice: dict[str, Advice] = {}
        """By the key of a telemetry policy, or `LENDING`."""
        self.arrivals = self.new_column(0, np.int64)
        """How many pods are too new on each node to show in its metrics."""
        self.leanings_version = 0
        """Readings change on all rows at once, so they have a version apart from `written_in`."""
        self.load = Load(lambda blank: self.new_column(blank, np.int64, 2))

    def new_column(self, blank: object, kind: type[Scalar], *width: int) -> Column[Scalar]:
        """It follows the rows for as long as the caller keeps it."""
        column = Column((len(self.wiring), *width), blank, kind)
        self._own_columns.add(column)
        return column

    def touch(self, rows: NDArray[np.integer]) -> None:
        """Have these rows judged again."""
        if len(rows):
            self.version += 1
            self.written_in[rows] = self.version

    def claim_row(self) -> int:
        if self._spare_rows:
            return self._spare_rows.pop()
        if len(self.nodes) == len(self.wiring):
            more = max(16, len(self.nodes))
            self._pad(more, 0)
            self.kind, self.open = grown(self.kind, more), grown(self.open, more)
            self.traits, self.unsafe = grown(self.traits, more), grown(self.unsafe, more)
            self.memory_mib = grown(self.memory_mib, more)
            self.card_rooms = grown(self.card_rooms, more, 0)
            self.card_marks = grown(self.card_marks, more, 0)
            self.card_counts = grown(self.card_counts, more)
            self.wiring = grown(self.wiring, more)
            self.free_gpus = grown(self.free_gpus, more)
            self.written_in = grown(self.written_in, more)
            self.changed_in = grown(self.changed_in, more)
            for column in self._own_columns:
                column.grow(more)
        self.nodes.append(None)
        return len(self.nodes) - 1

    def release_row(self, row: int) -> None:
        self.nodes[row] = None
        self.open[row], self.traits[row] = False, 0
        del self.ledgers[row]
        for column in self._own_columns:
            column.values[row] = column.blank
        self.node_version += 1
        self.changed_in[row] = self.node_version
        self._spare_rows.append(row)

    def write_node(self, ledger: Ledger, node: Node) -> None:
        for name in node.allocatable:
            self.columns.setdefault(name, len(self.columns))
        if more := len(self.columns) - self.capacity.shape[1]:
            self._pad(0, more)
        self.nodes[ledger.row], self.ledgers[ledger.row] = node, ledger
        self.node_version += 1
        self.changed_in[ledger.row] = self.node_version
        self.wiring[ledger.row] = ledger.wiring
        numbers = self.kind_numbers
        self.kind[ledger.row] = numbers.setdefault(node.kind, len(numbers))
        self.memory_mib[ledger.row] = node.kind.memory_mib
        self.traits[ledger.row] = traits = _traits_of(node)
        self.any_traits |= traits
        self.open[ledger.row] = not (node.cordoned or node.down)
        self.capacity[ledger.row] = [ledger.capacity.get(name, 0) for name in self.columns]
        self.unused[ledger.row] = self.free[ledger.row] = self.spare[ledger.row] = 0
        self.write_usage(ledger)

    def write_usage(self, ledger: Ledger) -> None:
        row = ledger.row
        self.version += 1
        self.written_in[row] = self.version
        unused, free, spare = self.unused[row], self.free[row], self.spare[row]
        for name, allocatable in ledger.capacity.items():
            column, left = self.columns[name], allocatable - ledger.used.get(name, 0)
            unused[column] = left if left > 0 else 0
            left -= ledger.held.get(name, 0)
            free[column] = left if left > 0 else 0
            spare[column] = left if left > _DEEPEST else _DEEPEST
        self.free_gpus[row] = ledger.layout.free.gpus if ledger.wiring != UNKNOWN else 0
        self.unsafe[row] = ledger.unsafe
        if ledger.seating.cards or self.card_counts[row]:
            cards = sorted((c.room, c.marks) for c in ledger.open_cards())[-MAX_WIRED_GPUS:]
            self.card_counts[row] = len(cards)
            self.card_rooms[row, : len(cards)] = [room for room, _ in cards]
            self.card_marks[row, : len(cards)] = [marks for _, marks in cards]
        if ledger.ports or row in self.ports:
            self.ports[row] = [port for own in ledger.ports.values() for port in own]

    def keep_columns(self, resources: Container[str]) -> None:
        """Drop the columns of other resources. The fixed ones stay."""
        kept = {n: at for n, at in self.columns.items() if at <= ABSENT_COLUMN or n in resources}
        if len(kept) < len(self.columns):
            self.columns = {name: at for at, name in enumerate(kept)}
            arrays = (self.capacity, self.unused, self.free, self.spare)
            self.capacity, self.unused, self.free, self.spare = (
                each.take(list(kept.values()), axis=1) for each in arrays
            )

    def keep_kinds(self, kinds: Container[GpuKind]) -> list[int]:
        """Drop the other kinds. If there were any, return the old numbers of those that stay."""
        kept = {kind: at for kind, at in self.kind_numbers.items() if at == 0 or kind in kinds}
        if len(kept) == len(self.kind_numbers):
            return []
        old, new = list(kept.values()), np.zeros(len(self.kind_numbers), np.int64)
        new[old] = np.arange(len(old))
        self.kind, self.kind_numbers = new[self.kind], {kind: at for at, kind in enumerate(kept)}
        return old

    def _pad(self, rows: int, columns: int) -> None:
        self.capacity = grown(self.capacity, rows, columns)
        self.unused = grown(self.unused, rows, columns)
        self.free = grown(self.free, rows, columns)
        self.spare = grown(self.spare, rows, columns)


def _traits_of(node: Node) -> int:
    traits = CAN_SHARE * node.can_share | MESHED * node.meshed | ONE_REPLICA * node.one_replica
    if zones := node.zones:
        traits |= ZONED | ALIGNS * (zones.policy is not Policy.NONE) | STRICT * zones.is_strict
    return traits


def grown(array: NDArray[Scalar], *more: int) -> NDArray[Scalar]:
    """Return a copy with this many more zeros along each axis. `np.pad` takes far longer."""
    larger = np.zeros([sum(each) for each in zip(array.shape, more, strict=True)], array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger
