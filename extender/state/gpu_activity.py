"""The last readings of which GPUs are idle, and what they mean for a pod.

Whatever is in doubt counts as busy: a GPU without a current reading, a pod whose containers do not
run yet, and a pod whose GPUs Berth has only predicted, unless all of its node's are idle.
"""

from collections.abc import Iterator
from typing import NamedTuple

from extender.index.cluster import Index
from extender.model.gpu_activity import GpuActivity, IdleGpu
from extender.model.gpu_links import indices_of
from extender.model.node import Node
from extender.model.pod import Pod


class PodIdleness(NamedTuple):
    """The idle GPUs of one pod."""

    gpus: list[IdleGpu]
    """Each with its index where that is known, and idle since the pod runs at the earliest."""
    is_whole: bool
    """These are all of its GPUs."""
    reading: GpuActivity

    @property
    def since(self) -> float:
        return max(each.since for each in self.gpus)


class GpuActivities:
    """Readings by node. An agent that reads use sees short bursts that DCGM may not, so it wins."""

    def __init__(self, index: Index) -> None:
        self.by_agent: dict[str, GpuActivity] = {}
        self.by_dcgm: dict[str, GpuActivity] = {}
        self.late_starts: dict[str, float] = {}
        """By UID: when a pod's containers began, if that was long after it was bound."""
        self._index = index

    def idle_pods(self, node_name: str, unix_time: float) -> Iterator[tuple[Pod, PodIdleness]]:
        """Yield the node's running pods that have an idle GPU."""
        reading = self.by_agent.get(node_name) or self.by_dcgm.get(node_name)
        node = self._index.nodes.get(node_name)
        if not (node and reading and reading.idle and reading.is_current(unix_time)):
            return
        # One reading alone says nothing about a span of time.
        idle = [
            each._replace(gpu=node.identify(each.gpu))
            for each in reading.idle
            if each.since < reading.read_at
        ]
        for allocation in self._index.node_infos[node_name].allocations.values():
            pod = allocation.pod
            if not (pod.node and pod.shape.gpu_count) or pod.is_holder_pod:
                continue
            if not (pod.not_started or allocation.leaving) and (own := self._own(node, pod, idle)):
                began = self.late_starts.get(pod.uid, pod.since)
                gpus = [each._replace(since=max(each.since, began)) for each in own]
                has_others = pod.shape.counted_gpus or (
                    pod.shape.claims and pod.shape.claims.other_milli
                )
                is_whole = len(gpus) >= pod.shape.gpu_count and not has_others
                yield pod, PodIdleness(gpus, is_whole, reading)

    def nodes(self) -> set[str]:
        """Return the nodes that had an idle GPU at their last reading."""
        readings = self.by_dcgm | self.by_agent
        return {name for name, each in readings.items() if each.idle}

    def _own(self, node: Node, pod: Pod, idle: list[IdleGpu]) -> list[IdleGpu]:
        if pod.gpu_uuids:
            return [each for each in idle if each.gpu.uuid in pod.gpu_uuids]
        seen = node.observed.get(pod.key)
        if seen and seen.gpus.bit_count() == pod.shape.gpus:
            return [each for each in idle if each.gpu.number in indices_of(seen.gpus)]
        if not node.has_replicas and (named := [each for each in idle if each.pod == pod.key]):
            return named
        if len({each.gpu for each in idle}) < (
            len(node.gpu_devices) or node.gpus + node.withdrawn_gpus
        ):
            return []
        since = max((each.since for each in idle), default=0)
        predicted = indices_of(self._index.node_infos[node.name].devices_of(pod.uid))
        return [each._replace(since=since) for each in idle if each.gpu.number in predicted]
