"""Polls each metric that a telemetry policy needs, each in a task of its own."""

import asyncio
import logging
from contextlib import nullcontext

from app.metrics_sources.replies import SourceError
from app.metrics_sources.sources import MetricSources
from app.runtime.runtime import Runtime
from extender.model.telemetry import PollErrorCause
from extender.telemetry.readings import Poll

log = logging.getLogger(__name__)

MAX_METRICS = 128

_CONCURRENT_POLLS = 16
"""A limit for the series that policies name. Signals from the config file never wait for it."""
_TOO_MANY = (
    PollErrorCause.TOO_MANY,
    f"it is not polled, as policies name over {MAX_METRICS} metrics",
)


class MetricPoller:
    """The polling tasks, kept in step with the policies."""

    def __init__(self, runtime: Runtime, sources: MetricSources) -> None:
        self._runtime, self._scheduler = runtime, runtime.scheduler
        self._sources = sources
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._asking: set[str] = set()
        self._slots = asyncio.Semaphore(_CONCURRENT_POLLS)

    async def run(self) -> None:
        scheduler, version = self._scheduler, 0
        while True:
            try:
                if scheduler.synced and version != scheduler.telemetry.version:
                    version = scheduler.telemetry.version
                    self._follow(scheduler.telemetry.wanted_metrics())
            except Exception:
                log.exception("cannot follow the policies' metrics")
            await self._runtime.changed.wait()

    def _follow(self, wanted: list[str]) -> None:
        """Start and stop tasks. A metric that lost its readings with its policy is polled now."""
        polled, telemetry = wanted[:MAX_METRICS], self._scheduler.telemetry
        for metric in list(self._tasks):
            is_overdue = not (telemetry.has_readings(metric) or metric in self._asking)
            if metric not in polled or is_overdue:
                self._tasks.pop(metric).cancel()
        for metric in polled:
            if metric not in self._tasks:
                self._tasks[metric] = self._runtime.spawn(self._poll_forever(metric))
        for metric in wanted[MAX_METRICS:]:
            self._put(metric, Poll(error=_TOO_MANY), self._runtime.now())

    async def _poll_forever(self, metric: str) -> None:
        runtime, seconds = self._runtime, self._runtime.settings.telemetry.poll_seconds
        while True:
            began = runtime.now()
            self._asking.add(metric)
            try:
                async with nullcontext() if self._sources.is_signal(metric) else self._slots:
                    await self._poll(metric)
            except Exception:
                log.exception("cannot apply a poll", extra={"metric": metric})
            finally:
                self._asking.discard(metric)
            await asyncio.sleep(max(began + seconds - runtime.now(), seconds / 2))

    async def _poll(self, metric: str) -> None:
        asked_at, detail = self._runtime.now(), None
        try:
            poll = await self._sources.poll(metric, self._scheduler.nodes.by_name)
        except SourceError as error:
            poll, detail = Poll(error=error.failure), error.__cause__
        except Exception:
            log.exception("cannot poll a metric", extra={"metric": metric})
            poll = Poll(error=(PollErrorCause.UNREADABLE, "Berth failed to read it; see its log"))
        self._put(metric, poll, asked_at, detail)

    def _put(
        self, metric: str, poll: Poll, asked_at: float, detail: BaseException | None = None
    ) -> None:
        """Give a poll to the scheduler, and log when the metric's errors begin or end."""
        runtime, telemetry = self._runtime, self._scheduler.telemetry
        before = telemetry.errors(metric)
        self._scheduler.put_poll(metric, poll, asked_at, runtime.now())
        runtime.flush()
        errors = telemetry.errors(metric)
        runtime.metrics.polls.labels(next(iter(errors), "ok")).inc()
        if errors.keys() - before.keys():
            fields = {"metric": metric, "cause": "; ".join(errors.values()), "detail": detail}
            log.warning("a metric is in trouble", extra=fields)
        elif before and not errors:
            log.info("a metric is sound again", extra={"metric": metric})
