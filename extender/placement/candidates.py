"""What a rule or a score is given: one demand and the nodes in question."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from extender.index.admission import Admission
from extender.index.cluster import Index
from extender.index.table import ABSENT_COLUMN, ALIGNS, GPU_COLUMN, PODS_COLUMN, ZONED, Table
from extender.index.wirings import UNKNOWN
from extender.kernels import cards
from extender.kernels.fit import copies_that_fit
from extender.model.gpus import MILLION
from extender.model.pod import Demand, Need
from extender.placement.matching import Matches

_NO_SEATING, _NO_NEEDS = np.zeros((0, 0), np.int64), np.zeros(0, np.int64)


class Candidates:
    """Arrays that come from here, and that rules and scores return, follow the order of `rows`.

    A result may depend only on the demand and the node's own row: `Standings` keeps it till then.
    It renews only the scores `telemetry` and `data` by versions of their own. A new outlook of the
    `mix` counts as a change to every row.
    """

    def __init__(
        self, index: Index, matches: Matches, demand: Demand, rows: NDArray[np.int32]
    ) -> None:
        self.table = table = index.table
        self.wirings = index.wirings
        self.whereabouts = index.whereabouts
        self.mix = index.mix
        self.matches = matches
        self.demand = demand
        self.rows = rows
        steps = (1,) * demand.share.cards if demand.share else demand.gpu_steps
        self.forecast = index.wirings.forecast(rows, table.wiring, table.free_gpus, steps)
        """The GPUs that the pod would get on each node, judged: see `kernels.links.forecast`."""
        self.needs = card_needs(table, demand, rows)
        self.seating = seating(table, demand, rows, self.needs)
        """See `kernels.cards`."""
        self.admissions: dict[int, Admission] = {}
        """By position, for the nodes whose NUMA zones have a bearing on the pod."""
        trait = ALIGNS * bool(demand.steps) if demand.numa is Need.IGNORE else ZONED
        if table.any_traits & trait:
            self._consult_zones(trait)

    def free(self, column: int) -> NDArray[np.int64]:
        return np.asarray(self.table.free.take(self.rows, 0)[:, column])

    def capacity(self, column: int) -> NDArray[np.int64]:
        return np.asarray(self.table.capacity.take(self.rows, 0)[:, column])

    def having(self, trait: int) -> NDArray[np.bool_]:
        return np.asarray(self.table.traits.take(self.rows) & trait != 0)

    def aligned(self) -> NDArray[np.bool_]:
        aligned = np.zeros(len(self.rows), np.bool_)
        aligned[[at for at, each in self.admissions.items() if each.aligned]] = True
        return aligned

    def _consult_zones(self, trait: int) -> None:
        """A Topology Manager narrows the GPUs that the plugin may choose from."""
        roomy = copies_that_fit(
            self.rows, self.table.free, *request_arrays(self.table, self.demand)
        )
        accepted = self.matches.verdicts.take(self.rows) == 0
        positions = np.flatnonzero(self.having(trait) & accepted & (roomy > 0))
        for at, row in zip(positions.tolist(), self.rows[positions].tolist(), strict=True):
            ledger = self.table.ledgers[row]
            free = ledger.layout.free
            self.admissions[at] = admission = ledger.admission(self.demand, free)
            if admission.gpus and ledger.wiring != UNKNOWN:
                self.forecast[:, at] = self.wirings.judge(ledger.wiring, free.gpus, admission.gpus)


Rule = Callable[[Candidates], NDArray[np.uint8] | None]
"""Gives each node a `Refusal`, or 0 if it passes. None when the rule does not concern the pod."""

Score = Callable[[Candidates], NDArray[np.integer] | None]
"""Gives each node a number; higher is better. None when the score does not concern the pod."""


def request_arrays(table: Table, demand: Demand) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the columns and amounts of a demand, as the fit kernels take them."""
    columns = [table.columns.get(name, ABSENT_COLUMN) for name, _ in demand.requests]
    needs = [amount for _, amount in demand.requests]
    return np.array(columns, np.int64), np.array(needs, np.int64)


def card_needs(table: Table, demand: Demand, rows: NDArray[np.int32]) -> NDArray[np.int64]:
    """Return the units that a sharer takes of each of its cards. Empty for any other pod."""
    if (share := demand.share) is None:
        return _NO_NEEDS
    memory_mib = np.maximum(table.memory_mib.take(rows), 1)
    if share.mebibytes:
        return np.asarray(np.minimum(share.mebibytes, memory_mib) * MILLION)
    return np.asarray(share.millionths * memory_mib)


def seating(
    table: Table, demand: Demand, rows: NDArray[np.int32], needs: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Each card that is opened needs a GPU, and a pod slot beside the sharer's own."""
    if (share := demand.share) is None:
        return _NO_SEATING
    free = table.free.take(rows, 0)
    unopened = np.maximum(np.minimum(free[:, GPU_COLUMN], free[:, PODS_COLUMN] - 1), 0)
    sizes = np.maximum(table.memory_mib.take(rows), 1) * MILLION
    opened = (table.card_rooms, table.card_marks, table.card_counts)
    return cards.seating(rows, *opened, sizes, needs, unopened, share.cards, demand.qos.shunned)
