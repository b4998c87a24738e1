"""The pods that room is sought for, and the placeholders that keep room for pods yet to come."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from extender.index.cluster import Index
from extender.model.gang import TopologyRequest
from extender.model.pod import Pod
from extender.placement.gang.pod_sets import Peers
from extender.placement.key import Member, PlacementKey, topology_requests_of
from extender.placement.planner import Planner

PLACEHOLDER_PREFIX = "for/"


class Preemptor:
    """A lone pod, or the members of a gang that must start together."""

    def __init__(self, members: Sequence[Member], peers: Peers) -> None:
        self.members = members
        self.peers = peers
        self.pods = [pod for pod, _ in members]
        self._pods: dict[PlacementKey, list[Pod]] = {}
        for pod, key in members:
            self._pods.setdefault(key, []).append(pod)
        self._sizes = Counter((key, one) for pod, key in members for one in _required(pod, key))
        sizes = Counter(request for pod, key in members for request in _required(pod, key))
        self.topology_request = next(
            (each for each, size in sizes.items() if size == len(members)), None
        )
        """The widest required one that covers all members, if any."""

    @property
    def keys(self) -> Iterable[PlacementKey]:
        return self._pods

    def pods_with(self, key: PlacementKey) -> list[Pod]:
        return self._pods[key]

    def count(self, key: PlacementKey) -> int:
        return len(self._pods.get(key, ()))

    def example(self, key: PlacementKey) -> Pod:
        return self._pods[key][-1]

    def chosen_domain(self, index: Index, level: NDArray[np.int64]) -> int:
        """Return the domain that members placed earlier have chosen for the scope, or 0."""
        scope = self.topology_request and self.topology_request.scope
        for pod, node in self.peers.placed:
            required = _required(pod, PlacementKey(pod.shape))
            if node in index.nodes and any(each.scope == scope for each in required):
                return int(level[index.node_infos[node].row])
        return 0

    def segment(self, planner: Planner, key: PlacementKey) -> tuple[NDArray[np.int64], int] | None:
        """Return the narrowest required domains of a shape's pods, and how many must share one.

        The result is None if they require nothing but `topology_request`.
        """
        required = _required(self.example(key), key)
        inner = [each for each in required if each != self.topology_request]
        if not inner:
            return None
        return planner.domains_at(inner[-1], inner[-1].required), self._sizes[key, inner[-1]]


def placeholder_for(pod: Pod) -> Pod:
    """Return a made-up pod that keeps room for this one. No real UID has its slash."""
    unbound = replace(pod, node="", recorded_gpus=0, holder_pod_names=(), gpu_uuids=())
    return replace(unbound, uid=PLACEHOLDER_PREFIX + pod.uid, later_stages=())


def is_placeholder(pod: Pod) -> bool:
    return pod.uid.startswith(PLACEHOLDER_PREFIX)


def _required(pod: Pod, key: PlacementKey) -> list[TopologyRequest]:
    return [each for each in topology_requests_of(pod, key) if each.required]
