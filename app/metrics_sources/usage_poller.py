"""Polls what nodes and batch pods use, for co-location, and keeps the forecasts fitted."""

import asyncio
import logging
import time
from collections.abc import Mapping
from typing import Protocol

from app.metrics_sources.prometheus_usage import PrometheusUsage, UsageHistory
from app.metrics_sources.replies import SourceError, source_timeout
from app.runtime.runtime import Runtime
from extender.colocation.forecast import REFIT_SECONDS
from extender.colocation.node_usage import RESOURCES, UsagePoll
from extender.model.node import Node
from extender.model.telemetry import PollErrorCause
from extender.telemetry.readings import Poll

log = logging.getLogger(__name__)

_QUERIES_PER_POLL = 6
_RETRY_SECONDS, _MAX_RETRY_SECONDS = 5, 1800


class UsageSource(Protocol):
    """Prometheus or metrics-server."""

    async def read(self, nodes: Mapping[str, Node]) -> UsagePoll: ...


class UsagePoller:
    """The tasks that give the scheduler current use, the past week, and fresh forecasts."""

    def __init__(self, runtime: Runtime, source: UsageSource) -> None:
        self._runtime, self._scheduler = runtime, runtime.scheduler
        self._source = source

    async def run(self) -> None:
        runtime, seconds = self._runtime, self._runtime.settings.colocation.poll_seconds
        await runtime.changed.wait_while(
            lambda: not (self._scheduler.synced and self._scheduler.nodes.by_name)
        )
        for pool in self._scheduler.colocation.empty_pools():
            log.warning("a pool has no nodes", extra={"nodeSelector": pool.selector})
        if self._scheduler.colocation.has_forecasts:
            runtime.spawn(self._refit_forever())
            if isinstance(self._source, PrometheusUsage):
                runtime.spawn(self._load_history(self._source))
        while True:
            began = runtime.now()
            try:
                await self._poll()
            except Exception:
                log.exception("cannot apply the nodes' use")
            await asyncio.sleep(max(began + seconds - runtime.now(), seconds / 2))

    async def _poll(self) -> None:
        runtime, colocation = self._runtime, self._scheduler.colocation
        asked_at, before, detail = runtime.now(), colocation.usage_errors(), None
        try:
            async with source_timeout(
                runtime.settings.telemetry.timeout_seconds * _QUERIES_PER_POLL
            ):
                usage = await self._source.read(self._scheduler.nodes.by_name)
        except SourceError as error:
            usage, detail = _failure(error.failure), error.__cause__
        except Exception:
            log.exception("cannot read the nodes' use")
            usage = _failure((PollErrorCause.UNREADABLE, "Berth failed to read it; see its log"))
        self._scheduler.put_usage(usage, asked_at, runtime.now())
        runtime.flush()
        errors = colocation.usage_errors()
        runtime.metrics.usage_polls.labels(next(iter(errors), "ok")).inc()
        if errors.keys() - before.keys():
            fields = {"cause": "; ".join(errors.values()), "detail": detail}
            log.warning("the nodes' use is not known in full", extra=fields)
        elif before and not errors:
            log.info("the nodes' use is known again")

    async def _load_history(self, source: PrometheusUsage) -> None:
        """Load the past week. A span that fails goes to the back, and the rest follow a pause."""
        nodes, pause = self._scheduler.nodes.by_name, _RETRY_SECONDS
        spans = source.spans(len(nodes), time.time())
        while True:
            try:
                while spans:
                    await self._put_history(await source.history(nodes, spans[0]))
                    del spans[0]
            except Exception as error:
                unexpected, fields = not isinstance(error, SourceError), {"cause": str(error)}
                log.warning("cannot read the nodes' history", extra=fields, exc_info=unexpected)
                spans.append(spans.pop(0))
            await self._refit()
            if not spans:
                log.info("read the nodes' history")
                return
            await asyncio.sleep(pause)
            pause = min(pause * 2, _MAX_RETRY_SECONDS)

    async def _put_history(self, past: UsageHistory) -> None:
        slots = zip(past.unix_times, past.totals.T, past.batch.T, strict=True)
        for _ in self._scheduler.put_usage_history(past.nodes, slots):
            await asyncio.sleep(0)

    async def _refit_forever(self) -> None:
        while True:
            await asyncio.sleep(REFIT_SECONDS)
            try:
                await self._refit()
            except Exception:
                log.exception("cannot fit the forecasts")

    async def _refit(self) -> None:
        for _ in self._scheduler.refit_forecasts(time.time()):
            await asyncio.sleep(0)


def _failure(error: tuple[PollErrorCause, str]) -> UsagePoll:
    return UsagePoll([Poll(error=error)] * len(RESOURCES))
