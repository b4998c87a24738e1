"""Each queue's fair share, and how a queue stands against it."""

from collections.abc import Collection
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from extender.kernels.books import (
    ANY_MODEL,
    BASIC,
    BOUND,
    BYTES,
    FIRST_MODEL,
    GPUS,
    KEPT,
    MILLICORES,
    OWED,
    QUOTA,
    WANTED,
    pooled,
)
from extender.kernels.shares import divide_tree
from extender.model.resources import MILLI
from extender.queues.books import Charge
from extender.queues.registry import Queues
from extender.queues.tree import Account


class Standing(IntEnum):
    """How good a queue's title is to what it has. Only a better one may take it away."""

    BORROWING = 0
    OWED = 1
    """Within its fair share."""
    GUARANTEED = 2
    """Within its quota."""
    EARMARKED = 3
    """Within its quota of that very GPU model."""


class Fairness:
    """Shares stay as they are until `refresh`, so that a trial does not move the goalposts."""

    def __init__(self, queues: Queues, usage_strength: float = 1) -> None:
        self.queues = queues
        self.totals = np.zeros(BASIC, np.int64)
        """By resource: what is idle on open nodes, and what the queues have."""
        self._strength_milli = round(usage_strength * MILLI)
        self._basis: dict[int, object] = {}

    def refresh(self) -> None:
        """Divide again each resource whose supply or demand has changed."""
        tree, books = self.queues.tree, self.queues.books
        if not tree.accounts:
            return
        top = tree.rows[: tree.edges[1]]
        self.totals = self.sum_nodes(self.queues.index.table.unused)
        self.totals += books.sheet[BOUND].take(top, axis=1).sum(axis=1)
        for resource in (GPUS, MILLICORES, BYTES, *tree.models.values()):
            wanted = books.sheet[WANTED, resource].tobytes()
            flexible = resource >= FIRST_MODEL and books.sheet[WANTED, ANY_MODEL].tobytes()
            basis = (tree, total := int(self.totals[resource]), wanted, flexible)
            if self._basis.get(resource) != basis:
                self._basis[resource] = basis
                unit = 1 if resource in (MILLICORES, BYTES) else MILLI
                layout = (tree.rows, tree.edges, books.parents, books.priorities)
                divide_tree(books.sheet, resource, total, unit, *layout, self._strength_milli)

    def forget_shares(self) -> None:
        self._basis.clear()

    def is_contended(self) -> bool:
        """Some queue wants more than it is owed."""
        self.refresh()
        figures = self.queues.books.sheet[:, :BASIC]
        return bool((figures[WANTED] > figures[OWED]).take(self.queues.tree.rows, axis=1).any())

    def is_another_short(self, account: Account) -> bool:
        """Some queue that is not above this one has fewer GPUs than it wants and is owed."""
        figures = self.queues.books.sheet[:, GPUS]
        short = figures[KEPT] < np.minimum(figures[WANTED], figures[OWED])
        short[[each.row for each in account.path()]] = False
        return bool(short[self.queues.tree.rows].any())

    def sum_nodes(self, amounts: NDArray[np.int64]) -> NDArray[np.int64]:
        """Sum one of the table's matrices over the open nodes, by resource of the books."""
        table, models = self.queues.index.table, self.queues.tree.models
        found = pooled(amounts, table.open, table.kind, len(table.kind_numbers))
        totals = np.zeros(self.queues.books.sheet.shape[1], np.int64)
        totals[:BASIC] = found[:BASIC]
        for kind, number in table.kind_numbers.items() if models else ():
            if kind.model in models:
                totals[models[kind.model]] += found[BASIC + number]
        return totals

    def standing(self, account: Account, resources: Collection[int], more: Charge) -> Standing:
        """Judge the queue on these resources, as if it had `more` beside what it keeps."""
        sheet, row = self.queues.books.sheet, account.row
        kept, quota = sheet[KEPT, :, row].tolist(), sheet[QUOTA, :, row].tolist()
        for resource, amount in more.items():
            kept[resource] += amount
        named = self.queues.tree.models.values()
        models = [each for each in resources if each in named] if named else []
        basic = [each for each in resources if each < BASIC]
        rationed = account.rationed.intersection(basic)
        if rationed and all(kept[each] <= quota[each] for each in rationed - {GPUS}):
            if models and all(kept[each] <= quota[each] for each in models):
                return Standing.EARMARKED
            # Once the model is known, what is earmarked for another does not cover it.
            others = named if len(resources) > len(basic) else ()
            unused = sum(max(quota[each] - kept[each], 0) for each in others) if others else 0
            if GPUS not in rationed or kept[GPUS] + unused <= quota[GPUS]:
                return Standing.GUARANTEED
        for each in basic + models:
            if kept[each] > sheet.item(OWED, each, row):
                return Standing.BORROWING
        return Standing.OWED
