"""What a rule or a score is given: one demand and the nodes in question."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from extender.index.cluster import Index
from extender.index.devices.links import UNKNOWN_LINKS
from extender.index.devices.topology_manager import NumaAdmission
from extender.index.node_table import (
    ABSENT_COLUMN,
    ALIGNS,
    GPU_COLUMN,
    PODS_COLUMN,
    ZONED,
    NodeTable,
)
from extender.kernels import shared_gpus as cards
from extender.kernels.fit import copies_that_fit
from extender.model.gpus import MILLION
from extender.model.pod import PodShape, Strictness
from extender.placement.node_affinity import NodeMatches

_NO_SHARE_FIT, _NO_NEEDS = np.zeros((0, 0), np.int64), np.zeros(0, np.int64)


class RuleContext:
    """Arrays that come from here, and that rules and scores return, follow the order of `rows`.

    A result may depend only on the demand and the node's own row: `Standings` keeps it till then.
    It renews only the scores `telemetry` and `data` by versions of their own. A new outlook of the
    `mix` counts as a change to every row.
    """

    def __init__(
        self, index: Index, matches: NodeMatches, shape: PodShape, rows: NDArray[np.int32]
    ) -> None:
        self.table = table = index.table
        self.gpu_links = index.gpu_links
        self.data_locality = index.data_locality
        self.mix = index.workload_mix
        self.matches = matches
        self.shape = shape
        self.rows = rows
        steps = (1,) * shape.share.gpu_count if shape.share else shape.gpus_per_container
        self.predicted_gpus = index.gpu_links.predict_gpus(
            rows, table.links_id, table.free_gpus, steps
        )
        """The GPUs that the pod would get on each node, judged: see `kernels.links.forecast`."""
        self.share_units = share_units(table, shape, rows)
        self.share_fit = share_fit(table, shape, rows, self.share_units)
        """See `kernels.cards`."""
        self.admissions: dict[int, NumaAdmission] = {}
        """By position, for the nodes whose NUMA zones have a bearing on the pod."""
        trait = ALIGNS * bool(shape.containers) if shape.numa is Strictness.IGNORE else ZONED
        if table.any_flags & trait:
            self._predict_admissions(trait)

    def free(self, column: int) -> NDArray[np.int64]:
        return np.asarray(self.table.free.take(self.rows, 0)[:, column])

    def capacity(self, column: int) -> NDArray[np.int64]:
        return np.asarray(self.table.capacity.take(self.rows, 0)[:, column])

    def has_trait(self, trait: int) -> NDArray[np.bool_]:
        return np.asarray(self.table.flags.take(self.rows) & trait != 0)

    def aligned(self) -> NDArray[np.bool_]:
        aligned = np.zeros(len(self.rows), np.bool_)
        aligned[[at for at, each in self.admissions.items() if each.aligned]] = True
        return aligned

    def _predict_admissions(self, trait: int) -> None:
        """A Topology Manager narrows the GPUs that the plugin may choose from."""
        roomy = copies_that_fit(self.rows, self.table.free, *request_arrays(self.table, self.shape))
        accepted = self.matches.verdicts.take(self.rows) == 0
        positions = np.flatnonzero(self.has_trait(trait) & accepted & (roomy > 0))
        for at, row in zip(positions.tolist(), self.rows[positions].tolist(), strict=True):
            node_info = self.table.node_infos[row]
            free = node_info.assignment.free
            self.admissions[at] = admission = node_info.admission(self.shape, free)
            if admission.gpus and node_info.links_id != UNKNOWN_LINKS:
                self.predicted_gpus[:, at] = self.gpu_links.link_figures(
                    node_info.links_id, free.gpus, admission.gpus
                )


Rule = Callable[[RuleContext], NDArray[np.uint8] | None]
"""Gives each node a `Refusal`, or 0 if it passes. None when the rule does not concern the pod."""

Score = Callable[[RuleContext], NDArray[np.integer] | None]
"""Gives each node a number; higher is better. None when the score does not concern the pod."""


def request_arrays(
    table: NodeTable, shape: PodShape
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the columns and amounts of a demand, as the fit kernels take them."""
    columns = [table.columns.get(name, ABSENT_COLUMN) for name, _ in shape.requests]
    needs = [amount for _, amount in shape.requests]
    return np.array(columns, np.int64), np.array(needs, np.int64)


def share_units(table: NodeTable, shape: PodShape, rows: NDArray[np.int32]) -> NDArray[np.int64]:
    """Return the units that a sharer takes of each of its cards. Empty for any other pod."""
    if (share := shape.share) is None:
        return _NO_NEEDS
    memory_mib = np.maximum(table.memory_mib.take(rows), 1)
    if share.mebibytes:
        return np.asarray(np.minimum(share.mebibytes, memory_mib) * MILLION)
    return np.asarray(share.millionths * memory_mib)


def share_fit(
    table: NodeTable, shape: PodShape, rows: NDArray[np.int32], needs: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Each card that is opened needs a GPU, and a pod slot beside the sharer's own."""
    if (share := shape.share) is None:
        return _NO_SHARE_FIT
    free = table.free.take(rows, 0)
    unopened = np.maximum(np.minimum(free[:, GPU_COLUMN], free[:, PODS_COLUMN] - 1), 0)
    sizes = np.maximum(table.memory_mib.take(rows), 1) * MILLION
    opened = (table.shared_free_units, table.shared_class_bits, table.shared_counts)
    return cards.fit_shares(
        rows, *opened, sizes, needs, unopened, share.gpu_count, shape.qos.excluded_classes
    )
