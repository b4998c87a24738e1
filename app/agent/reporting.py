"""Join what the sources say into a report. The lab's simulated agents use this too."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from app.agent.facts import (
    LOST,
    VARIABLE_IGNORED,
    AssignedResources,
    ContainerRuntime,
    DriverGpu,
    HostInfo,
    PodResources,
)
from app.dialects.gpus.agent_report import VERSION, GpuRecord, NodeReport, NumaRecord, PodRecord
from app.dialects.names import GPU_RESOURCE
from extender.model.gpu_links import MAX_LINKED_GPUS
from extender.model.gpus import HOLDER_POD_PREFIX, MemoryLimiter
from extender.model.numa import MAX_ZONES
from extender.model.resources import CPU

USAGE_STEP_MIB = 512
"""The step to which memory in use is rounded down, so that the report seldom changes."""


def build_report(
    gpus: Sequence[DriverGpu],
    pod_resources: PodResources,
    host_info: HostInfo,
    runtime: ContainerRuntime = ContainerRuntime(),  # noqa: B008
) -> NodeReport:
    offered = pod_resources.offered.devices.get(GPU_RESOURCE, {})
    gpus = _with_unknown(gpus, list(offered))
    zones = list(host_info.cpus) if len(host_info.cpus) <= MAX_ZONES else []
    report, ids = NodeReport(VERSION, boot_id=host_info.boot_id), _ids(gpus)
    by_index = {ids[device]: own for device, own in offered.items() if device in ids}
    for index, gpu in enumerate(gpus):
        zone = next(iter(by_index.get(index, ())), gpu.zone)
        place = zones.index(zone) if zone in zones else 0 if len(zones) == 1 else None
        record = GpuRecord(gpu.uuid, gpu.memory_mib, place, index in by_index, gpu.fault)
        record.partitioned = not record.offered and _is_partitioned(gpu, pod_resources.offered)
        report.gpus.append(record)
    _add_sharing(report, [gpus[index] for index in by_index], runtime)
    if offered and not gpus and runtime.ignores_variable:
        report.cannot_share = VARIABLE_IGNORED
    if zones:
        sizes, pinnable = [len(host_info.cpus[zone]) for zone in zones], pod_resources.offered
        policy, per_pod, _ = host_info.topology_manager
        report.numa = NumaRecord(sizes, policy, bool(per_pod), _pinned(pinnable, host_info))
        report.numa.scope_unknown = policy is not None and per_pod is None
    for key, assigned in pod_resources.pods.items():
        own = sorted(ids[each] for each in assigned.devices.get(GPU_RESOURCE, ()) if each in ids)
        if (pinned := _pinned(assigned, host_info) if zones else {}) or own:
            report.pods[key] = PodRecord(own, pinned)
    return report


def usage_on_shared(report: NodeReport, usage: Mapping[str, Mapping[str, int]]) -> dict[str, int]:
    """Return each pod's highest memory use on any shared GPU.

    `usage` has MiB by GPU UUID and pod UID.
    """
    holder_pods = (pod for key, pod in report.pods.items() if f"/{HOLDER_POD_PREFIX}" in key)
    most: dict[str, int] = {}
    for index in (index for holder_pod in holder_pods for index in holder_pod.gpus):
        for uid, mib in usage.get(report.gpus[index].uuid, {}).items():
            most[uid] = max(most.get(uid, 0), mib - mib % USAGE_STEP_MIB)
    return {uid: mib for uid, mib in most.items() if mib}


def keep_indices(old: Sequence[DriverGpu], new: Sequence[DriverGpu]) -> list[DriverGpu]:
    """Return the new GPUs with any lost one in its old place, to match the link matrix."""
    found = {gpu.uuid: gpu for gpu in new if gpu.uuid}
    if not found.keys() < {gpu.uuid for gpu in old if gpu.uuid}:
        return list(new)
    return [found.get(gpu.uuid) or replace(gpu, fault=LOST, processes={}) for gpu in old]


def _is_partitioned(gpu: DriverGpu, offered: AssignedResources) -> bool:
    """Say whether kubelet offers a GPU's slices or replicas. A slice's ID does not name its GPU."""
    prefix = "MIG-" if gpu.mig else f"{gpu.uuid}::"
    return any(each.startswith(prefix) for ids in offered.devices.values() for each in ids)


def _add_sharing(report: NodeReport, offered: list[DriverGpu], runtime: ContainerRuntime) -> None:
    """Say how a sharer gets one of the offered GPUs, and what limits it on every one of them.

    A faulty GPU does not count, as it takes no share and may have answered only some queries.
    """
    report.cdi, report.nri = runtime.cdi_devices is not None, runtime.nri
    healthy = [gpu for gpu in offered if not gpu.fault]
    unnamed = any(gpu.uuid not in (runtime.cdi_devices or ()) for gpu in healthy)
    if unnamed and report.cdi:
        report.cannot_share = (
            "the device plugin's CDI spec does not name every GPU;"
            " its deviceIDStrategy must be uuid"
        )
    elif unnamed and report.nri:
        report.cannot_share = "NRI needs the device plugin's CDI spec, and there is none"
    if healthy and all(
        gpu.can_limit and not gpu.mig and gpu.uuid in runtime.limited_devices for gpu in healthy
    ):
        report.memory_limiter = MemoryLimiter.DRIVER
    elif runtime.has_hami_core:
        report.memory_limiter = MemoryLimiter.HAMI_CORE


def _with_unknown(gpus: Sequence[DriverGpu], offered: list[str]) -> list[DriverGpu]:
    """Add the GPUs that kubelet still offers although the driver has lost them."""
    known = {gpu.uuid for gpu in gpus}
    unknown = sorted(each for each in offered if each.startswith("GPU-") and "::" not in each)
    unknown = [each for each in unknown if each not in known] if gpus else []
    named = [gpu if gpu.uuid or not unknown else replace(gpu, uuid=unknown.pop(0)) for gpu in gpus]
    named += (DriverGpu(uuid, fault=LOST) for uuid in unknown)
    return named if len(named) <= MAX_LINKED_GPUS else []


def _ids(gpus: Sequence[DriverGpu]) -> dict[str, int]:
    return {gpu.uuid: index for index, gpu in enumerate(gpus) if gpu.uuid}


def _pinned(assigned: AssignedResources, host_info: HostInfo) -> dict[str, list[int]]:
    """Count by zone. A device in several counts in its first, and memory is split evenly."""
    pinned = {CPU: [len(assigned.cpus & cpus) for cpus in host_info.cpus.values()]}
    for resource, devices in assigned.devices.items():
        homes = [zones[0] for zones in devices.values() if zones]
        pinned[resource] = [homes.count(zone) for zone in host_info.cpus]
    for kind, size, zones in assigned.memory:
        line = pinned.setdefault(kind, [0] * len(host_info.cpus))
        for place, zone in enumerate(host_info.cpus):
            line[place] += size // len(zones) if zone in zones else 0
    return {name: line for name, line in pinned.items() if any(line)}
