"""Polls one metric from wherever its name leads: a signal, a series, or the custom metrics API."""

from collections.abc import Mapping
from typing import Protocol

from app.dialects import promql
from app.dialects.gpus import dcgm
from app.metrics_sources.node_lookup import NodeLookup
from app.metrics_sources.prometheus import Prometheus
from app.metrics_sources.replies import SourceError, source_timeout
from app.settings.telemetry import TelemetrySettings
from extender.model.node import Node
from extender.model.telemetry import PollErrorCause
from extender.telemetry.readings import Poll


class CustomMetricsSource(Protocol):
    async def poll(self, metric: str) -> Poll | None: ...


class MetricSources:
    """The sources that Berth was given, and the signals of the config file."""

    def __init__(
        self,
        settings: TelemetrySettings,
        prometheus: Prometheus | None,
        custom: CustomMetricsSource | None,
    ) -> None:
        self._prometheus, self._custom = prometheus, custom
        self._timeout_seconds = settings.timeout_seconds
        self._signals = dcgm.queries(settings.gpu_health) | promql.signals_in(settings)

    def is_signal(self, metric: str) -> bool:
        return metric in self._signals

    async def poll(self, metric: str, nodes: Mapping[str, Node]) -> Poll:
        async with source_timeout(self._timeout_seconds):
            return await self._poll(metric, NodeLookup(nodes))

    async def _poll(self, metric: str, lookup: NodeLookup) -> Poll:
        """Try each source in turn.

        Only a lack of series leads on to the next. After a failure, another metric of the same name
        might pass for this one.
        """
        signal, lacks = self._signals.get(metric), []
        if self._prometheus:
            unplaced = 0
            for query in [signal] if signal else promql.series_named(metric):
                found = await self._prometheus.poll(query, lookup)
                if isinstance(found, Poll):
                    return found
                unplaced += found
            labels = ", ".join(promql.NODE_LABELS)
            lacks.append(
                f"none of its {unplaced} series in Prometheus names a node in {labels}"
                if unplaced
                else "Prometheus has no series for it"
            )
        if self._custom and not signal:
            try:
                poll = await self._custom.poll(metric)
            except SourceError as error:
                raise SourceError(error.failure[0], ", and ".join([*lacks, str(error)])) from error
            if poll and any(map(lookup.is_node, poll.nodes)):
                return poll
            if poll is not None:
                lacks.append("the custom metrics API has no series for it")
        if lacks:
            raise SourceError(PollErrorCause.NO_SERIES, ", and ".join(lacks))
        others = "" if signal else ", and there is no custom metrics API"
        raise SourceError(PollErrorCause.NO_SOURCE, f"Berth was given no --prometheus-url{others}")
