"""Sort the members to be placed into cohorts that are alike, inside the scopes that they name."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.model.conflicts import AntiAffinityTerm
from extender.model.gang import TopologyRequest
from extender.model.pod import PlacementStrategy, Pod, PodShape
from extender.placement.key import PlacementKey

NEARBY = TopologyRequest("")
"""What a gang gets without asking: the narrowest domain that fits, of any level that is known."""


class Peers(NamedTuple):
    """The members of a gang other than those being placed."""

    placed: Sequence[tuple[Pod, str]] = ()
    """Those that run or hold, with their nodes."""
    waiting: Sequence[Pod] = ()


class PeerConstraints(NamedTuple):
    """How a pod's place depends on those of the other members."""

    topology_requests: tuple[TopologyRequest, ...]
    anti_affinity: tuple[AntiAffinityTerm, ...]
    matched: tuple[AntiAffinityTerm, ...]
    """The members' terms, its own included, that its labels match."""

    def marks(self) -> Iterator[Hashable]:
        """Name what the pod leaves on its node for later members to seek or shun."""
        yield from (topology_request.scope for topology_request in self.topology_requests)
        yield from ((term, "holder") for term in self.anti_affinity)
        yield from ((term, "match") for term in self.matched)

    def forbidden_marks(self) -> Iterator[tuple[str, Hashable]]:
        """Give the marks whose domains the pod must keep out of, each with its level."""
        yield from ((term.level, (term, "match")) for term in self.anti_affinity)
        yield from ((term.level, (term, "holder")) for term in self.matched)

    def exclusive_terms(self) -> list[AntiAffinityTerm]:
        """Return the terms by which two such pods cannot share a domain."""
        return [term for term in self.anti_affinity if term in self.matched]


@dataclass(eq=False, slots=True)
class PodSet:
    key: PlacementKey
    constraints: PeerConstraints
    pods: list[Pod] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class TopologyGroup:
    """The members that share a scope. Narrower scopes nest inside it."""

    request: TopologyRequest
    parts: "list[PodSet | TopologyGroup]" = field(default_factory=list)
    pod_sets: list[PodSet] = field(default_factory=list)
    """Those of every depth."""


class PodSetTree:
    def __init__(self, members: Sequence[tuple[Pod, PlacementKey]], peers: Peers) -> None:
        pods = [*(pod for pod, _ in members), *(pod for pod, _ in peers.placed)]
        self._terms = list(dict.fromkeys(term for pod in pods for term in pod.anti_affinity))
        self._has_gpus = any(pod.shape.has_gpus for pod in pods)
        self._near_scopes = {
            pod.gang.topology_requests[0].scope
            for pod in pods
            if pod.gang and pod.gang.topology_requests and self._gains_from_nearness(pod)
        } - {NEARBY.scope}
        pod_sets: dict[tuple[PlacementKey, PeerConstraints], PodSet] = {}
        for pod, key in members:
            constraints = self.constraints_of(pod)
            if (key, constraints) not in pod_sets:
                pod_sets[key, constraints] = PodSet(key, constraints)
            pod_sets[key, constraints].pods.append(pod)
        self.pod_sets = list(pod_sets.values())
        self.parts = _nested(self.pod_sets, 0)

    def constraints_of(self, pod: Pod) -> PeerConstraints:
        matched = tuple(term for term in self._terms if term.matches(pod.namespace, pod.labels))
        return PeerConstraints(self.topology_requests_of(pod), pod.anti_affinity, matched)

    def topology_requests_of(self, pod: Pod) -> tuple[TopologyRequest, ...]:
        """The members of a scope are all inside `NEARBY` or all outside, to be placed as one."""
        stated = pod.gang.topology_requests if pod.gang else ()
        near = stated[0].scope in self._near_scopes if stated else self._gains_from_nearness(pod)
        return (NEARBY, *stated) if near else stated

    def _gains_from_nearness(self, pod: Pod) -> bool:
        """A launcher without GPUs need not be near its workers, and is better off elsewhere."""
        if pod.gang is None or pod.gang.anywhere or pod.shape.placement is PlacementStrategy.SPREAD:
            return False
        return pod.shape.has_gpus or not self._has_gpus


def difficulty(part: PodSet | TopologyGroup) -> tuple[int, bool, bool, list[int], int]:
    """Order parts by how hard they are to place: by their largest pod, then by their number."""
    pod_sets = part.pod_sets if isinstance(part, TopologyGroup) else [part]
    shape = max((pod_set.key.shape for pod_set in pod_sets), key=shape_size)
    gpus, needs_links, amounts = shape_size(shape)
    confined = isinstance(part, TopologyGroup) and bool(part.request.required)
    return (gpus, confined, needs_links, amounts, sum(len(pod_set.pods) for pod_set in pod_sets))


def shape_size(shape: PodShape) -> tuple[int, bool, list[int]]:
    return (shape.milli, shape.needs_links, [amount for _, amount in shape.requests])


def _nested(pod_sets: list[PodSet], depth: int) -> list[PodSet | TopologyGroup]:
    """Return the parts at one depth, hardest first."""
    parts: list[PodSet | TopologyGroup] = []
    inner: dict[str, list[PodSet]] = {}
    for pod_set in pod_sets:
        if depth < len(pod_set.constraints.topology_requests):
            inner.setdefault(pod_set.constraints.topology_requests[depth].scope, []).append(pod_set)
        else:
            parts.append(pod_set)
    for within in inner.values():
        topology_request = within[0].constraints.topology_requests[depth]
        group = TopologyGroup(topology_request, _nested(within, depth + 1), within)
        # Nearness that nobody asked for has nothing to add around a single stated scope.
        idle = (
            topology_request == NEARBY
            and len(group.parts) == 1
            and isinstance(group.parts[0], TopologyGroup)
        )
        parts.append(group.parts[0] if idle else group)
    return sorted(parts, key=difficulty, reverse=True)
