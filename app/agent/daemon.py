"""The agent's main loop: poll kubelet and the GPU driver, and publish a report on the Node.

`berth agent` calls `run`, or `show` for --once. Neither kubelet's PodResources API nor the driver
can be watched, so both are polled. Only annotations that have changed are written. A source that
fails keeps its last answer, and its error is published only once it has lasted.
"""

import asyncio
import json
import logging
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import msgspec

from app.agent import nvml, smi
from app.agent.cgroups import Cgroups
from app.agent.facts import (
    VARIABLE_IGNORED,
    ContainerRuntime,
    DriverGpu,
    HostInfo,
    PodResources,
    ReadError,
)
from app.agent.host import HostFiles
from app.agent.idleness import IdleClocks
from app.agent.pod_resources import read_pod_resources
from app.agent.reporting import build_report, keep_indices, usage_on_shared
from app.agent.runtime import RuntimeFiles
from app.dialects import names
from app.dialects.decoding.objects import ApiObject
from app.dialects.gpus.agent_report import encode_report
from app.dialects.gpus.topo_matrix import MatrixError, parse_matrix
from app.errors import UserError
from app.kube.client import ApiError, KubeClient

log = logging.getLogger(__name__)

# In rounds, of one interval each.
_DRIVER_ROUNDS, _USAGE_ROUNDS, _RECHECK_ROUNDS, _REPORT_ERROR_ROUNDS = 10, 60, 300, 30
_GIVE_UP_ROUNDS = 120
_MAX_RETRY_SECONDS = 30


class NodeSources:
    """The latest answers of kubelet, the driver and the host's files, and each one's error."""

    def __init__(self, socket: Path, host: HostFiles, runtime_files: RuntimeFiles) -> None:
        self.gpus: list[DriverGpu] = []
        self.matrix = ""
        self.host_info = HostInfo()
        self.pod_resources: PodResources | None = None
        self.runtime = ContainerRuntime()
        self.usage: dict[str, Counter[str]] = {}
        self.idle_clocks = IdleClocks()
        self.errors: dict[str, str] = {}
        self._socket, self._host, self._runtime_files = socket, host, runtime_files

    async def ask_kubelet(self) -> None:
        try:
            self.pod_resources = await read_pod_resources(self._socket)
            # The plugin writes its CDI spec before it offers a GPU, so this must come second.
            self.runtime = self._runtime_files.read()
            self._note("kubelet", "")
        except ReadError as error:
            self._note("kubelet", str(error))

    def ask_driver(self, *, thorough: bool) -> None:
        """Read the GPUs and, if `thorough`, the host, links and memory use. This may block."""
        if thorough:
            self.host_info = self._host.read_info()
            self._note("policy", _policy_error(self.host_info))
        try:
            gpus = keep_indices(self.gpus, _read_gpus())
        except ReadError as error:
            self._note("driver", str(error))
            self.idle_clocks.note([], time.time())
            return
        for gpu in gpus:
            gpu.zone = self._host.zone_of(gpu.bus_id)
        if thorough or [gpu.uuid for gpu in gpus] != [gpu.uuid for gpu in self.gpus]:
            self.matrix = _read_matrix(len(gpus)) or self.matrix
            self.usage = {gpu.uuid: self._usage_of(gpu) for gpu in gpus}
        self.gpus = gpus
        self.idle_clocks.note(gpus, time.time())
        self._note("driver", "")

    def annotations(self, *, with_errors: bool) -> dict[str, str]:
        pod_resources = self.pod_resources or PodResources()
        report = build_report(self.gpus, pod_resources, self.host_info, self.runtime)
        self._note("sharing", report.cannot_share)
        report.memory_used_mib = usage_on_shared(report, self.usage)
        self.idle_clocks.add_to(report)
        report.trouble = self.blocking_error() if with_errors else ""
        matrix = {names.GPU_TOPOLOGY: self.matrix} if self.matrix else {}
        return {names.AGENT_REPORT: encode_report(report), **matrix}

    def blocking_error(self) -> str:
        """Return kubelet's error, or else the driver's if the node offers NVIDIA GPUs, or ""."""
        offered = self.pod_resources.offered.devices if self.pod_resources else {}
        has_gpus = any(name.startswith("nvidia.com/") for name in offered)
        if error := self.errors.get("kubelet"):
            return error
        error = self.errors.get("driver", "") if has_gpus else ""
        return VARIABLE_IGNORED if error and self.runtime.ignores_variable else error

    def _usage_of(self, gpu: DriverGpu) -> Counter[str]:
        usage = Counter[str]()
        for pid, mib in gpu.processes.items():
            usage[self._host.pod_of(pid)] += mib
        del usage[""]
        return usage

    def _note(self, source: str, problem: str) -> None:
        if problem and problem != self.errors.get(source):
            log.warning("a source has a problem", extra={"source": source, "cause": problem})
        self.errors[source] = problem


def _policy_error(host_info: HostInfo) -> str:
    policy, _, error = host_info.topology_manager
    if not error or len(host_info.cpus) < 2:
        return ""
    unknown = "scope" if policy else "policy"
    return f"the agent does not know the Topology Manager's {unknown}: {error}"


def _read_gpus() -> list[DriverGpu]:
    try:
        return nvml.read_gpus()
    except ReadError as first:
        try:
            return smi.read_gpus()
        except ReadError as second:
            raise ReadError(f"{first}; {second}") from None


def _read_matrix(gpus: int) -> str:
    """Return a link matrix for so many GPUs, and then any PCIe paths that its NVLinks hide, or "".

    nvidia-smi's links come first, as they have the NICs. NVML's paths do, as the device plugin
    goes by those. Neither has a row for a GPU that is lost.
    """
    links = _first_matrix(gpus, smi.read_matrix, nvml.read_matrix)
    paths = _first_matrix(gpus, nvml.read_pcie_paths, smi.read_pcie_paths) if "NV" in links else ""
    return f"{links}\n{paths}" if paths else links


def _first_matrix(gpus: int, *readers: Callable[[], str]) -> str:
    for read in readers:
        with suppress(ReadError, MatrixError):
            if parse_matrix(matrix := read()).gpus == gpus:
                return matrix
    return ""


async def show(sources: NodeSources) -> None:
    await asyncio.gather(
        sources.ask_kubelet(), asyncio.to_thread(sources.ask_driver, thorough=True)
    )
    annotations = sources.annotations(with_errors=False)
    print(
        json.dumps(
            annotations | {names.AGENT_REPORT: json.loads(annotations[names.AGENT_REPORT])},
            indent=2,
        )
    )
    if problem := sources.blocking_error():
        raise UserError(problem)


async def run(
    sources: NodeSources | None,
    cgroups: Cgroups | None,
    node: str,
    kubeconfig: Path | None,
    interval: float,
) -> None:
    """Run until SIGINT or SIGTERM. The report stays on the Node, so an upgrade disturbs nothing."""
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


async def _follow_driver(sources: NodeSources, interval: float) -> None:
    rounds = 0
    while True:
        await asyncio.sleep(_DRIVER_ROUNDS * interval)
        rounds += _DRIVER_ROUNDS
        await asyncio.to_thread(sources.ask_driver, thorough=rounds % _USAGE_ROUNDS == 0)


async def _publish(sources: NodeSources, client: KubeClient, node: str, interval: float) -> None:
    """Ask kubelet at every interval, and patch the Node's annotations if they have changed.

    The Node is read now and then, in case it was recreated or its annotations were removed.
    """
    path = f"/api/v1/nodes/{quote(node, safe='')}"
    written: dict[str, str] = {}
    recheck_at, failing_rounds, pause = 0.0, 0, interval
    while True:
        await sources.ask_kubelet()
        failing_rounds = failing_rounds + 1 if sources.blocking_error() else 0
        lasting = failing_rounds >= _REPORT_ERROR_ROUNDS
        if failing_rounds >= _GIVE_UP_ROUNDS and not sources.errors.get("kubelet"):
            # The driver's files are put into a container as it starts, so an upgrade outdates them.
            raise UserError(
                f"kubelet offers GPUs, but the driver fails: {sources.blocking_error()}"
            )
        try:
            if time.monotonic() >= recheck_at:
                body = await client.request("GET", path, query={"resourceVersion": "0"})
                written = msgspec.json.decode(body, type=ApiObject).metadata.annotations
                recheck_at = time.monotonic() + _RECHECK_ROUNDS * interval
            # An agent that has just started does not replace a good report with half of one.
            whole = sources.pod_resources and (sources.gpus or not failing_rounds)
            wanted = sources.annotations(with_errors=lasting) if whole or lasting else {}
            if changed := {key: text for key, text in wanted.items() if written.get(key) != text}:
                await client.request("PATCH", path, {"metadata": {"annotations": changed}})
                written |= changed
                log.info("published", extra={"annotations": sorted(changed)})
            pause = interval
        except ApiError as error:
            log.warning("cannot publish", extra={"node": node, "cause": str(error)})
            recheck_at, pause = 0, min(pause * 2, _MAX_RETRY_SECONDS)
        await asyncio.sleep(pause)
