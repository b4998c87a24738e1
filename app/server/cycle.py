"""Runs the scheduler's cycle: at once while it has work, and otherwise a few times a second."""

import asyncio
import logging
from contextlib import suppress

from app.runtime.runtime import Runtime

log = logging.getLogger(__name__)

IDLE_SECONDS = 0.25
REST_SECONDS = 0.005
"""The pause between cycles. It lets the verbs in, and lets one cycle cover a burst of events."""


async def run_cycles(runtime: Runtime) -> None:
    while True:
        runtime.cycle_wanted.clear()
        runtime.sync_clock()
        try:
            is_live = not runtime.backend.not_ready_reason()
            runtime.scheduler.set_pods_watched(runtime.now(), is_live=is_live)
            if runtime.leadership.standby_reason():
                runtime.scheduler.run_standby_cycle(runtime.now())
            else:
                runtime.scheduler.run_cycle(runtime.now(), watches_live=runtime.backend.may_evict())
        except Exception:
            log.exception("the planning pass failed")
            await asyncio.sleep(IDLE_SECONDS)
        runtime.flush()
        with suppress(TimeoutError):
            async with asyncio.timeout(IDLE_SECONDS):
                await runtime.cycle_wanted.wait()
        deciding = runtime.scheduler.synced and not runtime.leadership.standby_reason()
        await asyncio.sleep(REST_SECONDS if deciding else IDLE_SECONDS)
