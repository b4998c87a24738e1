"""Ask a running Berth's `/filter` at a steady pace, whatever else it is doing."""

import random
import socket
import statistics
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from app.lab.bench.verbs import post
from app.lab.control_plane.processes import LabError, Process

REQUESTS_PER_SECOND = 20


class Latency(NamedTuple):
    median: float
    p99: float


class FilterCall(NamedTuple):
    """One call to `/filter`, and how long after it was due the reply came."""

    due: float
    """On `time.monotonic`, which is the same in all of a machine's processes."""
    seconds: float
    refusal: str
    """The start of the reply, if it had no node."""


class Probe:
    def __init__(self, connection: socket.socket, pod: object, names: Sequence[str]) -> None:
        self._connection, self._pod, self._names = connection, pod, list(names)
        self._rng = random.Random(0)

    def finds_a_node(self) -> bool:
        return _has_nodes(post(self._connection, "filter", self._body())[1])

    def latency(self, turns: Iterable[object]) -> Latency:
        seconds = []
        for call in self.calls(turns):
            if call.refusal:
                raise LabError(f"/filter found no node: {call.refusal}")
            seconds.append(call.seconds)
        p99 = statistics.quantiles(seconds, n=100, method="inclusive")[-1]
        return Latency(statistics.median(seconds), p99)

    def calls(self, turns: Iterable[object]) -> Iterator[FilterCall]:
        """Make a call for each turn. It counts from when it was due, so a stall shows in full."""
        due = time.monotonic()
        for _ in turns:
            body, due = self._body(), due + 1 / REQUESTS_PER_SECOND
            time.sleep(max(due - time.monotonic(), 0))
            reply = post(self._connection, "filter", body)[1]
            seconds = time.monotonic() - due
            yield FilterCall(due, seconds, "" if _has_nodes(reply) else repr(reply[:300]))

    def _body(self) -> bytes:
        self._rng.shuffle(self._names)
        return msgspec.json.encode({"Pod": self._pod, "NodeNames": self._names})


def lists_of_pods(berth: Process) -> int:
    return berth.log.read_text().count('"listed", "resource": "pods"')


def _has_nodes(reply: bytes) -> bool:
    return bool(msgspec.json.decode(reply)["NodeNames"])
