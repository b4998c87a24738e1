"""Read a core/v1 Node into a `Node`, with its agent's report and what other objects say of it."""

import re
from collections.abc import Container
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from app.dialects.core.requests import read_amounts
from app.dialects.datasets import datasets_on_node
from app.dialects.decoding.interning import intern
from app.dialects.decoding.objects import Metadata, NodeObject
from app.dialects.dra.inventory import DeviceInventory
from app.dialects.dra.nodes import with_dra_devices
from app.dialects.gpus.agent_report import (
    CDI_KIND,
    VERSION,
    NodeReport,
    decode_report,
    gpu_activity_in,
    observed_devices_in,
    zones_in,
)
from app.dialects.gpus.links import as_the_plugin_picks, is_meshed, read_gpu_links
from app.dialects.gpus.mig import (
    PRODUCT,
    allows_one_replica,
    gpus_are_partitioned,
    has_replicas,
    milli_gpus_by_resource,
)
from app.dialects.gpus.topo_matrix import MatrixError
from app.dialects.lending import read_cpu_ceiling, read_lending_reason
from app.dialects.names import AGENT_REPORT, DRIVER_UPGRADE_STATE, GPU_RESOURCE, GPU_TOPOLOGY
from extender.model.gpu_links import MAX_LINKED_GPUS, GpuLinks, mask_of
from extender.model.gpus import GpuDevice, GpuKind
from extender.model.node import HOSTNAME, Node, Taint
from extender.model.numa import NumaZones, ZoneAvailability
from extender.model.resources import CPU, GPU, MEMORY, PODS, amounts

MAX_GPUS = 4096
MAX_RESOURCES = 512
_KUBELET_DEFAULT_PODS = 110
_DOWN = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_KNOWN_DOMAINS = ("kubernetes.io/", "nvidia.com/")
_NO_REPORT = NodeReport(VERSION)


class NodeExtras(NamedTuple):
    """What is known of a node from the settings and from other objects."""

    gpu_resources: Container[str] = ()
    dra: DeviceInventory | None = None
    zones: tuple[NumaZones, ZoneAvailability] | None = None
    assume_agent: bool = False


def read_node(source: NodeObject, error: str = "", extras: NodeExtras = NodeExtras()) -> Node:  # noqa: B008
    """Read a node. This never raises: what is wrong goes in `Node.error`, and the rest is read."""
    errors = [error] if error else []
    metadata, status, labels = source.metadata, source.status, source.metadata.labels
    # Real nodes always state both; these defaults are for snapshots written by hand.
    allocatable = read_amounts(status.allocatable or status.capacity, errors)
    allocatable.setdefault(PODS, _KUBELET_DEFAULT_PODS)
    allocatable = _within_limit(allocatable, extras.gpu_resources, errors)
    if allocatable.get(GPU, 0) > MAX_GPUS:
        errors.append(f"resource {GPU_RESOURCE}: only the first {MAX_GPUS} are used")
        allocatable[GPU] = MAX_GPUS
    gpus_by_status = allocatable.get(GPU, 0)
    installed = allocatable | {
        name: max(amount, allocatable.get(name, 0))
        for name, amount in read_amounts(status.capacity, []).items()
    }
    stored, partitioned = _report(metadata, errors), gpus_are_partitioned(labels, installed)
    report = _of_this_boot(stored, status.node_info.boot_id, errors)
    gpu_devices = () if partitioned else _reported_gpus(report, allocatable)
    healthy, present = allocatable.get(GPU, 0), installed.get(GPU, 0)
    if gpu_devices:
        links = _gpu_links(metadata, len(gpu_devices), len(gpu_devices), errors)
    else:
        links = _gpu_links(metadata, 0 if partitioned else healthy, present, errors)
    links = links and _plugin_links(links, gpu_devices, errors)
    zones, availability = zones_in(report, with_gpus=bool(gpu_devices)), None
    knows_kubelet = report.numa and report.numa.policy and not report.numa.scope_unknown
    if extras.zones and not (zones and knows_kubelet):
        zones, availability = extras.zones
    milli_gpus = milli_gpus_by_resource(labels, installed, extras.gpu_resources)
    model = labels.get(PRODUCT, "")
    can_share = any(gpu.offered for gpu in gpu_devices) or (
        extras.assume_agent and not partitioned and present <= MAX_LINKED_GPUS
    )
    node = Node(
        name=metadata.name,
        allocatable=allocatable,
        labels=labels,
        taints=tuple(Taint(each.key, each.value, each.effect) for each in source.spec.taints),
        cordoned=source.spec.unschedulable,
        gpu_links=links,
        all_to_all_nvlink=is_meshed(links),
        kind=intern(GpuKind(model, _memory_mib(labels, stored), amounts(milli_gpus))),
        gpu_devices=gpu_devices,
        can_share=can_share and not report.cannot_share,
        cannot_share=report.cannot_share[:300],
        device_prefix=f"{CDI_KIND}=" if report.cdi else "",
        uses_nri=report.nri,
        memory_limiter=report.memory_limiter,
        one_replica=allows_one_replica(labels, errors),
        has_replicas=has_replicas(labels, installed),
        zones=zones and intern(zones),
        zone_availability=availability,
        observed=observed_devices_in(
            report, with_gpus=bool(gpu_devices), with_zones=availability is None
        ),
        memory_used_mib=report.memory_used_mib,
        gpu_activity=gpu_activity_in(report),
        down=any(each.key in _DOWN for each in source.spec.taints),
        awaits_driver_upgrade=labels.get(DRIVER_UPGRADE_STATE) == "pod-deletion-required",
        addresses=_addresses(source),
        size=(installed.get(CPU, 0), installed.get(MEMORY, 0)),
        lending_reason=read_lending_reason(metadata.annotations),
        cpu_ceiling=read_cpu_ceiling(metadata.annotations),
        local_data=datasets_on_node(metadata),
        withdrawn_gpus=min(present, MAX_GPUS) - gpus_by_status,
        uid=metadata.uid,
    )
    if extras.dra:
        read_links = partial(_links_of_cards, metadata, errors)
        node = with_dra_devices(node, extras.dra, report.gpus, read_links)
    if not (node.dra and node.dra.serves_gpus):
        whole = sum(not gpu.partitioned for gpu in gpu_devices)
        node = replace(node, excluded_gpus=max(whole - present, 0))
    return replace(node, error="; ".join(list(dict.fromkeys(errors))[:3])) if errors else node


def _within_limit(
    allocatable: dict[str, int], gpu_resources: Container[str], errors: list[str]
) -> dict[str, int]:
    """Keep at most `MAX_RESOURCES`, with Kubernetes' own and GPUs first.

    Each resource is a column for every node.
    """
    if len(allocatable) <= MAX_RESOURCES:
        return allocatable

    def order(name: str) -> tuple[bool, bool, str]:
        is_known = "/" not in name or name.startswith(_KNOWN_DOMAINS) or name in gpu_resources
        return name not in (CPU, MEMORY, PODS, GPU), not is_known, name

    names = sorted(allocatable, key=order)
    errors.append(
        f"it has {len(names)} resources; the limit is {MAX_RESOURCES}, so"
        f" {names[MAX_RESOURCES][:80]} and those after it are not used"
    )
    return {name: allocatable[name] for name in names[:MAX_RESOURCES]}


def _addresses(source: NodeObject) -> tuple[str, ...]:
    own = (each.address for each in source.status.addresses)
    every = {each.lower() for each in (*own, source.metadata.labels.get(HOSTNAME, ""))}
    return tuple(sorted(every - {"", source.metadata.name}))


def _report(metadata: Metadata, errors: list[str]) -> NodeReport:
    if not metadata.annotations.get(AGENT_REPORT):
        return _NO_REPORT
    try:
        report = decode_report(metadata.annotations[AGENT_REPORT])
    except ValueError as error:
        errors.append(f"annotation {AGENT_REPORT} is not used: {error}")
        return _NO_REPORT
    return report


def _of_this_boot(report: NodeReport, boot_id: str, errors: list[str]) -> NodeReport:
    """Return the report, unless the node has restarted since: kubelet may have chosen anew."""
    if report.boot_id and boot_id and report.boot_id != boot_id:
        errors.append("its agent has not reported since the node restarted")
        return _NO_REPORT
    if report.trouble:
        errors.append(f"its agent says: {report.trouble[:300]}")
    return report


def _reported_gpus(report: NodeReport, allocatable: dict[str, int]) -> tuple[GpuDevice, ...]:
    """Return the GPUs in the agent's report, and lower `allocatable` to those that it offers.

    The agent may learn of a dead GPU before the node's status does.
    """
    offered = sum(gpu.offered for gpu in report.gpus)
    if not offered and allocatable.get(GPU) != 0:
        # Its plugin names the devices in another way, or has only just stopped.
        return ()
    if allocatable.get(GPU, 0) > offered:
        allocatable[GPU] = offered
    return tuple(
        GpuDevice(gpu.uuid, gpu.offered, gpu.fault[:200], gpu.partitioned) for gpu in report.gpus
    )


def _gpu_links(
    metadata: Metadata, known: int, installed: int, errors: list[str]
) -> GpuLinks | None:
    try:
        return read_gpu_links(metadata, known, installed)
    except MatrixError as error:
        errors.append(f"annotation {GPU_TOPOLOGY} is not used: {error}")
        return None


def _plugin_links(links: GpuLinks, devices: tuple[GpuDevice, ...], errors: list[str]) -> GpuLinks:
    offered = (gpu for gpu in range(links.gpus) if not devices or devices[gpu].offered)
    links, error = as_the_plugin_picks(links, mask_of(offered))
    errors += filter(None, [error])
    return links


def _links_of_cards(
    metadata: Metadata, errors: list[str], model: str, cards: int
) -> GpuLinks | None:
    labelled = Metadata(labels={PRODUCT: model} | metadata.labels, annotations=metadata.annotations)
    return _gpu_links(labelled, cards, cards, errors)


def _memory_mib(labels: dict[str, str], report: NodeReport) -> int:
    """Return the memory of the node's smallest GPU, as kubelet may pick any.

    A report of an earlier boot counts too. With no size, a share in MiB would be charged as a whole
    GPU, and could be reclaimed. Some old device plugins gave the label in bytes.
    """
    if sizes := [gpu.memory_mib for gpu in report.gpus if gpu.offered and gpu.memory_mib]:
        return min(sizes)
    text = labels.get(f"{GPU_RESOURCE}.memory", "").strip()
    size = int(text) if re.fullmatch(r"[0-9]{1,13}", text) else 0
    if size:
        return size >> 20 if size > 1 << 24 else size
    whole = (gpu.memory_mib for gpu in report.gpus if not gpu.partitioned)
    return min(filter(None, whole), default=0)
