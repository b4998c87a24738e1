"""Keep lending supplied: with readings, with the past week, and with fitted forecasts."""

import asyncio
import logging
import time
from collections.abc import Mapping
from typing import Protocol

from app.pacing import until
from app.runtime import Runtime
from app.telemetry.answers import SourceError, in_time
from app.telemetry.usage import Past, PrometheusUsage
from extender.engine.lending import put_usage
from extender.model.node import Node
from extender.model.telemetry import Cause
from extender.signals.forecast import REFIT_SECONDS
from extender.signals.gauges import RESOURCES, Usage
from extender.signals.lending import Lending
from extender.signals.readings import Poll

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.1
_QUERIES_PER_POLL = 6
_RETRY_SECONDS, _MAX_RETRY_SECONDS = 5, 1800


class UsageSource(Protocol):
    async def read(self, nodes: Mapping[str, Node]) -> Usage: ...


class Surveyor:
    def __init__(self, runtime: Runtime, lending: Lending, source: UsageSource) -> None:
        self._runtime, self._engine = runtime, runtime.engine
        self._lending, self._source = lending, source

    async def run(self) -> None:
        runtime, seconds = self._runtime, self._runtime.settings.colocation.poll_seconds
        await until(lambda: self._engine.synced and self._engine.index.nodes, _LOOK_SECONDS)
        for number, pool in enumerate(self._lending.terms.pools):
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
        runtime, gauges = self._runtime, self._lending.gauges
        asked_at, before, detail = runtime.now(), gauges.troubles, None
        try:
            async with in_time(runtime.settings.telemetry.timeout_seconds * _QUERIES_PER_POLL):
                usage = await self._source.read(self._engine.index.nodes)
        except SourceError as error:
            usage, detail = _failure(error.trouble), error.__cause__
        except Exception:
            log.exception("cannot read the nodes' use")
            usage = _failure((Cause.UNREADABLE, "Berth failed to read it; see its log"))
        put_usage(self._engine, usage, asked_at, runtime.now())
        runtime.flush()
        runtime.metrics.usage_polls.labels(next(iter(gauges.troubles), "ok")).inc()
        if gauges.troubles.keys() - before.keys():
            fields = {"cause": "; ".join(gauges.troubles.values()), "detail": detail}
            log.warning("the nodes' use is not known in full", extra=fields)
        elif before and not gauges.troubles:
            log.info("the nodes' use is known again")

    async def _warm(self, source: PrometheusUsage) -> None:
        """A part that fails goes to the back, and the rest follow after a pause."""
        nodes, pause = self._engine.index.nodes, _RETRY_SECONDS
        lacking = source.spans(len(nodes), time.time())
        while True:
            try:
                while lacking:
                    async for past in source.past(nodes, lacking[0]):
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

    async def _remember(self, past: Past) -> None:
        directory, rows = None, None
        for unix_time, total, batch in zip(
            past.unix_times, past.totals.T, past.batch.T, strict=True
        ):
            if rows is None or directory is not self._engine.index.directory:
                directory = self._engine.index.directory
                rows = directory.rows_of(past.nodes)
            here = rows >= 0
            self._lending.remember(past.at, unix_time, rows[here], total[here], batch[here])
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


def _failure(trouble: tuple[Cause, str]) -> Usage:
    return Usage([Poll(trouble=trouble)] * len(RESOURCES))
