"""Run the engine's background pass: at once when a waiter is due, and a few times a second."""

import asyncio
import logging
from contextlib import suppress

from app.runtime.runtime import Runtime
from extender.engine.cycle import run_cycle
from extender.engine.pruning import prune

log = logging.getLogger(__name__)

IDLE_SECONDS = 0.25
REST_SECONDS = 0.005
"""Lets the verbs in, and lets a burst of events be planned for once."""


async def run_cycles(runtime: Runtime) -> None:
    while True:
        runtime.cycle_wanted.clear()
        runtime.sync_clock()
        try:
            if runtime.leadership.standby_reason():
                prune(runtime.engine, runtime.now())
            else:
                run_cycle(runtime.engine, runtime.now(), watches_live=runtime.backend.may_evict())
        except Exception:
            log.exception("the planning pass failed")
            await asyncio.sleep(IDLE_SECONDS)
        runtime.flush()
        with suppress(TimeoutError):
            await asyncio.wait_for(runtime.cycle_wanted.wait(), IDLE_SECONDS)
        deciding = runtime.engine.synced and not runtime.leadership.standby_reason()
        await asyncio.sleep(REST_SECONDS if deciding else IDLE_SECONDS)
