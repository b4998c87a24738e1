"""Keep lending supplied: with readings, with the past week, and with fitted forecasts."""

import asyncio
import logging
import time
from collections.abc import Mapping
from typing import Protocol

from app.metrics_sources.prometheus_usage import PrometheusUsage, UsageHistory
from app.metrics_sources.replies import SourceError, source_timeout
from app.runtime.runtime import Runtime
from extender.colocation.forecast import REFIT_SECONDS
from extender.colocation.lending import Lending
from extender.colocation.node_usage import RESOURCES, UsagePoll
from extender.engine.metric_events import put_usage
from extender.model.node import Node
from extender.model.telemetry import PollErrorCause
from extender.telemetry.readings import Poll

log = logging.getLogger(__name__)

_QUERIES_PER_POLL = 6
_RETRY_SECONDS, _MAX_RETRY_SECONDS = 5, 1800


class UsageSource(Protocol):
    async def read(self, nodes: Mapping[str, Node]) -> UsagePoll: ...


class UsagePoller:
    def __init__(self, runtime: Runtime, lending: Lending, source: UsageSource) -> None:
        self._runtime, self._engine = runtime, runtime.engine
        self._lending, self._source = lending, source

    async def run(self) -> None:
        runtime, seconds = self._runtime, self._runtime.settings.colocation.poll_seconds
        await runtime.changed.wait_while(
            lambda: not (self._engine.synced and self._engine.index.nodes)
        )
        for number, pool in enumerate(self._lending.config.pools):
            if number not in self._lending.pool.values:
                log.warning("a pool has no nodes", extra={"nodeSelector": pool.selector})
        if self._lending.forecasts:
            runtime.spawn(self._refit_forever())
            if isinstance(self._source, PrometheusUsage):
                runtime.spawn(self._warm(self._source))
        while True:
            began = runtime.now()
            try:
                await self._poll()
            except Exception:
                log.exception("cannot apply the nodes' use")
            await asyncio.sleep(max(began + seconds - runtime.now(), seconds / 2))

    async def _poll(self) -> None:
        runtime, node_usage = self._runtime, self._lending.node_usage
        asked_at, before, detail = runtime.now(), node_usage.errors, None
        try:
            async with source_timeout(
                runtime.settings.telemetry.timeout_seconds * _QUERIES_PER_POLL
            ):
                usage = await self._source.read(self._engine.index.nodes)
        except SourceError as error:
            usage, detail = _failure(error.failure), error.__cause__
        except Exception:
            log.exception("cannot read the nodes' use")
            usage = _failure((PollErrorCause.UNREADABLE, "Berth failed to read it; see its log"))
        put_usage(self._engine, usage, asked_at, runtime.now())
        runtime.flush()
        runtime.metrics.usage_polls.labels(next(iter(node_usage.errors), "ok")).inc()
        if node_usage.errors.keys() - before.keys():
            fields = {"cause": "; ".join(node_usage.errors.values()), "detail": detail}
            log.warning("the nodes' use is not known in full", extra=fields)
        elif before and not node_usage.errors:
            log.info("the nodes' use is known again")

    async def _warm(self, source: PrometheusUsage) -> None:
        """A part that fails goes to the back, and the rest follow after a pause."""
        nodes, pause = self._engine.index.nodes, _RETRY_SECONDS
        lacking = source.spans(len(nodes), time.time())
        while True:
            try:
                while lacking:
                    async for past in source.history(nodes, lacking[0]):
                        await self._remember(past)
                    del lacking[0]
            except Exception as error:
                unexpected, fields = not isinstance(error, SourceError), {"cause": str(error)}
                log.warning("cannot read the nodes' history", extra=fields, exc_info=unexpected)
                lacking.append(lacking.pop(0))
            await self._refit()
            if not lacking:
                log.info("read the nodes' history")
                return
            await asyncio.sleep(pause)
            pause = min(pause * 2, _MAX_RETRY_SECONDS)

    async def _remember(self, past: UsageHistory) -> None:
        node_names, rows = None, None
        for unix_time, total, batch in zip(
            past.unix_times, past.totals.T, past.batch.T, strict=True
        ):
            if rows is None or node_names is not self._engine.index.node_names:
                node_names = self._engine.index.node_names
                rows = node_names.rows_of(past.nodes)
            here = rows >= 0
            self._lending.record_history(
                past.resource, unix_time, rows[here], total[here], batch[here]
            )
            await asyncio.sleep(0)

    async def _refit_forever(self) -> None:
        while True:
            await asyncio.sleep(REFIT_SECONDS)
            try:
                await self._refit()
            except Exception:
                log.exception("cannot fit the forecasts")

    async def _refit(self) -> None:
        for _ in self._lending.refit(time.time()):
            await asyncio.sleep(0)


def _failure(error: tuple[PollErrorCause, str]) -> UsagePoll:
    return UsagePoll([Poll(error=error)] * len(RESOURCES))
