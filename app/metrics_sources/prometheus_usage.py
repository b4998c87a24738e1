"""What nodes and batch pods use, from Prometheus: now, and over the past week."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from app.dialects.promql import NODE_LABELS, Query
from app.metrics_sources.node_lookup import NodeLookup
from app.metrics_sources.prometheus import Prometheus, QueryRange
from app.metrics_sources.replies import SourceError
from app.metrics_sources.usage_queries import history_queries, node_queries, pod_queries
from app.settings.colocation import ColocationSettings
from extender.colocation.forecast import SLOT_SECONDS, SLOTS, SLOTS_PER_DAY
from extender.colocation.node_usage import RESOURCES, UsagePoll
from extender.model.node import Node
from extender.model.resources import MILLI
from extender.model.telemetry import PollErrorCause
from extender.telemetry.readings import Floats, Poll

_UNITS = (MILLI, 1)
_POINTS_PER_QUERY = 200_000


class UsageHistory(NamedTuple):
    """The millicores in use over some slots, with a row for each node."""

    unix_times: Sequence[int]
    nodes: list[str]
    totals: Floats
    batch: Floats


class PrometheusUsage:
    """The `UsageSource` that also has a history."""

    def __init__(self, prometheus: Prometheus, settings: ColocationSettings) -> None:
        self._prometheus, self._settings = prometheus, settings

    async def read(self, nodes: Mapping[str, Node]) -> UsagePoll:
        lookup, polls, pods = NodeLookup(nodes), [], []
        queries = zip(node_queries(self._settings), pod_queries(self._settings), strict=True)
        for name, unit, (of_nodes, of_pods) in zip(RESOURCES, _UNITS, queries, strict=True):
            poll = await self._nodes(of_nodes, lookup, name)
            polls.append(poll._replace(values=[value * unit for value in poll.values]))
            used = await self._prometheus.by_pod(of_pods, lookup)
            pods.append({key: value * unit for key, value in used.items()})
        return UsagePoll(polls, pods)

    def spans(self, nodes: int, unix_time: float) -> list[QueryRange]:
        """Cut the past week into parts whose answers have a few megabytes, latest first."""
        length = min(max(_POINTS_PER_QUERY // max(nodes, 1), 1), SLOTS_PER_DAY) * SLOT_SECONDS
        end = int(unix_time // SLOT_SECONDS) * SLOT_SECONDS
        return [
            QueryRange(last - length + SLOT_SECONDS, last, SLOT_SECONDS)
            for last in range(end, end - SLOTS * SLOT_SECONDS, -length)
        ]

    async def history(self, nodes: Mapping[str, Node], steps: QueryRange) -> UsageHistory:
        """Return the CPU use over the range. A point stands for the slot that it ends."""
        lookup, times = NodeLookup(nodes), range(steps.first - 1, steps.last, steps.seconds)
        of_nodes, of_pods = history_queries(self._settings, steps.seconds)
        totals = await self._prometheus.over_time(of_nodes, steps, lookup)
        found = await self._prometheus.over_time(of_pods, steps, lookup) if totals else {}
        batch = np.nan_to_num([found.get(name, np.zeros(len(times))) for name in totals])
        cores = (np.reshape(each, (-1, len(times))) for each in (list(totals.values()), batch))
        return UsageHistory(times, list(totals), *(each * MILLI for each in cores))

    async def _nodes(self, query: Query, lookup: NodeLookup, name: str) -> Poll:
        found = await self._prometheus.poll(query, lookup)
        if isinstance(found, Poll):
            return found
        lack = f"{found} series, but none names a node in {', '.join(NODE_LABELS)}"
        words = f"for the nodes' {name}, Prometheus has {lack if found else 'no series'}"
        raise SourceError(
            PollErrorCause.NO_SERIES, f"{words}; see its exporters, or colocation.queries"
        )
