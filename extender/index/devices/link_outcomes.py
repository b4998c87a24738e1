"""Says whether a pod's GPUs will be connected by NVLink, whatever kubelet picks.

A prediction is one of several outcomes: kubelet gives a one-GPU pod any free GPU, and breaks ties
between larger sets as it likes. So of the pods ahead, only the GPUs that the agent has observed are
known. This module follows every outcome for the others.
"""

from collections.abc import Iterable, Iterator
from itertools import combinations, islice
from math import comb
from typing import NamedTuple

from extender.index.allocations import AllocationState
from extender.index.devices.assignment import DeviceConsumer
from extender.index.devices.links import GpuLinkCache
from extender.model.gpu_links import LinkClass, indices_of, mask_of
from extender.model.node import Node
from extender.model.numa import TopologyManagerPolicy
from extender.model.pod import PodShape

_MAX_OUTCOMES = 2048
"""With more, the answer is no. Eight GPUs have at most 70."""
_MAX_CACHED = 1 << 14


class _Unobserved(NamedTuple):
    """A pod whose GPUs are not known."""

    steps: tuple[int, ...]
    is_running: bool
    """kubelet chose for it earlier, out of GPUs that may since have changed hands."""
    is_linked: bool


def is_always_linked(
    node: Node,
    gpu_links: GpuLinkCache,
    links_id: int,
    ahead: Iterable[DeviceConsumer],
    shape: PodShape,
) -> bool:
    """Say whether a pod that kubelet admits after those `ahead` gets connected GPUs for certain."""
    free, others = node.offered_gpus, []
    for each in (each for each in ahead if each.shape.gpus_per_container):
        if each.observed and each.observed.gpus.bit_count() == each.shape.gpus:
            free &= ~each.observed.gpus
        else:
            is_running = each.allocation.state is AllocationState.BOUND
            steps, is_linked = each.shape.gpus_per_container, each.shape.needs_links
            others.append(_Unobserved(steps, is_running, is_linked))
    zones = node.zones
    policy, zone_gpus = (zones.policy, zones.gpu_masks) if zones else (None, ())
    key = (links_id, policy, zone_gpus, free, *others, shape.gpus_per_container)
    if key not in gpu_links.always_linked:
        if len(gpu_links.always_linked) == _MAX_CACHED:
            gpu_links.always_linked.clear()
        kubelet = _Kubelet(gpu_links, links_id, policy, zone_gpus)
        gpu_links.always_linked[key] = kubelet.always_links(free, others, shape.gpus_per_container)
    return gpu_links.always_linked[key]


class _Kubelet(NamedTuple):
    """The choices that are open to one node's kubelet."""

    gpu_links: GpuLinkCache
    links_id: int
    policy: TopologyManagerPolicy | None
    zone_gpus: tuple[int, ...]

    def always_links(self, free: int, others: list[_Unobserved], steps: tuple[int, ...]) -> bool:
        outcomes = {free}
        for pod in others:
            if comb(free.bit_count(), sum(pod.steps)) * len(outcomes) > _MAX_OUTCOMES * 8:
                return False
            outcomes = {left ^ gpus for left in outcomes for gpus in self._had_by(pod, left)}
            if len(outcomes) > _MAX_OUTCOMES:
                return False
        choices = {gpus for left in outcomes for gpus in self._choices(left, steps)}
        return bool(choices) and all(map(self._is_connected, choices))

    def _had_by(self, pod: _Unobserved, free: int) -> Iterable[int]:
        if not pod.is_running:
            return self._choices(free, pod.steps)
        sets = map(mask_of, combinations(indices_of(free), sum(pod.steps)))
        return filter(self._is_connected, sets) if pod.is_linked else sets

    def _choices(self, free: int, steps: tuple[int, ...]) -> set[int]:
        """Return each set that a pod might get, as its containers take their GPUs in turn."""
        chosen = {0}
        for count in steps:
            chosen = {
                gpus | more
                for gpus in chosen
                for pool in self._pools(free & ~gpus, count)
                for more in self.gpu_links.possible_choices(self.links_id, pool, count)
            }
        return chosen

    def _pools(self, free: int, count: int) -> Iterator[int]:
        """Yield each set that the Topology Manager might have the device plugin choose from."""
        aligns = self.policy not in (None, TopologyManagerPolicy.NONE)
        if aligns and not self.zone_gpus:
            yield from map(mask_of, islice(combinations(indices_of(free), count), _MAX_OUTCOMES))
            return
        zones = [free & each for each in self.zone_gpus if (free & each).bit_count() >= count]
        if aligns:
            yield from zones
        if not (aligns and zones) or self.policy is not TopologyManagerPolicy.SINGLE:
            yield free

    def _is_connected(self, gpus: int) -> bool:
        link_class = self.gpu_links.link_class(self.links_id, gpus)
        return link_class is not None and link_class >= LinkClass.CONNECTED
