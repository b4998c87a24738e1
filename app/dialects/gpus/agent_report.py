"""The JSON report that the agent writes on its Node. docs/operations/agent.md describes it."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from app.dialects.names import GPU_RESOURCE
from extender.model.gpu_activity import GpuActivity, IdleGpu
from extender.model.gpu_links import MAX_LINKED_GPUS, mask_of
from extender.model.gpus import GpuId, MemoryLimiter
from extender.model.node import ObservedDevices
from extender.model.numa import MAX_ZONES, NumaZones, TopologyManagerPolicy, ZoneAmounts
from extender.model.resources import CPU, GPU, MILLI

VERSION = 1
CDI_KIND = "k8s.device-plugin.nvidia.com/gpu"

_MAX_PINNED_RESOURCES = 64
_MAX_READING_SECONDS = 180
"""The agent renews a report of idle GPUs every two minutes. An older one is of one that died."""

_Amount = Annotated[int, Meta(ge=0, le=1 << 50)]
_ByZone = Annotated[list[_Amount], Meta(max_length=MAX_ZONES)]
_Index = Annotated[int, Meta(ge=0, lt=MAX_LINKED_GPUS)]


class _Record(Struct, rename="camel", omit_defaults=True):
    pass


class GpuRecord(_Record):
    """One GPU. Its position in the report is its index."""

    uuid: Annotated[str, Meta(pattern=r"^[\w-]{0,80}\Z")]
    memory_mib: Annotated[int, Meta(ge=0, le=1 << 24)] = field(default=0, name="memoryMiB")
    zone: Annotated[int, Meta(ge=0, lt=MAX_ZONES)] | None = None
    offered: bool = True
    fault: str = ""
    partitioned: bool = False
    """Whether kubelet offers its MIG slices or replicas, in place of the whole GPU."""
    idle_since: _Amount = 0
    """For a GPU that a pod has: the Unix time since which it has done no work."""


class NumaRecord(_Record):
    """A node's NUMA zones, and its Topology Manager's settings."""

    cpus: _ByZone
    policy: TopologyManagerPolicy | None = None
    """None if the agent cannot read kubelet's configuration."""
    per_pod: bool = False
    allocatable: Annotated[dict[str, _ByZone], Meta(max_length=_MAX_PINNED_RESOURCES)] = {}
    """What kubelet pins, with CPU in cores."""
    scope_unknown: bool = False
    """Whether the policy is known only from a flag, so that `per_pod` may be wrong."""


class PodRecord(_Record):
    """The GPUs that kubelet gave a pod, and what it pinned in each zone."""

    gpus: list[_Index] = []
    pinned: dict[str, _ByZone] = {}


class NodeReport(_Record):
    """The value of `berth.dev/devices`. Its field names are part of the format."""

    version: int
    gpus: Annotated[list[GpuRecord], Meta(max_length=MAX_LINKED_GPUS)] = []
    numa: NumaRecord | None = None
    pods: dict[str, PodRecord] = {}
    memory_used_mib: dict[str, _Amount] = field(default_factory=dict, name="memoryUsedMiB")
    cdi: bool = False
    """Whether the device plugin hands GPUs out through the Container Device Interface."""
    nri: bool = False
    """Whether containers get GPUs from the toolkit's NRI plugin, and not from a RuntimeClass."""
    memory_limiter: MemoryLimiter = MemoryLimiter.NONE
    trouble: str = ""
    cannot_share: str = ""
    """Why no name would give a sharer its GPU."""
    boot_id: str = field(default="", name="bootID")
    reads_use: bool = False
    """Whether the driver tells the agent how busy the GPUs are."""
    read_at: _Amount = 0
    """While any GPU has `idle_since`: the Unix time of a recent reading."""


def encode_report(report: NodeReport) -> str:
    return msgspec.json.encode(report, order="deterministic").decode()


def decode_report(text: str) -> NodeReport:
    """Decode a report, or raise `ValueError`. Within a version, an agent may only add fields."""
    try:
        report = msgspec.json.decode(text, type=NodeReport)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    if report.version != VERSION:
        raise ValueError(f"it has version {report.version}, and this Berth reads {VERSION}")
    return report


def gpu_activity_in(report: NodeReport) -> GpuActivity | None:
    if not report.reads_use:
        return None
    idle = tuple(
        IdleGpu(GpuId(index, gpu.uuid), gpu.idle_since)
        for index, gpu in enumerate(report.gpus)
        if gpu.idle_since
    )
    return GpuActivity(idle, report.read_at, _MAX_READING_SECONDS)


def zones_in(report: NodeReport, *, with_gpus: bool) -> NumaZones | None:
    numa = report.numa
    if numa is None or not numa.cpus:
        return None
    every, pinned = range(len(numa.cpus)), sorted(numa.allocatable)
    gpu_masks = tuple(
        mask_of(n for n, gpu in enumerate(report.gpus) if gpu.zone == z) for z in every
    )
    if not with_gpus or any(gpu.offered and gpu.zone not in every for gpu in report.gpus):
        gpu_masks = ()
    sizes = {CPU: numa.cpus} | (
        {GPU_RESOURCE: [m.bit_count() for m in gpu_masks]} if gpu_masks else {}
    )
    return NumaZones(
        _grid({CPU: numa.cpus}, [CPU], every)[0],
        numa.policy or TopologyManagerPolicy.NONE,
        numa.per_pod,
        tuple(GPU if name == GPU_RESOURCE else name for name in pinned),
        _grid(numa.allocatable | sizes, pinned, every),
        _grid(numa.allocatable, pinned, every),
        gpu_masks,
    )


def observed_devices_in(
    report: NodeReport, *, with_gpus: bool, with_zones: bool
) -> dict[str, ObservedDevices]:
    numa = report.numa if with_zones else None
    pinned, every = (sorted(numa.allocatable), range(len(numa.cpus))) if numa else ([], range(0))
    known = (1 << len(report.gpus)) - 1 if with_gpus else 0
    return {
        key: ObservedDevices(mask_of(pod.gpus) & known, _grid(pod.pinned, pinned, every))
        for key, pod in report.pods.items()
    }


def _grid(amounts: dict[str, list[int]], resources: list[str], zones: range) -> ZoneAmounts:
    lines = ((dict(enumerate(amounts.get(name, ()))), name == CPU) for name in resources)
    return tuple(
        tuple(line.get(zone, 0) * (MILLI if is_cpu else 1) for zone in zones)
        for line, is_cpu in lines
    )
