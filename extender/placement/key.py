"""What makes two pods interchangeable for the planner, and how that is worked out for some pods.

A key is made for one decision. Beyond the pod's shape it has what the pod's claims and labels come
to in the cluster as it is, and beside the other pods that are being placed. Names are left out
where they do not matter, so that replicas with a volume each in one zone have one key.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from extender.index.cluster import Index
from extender.model.gang import TopologyRequest
from extender.model.inter_pod import PodSelector
from extender.model.pod import Pod, PodShape
from extender.model.refusal import PodRefusal
from extender.placement.implied_domains import implied_requests
from extender.placement.relations import Relations, relations_of
from extender.placement.volume_needs import VolumeNeeds, volume_needs_of


class PlacementKey(NamedTuple):
    """All that decides where a pod may go, apart from the topology that its gang asks for."""

    shape: PodShape
    withheld: bytes = b""
    """A `node_set` to keep off, such as the nodes that kube-scheduler does not offer."""
    volumes: VolumeNeeds | None = None
    relations: Relations | None = None
    topology_requests: tuple[TopologyRequest, ...] = ()
    """If there are any, they replace the pod's own: they have those that it implies, too."""
    is_unwired: bool = False
    reserved: bytes = b""
    """The `node_set` that Reservation objects close to the pod."""

    @property
    def has_cluster_rules(self) -> bool:
        """Whether any rule of `cluster_rules/` concerns the pod."""
        return self.volumes is not None or self.relations is not None or bool(self.reserved)

    @property
    def claim_refusal(self) -> PodRefusal | None:
        """Why kube-scheduler will try no node for the pod: it has a claim that cannot be used."""
        return self.volumes.refusal if self.volumes else None

    def without_held_spreads(self) -> "PlacementKey":
        if self.relations is None:
            return self
        return self._replace(relations=replace(self.relations, held_spreads=frozenset()))

    @property
    def awaits_peers(self) -> bool:
        """Whether members with another key may have to be placed before this one can be."""
        return self.relations is not None and bool(self.relations.enabling_peers)


Member = tuple[Pod, PlacementKey]


def members_of(index: Index, pods: Sequence[tuple[Pod, bytes]]) -> list[Member]:
    """Give their keys to pods that are to be placed together. Each comes with its `withheld`."""
    only_pods = [pod for pod, _ in pods]
    volumes = volume_needs_of(index.storage, only_pods)
    relations = relations_of(index.pod_counts, only_pods)
    keys = [
        PlacementKey(pod.shape, withheld, needs, related, is_unwired=bool(pod.gpu_env_error))
        for (pod, withheld), needs, related in zip(pods, volumes, relations, strict=True)
    ]
    has_rules = any(key.has_cluster_rules for key in keys)
    if windows := index.node_windows:
        closed = map(windows.closed_to, only_pods)
        keys = [key._replace(reserved=own) for key, own in zip(keys, closed, strict=True)]
    if len(pods) > 1 and has_rules:
        implied = implied_requests(index, only_pods, volumes, relations)
        keys = [
            key._replace(topology_requests=implied.get(pod.uid, ()))
            for pod, key in zip(only_pods, _with_enabling_peers(keys), strict=True)
        ]
    return list(zip(only_pods, keys, strict=True))


def topology_requests_of(pod: Pod, key: PlacementKey) -> tuple[TopologyRequest, ...]:
    return key.topology_requests or (pod.gang.topology_requests if pod.gang else ())


def _with_enabling_peers(keys: list[PlacementKey]) -> list[PlacementKey]:
    """Count, for each key, the members with other keys that its affinity or its spread counts."""
    sizes = [(key, key.relations, size) for key, size in Counter(keys).items() if key.relations]
    matching, self_affine = Counter[PodSelector](), Counter[PodSelector]()
    for _, relations, size in sizes:
        matching.update(dict.fromkeys(relations.matched, size))
        if relations.is_self_affine:
            self_affine[relations.own.affinity[0].selector] += size
    changed = {}
    for key, relations, size in sizes:
        peers = {
            each: matching[each] - (size if each in relations.matched else 0)
            for each in (constraint.selector for constraint in relations.own.spread)
        }
        for selector in (term.selector for term in relations.own.affinity[:1]):
            # A peer that follows the same pods opens no domain that this one could not.
            others = matching[selector] - (self_affine[selector] if relations.is_self_affine else 0)
            peers[selector] = max(others, peers.get(selector, 0))
        enabling = tuple(each for each in peers.items() if each[1])
        changed[key] = key._replace(relations=replace(relations, enabling_peers=enabling))
    return [changed.get(key, key) for key in keys]
