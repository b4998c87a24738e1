"""A cheap check before a victim search: who could have a victim at all."""

import numpy as np
from numpy.typing import NDArray

from extender.kernels import queue_order
from extender.kernels.queue_usage import (
    BASIC_RESOURCES,
    DETACHED,
    ENTITLED,
    FIRST_MODEL,
    QUOTA,
    RETAINED,
)
from extender.preemption.running_pods import PRIORITY, QUEUE, RunningPods
from extender.queues.fair_share import FairShare

_NO_PRIORITY = 1 << 62


def may_preempt(
    heads: NDArray[np.int64], running_pods: RunningPods, fair_share: FairShare, unix_time: float
) -> NDArray[np.bool_]:
    """Mark the waiting units that might reclaim, or that outrank some pod they could preempt.

    `heads` has a row for each unit, with the columns of `kernels.queue_order`.
    """
    fair_share.refresh()
    usage, rows = fair_share.queues.usage, heads[:, queue_order.QUEUE]
    queued, facts = usage.parents != DETACHED, running_pods.facts
    preemptible = running_pods.preemptible(queued[facts[:, QUEUE]])
    lowest = np.full(len(queued), _NO_PRIORITY)
    np.minimum.at(lowest, facts[preemptible, QUEUE], facts[preemptible, PRIORITY])
    outside = lowest[~queued].min(initial=_NO_PRIORITY)
    lowest_in_reach = np.where(queued, np.minimum(lowest, outside), lowest.min())
    need = heads[:, :BASIC_RESOURCES].T
    retained, entitled = (
        usage.matrix[line, :BASIC_RESOURCES][:, rows] for line in (RETAINED, ENTITLED)
    )
    within_share = ((retained + need <= entitled) | (need == 0)).all(axis=0)
    quota = usage.matrix[QUOTA, :BASIC_RESOURCES][:, rows]
    within_quota = ((retained + need <= quota) & (need > 0)).any(axis=0)
    has_model_quota = usage.matrix[QUOTA, FIRST_MODEL:][:, rows].any(axis=0)
    may_reclaim = queued[rows] & (within_share | within_quota | has_model_quota)
    # Whether an overrun may be ended depends on the Queue, which a class does not include.
    may_reclaim |= queued[rows] & running_pods.overruns(unix_time).any()
    return np.asarray(may_reclaim | (heads[:, queue_order.PRIORITY] > lowest_in_reach[rows]))
