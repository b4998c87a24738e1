"""Which waiters might evict by a right of their own, and what may dash that hope."""

import numpy as np
from numpy.typing import NDArray

from extender.kernels import queue_order as turns
from extender.kernels.queue_usage import (
    BASIC_RESOURCES,
    DETACHED,
    ENTITLED,
    FIRST_MODEL,
    GPUS,
    QUOTA,
    RETAINED,
)
from extender.preemption.running_pods import NON_PREEMPTIBLE, PRESENT, PRIORITY, QUEUE, RunningPods
from extender.queues.fair_share import FairShare
from extender.queues.registry import Queues

_NO_PRIORITY = 1 << 62


def unreclaimable_reasons(running_pods: RunningPods, queues: Queues) -> set[str]:
    """Say what puts running GPU pods beyond reclaim, other than the queues' own rules."""
    rows = running_pods.facts[
        running_pods.has_trait(PRESENT) & (running_pods.facts[:, GPUS] > 0), QUEUE
    ]
    troubled = [queues.usage.row(name) for name in queues.tree.not_ready]
    suspended = np.isin(rows, troubled)
    causes = {
        "a Queue that is not ready": suspended,
        "being in no Queue": ~suspended & (queues.usage.parents[rows] == DETACHED),
    }
    return {cause for cause, pods in causes.items() if pods.any()}


def may_preempt(
    heads: NDArray[np.int64], running_pods: RunningPods, fair_share: FairShare
) -> NDArray[np.bool_]:
    """Mark the lines whose queue is owed their room, or has a pod of lower priority."""
    fair_share.refresh()
    usage, rows = fair_share.queues.usage, heads[:, turns.QUEUE]
    queued, facts = usage.parents != DETACHED, running_pods.facts
    soft = running_pods.has_trait(PRESENT) & ~(
        running_pods.has_trait(NON_PREEMPTIBLE) & queued[facts[:, QUEUE]]
    )
    lowest = np.full(len(queued), _NO_PRIORITY)
    np.minimum.at(lowest, facts[soft, QUEUE], facts[soft, PRIORITY])
    outside = lowest[~queued].min(initial=_NO_PRIORITY)
    within_reach = np.where(queued, np.minimum(lowest, outside), lowest.min())
    need = heads[:, :BASIC_RESOURCES].T
    kept, owed = (usage.matrix[line, :BASIC_RESOURCES][:, rows] for line in (RETAINED, ENTITLED))
    fits = ((kept + need <= owed) | (need == 0)).all(axis=0)
    guaranteed = ((kept + need <= usage.matrix[QUOTA, :BASIC_RESOURCES][:, rows]) & (need > 0)).any(
        axis=0
    )
    earmarked = usage.matrix[QUOTA, FIRST_MODEL:][:, rows].any(axis=0)
    allocations = queued[rows] & (fits | guaranteed | earmarked)
    return np.asarray(allocations | (heads[:, turns.PRIORITY] > within_reach[rows]))
