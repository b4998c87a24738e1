"""Unhealthy GPUs, as explanations, `/status` and `berth doctor` name them."""

from collections.abc import Iterator
from typing import NamedTuple

from extender.model.gpus import GpuId
from extender.model.node import Node
from extender.model.resources import GPU


class UnhealthyGpu(NamedTuple):
    """A GPU that is faulty by the agent, withdrawn by kubelet, or sick by GPU health."""

    node: str
    gpu: GpuId
    cause: str

    def __str__(self) -> str:
        return f"{self.gpu} of node {self.node} is unhealthy: {self.cause}"


def reported_unhealthy(node: Node) -> Iterator[UnhealthyGpu]:
    """Yield the unhealthy GPUs that the Node object itself shows.

    A GPU that the device plugin excludes is not offered either. Where there is one, only a count
    says that another is withdrawn.
    """
    named = 0
    for number, gpu in enumerate(node.gpu_devices):
        if cause := gpu.error if node.excluded_gpus else gpu.unhealthy_reason:
            named += not gpu.offered
            yield UnhealthyGpu(node.name, GpuId(number, gpu.uuid), cause)
    if node.withdrawn_gpus > named and (node.excluded_gpus or not node.gpu_devices):
        count = f"{node.withdrawn_gpus} of {node.withdrawn_gpus + node.gpus}"
        yield UnhealthyGpu(node.name, GpuId(), f"kubelet no longer offers {count}")


def withdrawn_uuids(node: Node) -> set[str]:
    """Return the GPUs that no new pod can get, as the agent sees that kubelet lacks them.

    Where the node has GPUs in another form too, one that is not offered whole may be offered so.
    The node's status must agree, as an agent that has stopped leaves its last report behind.
    """
    if any(resource != GPU for resource, _ in node.kind.milli_by_resource):
        return set()
    withdrawn = [gpu.uuid for gpu in node.gpu_devices if not gpu.offered]
    status_agrees = len(withdrawn) <= node.withdrawn_gpus + node.excluded_gpus
    return set(filter(None, withdrawn)) if status_agrees else set()
