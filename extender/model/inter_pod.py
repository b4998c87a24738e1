"""Pod affinity, anti-affinity and topology spread: where a pod may go, given where others are.

Each term counts the pods that a selector matches, by *domain*: the nodes that share a value of the
term's `topologyKey`, which is called its *level* here, as in a gang's topology request.
"""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from extender.model.constraints import NodeConstraints, Requirement, matches_labels

NAMESPACE_NAME = "kubernetes.io/metadata.name"

NamespaceLabels = Mapping[str, Mapping[str, str]]
"""Each namespace's labels, by its name."""


class NamespaceScope(Struct, frozen=True):
    """The namespaces that one term covers: those that it names, and those that it selects."""

    names: frozenset[str] = frozenset()
    selector: tuple[Requirement, ...] | None = None
    """None selects no namespace, and an empty selector all."""

    def covers(self, namespace: str, namespaces: NamespaceLabels) -> bool:
        if namespace in self.names or self.selector is None:
            return namespace in self.names
        labels = namespaces.get(namespace) or {NAMESPACE_NAME: namespace}
        return matches_labels(self.selector, labels)


class PodSelector(Struct, frozen=True, cache_hash=True):
    """A set of pods: those that meet every requirement, in a namespace that every scope covers."""

    requirements: tuple[Requirement, ...]
    scopes: tuple[NamespaceScope, ...]

    def matches(
        self, namespace: str, labels: Mapping[str, str], namespaces: NamespaceLabels
    ) -> bool:
        return matches_labels(self.requirements, labels) and all(
            scope.covers(namespace, namespaces) for scope in self.scopes
        )

    @property
    def reads_namespace_labels(self) -> bool:
        return any(scope.selector for scope in self.scopes)


NO_PODS = PodSelector((), (NamespaceScope(),))


class AffinityTerm(Struct, frozen=True, cache_hash=True):
    """One term of pod affinity or anti-affinity."""

    level: str
    selector: PodSelector
    weight: int = 0
    """Of a preferred term. It is negative for anti-affinity."""


class SpreadConstraint(Struct, frozen=True, cache_hash=True):
    """One topology spread constraint."""

    level: str
    selector: PodSelector
    max_skew: int = 1
    min_domains: int = 1
    honors_affinity: bool = True
    """Only the nodes that the pod selects are counted."""
    honors_taints: bool = False
    """Only the nodes whose taints the pod tolerates are counted."""


class HardSpread(Struct, frozen=True, cache_hash=True):
    """A pod's `DoNotSchedule` constraints, with the choice of nodes that their policies read."""

    constraints: tuple[SpreadConstraint, ...]
    nodes: NodeConstraints


class InterPodConstraints(Struct, frozen=True, cache_hash=True):
    """What a pod requires of the pods around it."""

    affinity: tuple[AffinityTerm, ...] = ()
    """kube-scheduler counts only pods that match all of the terms, so they share one selector."""
    anti_affinity: tuple[AffinityTerm, ...] = ()
    """These bind the pods that they match too, for as long as this pod runs."""
    spread: tuple[SpreadConstraint, ...] = ()

    def selectors(self) -> Iterator[PodSelector]:
        yield from (term.selector for term in self.anti_affinity)
        yield from self.enabling_selectors()

    def enabling_selectors(self) -> Iterator[PodSelector]:
        """Yield the selectors of the pods whose arrival may open a node to this one."""
        yield from (term.selector for term in self.affinity[:1])
        yield from (each.selector for each in self.spread)


class InterPodPreferences(Struct, frozen=True, cache_hash=True):
    """A pod's preferred affinity and anti-affinity, and its `ScheduleAnyway` spread."""

    terms: tuple[AffinityTerm, ...] = ()
    spread: tuple[SpreadConstraint, ...] = ()
