"""Write the Events that say why pods wait, and why they are where they are."""

import asyncio
import logging

from app.pacing import Pacer
from app.runtime.runtime import Runtime
from extender.diagnosis.pod_events import PodEvents
from extender.state.actions import RecordEvent

log = logging.getLogger(__name__)

_SHARE = 0.02
_IDLE_SECONDS = 1
_SECONDS_PER_WRITE = 0.05


async def write_pod_events(runtime: Runtime) -> None:
    pod_events, pacer, done = PodEvents(runtime.engine), Pacer(_SHARE), object()
    while True:
        await asyncio.sleep(_IDLE_SECONDS)
        reports = pod_events.round(runtime.now)
        try:
            while runtime.is_leading():
                async with pacer.turn():
                    report = next(reports, done)
                if report is done:
                    break
                if isinstance(report, RecordEvent):
                    await asyncio.gather(
                        runtime.backend.record_event(report), asyncio.sleep(_SECONDS_PER_WRITE)
                    )
        except Exception:
            log.exception("cannot explain a pod")
