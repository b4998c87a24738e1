"""Asks for the Events that say why pods wait, and why they are where they are."""

import asyncio
import logging
import time
from collections.abc import Callable

from app.forks import CutShortError
from app.runtime.runtime import Runtime
from extender.diagnosis.pod_events import PodEvents

log = logging.getLogger(__name__)

_ROUND_SECONDS = 1
_NEW_SHARE, _OLDER_SHARE = 0.1, 0.005
"""Of a core, for diagnosing the pods that have just come, and the others."""
_MAX_REST_SECONDS = 30


class PodEventSource:
    """The rounds of `PodEvents`. Pods are diagnosed on a copy of the state."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._events: PodEvents = runtime.scheduler.explainer.pod_events()

    def start(self) -> None:
        self._runtime.spawn(self._report_placed())
        self._runtime.spawn(self._report_waiting(self._events.new_pods_due, _NEW_SHARE))
        self._runtime.spawn(self._report_waiting(self._events.older_pods_due, _OLDER_SHARE))

    async def _report_placed(self) -> None:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            for event in self._events.placed() if self._runtime.is_leading() else ():
                self._runtime.backend.record_event(event)

    async def _report_waiting(self, due: Callable[[float], list[str]], share: float) -> None:
        runtime, cpu_seconds = self._runtime, 0.0
        while True:
            await asyncio.sleep(max(cpu_seconds / share, _ROUND_SECONDS))
            try:
                uids = due(runtime.now()) if runtime.is_leading() else []
                cpu_seconds = await self._diagnose(uids) if uids else 0
            except CutShortError as error:
                log.warning("a diagnosis was cut short", extra={"cause": str(error)})
                cpu_seconds = _MAX_REST_SECONDS * share
            except Exception:
                log.exception("cannot explain a pod")

    async def _diagnose(self, uids: list[str]) -> float:
        """Record these pods' Events, and return the CPU seconds that their diagnoses took."""
        runtime, events = self._runtime, self._events
        messages, cpu_seconds = await runtime.periodic.run(
            lambda: (events.messages(uids, runtime.now()), time.process_time())
        )
        # The writer takes the last one first.
        for event in reversed(events.changed(messages, runtime.now())):
            runtime.backend.record_event(event)
        return cpu_seconds
