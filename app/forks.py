"""Runs a function in a forked child, which has a consistent copy of this process's memory.

Questions and large searches take seconds, and the verbs must not wait for them. The kernel copies a
page only when either process writes to it, so the parent pays a few milliseconds for the fork.

What must hold:

- The function only computes. It has no open file or socket, and no event loop.
- What it changes is lost. Its result, or its exception, comes back pickled.
- A child never outlives its time, its memory or its parent.
"""

import asyncio
import gc
import os
import pickle
import re
import signal
import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar

from app.pacing import Pacer

_Result = TypeVar("_Result")

_MAX_WAITING = 64
_FORKING_SHARE = 0.25
_NICENESS = 5
_CHECK_SECONDS = 0.25
_OUT_OF_MEMORY = 3
_OWN_KIBIBYTES = re.compile(r"Private_Dirty: +(\d+)")


class CutShortError(Exception):
    """Work that has no result, because of a limit. The text completes "it was cut short, as"."""


class ForkLimits(NamedTuple):
    """What the children of one `Forks` may take."""

    at_once: int
    seconds: float = 30
    """For each, with its wait for a turn."""
    mebibytes: int = 512
    """For each, beyond what it shares with the parent. Only Linux tells."""


class Forks:
    """A bounded number of children, and the calls that wait for one."""

    def __init__(self, limits: ForkLimits) -> None:
        self.limits = limits
        self._slots = asyncio.Semaphore(limits.at_once)
        self._pacer = Pacer(_FORKING_SHARE)
        self._calls = 0

    async def run(self, work: Callable[[], _Result]) -> _Result:
        """Return what `work` returns in a child, or raise what it raises, or `CutShortError`."""
        if self._calls >= self.limits.at_once + _MAX_WAITING:
            raise CutShortError(f"{self._calls} others were ahead of it")
        self._calls += 1
        try:
            async with asyncio.timeout(self.limits.seconds), self._slots:
                async with self._pacer.turn():
                    child = _Child(work, self.limits.mebibytes, _NICENESS)
                reply = await child.reply()
        except TimeoutError:
            raise CutShortError(f"it took over {self.limits.seconds:g} s") from None
        finally:
            self._calls -= 1
        result: _Result = _result_of(reply)
        return result


def run_on_copy(work: Callable[[], _Result]) -> _Result:
    """As `Forks.run`, for a caller that has no event loop and may wait: a child, or a command.

    The copy keeps the caller's niceness, as the caller only waits for it.
    """
    result: _Result = _result_of(_Child(work, ForkLimits(1).mebibytes).wait())
    return result


class _Child:
    """A forked process that is working out one reply."""

    def __init__(self, work: Callable[[], object], mebibytes: int, niceness: int = 0) -> None:
        self._mebibytes, parent = mebibytes, os.getpid()
        self._socket, childs_end = socket.socketpair()
        with childs_end:
            try:
                self._pid = os.fork()
            except OSError as error:
                self._socket.close()
                raise CutShortError(f"no process could be started: {error.strerror}") from None
            if self._pid == 0:
                _run_as_child(work, childs_end, parent, mebibytes, niceness)

    async def reply(self) -> bytes:
        """Wait for the child to end, and return what it wrote. Cancelling this kills it."""
        loop, chunks = asyncio.get_running_loop(), []
        self._socket.setblocking(False)
        try:
            while chunk := await loop.sock_recv(self._socket, 1 << 18):
                chunks.append(chunk)
        except BaseException:
            os.kill(self._pid, signal.SIGKILL)
            raise
        finally:
            self._socket.close()
            ended = loop.run_in_executor(None, os.waitpid, self._pid, 0)
        self._check((await asyncio.shield(ended))[1])
        return b"".join(chunks)

    def wait(self) -> bytes:
        with self._socket, self._socket.makefile("rb") as stream:
            reply = stream.read()
        self._check(os.waitpid(self._pid, 0)[1])
        return reply

    def _check(self, wait_status: int) -> None:
        status = os.waitstatus_to_exitcode(wait_status)
        if status == _OUT_OF_MEMORY:
            raise CutShortError(f"it needed over {self._mebibytes} MiB")
        if status:
            raise CutShortError(f"its process ended with status {status}")


def _result_of(reply: bytes) -> Any:
    result = pickle.loads(reply)
    if isinstance(result, Exception):
        raise result
    return result


def _run_as_child(
    work: Callable[[], object], reply_to: socket.socket, parent: int, mebibytes: int, niceness: int
) -> NoReturn:
    status = 1
    try:
        _detach(reply_to.fileno())
        os.nice(niceness)
        signal.signal(signal.SIGALRM, lambda *_: _check_limits(parent, mebibytes))
        signal.setitimer(signal.ITIMER_REAL, _CHECK_SECONDS, _CHECK_SECONDS)
        try:
            result = work()
        except Exception as error:
            error.add_note(traceback.format_exc())
            result = error
        reply_to.sendall(pickle.dumps(result))
        status = 0
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)


def _detach(kept: int) -> None:
    """Give up what the child shares with the parent, whose sockets it would otherwise keep open."""
    # A collection would write to every object, and so copy the whole heap.
    gc.disable()
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    os.closerange(3, kept)
    os.closerange(kept + 1, os.sysconf("SC_OPEN_MAX"))


def _check_limits(parent: int, mebibytes: int) -> None:
    if os.getppid() != parent:
        os._exit(1)
    with suppress(FileNotFoundError):
        own = _OWN_KIBIBYTES.search(Path("/proc/self/smaps_rollup").read_text())
        if own and int(own[1]) > mebibytes << 10:
            os._exit(_OUT_OF_MEMORY)
