"""Play Berth's agent for simulated nodes, and the plugin's part in a node's status."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import quote

from app.agent.reporting import build_report, usage_on_shared
from app.dialects import names
from app.dialects.decoding.objects import Metadata
from app.dialects.gpus.agent_report import encode_report
from app.lab.fake_nodes.machines import AGENT, DEAD, FakeMachine

MEMORY_USED = "lab.berth.dev/gpu-memory-used"
"""Read from a sharer: the MiB that it uses on each of its GPUs."""

IDLE = "lab.berth.dev/idle"
"""Read from a pod with whole GPUs: it does no work on them."""

_GATHER_SECONDS, _RENEW_SECONDS = 0.05, 60


class Agents:
    """The agents of all fake nodes. Each publishes its report soon after its node changes."""

    def __init__(
        self,
        machines: Mapping[str, FakeMachine],
        write: Callable[[str, str, object], Awaitable[None]],
    ) -> None:
        self._machines = machines
        self._write = write
        self._usage: dict[str, dict[str, dict[str, int]]] = {}
        """By node, GPU UUID and pod UID."""
        self._idle: dict[str, dict[str, int]] = {}
        """By node and the pod's `namespace/name`: since when it is idle."""
        self._stale: set[str] = set()
        self._changed = asyncio.Event()

    def mark_changed(self, node: str) -> None:
        self._stale.add(node)
        self._changed.set()

    def note_usage(self, node: str, pod: Metadata, *, running: bool) -> None:
        key, idle = f"{pod.namespace}/{pod.name}", self._idle.setdefault(node, {})
        if (is_idle := running and pod.annotations.get(IDLE) == "true") != (key in idle):
            # Its first reading is taken to be a moment ago, as one reading alone shows nothing.
            idle |= {key: int(time.time()) - 1}
            if not is_idle:
                del idle[key]
            self.mark_changed(node)
        used = pod.annotations.get(MEMORY_USED, "")
        for uuid in filter(None, pod.annotations.get(names.UUIDS, "").split(",")):
            by_pod = self._usage.setdefault(node, {}).setdefault(uuid, {})
            by_pod.pop(pod.uid, None)
            if running and used.isdecimal():
                by_pod[pod.uid] = min(int(used), 1 << 24)
            self.mark_changed(node)

    async def run(self) -> None:
        while True:
            try:
                async with asyncio.timeout(_RENEW_SECONDS):
                    await self._changed.wait()
            except TimeoutError:
                self._stale |= {node for node, idle in self._idle.items() if idle}
            await asyncio.sleep(_GATHER_SECONDS)
            self._changed.clear()
            stale, self._stale = self._stale & self._machines.keys(), set()
            await asyncio.gather(*(self._publish(self._machines[name]) for name in stale))

    async def _publish(self, machine: FakeMachine) -> None:
        metadata, allocatable = machine.source.metadata, machine.source.status.allocatable
        path, own = f"/api/v1/nodes/{quote(metadata.name, safe='')}", {"uid": metadata.uid}
        healthy = str(len(set(range(machine.gpus)) - machine.dead))
        if DEAD in metadata.annotations and allocatable.get(names.GPU_RESOURCE) != healthy:
            status = {"allocatable": {names.GPU_RESOURCE: healthy}}
            await self._write("PATCH", f"{path}/status", {"metadata": own, "status": status})
        text = report_of(machine, self._usage.get(metadata.name, {}), self._idle.get(metadata.name))
        if (
            metadata.annotations.get(AGENT) != "off"
            and metadata.annotations.get(names.AGENT_REPORT) != text
        ):
            patch = {"metadata": own | {"annotations": {names.AGENT_REPORT: text}}}
            await self._write("PATCH", path, patch)


def report_of(
    machine: FakeMachine,
    usage: Mapping[str, Mapping[str, int]],
    idle: Mapping[str, int] | None = None,
) -> str:
    """Return the annotation that a node's agent writes. `usage` has MiB by GPU UUID and pod UID."""
    report = build_report(*machine.agent_inputs())
    report.memory_used_mib = usage_on_shared(report, usage)
    for key, since in (idle or {}).items():
        for index in report.pods[key].gpus if key in report.pods else ():
            report.gpus[index].idle_since = since
            report.reads_use, report.read_at = True, int(time.time())
    return encode_report(report)
