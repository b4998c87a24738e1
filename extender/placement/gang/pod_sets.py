"""Sorts the members to be placed into pod sets, nested by the topology that they ask for.

A pod set is identical members, as in Kueue. A topology group is the members that name one scope,
and so must or should share a domain. Groups nest, as segments do inside a job. `GangSearch` builds
the tree for each attempt and walks it. At each depth the hardest part to place comes first.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.model.gang import TopologyRequest
from extender.model.inter_pod import AffinityTerm, NamespaceLabels, SpreadConstraint
from extender.model.node import HOSTNAME
from extender.model.pod import PlacementStrategy, Pod, PodShape
from extender.placement.key import Member, PlacementKey, topology_requests_of

NEARBY = TopologyRequest("")
"""What a gang gets without asking: the narrowest domain that fits, of any level that is known."""


class Peers(NamedTuple):
    """The members of a gang other than those being placed."""

    placed: Sequence[tuple[Pod, str]] = ()
    """The members that are bound or have a hold, with their nodes."""
    waiting: Sequence[Pod] = ()


@dataclass(eq=False, slots=True)
class PodSet:
    """Members that are interchangeable."""

    key: PlacementKey
    topology_requests: tuple[TopologyRequest, ...]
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

    def __init__(
        self, members: Sequence[Member], peers: Peers, namespaces: NamespaceLabels
    ) -> None:
        self._namespaces = namespaces
        everyone = [*members, *((pod, PlacementKey(pod.shape)) for pod, _ in peers.placed)]
        self._has_gpus = any(pod.shape.has_gpus for pod, _ in everyone)
        self._near_scopes = {
            requests[0].scope
            for pod, key in everyone
            if (requests := topology_requests_of(pod, key)) and self._gains_from_nearness(pod)
        } - {NEARBY.scope}
        pod_sets: dict[tuple[PlacementKey, tuple[TopologyRequest, ...]], PodSet] = {}
        for pod, key in members:
            requests = self.topology_requests_of(pod, key)
            if (key, requests) not in pod_sets:
                pod_sets[key, requests] = PodSet(key, requests)
            pod_sets[key, requests].pods.append(pod)
        self.pod_sets = list(pod_sets.values())
        self.parts = _nested(self.pod_sets, 0)

    def topology_requests_of(
        self, pod: Pod, key: PlacementKey | None = None
    ) -> tuple[TopologyRequest, ...]:
        """Return the pod's requests, inside `NEARBY` if it gains from being near.

        The members of a scope are all inside `NEARBY` or all outside, so that they are placed as
        one.
        """
        stated = topology_requests_of(pod, key or PlacementKey(pod.shape))
        near = stated[0].scope in self._near_scopes if stated else self._gains_from_nearness(pod)
        return (NEARBY, *stated) if near else stated

    def _gains_from_nearness(self, pod: Pod) -> bool:
        """Say whether to keep the pod near the others. A launcher without GPUs need not be."""
        if pod.gang is None or pod.gang.anywhere or pod.shape.placement is PlacementStrategy.SPREAD:
            return False
        may_spread = pod.inter_pod or pod.shape.preferences
        if may_spread and spread_levels(pod, self._namespaces) - {HOSTNAME}:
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
        if depth < len(pod_set.topology_requests):
            inner.setdefault(pod_set.topology_requests[depth].scope, []).append(pod_set)
        else:
            parts.append(pod_set)
    for within in inner.values():
        request = within[0].topology_requests[depth]
        group = TopologyGroup(request, _nested(within, depth + 1), within)
        # Nearness that nobody asked for has nothing to add around a single stated scope.
        redundant = (
            request == NEARBY
            and len(group.parts) == 1
            and isinstance(group.parts[0], TopologyGroup)
        )
        parts.append(group.parts[0] if redundant else group)
    return sorted(
        parts, key=lambda part: (not _awaits_others(part), difficulty(part)), reverse=True
    )


def _awaits_others(part: PodSet | TopologyGroup) -> bool:
    """Say whether a group may need members outside it placed first. A pod set can be resumed."""
    return isinstance(part, TopologyGroup) and any(each.key.awaits_peers for each in part.pod_sets)


def spread_levels(pod: Pod, namespaces: NamespaceLabels) -> set[str]:
    """Return the levels over which a pod must, or would rather, be apart from those like it."""
    own, preferences = pod.inter_pod, pod.shape.preferences
    terms: list[AffinityTerm | SpreadConstraint] = [*own.spread] if own else []
    if preferences:
        terms += (*preferences.spread, *(term for term in preferences.terms if term.weight < 0))
    alike = (each for each in terms if each.selector.matches(pod.namespace, pod.labels, namespaces))
    return {each.level for each in alike}
