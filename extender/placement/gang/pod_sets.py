"""Sorts the members to be placed into pod sets, nested by the topology that they ask for.

A pod set is identical members, as in Kueue. A topology group is the members that name one scope,
and so must or should share a domain. Groups nest, as segments do inside a job. `GangSearch` builds
the tree for each attempt and walks it. At each depth the hardest part to place comes first.

A member leaves *marks* on its node: its scopes, and the anti-affinity terms that it has or matches.
Later members are drawn to the domains with some marks, and kept out of those with others.
"""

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
    """The members that are bound or have a hold, with their nodes."""
    waiting: Sequence[Pod] = ()


class PeerConstraints(NamedTuple):
    """How a pod's place depends on those of the other members."""

    topology_requests: tuple[TopologyRequest, ...]
    anti_affinity: tuple[AntiAffinityTerm, ...]
    matched: tuple[AntiAffinityTerm, ...]
    """The members' terms, its own included, that its labels match."""

    def marks(self) -> Iterator[Hashable]:
        """Yield the marks that the pod leaves on its node."""
        yield from (request.scope for request in self.topology_requests)
        yield from ((term, "owner") for term in self.anti_affinity)
        yield from ((term, "match") for term in self.matched)

    def forbidden_marks(self) -> Iterator[tuple[str, Hashable]]:
        """Yield the marks whose domains the pod must keep out of, each with its level."""
        yield from ((term.level, (term, "match")) for term in self.anti_affinity)
        yield from ((term.level, (term, "owner")) for term in self.matched)

    def exclusive_terms(self) -> list[AntiAffinityTerm]:
        """Return the terms by which two such pods cannot share a domain."""
        return [term for term in self.anti_affinity if term in self.matched]


@dataclass(eq=False, slots=True)
class PodSet:
    """Members that are interchangeable."""

    key: PlacementKey
    constraints: PeerConstraints
    pods: list[Pod] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class TopologyGroup:
    """The members that share a scope. Narrower scopes nest inside it."""

    request: TopologyRequest
    parts: "list[PodSet | TopologyGroup]" = field(default_factory=list)
    pod_sets: list[PodSet] = field(default_factory=list)
    """The pod sets at every depth below it."""


class PodSetTree:
    """The members of one attempt: as a flat list of `pod_sets`, and nested in `parts`."""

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
        """Return the pod's stated requests, inside `NEARBY` if it gains from being near.

        The members of a scope are all inside `NEARBY` or all outside, so that they are placed as
        one.
        """
        stated = pod.gang.topology_requests if pod.gang else ()
        near = stated[0].scope in self._near_scopes if stated else self._gains_from_nearness(pod)
        return (NEARBY, *stated) if near else stated

    def _gains_from_nearness(self, pod: Pod) -> bool:
        """Say whether to keep the pod near the others. A launcher without GPUs need not be."""
        if pod.gang is None or pod.gang.anywhere or pod.shape.placement is PlacementStrategy.SPREAD:
            return False
        return pod.shape.has_gpus or not self._has_gpus


def difficulty(part: PodSet | TopologyGroup) -> tuple[int, bool, bool, list[int], int]:
    """Return a sort key for how hard a part is to place: its largest pod first, its size last."""
    pod_sets = part.pod_sets if isinstance(part, TopologyGroup) else [part]
    shape = max((pod_set.key.shape for pod_set in pod_sets), key=shape_size)
    gpus, needs_links, amounts = shape_size(shape)
    confined = isinstance(part, TopologyGroup) and bool(part.request.required)
    return (gpus, confined, needs_links, amounts, sum(len(pod_set.pods) for pod_set in pod_sets))


def shape_size(shape: PodShape) -> tuple[int, bool, list[int]]:
    """Return a sort key in which GPUs count most."""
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
        request = within[0].constraints.topology_requests[depth]
        group = TopologyGroup(request, _nested(within, depth + 1), within)
        # Nearness that nobody asked for has nothing to add around a single stated scope.
        redundant = (
            request == NEARBY
            and len(group.parts) == 1
            and isinstance(group.parts[0], TopologyGroup)
        )
        parts.append(group.parts[0] if redundant else group)
    return sorted(parts, key=difficulty, reverse=True)
