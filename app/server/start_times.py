"""Keeps the waiting jobs' start estimates current, on copies of the state."""

import asyncio
import logging
import time

from app.forks import CutShortError, ForkLimits, Forks, run_on_copy
from app.runtime.runtime import Runtime

log = logging.getLogger(__name__)

_ROUND_SECONDS = 1
_SHARE_OF_A_CORE, _BURST_SECONDS = 0.05, 2
_LIMITS = ForkLimits(at_once=1, seconds=120)


async def estimate_starts_forever(runtime: Runtime) -> None:
    forks, start_times, credit = (
        Forks(_LIMITS),
        runtime.scheduler.start_times,
        float(_BURST_SECONDS),
    )
    while True:
        await asyncio.sleep(pause := max(-credit / _SHARE_OF_A_CORE, _ROUND_SECONDS))
        credit, began = min(credit + pause * _SHARE_OF_A_CORE, _BURST_SECONDS), time.monotonic()
        try:
            if runtime.is_leading() and start_times.are_due(runtime.now()):
                found = await forks.run(lambda: start_times.work_out(runtime.now(), run_on_copy))
                start_times.put(found)
        except CutShortError as error:
            log.warning("start estimates were cut short", extra={"cause": str(error)})
        except Exception:
            log.exception("cannot estimate starts")
        credit -= time.monotonic() - began
