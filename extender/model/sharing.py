"""What a node can do for a sharer's memory limit."""

from msgspec.structs import replace

from extender.model.gpus import MemoryLimiter
from extender.model.node import Node
from extender.model.pod import Pod


def can_enforce_limits(node: Node) -> bool:
    """Say whether the node's driver can limit a share. That takes the size of its GPUs, too."""
    return node.memory_limiter is MemoryLimiter.DRIVER and node.kind.memory_mib > 0


def as_wired_on(pod: Pod, node: Node) -> Pod:
    """Return a sharer with only the wiring that this node uses, which its Binding records."""
    has_hami = node.memory_limiter is MemoryLimiter.HAMI_CORE and node.kind.memory_mib > 0
    if pod.shape.can_be_limited and can_enforce_limits(node):
        pod = replace(pod, memory_limiter=MemoryLimiter.DRIVER)
    elif not (has_hami and pod.memory_limiter is MemoryLimiter.HAMI_CORE):
        pod = replace(pod, memory_limiter=MemoryLimiter.NONE)
    return pod if node.uses_nri else replace(pod, wired_containers=())
