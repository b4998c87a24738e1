"""Each queue's fair share, and how its usage compares with its quota and that share.

`FairShare.refresh` divides the cluster among the queues with `kernels.fair_share`, and writes the
result into the usage matrix. The queue order, reclaim and Queue statuses read it from there.

Shares change only in `refresh`. So while a trial removes victims, usage follows the trial and the
shares that it is compared with stay as they were.
"""

from collections.abc import Collection
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from extender.kernels.fair_share import divide_tree
from extender.kernels.queue_usage import (
    ANY_MODEL,
    BASIC_RESOURCES,
    BOUND,
    ENTITLED,
    FIRST_MODEL,
    GPUS,
    HOST_RESOURCES,
    MEASURES,
    QUOTA,
    REQUESTED,
    RETAINED,
    UNRECLAIMABLE,
    sum_over_nodes,
)
from extender.model.resources import MILLI
from extender.queues.registry import Queues
from extender.queues.tree import QueueNode
from extender.queues.usage import QuotaCharge


class Entitlement(IntEnum):
    """How strong a queue's right is to what it has. Only a stronger one may reclaim from it."""

    BORROWING = 0
    """Beyond both its quota and its fair share."""
    WITHIN_FAIR_SHARE = 1
    WITHIN_QUOTA = 2
    WITHIN_MODEL_QUOTA = 3
    """Within its quota for the very GPU model in question."""


class FairShare:
    """Computes the queues' shares, and their entitlements under them."""

    def __init__(self, queues: Queues, usage_strength: float = 1) -> None:
        """`usage_strength` is how much past usage counts against a queue's weight."""
        self.queues = queues
        self.totals = np.zeros(BASIC_RESOURCES, np.int64)
        """What there is to divide, by resource: all but what no queue has or could reclaim."""
        self._strength_milli = round(usage_strength * MILLI)
        self._basis: dict[int, object] = {}
        """By resource: the inputs of its last division."""

    def refresh(self) -> None:
        """Divide again each resource whose supply or demand has changed."""
        tree, usage = self.queues.tree, self.queues.usage
        if not tree.by_name:
            return
        self.totals = self._unbound_supply()
        self.totals += usage.matrix[MEASURES + BOUND].sum(axis=1)
        self.totals -= usage.matrix[UNRECLAIMABLE] @ usage.outside
        for resource in (GPUS, *HOST_RESOURCES, *tree.models.values()):
            requested = usage.matrix[REQUESTED, resource].tobytes()
            of_any_model = resource >= FIRST_MODEL and usage.matrix[REQUESTED, ANY_MODEL].tobytes()
            basis = (tree, total := int(self.totals[resource]), requested, of_any_model)
            if self._basis.get(resource) != basis:
                self._basis[resource] = basis
                unit = 1 if resource in HOST_RESOURCES else MILLI
                layout = (tree.rows, tree.edges, usage.parents, usage.priorities)
                divide_tree(usage.matrix, resource, total, unit, *layout, self._strength_milli)

    def forget_shares(self) -> None:
        """Make the next `refresh` divide every resource again."""
        self._basis.clear()

    def is_contended(self) -> bool:
        """Say whether any queue requests more than it is entitled to, or all more than there is."""
        self.refresh()
        tree, figures = self.queues.tree, self.queues.usage.matrix[:, :BASIC_RESOURCES]
        if (figures[REQUESTED] > figures[ENTITLED]).take(tree.rows, axis=1).any():
            return True
        requested = figures[REQUESTED].take(tree.rows[: tree.edges[1]], axis=1).sum(axis=1)
        return bool((requested > self.totals[:BASIC_RESOURCES]).any())

    def is_another_short(self, queue_node: QueueNode) -> bool:
        """Say whether a queue has fewer GPUs than it both requests and is entitled to.

        The given queue and its ancestors do not count.
        """
        figures = self.queues.usage.matrix[:, GPUS]
        short = figures[RETAINED] < np.minimum(figures[REQUESTED], figures[ENTITLED])
        short[[each.row for each in queue_node.path()]] = False
        return bool(short[self.queues.tree.rows].any())

    def _unbound_supply(self) -> NDArray[np.int64]:
        """Sum what no bound pod has, less the GPUs that are refused to every pod."""
        index = self.queues.index
        supply = self.sum_nodes(index.table.free_of_bound)
        if len(rows := index.refused_gpus.rows()):
            refused = np.zeros((len(rows), BASIC_RESOURCES), np.int64)
            refused[:, GPUS] = index.refused_gpus.milli(rows)
            supply -= self.sum_nodes(refused, rows)
        return supply

    def sum_nodes(
        self, amounts: NDArray[np.int64], rows: NDArray[np.intp] | slice = slice(None)
    ) -> NDArray[np.int64]:
        """Sum the amounts of the open nodes among `rows`, by queue resource number."""
        table, models = self.queues.index.table, self.queues.tree.models
        found = sum_over_nodes(amounts, table.open[rows], table.kind[rows], len(table.kind_numbers))
        totals = np.zeros(self.queues.usage.matrix.shape[1], np.int64)
        totals[:BASIC_RESOURCES] = found[:BASIC_RESOURCES]
        for kind, number in table.kind_numbers.items() if models else ():
            if kind.model in models:
                totals[models[kind.model]] += found[BASIC_RESOURCES + number]
        return totals

    def entitlement(
        self, queue_node: QueueNode, resources: Collection[int], more: QuotaCharge
    ) -> Entitlement:
        """Return a queue's entitlement in these resources, if it had `more` on top of RETAINED."""
        matrix, row = self.queues.usage.matrix, queue_node.row
        retained, quota = matrix[RETAINED, :, row].tolist(), matrix[QUOTA, :, row].tolist()
        for resource, amount in more.items():
            retained[resource] += amount
        named = self.queues.tree.models.values()
        models = [each for each in resources if each in named] if named else []
        basic = [each for each in resources if each < BASIC_RESOURCES]
        with_quota = queue_node.quota_resources.intersection(basic)
        if with_quota and all(retained[each] <= quota[each] for each in with_quota - {GPUS}):
            if models and all(retained[each] <= quota[each] for each in models):
                return Entitlement.WITHIN_MODEL_QUOTA
            # Once the model is known, quota that is set aside for other models does not cover it.
            others = named if len(resources) > len(basic) else ()
            set_aside = (
                sum(max(quota[each] - retained[each], 0) for each in others) if others else 0
            )
            if GPUS not in with_quota or retained[GPUS] + set_aside <= quota[GPUS]:
                return Entitlement.WITHIN_QUOTA
        for each in basic + models:
            if retained[each] > matrix.item(ENTITLED, each, row):
                return Entitlement.BORROWING
        return Entitlement.WITHIN_FAIR_SHARE
