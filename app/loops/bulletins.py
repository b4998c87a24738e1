"""Write the Events that say why pods wait, and why they are where they are."""

import asyncio
import logging

from app.pacing import Pacer
from app.runtime import Runtime
from extender.diagnosis.bulletins import Bulletins
from extender.engine.actions import Report

log = logging.getLogger(__name__)

_SHARE = 0.02
_IDLE_SECONDS = 1
_SECONDS_PER_WRITE = 0.05


async def post_forever(runtime: Runtime) -> None:
    bulletins, pacer, done = Bulletins(runtime.engine), Pacer(_SHARE), object()
    while True:
        await asyncio.sleep(_IDLE_SECONDS)
        reports = bulletins.round(runtime.now)
        try:
            while runtime.is_acting():
                async with pacer.turn():
                    report = next(reports, done)
                if report is done:
                    break
                if isinstance(report, Report):
                    await asyncio.gather(
                        runtime.world.report(report), asyncio.sleep(_SECONDS_PER_WRITE)
                    )
        except Exception:
            log.exception("cannot explain a pod")
