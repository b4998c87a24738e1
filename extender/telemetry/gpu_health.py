"""The GPUs that are unhealthy by any source, and the nodes of which GPU health has no reading."""

from collections.abc import Iterator

import numpy as np

from extender.index.cluster import Index
from extender.index.node_table import MILLI_COLUMN
from extender.model.gpu_health import UnhealthyGpu, reported_unhealthy
from extender.model.gpus import GpuId
from extender.model.node import Node
from extender.model.telemetry import GPU_HEALTH, Threshold
from extender.telemetry.registry import Telemetry


def unhealthy_gpus(telemetry: Telemetry, index: Index, now: float) -> list[UnhealthyGpu]:
    """Return each unhealthy GPU once, with all of its causes, by node and index."""
    reported = (reported_unhealthy(index.nodes[name]) for name in index.degraded_nodes)
    causes: dict[tuple[str, GpuId], dict[str, None]] = {}
    for source in (_sick_gpus(telemetry, index, now), *reported):
        for node, gpu, cause in source:
            causes.setdefault((node, gpu), {})[cause] = None
    found = (UnhealthyGpu(*key, "; ".join(own)) for key, own in causes.items())
    return sorted(found, key=lambda each: (each.node, each.gpu.number or 0))


def nodes_without_reading(telemetry: Telemetry, index: Index) -> list[str]:
    """Return the GPU nodes that GPU health cannot judge.

    None is expected of a node that is down, or of other vendors' GPUs unless that blocks them.
    """
    if (health := telemetry.policy_states.get(GPU_HEALTH)) is None:
        return []
    rows = index.node_names.all_rows
    rows = rows[health.unknown.values[rows] & (index.table.capacity[rows, MILLI_COLUMN] > 0)]
    nodes = (index.nodes[name] for name in index.node_names.names_of(rows))
    blocks = health.policy.unknown_blocks
    return [node.name for node in nodes if not node.down and (blocks or _has_dcgm(node))]


def _has_dcgm(node: Node) -> bool:
    """Say whether any of the node's GPU resources is not named after another vendor."""
    names = (name for name, _ in node.kind.milli_by_resource)
    return any("/" not in name or name.startswith("nvidia.com/") for name in names)


def _sick_gpus(telemetry: Telemetry, index: Index, now: float) -> Iterator[UnhealthyGpu]:
    """Yield a GPU for each rule that it breaks, and an unknown one for any other blocked node."""
    if (health := telemetry.policy_states.get(GPU_HEALTH)) is None:
        return
    nodes, named = index.table.nodes, set[int]()
    for rule in health.policy.blocking.rules:
        reading = telemetry.readings.of(rule.metric, now - health.policy.max_age_seconds)
        for row, values in reading.by_gpu.items():
            limit = rule.clears_at if rule in health.broken_rules(row) else rule.target
            for gpu, value in values:
                if value > limit and (node := nodes[row]):
                    named.add(row)
                    yield UnhealthyGpu(node.name, node.identify(gpu), _cause(rule, value))
    readings = telemetry.readings_for(health.policy, now)
    for row in np.flatnonzero(health.blocked.values).tolist():
        if row not in named and (node := nodes[row]):
            for rule in health.broken_rules(row):
                yield UnhealthyGpu(
                    node.name, GpuId(), _cause(rule, readings[rule.metric].high[row])
                )


def _cause(rule: Threshold, value: float) -> str:
    if value > rule.clears_at:
        return rule.cause.format(f"{value:g}")
    return f"its readings have yet to be good for {rule.clear_seconds:g} s"
