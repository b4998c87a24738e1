"""A core/v1 Node to a `Node`."""

from app.dialects.names import GPU_RESOURCE, GPU_TOPOLOGY
from app.dialects.nvidia import PRODUCT, read_topology
from app.dialects.objects import NodeObject
from app.dialects.requests import read_amounts
from app.dialects.topo_matrix import TopologyError
from extender.model.node import Node, Taint
from extender.model.resources import GPU, PODS

MAX_GPUS = 4096

_KUBELET_DEFAULT_PODS = 110
_DOWN = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def read_node(source: NodeObject, fault: str = "") -> Node:
    """Never raises: what is wrong goes in `Node.fault`, and the rest is still read."""
    faults = [fault] if fault else []
    status = source.status
    # Real nodes always state both; these defaults are for snapshots written by hand.
    allocatable = read_amounts(status.allocatable or status.capacity, faults)
    allocatable.setdefault(PODS, _KUBELET_DEFAULT_PODS)
    if allocatable.get(GPU, 0) > MAX_GPUS:
        faults.append(f"resource {GPU_RESOURCE}: only the first {MAX_GPUS} are used")
        allocatable[GPU] = MAX_GPUS
    healthy = allocatable.get(GPU, 0)
    installed = max(read_amounts(status.capacity, []).get(GPU, 0), healthy)
    try:
        topology = read_topology(source.metadata, healthy, installed)
    except TopologyError as error:
        faults.append(f"annotation {GPU_TOPOLOGY} is not used: {error}")
        topology = None
    return Node(
        name=source.metadata.name,
        allocatable=allocatable,
        labels=source.metadata.labels,
        taints=tuple(Taint(each.key, each.value, each.effect) for each in source.spec.taints),
        cordoned=source.spec.unschedulable,
        topology=topology,
        gpu_model=source.metadata.labels.get(PRODUCT, ""),
        down=any(each.key in _DOWN for each in source.spec.taints),
        uid=source.metadata.uid,
        fault="; ".join(faults[:3]),
    )
