"""Which waiters might evict by a right of their own, and what may dash that hope."""

import numpy as np
from numpy.typing import NDArray

from extender.eviction.tenants import FIRM, PRESENT, PRIORITY, QUEUE, Tenants
from extender.kernels import turns
from extender.kernels.books import BASIC, DETACHED, FIRST_MODEL, GPUS, KEPT, OWED, QUOTA
from extender.queues.fairness import Fairness
from extender.queues.registry import Queues

_NOBODY = 1 << 62


def outsiders(tenants: Tenants, queues: Queues) -> set[str]:
    """Say what puts running GPU pods beyond reclaim, other than the queues' own rules."""
    rows = tenants.facts[tenants.having(PRESENT) & (tenants.facts[:, GPUS] > 0), QUEUE]
    troubled = [queues.books.row(name) for name in queues.tree.troubles]
    suspended = np.isin(rows, troubled)
    causes = {
        "a Queue that is not ready": suspended,
        "being in no Queue": ~suspended & (queues.books.parents[rows] == DETACHED),
    }
    return {cause for cause, pods in causes.items() if pods.any()}


def hopeful(heads: NDArray[np.int64], tenants: Tenants, fairness: Fairness) -> NDArray[np.bool_]:
    """Mark the lines whose queue is owed their room, or has a pod of lower priority."""
    fairness.refresh()
    books, rows = fairness.queues.books, heads[:, turns.QUEUE]
    queued, facts = books.parents != DETACHED, tenants.facts
    soft = tenants.having(PRESENT) & ~(tenants.having(FIRM) & queued[facts[:, QUEUE]])
    lowest = np.full(len(queued), _NOBODY)
    np.minimum.at(lowest, facts[soft, QUEUE], facts[soft, PRIORITY])
    outside = lowest[~queued].min(initial=_NOBODY)
    within_reach = np.where(queued, np.minimum(lowest, outside), lowest.min())
    need = heads[:, :BASIC].T
    kept, owed = (books.sheet[line, :BASIC][:, rows] for line in (KEPT, OWED))
    fits = ((kept + need <= owed) | (need == 0)).all(axis=0)
    guaranteed = ((kept + need <= books.sheet[QUOTA, :BASIC][:, rows]) & (need > 0)).any(axis=0)
    earmarked = books.sheet[QUOTA, FIRST_MODEL:][:, rows].any(axis=0)
    claims = queued[rows] & (fits | guaranteed | earmarked)
    return np.asarray(claims | (heads[:, turns.URGENCY] > within_reach[rows]))
