"""Writes the batch resources that each node lends into its status, and withdraws them again."""

import asyncio
import logging
from urllib.parse import quote

from app.dialects.lending import status_patch
from app.runtime.runtime import Runtime
from app.writers.patches import Patcher

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.25
_WRITES_PER_SECOND = 50
_PAUSE_SECONDS = 5


async def write_node_resources(runtime: Runtime, patcher: Patcher) -> None:
    while True:
        try:
            pause = await _publish(runtime, patcher) if runtime.scheduler.synced else _ROUND_SECONDS
        except Exception:
            log.exception("cannot publish what the nodes lend")
            pause = _PAUSE_SECONDS
        await asyncio.sleep(pause)


async def _publish(runtime: Runtime, patcher: Patcher) -> float:
    """Write one round, and return how long to pause. Rounds are short, so no figure is old."""
    scheduler, began, failures = runtime.scheduler, runtime.now(), 0
    due = scheduler.colocation.updates_due(began, int(_WRITES_PER_SECOND * _ROUND_SECONDS))
    for update in due:
        path = f"/api/v1/nodes/{quote(update.node, safe='')}/status"
        status = await patcher.write("loan", "PATCH", path, status_patch(update))
        scheduler.node_resources_written(update, runtime.now(), succeeded=status == 200)
        if status not in (200, 404):
            failures += 1
    if due and failures == len(due):
        return _PAUSE_SECONDS
    return max(began + _ROUND_SECONDS - runtime.now(), 0)
