"""The figures and conditions of each queue, for its status, the metrics and explanations."""

from typing import NamedTuple

from extender.kernels.queue_usage import (
    BASIC_RESOURCES,
    BOUND,
    FAIR_SHARE,
    GPUS,
    LIMIT,
    NON_PREEMPTIBLE,
    NON_PREEMPTIBLE_LIMIT,
    REQUESTED,
    UNRECLAIMABLE,
)
from extender.model.colocation import LENDING_KEY
from extender.model.queue import DEFAULT_QUEUE, UNLIMITED, Queue
from extender.model.resources import BATCH_RESOURCES
from extender.queues.budgets import BudgetUse
from extender.queues.fair_share import FairShare
from extender.queues.limits import format_quantity, noun_for
from extender.queues.tree import QueueCondition, QueueNode

_CAUSES_SHOWN = 4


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
    over_limit: QueueCondition | None
    """Which limit its running pods are past, if any."""
    short_supply: QueueCondition | None
    """Which pods keep resources from all queues, if any do."""
    budget: BudgetUse | None


class QueueStatuses:
    """Makes the status of any queue. Valid until the next event, so make one for each pass."""

    def __init__(self, fair_share: FairShare) -> None:
        fair_share.refresh()
        self._queues = queues = fair_share.queues
        sizes = fair_share.sum_nodes(queues.index.table.capacity).tolist()
        self._cluster = {name: sizes[at] for name, at in queues.usage.resources.items()}
        self._hidden = () if LENDING_KEY in queues.index.table.policy_columns else BATCH_RESOURCES
        self._in_the_way = self._unreclaimable_orphans()

    def of(self, name: str) -> QueueStatus:
        tree, usage = self._queues.tree, self._queues.usage
        row, queue_node = usage.row(name), tree.by_name.get(name)
        figures, models = usage.matrix[:, :, row].tolist(), tree.models.values()
        shown = {
            key: at
            for key, at in usage.resources.items()
            if (at < BASIC_RESOURCES or at in models) and key not in self._hidden
        }
        allocated, non_preemptible, requested, share = (
            {key: figures[line][at] for key, at in shown.items()}
            for line in (BOUND, NON_PREEMPTIBLE, REQUESTED, FAIR_SHARE)
        )
        ready = queue_node if name in tree.ready else None
        return QueueStatus(
            self._queues.by_name[name],
            allocated,
            non_preemptible,
            requested,
            share if queue_node else dict.fromkeys(share, 0),
            tree.not_ready.get(name),
            self._overcommitted(ready) if ready else None,
            self._over_limit(ready, shown) if ready else None,
            self._short_supply(ready) if ready else None,
            use.in_steps() if (use := self._queues.budget_uses.get(name)) else None,
        )

    def _over_limit(self, queue_node: QueueNode, shown: dict[str, int]) -> QueueCondition | None:
        """Return the first limit that bound pods exceed, as after a resize or a lowered limit."""
        matrix, row = self._queues.usage.matrix, queue_node.row
        for name, resource in shown.items():
            noun, limit = noun_for(name), matrix.item(LIMIT, resource, row)
            if matrix.item(BOUND, resource, row) > limit:
                words = f"its pods have more {noun} than its limit of"
                return QueueCondition("OverLimit", f"{words} {format_quantity(name, limit)}")
            quota = matrix.item(NON_PREEMPTIBLE_LIMIT, resource, row)
            if matrix.item(NON_PREEMPTIBLE, resource, row) <= quota:
                continue
            # That measure has holds too, which count beside their victims until those are gone.
            below = [each.row for each in queue_node.subtree()]
            if matrix[UNRECLAIMABLE, resource, below].sum() > quota:
                words = f"its pods that cannot be reclaimed have more {noun} than its quota of"
                return QueueCondition("OverQuota", f"{words} {format_quantity(name, quota)}")
        return None

    def _unreclaimable_orphans(self) -> list[tuple[set[int], str]]:
        """List the pods that no quota covers and no reclaim takes: their resources, and words."""
        queues, found = self._queues, list[tuple[set[int], str]]()
        for name in sorted(queues.orphans.names & queues.usage.rows.keys()):
            amounts = queues.usage.matrix[UNRECLAIMABLE, :, queues.usage.rows[name]]
            if not amounts.any():
                continue
            if name in queues.by_name:
                where = f"in Queue {name}, which is not ready"
            elif name == DEFAULT_QUEUE:
                where = f"in no Queue, as there is no Queue {DEFAULT_QUEUE}"
            else:
                where = f"in Queue {name}, which does not exist"
            found.append((set(amounts.nonzero()[0].tolist()), f"non-preemptible pods {where}"))
        if queues.usage.uncharged_gpu_pods:
            found.append(({GPUS}, "GPU pods of other schedulers that name no Queue"))
        return found

    def _short_supply(self, queue_node: QueueNode) -> QueueCondition | None:
        """Name the causes without figures, or each such pod would have every status rewritten."""
        causes = [words for has, words in self._in_the_way if has & queue_node.quota_resources]
        if not causes:
            return None
        shown = causes[:_CAUSES_SHOWN] + ["others"] * (len(causes) > _CAUSES_SHOWN)
        words = "the Queues have less to share, as these cannot be reclaimed"
        return QueueCondition("UnreclaimablePods", f"{words}: {'; '.join(shown)}")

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
            # What is lent changes with the load, and every change would rewrite the status.
            if resource not in BATCH_RESOURCES:
                bounds.append(
                    ("Cluster", total, self._cluster.get(resource, 0), "the cluster's size")
                )
            for name, amount, size, whose in bounds:
                if amount > size:
                    what = f"its quota of {noun_for(resource)}"
                    if amount > own:
                        what += ", with its siblings,"
                    figures = f"{format_quantity(resource, amount)}, above {whose}"
                    figures += f" of {format_quantity(resource, size)}"
                    return QueueCondition(f"QuotaExceeds{name}", f"{what} is {figures}")
        return None
