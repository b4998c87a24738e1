"""Keeps the waiting jobs' start estimates current, on copies of the state."""

import asyncio
import logging
import os
import time

from app.forks import CutShortError, ForkLimits, Forks, run_on_copy
from app.runtime.runtime import Runtime
from extender.model.start_estimate import StartEstimate

log = logging.getLogger(__name__)

_ROUND_SECONDS = 1
_SHARE_OF_A_CORE, _BURST_SECONDS = 0.05, 2
_LIMITS = ForkLimits(at_once=1, seconds=120)


async def estimate_starts_forever(runtime: Runtime) -> None:
    forks, credit = Forks(_LIMITS), float(_BURST_SECONDS)
    while True:
        await asyncio.sleep(pause := max(-credit / _SHARE_OF_A_CORE, _ROUND_SECONDS))
        credit = min(credit + pause * _SHARE_OF_A_CORE, _BURST_SECONDS)
        credit -= await _run_round(runtime, forks)


async def _run_round(runtime: Runtime, forks: Forks) -> float:
    """Renew the estimates if they are due, and return the CPU seconds that this took.

    Time that the forked processes spend waiting for a CPU is left out, so that a busy node does not
    put off the next round. If they report no CPU time, the elapsed time is returned instead.
    """
    start_times, began = runtime.scheduler.start_times, time.monotonic()

    def work() -> tuple[dict[str, StartEstimate], float]:
        found, used = start_times.work_out(runtime.now(), run_on_copy), os.times()
        return found, used.user + used.system + used.children_user + used.children_system

    try:
        if runtime.is_leading() and start_times.are_due(runtime.now()):
            found, cpu_seconds = await forks.run(work)
            start_times.put(found)
            return cpu_seconds
    except CutShortError as error:
        log.warning("start estimates were cut short", extra={"cause": str(error)})
    except Exception:
        log.exception("cannot estimate starts")
    return time.monotonic() - began
