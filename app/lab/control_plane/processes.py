"""Child processes that never outlive the lab, and waiting on conditions."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from ipaddress import ip_address
from pathlib import Path
from textwrap import wrap
from typing import TypeVar

import httpx

from app.errors import UserError

LOOPBACK = "127.0.0.1"

_PRCTL = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
_PR_SET_PDEATHSIG = 1
_STOP_SECONDS = 20
_LISTENING = "0A"
_SESSION, _CPU_TICKS = 3, slice(11, 15)
"""Fields of `/proc/PID/stat` after the name. The ticks are utime, stime, cutime and cstime."""

_Result = TypeVar("_Result")


class LabError(UserError):
    pass


class Process:
    """A child process in its own session, so that Ctrl-C reaches only the lab, which stops it."""

    def __init__(self, command: Sequence[str | Path], log: Path) -> None:
        self.log = log
        try:
            with log.open("wb") as output:
                self._child = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd=log.parent,
                    start_new_session=True,
                    preexec_fn=die_with_parent,
                )
        except OSError as error:
            raise LabError(f"cannot start {command[0]}: {error.strerror}") from error

    @classmethod
    def python(cls, module: str, arguments: Sequence[str | Path], log: Path) -> "Process":
        return cls([sys.executable, "-m", module, *arguments], log)

    @property
    def pid(self) -> int:
        return self._child.pid

    def check(self) -> None:
        if (status := self._child.poll()) is not None:
            tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-10:])
            raise LabError(f"{self.log.stem} exited with status {status}:\n{tail}")

    def wait_until(self, condition: Callable[[], object], what: str, seconds: float = 180) -> None:
        def alive_and_true() -> object:
            self.check()
            return condition()

        wait_for(alive_and_true, f"{self.log.stem} {what}", seconds)

    def wait_until_ready(self, url: str, seconds: float = 180) -> None:
        with httpx.Client(trust_env=False, verify=False) as client:
            self.wait_until(lambda: answers(client, url), "to be ready", seconds)

    def wait_for_log(self, text: str) -> None:
        self.wait_until(lambda: text in self.log.read_text(errors="replace"), f"to log {text!r}")

    def mebibytes(self, *, peak: bool = False) -> float:
        """Return its resident memory, as Linux counts it."""
        self.check()
        return resident_mebibytes(self.pid, peak=peak)

    def cpu_seconds(self) -> float:
        """Return the CPU time that it and its children have used, as Linux counts it.

        A running child is found by its session. One that was waited for counts in its parent.
        """
        self.check()
        ticks = 0
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                fields = path.read_bytes().rpartition(b")")[2].split()
                if fields and int(fields[_SESSION]) == self._child.pid:
                    ticks += sum(map(int, fields[_CPU_TICKS]))
        return ticks / os.sysconf("SC_CLK_TCK")

    def listening_addresses(self) -> set[str]:
        """Return the addresses on which it accepts TCP connections, as Linux lists them."""
        self.check()
        folder, sockets, found = Path(f"/proc/{self._child.pid}"), set[str](), set[str]()
        for descriptor in (folder / "fd").iterdir():
            with suppress(FileNotFoundError):
                sockets.add(str(descriptor.readlink()))
        for table in filter(Path.exists, (folder / "net/tcp", folder / "net/tcp6")):
            for fields in map(str.split, table.read_text().splitlines()[1:]):
                if fields[3] == _LISTENING and f"socket:[{fields[9]}]" in sockets:
                    words = wrap(fields[1].partition(":")[0], 8)
                    packed = b"".join(int(each, 16).to_bytes(4, sys.byteorder) for each in words)
                    found.add(str(ip_address(packed)))
        return found

    def send(self, number: signal.Signals) -> None:
        self.check()
        os.kill(self._child.pid, number)

    def stop(self) -> int:
        """Ask it to end, and return its exit status."""
        self._child.terminate()
        try:
            return self._child.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self) -> int:
        self._child.kill()
        return self._child.wait()


def resident_mebibytes(pid: int, *, peak: bool) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) / 1024


def die_with_parent() -> None:
    if _PRCTL:
        _PRCTL(_PR_SET_PDEATHSIG, signal.SIGKILL)


def answers(client: httpx.Client, url: str) -> bool:
    try:
        return client.get(url).is_success
    except httpx.TransportError:
        return False


def reserve_port(cleanup: ExitStack, wanted: int = 0) -> int:
    """Keep a port for a server that is yet to start, and through its restarts.

    Linux hands out no port that is bound, yet lets a server listen on it. Other systems would
    refuse the server, so there the port is only checked: a stranger's answers on it would pass
    for readiness.
    """
    keeper = cleanup.enter_context(socket.socket())
    keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        keeper.bind((LOOPBACK, wanted))
    except OSError as error:
        raise LabError(f"cannot listen on {LOOPBACK}:{wanted}: {error.strerror}") from None
    port: int = keeper.getsockname()[1]
    if sys.platform != "linux":
        keeper.close()
    return port


def wait_for(condition: Callable[[], _Result | None], what: str, seconds: float = 30) -> _Result:
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {seconds:g} s for {what}")
        time.sleep(0.05)
    return result
