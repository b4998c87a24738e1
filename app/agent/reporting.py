"""Join what the sources say into a report. The lab's simulated agents use this too."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from app.agent.facts import LOST, Allocations, Gpu, Holding, Machine
from app.dialects.names import GPU_RESOURCE
from app.dialects.report import VERSION, GpuRecord, NodeReport, NumaRecord, PodRecord
from extender.model.gpus import HOLDER_PREFIX
from extender.model.numa import MAX_ZONES
from extender.model.resources import CPU
from extender.model.topology import MAX_WIRED_GPUS

USAGE_STEP_MIB = 512
"""Memory in use is rounded down to this, so that it seldom changes."""


def build_report(gpus: Sequence[Gpu], allocations: Allocations, machine: Machine) -> NodeReport:
    offered = allocations.offered.devices.get(GPU_RESOURCE, {})
    gpus = _with_unknown(gpus, list(offered))
    zones = list(machine.cpus) if len(machine.cpus) <= MAX_ZONES else []
    report, ids = NodeReport(VERSION, cdi=machine.cdi), _ids(gpus)
    by_index = {ids[device]: own for device, own in offered.items() if device in ids}
    for index, gpu in enumerate(gpus):
        zone = next(iter(by_index.get(index, ())), gpu.zone)
        place = zones.index(zone) if zone in zones else 0 if len(zones) == 1 else None
        report.gpus.append(GpuRecord(gpu.uuid, gpu.memory_mib, place, index in by_index, gpu.fault))
    if zones:
        sizes, pinnable = [len(machine.cpus[zone]) for zone in zones], allocations.offered
        report.numa = NumaRecord(sizes, machine.policy, machine.per_pod, _pinned(pinnable, machine))
    for key, holding in allocations.pods.items():
        own = sorted(ids[each] for each in holding.devices.get(GPU_RESOURCE, ()) if each in ids)
        if (pinned := _pinned(holding, machine) if zones else {}) or own:
            report.pods[key] = PodRecord(own, pinned)
    return report


def usage_on_shared(report: NodeReport, usage: Mapping[str, Mapping[str, int]]) -> dict[str, int]:
    """Given MiB by GPU UUID and pod UID, return each pod's most on any card that has a holder."""
    holders = (pod for key, pod in report.pods.items() if f"/{HOLDER_PREFIX}" in key)
    most: dict[str, int] = {}
    for index in (index for holder in holders for index in holder.gpus):
        for uid, mib in usage.get(report.gpus[index].uuid, {}).items():
            most[uid] = max(most.get(uid, 0), mib - mib % USAGE_STEP_MIB)
    return {uid: mib for uid, mib in most.items() if mib}


def keep_places(old: Sequence[Gpu], new: Sequence[Gpu]) -> list[Gpu]:
    """A card that is lost keeps its index, or the others would no longer match the matrix."""
    found = {gpu.uuid: gpu for gpu in new if gpu.uuid}
    if not found.keys() < {gpu.uuid for gpu in old if gpu.uuid}:
        return list(new)
    return [found.get(gpu.uuid) or replace(gpu, fault=LOST, processes={}) for gpu in old]


def _with_unknown(gpus: Sequence[Gpu], offered: list[str]) -> list[Gpu]:
    """kubelet may still offer a card that the driver has lost."""
    known = {gpu.uuid for gpu in gpus}
    unknown = sorted(each for each in offered if each.startswith("GPU-") and "::" not in each)
    unknown = [each for each in unknown if each not in known] if gpus else []
    named = [gpu if gpu.uuid or not unknown else replace(gpu, uuid=unknown.pop(0)) for gpu in gpus]
    named += (Gpu(uuid, fault=LOST) for uuid in unknown)
    return named if len(named) <= MAX_WIRED_GPUS else []


def _ids(gpus: Sequence[Gpu]) -> dict[str, int]:
    return {gpu.uuid: index for index, gpu in enumerate(gpus) if gpu.uuid}


def _pinned(holding: Holding, machine: Machine) -> dict[str, list[int]]:
    """Count by zone. A device in several counts in its first, and memory is split evenly."""
    pinned = {CPU: [len(holding.cpus & cpus) for cpus in machine.cpus.values()]}
    for resource, devices in holding.devices.items():
        homes = [zones[0] for zones in devices.values() if zones]
        pinned[resource] = [homes.count(zone) for zone in machine.cpus]
    for kind, size, zones in holding.memory:
        line = pinned.setdefault(kind, [0] * len(machine.cpus))
        for place, zone in enumerate(machine.cpus):
            line[place] += size // len(zones) if zone in zones else 0
    return {name: line for name, line in pinned.items() if any(line)}
