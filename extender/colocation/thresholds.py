"""Each node's thresholds: those of its pool, raised where the agent throttles batch pods.

A pool's `evict` threshold keeps a margin for services, so it need apply only to the part of a node
that they have requested. Where the agent can take CPU back in seconds, the rest is lent whole. That
raises `lend` and `evict` alike, until `evict` reaches the pool's `most`.
"""

import numpy as np

from extender.colocation.node_pods import NodePods
from extender.colocation.node_usage import NodeUsage
from extender.index.node_table import CPU_COLUMN, MEMORY_COLUMN, NodeTable
from extender.model.colocation import LendingPool
from extender.telemetry.readings import Mask


class NodeThresholds:
    """The thresholds of every node, as parts of its size. Pairs have CPU, then memory."""

    def __init__(self, table: NodeTable, node_pods: NodePods, grace_seconds: float) -> None:
        """`grace_seconds` is how long an agent may be away, so that its restart evicts nothing."""
        self.lend, self.evict, self.hot = (table.new_column(0, np.float64, 2) for _ in range(3))
        self.has_agent = table.new_column(False, np.bool_)
        """The agent keeps the node's CPU use at `evict`, by throttling its batch pods."""
        self.yields_memory = table.new_column(False, np.bool_)
        """Memory that was lent as unrequested is needed by a service that is starting."""
        self._of_pool = table.new_column(0, np.float64, 3, 2)
        """The pool's `lend`, `evict` and `most`."""
        self._uses_unrequested = table.new_column(False, np.bool_)
        self._agent_seen_at = table.new_column(-np.inf, np.float64)
        self._table, self._node_pods, self._grace_seconds = table, node_pods, grace_seconds

    def put_node(self, row: int, pool: LendingPool) -> None:
        lend, evict, self.hot.values[row], most = np.array(pool.thresholds).T
        self._of_pool.values[row] = lend, evict, most
        self._uses_unrequested.values[row] = pool.uses_unrequested

    def update(self, pooled: Mask, usage: NodeUsage, now: float) -> None:
        """Follow the agents, and what the pods on each node request."""
        pods, size = self._node_pods, usage.size.values.clip(1)
        self._agent_seen_at.values[pods.agents.values > 0] = now
        self.has_agent.values = pooled & (self._agent_seen_at.values > now - self._grace_seconds)

        lend, evict, most = self._of_pool.values.transpose(1, 0, 2).copy()
        most[pods.services.values == 0, 0] = 1
        unrequested = self._table.free_of_bound[:, [CPU_COLUMN, MEMORY_COLUMN]] / size
        rise = np.minimum(unrequested * (1 - evict), most - evict).clip(0)
        rise[~(self.has_agent.values & self._uses_unrequested.values)] = 0
        if usage.includes_cache:
            # Such a reading evicts nothing, so the memory could not be taken back.
            rise[:, 1] = 0
        starting = pods.starting_memory.values / size[:, 1]
        self.yields_memory.values = (rise[:, 1] > 0) & (starting > 0)
        rise[:, 1] = (rise[:, 1] - starting).clip(0)
        self.lend.values, self.evict.values = lend + rise, evict + rise
