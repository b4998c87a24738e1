"""The figures and conditions of each queue, for its status, the metrics and explanations."""

from typing import NamedTuple

from extender.kernels.queue_usage import (
    BASIC_RESOURCES,
    BOUND,
    FAIR_SHARE,
    NON_PREEMPTIBLE,
    REQUESTED,
)
from extender.model.queue import UNLIMITED, Queue
from extender.queues.fair_share import FairShare
from extender.queues.limits import format_quantity, noun_for
from extender.queues.tree import QueueCondition, QueueNode


class QueueStatus(NamedTuple):
    """One queue's figures. Amounts are by resource name, and include the queues below."""

    queue: Queue
    allocated: dict[str, int]
    """What its bound pods have. Holds are not included."""
    non_preemptible: dict[str, int]
    requested: dict[str, int]
    fair_share: dict[str, int]
    not_ready: QueueCondition | None
    """Why it accepts no pods, if so."""
    overcommitted: QueueCondition | None
    """Why its quota may not be honoured, if so."""


class QueueStatuses:
    """Makes the status of any queue. Valid until the next event, so make one for each pass."""

    def __init__(self, fair_share: FairShare) -> None:
        fair_share.refresh()
        self._queues = queues = fair_share.queues
        sizes = fair_share.sum_nodes(queues.index.table.capacity).tolist()
        self._cluster = {name: sizes[at] for name, at in queues.usage.resources.items()}

    def of(self, name: str) -> QueueStatus:
        tree, usage = self._queues.tree, self._queues.usage
        row, queue_node = usage.row(name), tree.by_name.get(name)
        figures, models = usage.matrix[:, :, row].tolist(), tree.models.values()
        shown = {
            key: at for key, at in usage.resources.items() if at < BASIC_RESOURCES or at in models
        }
        allocated, non_preemptible, requested, share = (
            {key: figures[line][at] for key, at in shown.items()}
            for line in (BOUND, NON_PREEMPTIBLE, REQUESTED, FAIR_SHARE)
        )
        return QueueStatus(
            self._queues.by_name[name],
            allocated,
            non_preemptible,
            requested,
            share if queue_node else dict.fromkeys(share, 0),
            tree.not_ready.get(name),
            self._overcommitted(queue_node) if queue_node and name not in tree.not_ready else None,
        )

    def _overcommitted(self, queue_node: QueueNode) -> QueueCondition | None:
        """Return the first quota that exceeds its limit, its parent's quota or the cluster."""
        queue, parent = queue_node.queue, queue_node.parent
        for resource, own in queue.quota.items():
            if not 0 < own < UNLIMITED:
                continue
            total = queue_node.siblings.quotas[resource]
            bounds = [("Limit", own, queue.limit.get(resource, UNLIMITED), "its limit")]
            if parent:
                size = parent.queue.quota.get(resource, 0)
                bounds.append(("Parent", total, size, f"Queue {parent.queue.name}'s quota"))
            bounds.append(("Cluster", total, self._cluster.get(resource, 0), "the cluster's size"))
            for name, amount, size, whose in bounds:
                if amount > size:
                    what = f"its quota of {noun_for(resource)}"
                    if amount > own:
                        what += ", with its siblings,"
                    figures = f"{format_quantity(resource, amount)}, above {whose}"
                    figures += f" of {format_quantity(resource, size)}"
                    return QueueCondition(f"QuotaExceeds{name}", f"{what} is {figures}")
        return None
