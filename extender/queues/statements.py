"""What there is to tell about each queue."""

from typing import NamedTuple

from extender.kernels.books import BASIC, BOUND, FIRM, SHARE, WANTED
from extender.model.queue import UNLIMITED, Queue
from extender.queues.fairness import Fairness
from extender.queues.limits import in_words, noun_for
from extender.queues.tree import Account, Trouble


class Statement(NamedTuple):
    """Amounts are by resource, and include the queues below."""

    queue: Queue
    allocated: dict[str, int]
    firm: dict[str, int]
    requested: dict[str, int]
    fair_share: dict[str, int]
    trouble: Trouble | None
    """Why it takes no pods."""
    overbooking: Trouble | None
    """Why its quota may not be honoured."""


class Statements:
    def __init__(self, fairness: Fairness) -> None:
        fairness.refresh()
        self._queues = queues = fairness.queues
        sizes = fairness.sum_nodes(queues.index.table.capacity).tolist()
        self._cluster = {name: sizes[at] for name, at in queues.books.resources.items()}

    def of(self, name: str) -> Statement:
        tree, books = self._queues.tree, self._queues.books
        row, account = books.row(name), tree.accounts.get(name)
        figures, models = books.sheet[:, :, row].tolist(), tree.models.values()
        shown = {key: at for key, at in books.resources.items() if at < BASIC or at in models}
        allocated, firm, requested, share = (
            {key: figures[line][at] for key, at in shown.items()}
            for line in (BOUND, FIRM, WANTED, SHARE)
        )
        return Statement(
            self._queues.by_name[name],
            allocated,
            firm,
            requested,
            share if account else dict.fromkeys(share, 0),
            tree.troubles.get(name),
            self._overbooking(account) if account and name not in tree.troubles else None,
        )

    def _overbooking(self, account: Account) -> Trouble | None:
        queue, parent = account.queue, account.parent
        for resource, own in queue.quota.items():
            if not 0 < own < UNLIMITED:
                continue
            total = account.siblings.quotas[resource]
            bounds = [("Limit", own, queue.limit.get(resource, UNLIMITED), "its limit")]
            if parent:
                size = parent.queue.quota.get(resource, 0)
                bounds.append(("Parent", total, size, f"Queue {parent.queue.name}'s quota"))
            bounds.append(("Cluster", total, self._cluster.get(resource, 0), "the cluster's size"))
            for name, amount, size, whose in bounds:
                if amount > size:
                    what = f"its quota of {noun_for(resource)}"
                    what += ", with its siblings," * (amount > own)
                    figures = (
                        f"{in_words(resource, amount)}, above {whose} of {in_words(resource, size)}"
                    )
                    return Trouble(f"QuotaExceeds{name}", f"{what} is {figures}")
        return None
