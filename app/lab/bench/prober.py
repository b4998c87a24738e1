"""The probe in a process of its own: `python -m app.lab.bench.prober PORT FILE`.

The benchmark's threads would otherwise delay it, as they create pods and read large replies. The
file has the pod and the node names. Each call is printed as a line of JSON.
"""

import sys
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import msgspec

from app.lab.bench.probing import REQUESTS_PER_SECOND, FilterCall, Probe
from app.lab.bench.serving import BenchCluster
from app.lab.bench.verbs import connect
from app.lab.control_plane.api_client import Json
from app.lab.control_plane.processes import Process

_PATIENCE_SECONDS = 600


class Prober:
    """The probe's process, and the calls that it has printed."""

    def __init__(self, site: BenchCluster, port: int, pod: Json, cleanup: ExitStack) -> None:
        request, log = (site.lab.folder / name for name in ("probe.json", "probe.log"))
        request.write_bytes(msgspec.json.encode([pod, site.nodes]))
        self._process = Process.python("app.lab.bench.prober", [str(port), request], log)
        cleanup.callback(self._process.kill)

    def wait_for_a_node(self) -> None:
        """Wait until Berth leads and has readings."""
        self._process.wait_until(
            lambda: any(not call.refusal for call in self._calls()[-1:]), "to be given a node"
        )

    def calls_between(self, began: float, ended: float) -> list[FilterCall]:
        """Return the calls that were due then, and the next one. Wait until they are answered."""
        time.sleep(max(ended - time.monotonic(), 0))
        self._process.wait_until(
            lambda: self._calls()[-1].due >= ended, "to be answered", _PATIENCE_SECONDS
        )
        return [c for c in self._calls() if began <= c.due <= ended + 1 / REQUESTS_PER_SECOND]

    def _calls(self) -> list[FilterCall]:
        lines = self._process.log.read_bytes().split(b"\n")[:-1]
        return [msgspec.json.decode(each, type=FilterCall) for each in lines if each[:1] == b"["]


if __name__ == "__main__":
    with connect(int(sys.argv[1])) as connection:
        probe = Probe(connection, *msgspec.json.decode(Path(sys.argv[2]).read_bytes()))
        for call in probe.calls(count()):
            print(msgspec.json.encode(call).decode(), flush=True)
