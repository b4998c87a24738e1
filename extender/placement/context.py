"""What a rule or a score is given: one pod shape, and the nodes to evaluate for it.

`NodeEvaluator` makes a context for one use. What is costly is worked out when first read, and is
then shared by all rules and scores.

A result may depend only on the shape and on the node's own row, which includes its pods and holds:
`ShapeCache` keeps the result until that row changes. It names the few scores that read more, and
follows their sources too.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from extender.index.cluster import Index
from extender.index.devices.links import UNKNOWN_LINKS
from extender.index.devices.topology_manager import NumaAdmission
from extender.index.node_info import NodeInfo
from extender.index.node_table import (
    ABSENT_COLUMN,
    ALIGNS,
    DRA_GPUS,
    GPU_COLUMN,
    PODS_COLUMN,
    ZONED,
    NodeTable,
)
from extender.kernels.fit import copies_that_fit
from extender.kernels.shared_gpus import fit_shares
from extender.model.gpus import MILLION
from extender.model.pod import PodShape, Strictness
from extender.placement.node_affinity import NodeMatches

_FOREIGN_BIT = 1 << 7
"""Beside the `Qos.class_bit`s: the GPU has sharers of another namespace."""
_NO_SHARE_FIT, _NO_UNITS = np.zeros((0, 0), np.int64), np.zeros(0, np.int64)


class RuleContext:
    """A pod shape and some nodes. Arrays from here, and from rules and scores, follow `rows`."""

    def __init__(
        self, index: Index, matches: NodeMatches, shape: PodShape, rows: NDArray[np.int32]
    ) -> None:
        self.index = index
        self.table = index.table
        self.matches = matches
        self.shape = shape
        self.rows = rows
        # `cached_property` takes a lock before Python 3.12, which shows on this path.
        self._admissions: dict[int, NumaAdmission] | None = None
        self._predicted_gpus: NDArray[np.int64] | None = None
        self._share_fit: NDArray[np.int64] | None = None

    def node_infos(self) -> list[NodeInfo]:
        """Return each node's pods and holds. A row that has no node gets an empty record."""
        known, empty = self.table.node_infos, NodeInfo(self.index.gpu_links)
        return [known.get(row, empty) for row in self.rows.tolist()]

    def free(self, column: int) -> NDArray[np.int64]:
        return np.asarray(self.table.free.take(self.rows, 0)[:, column])

    def capacity(self, column: int) -> NDArray[np.int64]:
        return np.asarray(self.table.capacity.take(self.rows, 0)[:, column])

    def has_flag(self, flag: int) -> NDArray[np.bool_]:
        return np.asarray(self.table.flags.take(self.rows) & flag != 0)

    def aligned(self) -> NDArray[np.bool_]:
        """Mark the nodes on which the pod would be in one NUMA zone."""
        aligned = np.zeros(len(self.rows), np.bool_)
        aligned[[at for at, each in self.admissions.items() if each.aligned]] = True
        return aligned

    def share_units(self) -> NDArray[np.int64]:
        """Return the units that a sharer takes of each of its GPUs. Empty for any other pod."""
        if (share := self.shape.share) is None:
            return _NO_UNITS
        memory_mib = np.maximum(self.table.memory_mib.take(self.rows), 1)
        if share.mebibytes:
            return np.asarray(np.minimum(share.mebibytes, memory_mib) * MILLION)
        return np.asarray(share.millionths * memory_mib)

    def shared_classes(self) -> tuple[NDArray[np.uint8], int]:
        """Return the class bits of the shared GPUs, by row, and the bits that keep the pod off."""
        class_bits, rows = self.table.shared_class_bits, self.rows
        if self.shape.share and (foreign := self.table.foreign_gpus(self.shape, rows)).any():
            own = class_bits.take(rows, 0) | foreign * np.uint8(_FOREIGN_BIT)
            class_bits = np.empty_like(class_bits)
            class_bits[rows] = own
        return class_bits, self.shape.qos.excluded_classes | _FOREIGN_BIT

    @property
    def admissions(self) -> dict[int, NumaAdmission]:
        """By position: what the pod would get where a Topology Manager or DRA has a say."""
        if self._admissions is None:
            self._admissions = self._predict_admissions()
        return self._admissions

    @property
    def predicted_gpus(self) -> NDArray[np.int64]:
        """The GPUs that the pod would get, and their links: see `kernels.links`."""
        if self._predicted_gpus is None:
            self._predicted_gpus = self._predict_gpus()
        return self._predicted_gpus

    @property
    def share_fit(self) -> NDArray[np.int64]:
        """How a sharer would fit: see `kernels.shared_gpus`. Empty for any other pod."""
        if self._share_fit is None:
            self._share_fit = self._fit_shares(self.shared_classes)
        return self._share_fit

    def share_fit_in_any_namespace(self) -> NDArray[np.int64]:
        """Return how a sharer would fit if it could join the GPUs of other namespaces."""
        return self._fit_shares(
            lambda: (self.table.shared_class_bits, self.shape.qos.excluded_classes)
        )

    def _predict_admissions(self) -> dict[int, NumaAdmission]:
        table, shape, rows = self.table, self.shape, self.rows
        flag = ALIGNS if shape.numa is Strictness.IGNORE else ZONED
        if flag == ALIGNS and not shape.containers:
            flag = 0
        if shape.gpus_per_container:
            flag |= DRA_GPUS
        if not table.any_flags & flag:
            return {}
        has_room = copies_that_fit(rows, table.free, *request_arrays(table, shape)) > 0
        matching = self.matches.verdicts.take(rows) == 0
        positions = np.flatnonzero(self.has_flag(flag) & matching & has_room)
        admissions = {}
        for at, row in zip(positions.tolist(), rows[positions].tolist(), strict=True):
            node_info = table.node_infos[row]
            admissions[at] = node_info.admission(shape, node_info.assignment.free)
        return admissions

    def _predict_gpus(self) -> NDArray[np.int64]:
        table, shape, gpu_links = self.table, self.shape, self.index.gpu_links
        steps = (1,) * shape.share.gpu_count if shape.share else shape.gpus_per_container
        predicted = gpu_links.predict_gpus(self.rows, table.links_id, table.free_gpus, steps)
        # A Topology Manager narrows the device plugin's choice, and DRA takes its place.
        for at, admission in self.admissions.items():
            node_info = table.node_infos[self.rows.item(at)]
            if admission.gpus and node_info.links_id != UNKNOWN_LINKS:
                free = node_info.assignment.free.gpus
                predicted[:, at] = gpu_links.link_figures(node_info.links_id, free, admission.gpus)
        return predicted

    def _fit_shares(
        self, classes: Callable[[], tuple[NDArray[np.uint8], int]]
    ) -> NDArray[np.int64]:
        table, rows = self.table, self.rows
        if (share := self.shape.share) is None:
            return _NO_SHARE_FIT
        free = table.free.take(rows, 0)
        # Opening a GPU for sharing takes a pod slot for its holder pod, beside the sharer's own.
        unopened = np.maximum(np.minimum(free[:, GPU_COLUMN], free[:, PODS_COLUMN] - 1), 0)
        sizes = np.maximum(table.memory_mib.take(rows), 1) * MILLION
        class_bits, excluded = classes()
        opened = (table.shared_free_units, class_bits, table.shared_counts)
        return fit_shares(
            rows, *opened, sizes, self.share_units(), unopened, share.gpu_count, excluded
        )


Score = Callable[[RuleContext], NDArray[np.integer] | None]
"""Gives each node a number; higher is better. None when the score does not concern the pod."""


def request_arrays(
    table: NodeTable, shape: PodShape
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the columns and amounts of a shape's requests, as the fit kernels take them."""
    columns = [table.columns.get(name, ABSENT_COLUMN) for name, _ in shape.requests]
    needs = [amount for _, amount in shape.requests]
    return np.array(columns, np.int64), np.array(needs, np.int64)
