"""Each node's thresholds: those of its pool, raised where the agent throttles batch pods.

A pool's `evict` threshold keeps a margin for services, so it need apply only to the part of a node
that they have requested. Where the agent can take CPU back in seconds, the rest is lent whole. That
raises `lend` and `evict` alike, until `evict` reaches the pool's `most`. Memory cannot be taken
back so fast, so what a new service has requested and is yet to use stays free below `most`.
"""

import numpy as np

from extender.colocation.node_pods import NodePods
from extender.colocation.node_usage import NodeUsage
from extender.index.node_table import CPU_COLUMN, MEMORY_COLUMN, NodeTable
from extender.model.colocation import LendingPool
from extender.telemetry.readings import Floats, Mask


class NodeThresholds:
    """The thresholds of every node, as parts of its size. Pairs have CPU, then memory."""

    def __init__(self, table: NodeTable, node_pods: NodePods, grace_seconds: float) -> None:
        """`grace_seconds` is how long an agent may be away, so that its restart evicts nothing."""
        self.lend, self.evict, self.hot = (table.new_column(0, np.float64, 2) for _ in range(3))
        self.has_agent = table.new_column(False, np.bool_)
        """The agent keeps the node's CPU use at `evict`, by throttling its batch pods."""
        self.yields_memory = table.new_column(False, np.bool_)
        """A service is starting, so batch pods above `evict` in memory must go at once."""
        self._of_pool = table.new_column(0, np.float64, 3, 2)
        """The pool's `lend`, `evict` and `most`."""
        self._uses_unrequested = table.new_column(False, np.bool_)
        self._agent_seen_at = table.new_column(-np.inf, np.float64)
        """NaN stands for the time of the next update."""
        self._awaited_bytes = table.new_column(0, np.float64)
        """What the new services have requested, less what has shown in the readings since."""
        self._last_bytes = table.new_column(np.nan, np.float64, 2)
        """At the last update: what no pod had requested, and what the services used."""
        self._table, self._node_pods, self._grace_seconds = table, node_pods, grace_seconds

    def put_node(self, row: int, pool: LendingPool) -> None:
        lend, evict, self.hot.values[row], most = np.array(pool.thresholds).T
        self._of_pool.values[row] = lend, evict, most
        self._uses_unrequested.values[row] = pool.uses_unrequested

    def assume_agent(self, row: int) -> None:
        """Take a node to have had its agent until now, as its status says after a restart."""
        self._agent_seen_at.values[row] = np.nan

    def update(self, pooled: Mask, usage: NodeUsage, now: float) -> None:
        """Follow the agents, and what the pods on each node request."""
        pods, size = self._node_pods, usage.size.values.clip(1)
        seen_at = self._agent_seen_at.values
        seen_at[(pods.agents.values > 0) | np.isnan(seen_at)] = now
        self.has_agent.values = pooled & (seen_at > now - self._grace_seconds)

        lend, evict, most = self._of_pool.values.transpose(1, 0, 2).copy()
        most[pods.services.values == 0, 0] = 1
        unrequested = self._table.free_of_bound[:, [CPU_COLUMN, MEMORY_COLUMN]] / size
        rise = np.minimum(unrequested * (1 - evict), most - evict).clip(0)
        rises = np.repeat((self.has_agent.values & self._uses_unrequested.values)[:, None], 2, 1)
        # A reading with page cache evicts nothing, so that memory could not be taken back.
        rises[:, 1] &= not usage.includes_cache
        left = (most - evict).clip(0)[:, 1] - self._follow_new_services(usage) / size[:, 1]
        rise[:, 1] = np.minimum(rise[:, 1], left)
        self.yields_memory.values = rises[:, 1] & (pods.starting_memory.values > 0)
        self.lend.values, self.evict.values = lend + rise * rises, evict + rise * rises

    def _follow_new_services(self, usage: NodeUsage) -> Floats:
        """Return the memory that is awaited. Pods that leave count against those that come."""
        current = (self._table.free_of_bound[:, MEMORY_COLUMN], usage.service.values[:, 1])
        freed, grown = np.nan_to_num(np.column_stack(current) - self._last_bytes.values).T
        self._last_bytes.values = np.column_stack(current)
        awaited = self._awaited_bytes.values - freed - grown.clip(0)
        self._awaited_bytes.values = awaited.clip(0, self._node_pods.starting_memory.values)
        return np.asarray(self._awaited_bytes.values)
