"""Ways to wait, and to do long work, without taking the event loop away from the verbs."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

_WAKE_GAP_SECONDS = 0.02


class ChangeNotifier:
    """An event for tasks that wait on a condition of in-process state.

    Whoever changes the state calls `notify`, which costs next to nothing while no task waits. A
    burst of changes wakes the tasks once every `_WAKE_GAP_SECONDS`, so that hundreds of them cannot
    slow down the watch that they wait for.
    """

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], None] = {}
        """An ordered set."""
        self._wake_up: asyncio.TimerHandle | None = None
        self._woke_at = -math.inf

    def notify(self) -> None:
        if self._waiters and self._wake_up is None:
            delay = max(self._woke_at + _WAKE_GAP_SECONDS - time.monotonic(), 0)
            self._wake_up = asyncio.get_running_loop().call_later(delay, self._wake)

    async def wait(self, seconds: float = math.inf) -> None:
        """Wait for the next change, or at most `seconds`."""
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = None
        try:
            await asyncio.wait([waiter], timeout=None if seconds == math.inf else seconds)
        finally:
            self._waiters.pop(waiter, None)
            if self._wake_up and not self._waiters:
                self._wake_up.cancel()
                self._wake_up = None

    async def wait_while(self, condition: Callable[[], object], seconds: float = math.inf) -> None:
        """Wait until `condition` is false, or at most `seconds`."""
        deadline = time.monotonic() + seconds
        while condition() and (left := deadline - time.monotonic()) > 0:
            await self.wait(left)

    def _wake(self) -> None:
        waiters, self._waiters = self._waiters, {}
        self._wake_up, self._woke_at = None, time.monotonic()
        for waiter in waiters:
            waiter.set_result(None)


class Pacer:
    """A limit on the share of the event loop's time that some work may take."""

    def __init__(self, share: float) -> None:
        self._rest_per_second = 1 / share - 1
        self._lock = asyncio.Lock()
        self._rested_at = 0.0

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Run one piece of the work, once the pause for the last is over. Do not await inside."""
        async with self._lock:
            await asyncio.sleep(max(self._rested_at - time.monotonic(), 0))
            began = time.monotonic()
            try:
                yield
            finally:
                ended = time.monotonic()
                self._rested_at = ended + (ended - began) * self._rest_per_second
