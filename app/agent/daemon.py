"""Ask the sources again and again, and write to the Node only what has changed."""

import asyncio
import json
import logging
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import msgspec

from app.agent import nvml, smi
from app.agent.cgroups import Cgroups
from app.agent.facts import Allocations, Gpu, Machine, SourceError
from app.agent.host import Host
from app.agent.pod_resources import read_allocations
from app.agent.reporting import build_report, keep_places, usage_on_shared
from app.dialects import names
from app.dialects.objects import Named
from app.dialects.report import encode_report
from app.dialects.topo_matrix import TopologyError, parse_topology
from app.errors import UserError
from app.kube.client import ApiError, KubeClient

log = logging.getLogger(__name__)

# In rounds, of one interval each.
_DRIVER_ROUNDS, _USAGE_ROUNDS, _RECHECK_ROUNDS, _PATIENCE_ROUNDS = 10, 60, 300, 30
_GIVE_UP_ROUNDS = 120
_MAX_RETRY_SECONDS = 30


class Sources:
    """Each keeps its last answer while it fails, and says why."""

    def __init__(self, socket: Path, host: Host) -> None:
        self.gpus: list[Gpu] = []
        self.matrix = ""
        self.machine = Machine()
        self.allocations: Allocations | None = None
        self.usage: dict[str, Counter[str]] = {}
        self.troubles: dict[str, str] = {}
        self._socket, self._host = socket, host

    async def ask_kubelet(self) -> None:
        try:
            self.allocations = await read_allocations(self._socket)
            self._note("kubelet", "")
        except SourceError as error:
            self._note("kubelet", str(error))

    def ask_driver(self, *, thorough: bool) -> None:
        """This blocks, at worst for as long as the driver hangs."""
        if thorough:
            self.machine = self._host.machine()
            self._note("policy", _policy_trouble(self.machine))
        try:
            gpus = keep_places(self.gpus, _read_gpus())
        except SourceError as error:
            self._note("driver", str(error))
            return
        for gpu in gpus:
            gpu.zone = self._host.zone_of(gpu.bus_id)
        if thorough or [gpu.uuid for gpu in gpus] != [gpu.uuid for gpu in self.gpus]:
            self.matrix = _read_matrix(len(gpus)) or self.matrix
            self.usage = {gpu.uuid: self._usage_of(gpu) for gpu in gpus}
        self.gpus = gpus
        self._note("driver", "")

    def annotations(self, *, with_troubles: bool) -> dict[str, str]:
        allocations = self.allocations or Allocations()
        report = build_report(self.gpus, allocations, self.machine)
        report.memory_used_mib = usage_on_shared(report, self.usage)
        report.trouble = self.trouble() if with_troubles else ""
        matrix = {names.GPU_TOPOLOGY: self.matrix} if self.matrix else {}
        return {names.REPORT: encode_report(report), **matrix}

    def trouble(self) -> str:
        """A node on which kubelet offers no NVIDIA GPU needs no driver."""
        offered = self.allocations.offered.devices if self.allocations else {}
        has_gpus = any(name.startswith("nvidia.com/") for name in offered)
        return self.troubles.get("kubelet") or has_gpus * self.troubles.get("driver", "")

    def _usage_of(self, gpu: Gpu) -> Counter[str]:
        usage = Counter[str]()
        for pid, mib in gpu.processes.items():
            usage[self._host.pod_of(pid)] += mib
        del usage[""]
        return usage

    def _note(self, source: str, trouble: str) -> None:
        if trouble and trouble != self.troubles.get(source):
            log.warning("a source does not answer", extra={"source": source, "cause": trouble})
        self.troubles[source] = trouble


def _policy_trouble(machine: Machine) -> str:
    if machine.policy or len(machine.cpus) < 2:
        return ""
    path = machine.kubelet_config or "kubelet's configuration file"
    return f"the Topology Manager's policy is unknown, and taken to be none; give the agent {path}"


def _read_gpus() -> list[Gpu]:
    try:
        return nvml.read_gpus()
    except SourceError as first:
        try:
            return smi.read_gpus()
        except SourceError as second:
            raise SourceError(f"{first}; {second}") from None


def _read_matrix(gpus: int) -> str:
    """nvidia-smi's comes first, as it has the NICs. Neither has a row for a card that is lost."""
    for read in (smi.read_matrix, nvml.read_matrix):
        with suppress(SourceError, TopologyError):
            if parse_topology(matrix := read()).gpus == gpus:
                return matrix
    return ""


async def show(sources: Sources) -> None:
    await asyncio.gather(
        sources.ask_kubelet(), asyncio.to_thread(sources.ask_driver, thorough=True)
    )
    annotations = sources.annotations(with_troubles=False)
    print(json.dumps(annotations | {names.REPORT: json.loads(annotations[names.REPORT])}, indent=2))
    if trouble := sources.trouble():
        raise UserError(trouble)


async def run(
    sources: Sources | None,
    cgroups: Cgroups | None,
    node: str,
    kubeconfig: Path | None,
    interval: float,
) -> None:
    """Run until SIGINT or SIGTERM. The report stays, so that an upgrade of the agent is unseen."""
    async with KubeClient.connect(kubeconfig) as client:
        jobs = [cgroups.run(client, node, interval)] if cgroups else []
        if sources:
            await asyncio.to_thread(sources.ask_driver, thorough=True)
            jobs += (_follow_driver(sources, interval), _publish(sources, client, node, interval))
        work = asyncio.gather(*jobs)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, work.cancel)
        log.info("running", extra={"node": node, "gpus": len(sources.gpus) if sources else 0})
        with suppress(asyncio.CancelledError):
            await work


async def _follow_driver(sources: Sources, interval: float) -> None:
    rounds = 0
    while True:
        await asyncio.sleep(_DRIVER_ROUNDS * interval)
        rounds += _DRIVER_ROUNDS
        await asyncio.to_thread(sources.ask_driver, thorough=rounds % _USAGE_ROUNDS == 0)


async def _publish(sources: Sources, client: KubeClient, node: str, interval: float) -> None:
    """The Node is read now and then, in case it was recreated or its annotations were removed."""
    path = f"/api/v1/nodes/{quote(node, safe='')}"
    written: dict[str, str] = {}
    recheck_at, troubled_rounds, pause = 0.0, 0, interval
    while True:
        await sources.ask_kubelet()
        troubled_rounds = troubled_rounds + 1 if sources.trouble() else 0
        lasting = troubled_rounds >= _PATIENCE_ROUNDS
        if troubled_rounds >= _GIVE_UP_ROUNDS and not sources.troubles.get("kubelet"):
            # The driver's files are put into a container as it starts, so an upgrade outdates them.
            raise UserError(f"kubelet offers GPUs, but the driver fails: {sources.trouble()}")
        try:
            if time.monotonic() >= recheck_at:
                body = await client.request("GET", path, query={"resourceVersion": "0"})
                written = msgspec.json.decode(body, type=Named).metadata.annotations
                recheck_at = time.monotonic() + _RECHECK_ROUNDS * interval
            # An agent that has just started does not replace a good report with half of one.
            whole = sources.allocations and (sources.gpus or not troubled_rounds)
            wanted = sources.annotations(with_troubles=lasting) if whole or lasting else {}
            if changed := {key: text for key, text in wanted.items() if written.get(key) != text}:
                await client.request("PATCH", path, {"metadata": {"annotations": changed}})
                written |= changed
                log.info("published", extra={"annotations": sorted(changed)})
            pause = interval
        except ApiError as error:
            log.warning("cannot publish", extra={"node": node, "cause": str(error)})
            recheck_at, pause = 0, min(pause * 2, _MAX_RETRY_SECONDS)
        await asyncio.sleep(pause)
