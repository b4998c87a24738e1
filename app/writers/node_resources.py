"""Write what each node lends into its status, and withdraw it again."""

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
            pause = await _publish(runtime, patcher) if runtime.engine.synced else _ROUND_SECONDS
        except Exception:
            log.exception("cannot publish what the nodes lend")
            pause = _PAUSE_SECONDS
        await asyncio.sleep(pause)


async def _publish(runtime: Runtime, patcher: Patcher) -> float:
    """Return how long to pause. A round is short, so that nothing outdated is written."""
    loans, began, failures = runtime.engine.batch_resources, runtime.now(), 0
    due = loans.due(began, int(_WRITES_PER_SECOND * _ROUND_SECONDS))
    for batch_resources in due:
        path = f"/api/v1/nodes/{quote(batch_resources.node, safe='')}/status"
        status = await patcher.write("loan", "PATCH", path, status_patch(batch_resources))
        loans.written(batch_resources, runtime.now(), succeeded=status == 200)
        failures += status not in (200, 404)
    if due and failures == len(due):
        return _PAUSE_SECONDS
    return max(began + _ROUND_SECONDS - runtime.now(), 0)
