"""Keeps Python's garbage collector from stopping the verbs.

A full collection visits every object, which takes a quarter of a second in a large cluster, and by
default comes whenever they have grown by a quarter. Nearly all of Berth's objects are freed by
their reference counts. So those that survive a full collection are left out of the next ones.
"""

import asyncio
import gc
from collections.abc import Mapping

_OLDEST_GENERATION = 2
_COMPLETE_SECONDS = 3600


async def collect_survivors_rarely() -> None:
    """Freeze the survivors of each full collection, and thaw them all once an hour."""
    gc.callbacks.append(_freeze_survivors)
    try:
        while True:
            await asyncio.sleep(_COMPLETE_SECONDS)
            gc.unfreeze()
            gc.collect()
    finally:
        # The state of a term that has ended is full of cycles.
        gc.callbacks.remove(_freeze_survivors)
        gc.unfreeze()


def _freeze_survivors(phase: str, info: Mapping[str, int]) -> None:
    if phase == "stop" and info["generation"] == _OLDEST_GENERATION:
        gc.freeze()
