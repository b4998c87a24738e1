"""The members that room is sought for, and the domains that they must share."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from extender.index.cluster import Index
from extender.model.gang import TopologyRequest
from extender.model.pod import Pod
from extender.placement.gang.pod_sets import Peers
from extender.placement.key import PlacementKey
from extender.placement.planner import Planner

PLACEHOLDER_PREFIX = "for/"


class Preemptor:
    def __init__(self, members: Sequence[tuple[Pod, PlacementKey]], peers: Peers) -> None:
        self.members = members
        self.peers = peers
        self.pods = [pod for pod, _ in members]
        self._counts = Counter(key for _, key in members)
        self._examples = {key: pod for pod, key in members}
        self._sizes = Counter((key, one) for pod, key in members for one in _required(pod))
        sizes = Counter(
            topology_request for pod in self.pods for topology_request in _required(pod)
        )
        self.topology_request = next(
            (each for each, size in sizes.items() if size == len(members)), None
        )
        """The widest required one that has them all."""

    def count(self, key: PlacementKey) -> int:
        return self._counts[key]

    def example(self, key: PlacementKey) -> Pod:
        return self._examples[key]

    def chosen_domain(self, index: Index, level: NDArray[np.int64]) -> int:
        """Return the domain that members placed earlier have chosen for the scope, or 0."""
        scope = self.topology_request and self.topology_request.scope
        for pod, node in self.peers.placed:
            if node in index.nodes and any(each.scope == scope for each in _required(pod)):
                return int(level[index.node_infos[node].row])
        return 0

    def segment(self, planner: Planner, key: PlacementKey) -> tuple[NDArray[np.int64], int] | None:
        """Return the level of a shape's narrowest scope, and how many share it, if not `scope`."""
        inner = [each for each in _required(self._examples[key]) if each != self.topology_request]
        if not inner:
            return None
        return planner.domains_at(inner[-1], inner[-1].required), self._sizes[key, inner[-1]]


def placeholder_for(pod: Pod) -> Pod:
    """Make a pod that only keeps room. No real UID has a slash."""
    unbound = replace(pod, node="", recorded_gpus=0, holder_pod_names=(), gpu_uuids=())
    return replace(unbound, uid=PLACEHOLDER_PREFIX + pod.uid, gang=None, anti_affinity=())


def _required(pod: Pod) -> list[TopologyRequest]:
    return [each for each in pod.gang.topology_requests if each.required] if pod.gang else []
