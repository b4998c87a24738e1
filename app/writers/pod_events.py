"""Writes the Events that say why pods wait, and why they are where they are."""

import asyncio
import logging

from app.pacing import Pacer
from app.runtime.runtime import Runtime
from extender.scheduler import RecordEvent

log = logging.getLogger(__name__)

_SHARE = 0.02
_IDLE_SECONDS = 1
_SECONDS_PER_WRITE = 0.05


async def write_pod_events(runtime: Runtime) -> None:
    pod_events, pacer, done = runtime.scheduler.explainer.pod_events(), Pacer(_SHARE), object()
    while True:
        await asyncio.sleep(_IDLE_SECONDS)
        events = pod_events.round(runtime.now)
        try:
            while runtime.is_leading():
                async with pacer.turn():
                    event = next(events, done)
                if event is done:
                    break
                if isinstance(event, RecordEvent):
                    await asyncio.gather(
                        runtime.backend.record_event(event), asyncio.sleep(_SECONDS_PER_WRITE)
                    )
        except Exception:
            log.exception("cannot explain a pod")
