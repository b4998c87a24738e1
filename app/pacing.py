"""Keep answers to people, and waits, from taking the event loop away from the verbs."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager


async def until(condition: Callable[[], object], poll_seconds: float) -> None:
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(poll_seconds)


class Pacer:
    def __init__(self, share: float) -> None:
        """`share` is the part of the loop's time that they may have in all."""
        self._rest_per_second = 1 / share - 1
        self._lock = asyncio.Lock()
        self._rested_at = 0.0

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Do not await inside it."""
        async with self._lock:
            await asyncio.sleep(max(self._rested_at - time.monotonic(), 0))
            began = time.monotonic()
            try:
                yield
            finally:
                ended = time.monotonic()
                self._rested_at = ended + (ended - began) * self._rest_per_second
