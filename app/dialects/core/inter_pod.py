"""Read a pod's affinity, anti-affinity and topology spread, required and preferred."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from app.dialects.core.selectors import requirements
from app.dialects.decoding.interning import Memo, intern
from app.dialects.decoding.objects import (
    Affinity,
    LabelSelector,
    PodAffinity,
    PodAffinityTerm,
    PodObject,
    TopologySpread,
)
from extender.model.constraints import Requirement
from extender.model.inter_pod import (
    NO_PODS,
    AffinityTerm,
    InterPodConstraints,
    InterPodPreferences,
    NamespaceScope,
    PodSelector,
    SpreadConstraint,
)

_NO_AFFINITY, _NO_TERMS = Affinity(), PodAffinity()


class InterPod(NamedTuple):
    """What a pod says about other pods. A part that would be empty is None."""

    constraints: InterPodConstraints | None = None
    preferences: InterPodPreferences | None = None


NOTHING = InterPod()
_READ: Memo[InterPod] = Memo()


def read_inter_pod(source: PodObject, namespace: str) -> InterPod:
    affinity, spread = source.spec.affinity or _NO_AFFINITY, source.spec.topology_spread_constraints
    if not (affinity.pod_affinity or affinity.pod_anti_affinity or spread):
        return NOTHING
    near, apart = affinity.pod_affinity or _NO_TERMS, affinity.pod_anti_affinity or _NO_TERMS
    terms = [*near.required, *apart.required]
    terms += (each.pod_affinity_term for each in (*near.preferred, *apart.preferred))
    keys = [key for each in terms for key in (*each.match_label_keys, *each.mismatch_label_keys)]
    keys += (key for each in spread for key in each.match_label_keys)
    own = source.metadata.labels
    labels = {key: own[key] for key in keys if key in own}
    reader = _Reader(namespace, labels, is_stored=bool(source.metadata.resource_version))
    return _READ.get((near, apart, spread, *reader), lambda: reader.read(near, apart, spread))


class _Reader(NamedTuple):
    """The namespace of a pod, and those of its labels that its terms refer to."""

    namespace: str
    labels: Mapping[str, str]
    is_stored: bool
    """The API server has merged them into its affinity terms. One added since does not count."""

    def read(
        self, near: PodAffinity, apart: PodAffinity, spread: Iterable[TopologySpread]
    ) -> InterPod:
        selectors = [self._pods_of(each) for each in near.required]
        all_of = PodSelector(
            tuple(dict.fromkeys(each for one in selectors for each in one.requirements)),
            tuple(dict.fromkeys(each for one in selectors for each in one.scopes)),
        )
        anti_affinity = (AffinityTerm(t.topology_key, self._pods_of(t)) for t in apart.required)
        constraints = InterPodConstraints(
            tuple(AffinityTerm(each.topology_key, intern(all_of)) for each in near.required),
            tuple(dict.fromkeys(anti_affinity)),
            tuple(self._spread(each) for each in spread if not _is_soft(each)),
        )
        preferences = InterPodPreferences(
            (*self._preferred(near, +1), *self._preferred(apart, -1)),
            tuple(self._spread(each) for each in spread if _is_soft(each)),
        )
        return InterPod(
            None if constraints == InterPodConstraints() else intern(constraints),
            None if preferences == InterPodPreferences() else intern(preferences),
        )

    def _preferred(self, terms: PodAffinity, sign: int) -> Iterator[AffinityTerm]:
        for each in terms.preferred:
            term = each.pod_affinity_term
            yield AffinityTerm(term.topology_key, self._pods_of(term), sign * each.weight)

    def _pods_of(self, term: PodAffinityTerm) -> PodSelector:
        if term.label_selector is None:
            return NO_PODS
        if term.namespace_selector is None:
            scope = NamespaceScope(frozenset(term.namespaces or (self.namespace,)))
        else:
            scope = NamespaceScope(
                frozenset(term.namespaces), requirements(term.namespace_selector)
            )
        keys = ((), ()) if self.is_stored else (term.match_label_keys, term.mismatch_label_keys)
        return intern(PodSelector(self._merged(term.label_selector, *keys), (scope,)))

    def _spread(self, source: TopologySpread) -> SpreadConstraint:
        selector = source.label_selector
        wanted = () if selector is None else self._merged(selector, source.match_label_keys, ())
        scope = NamespaceScope(frozenset({self.namespace}))
        return SpreadConstraint(
            source.topology_key,
            # kube-scheduler counts no pod for an empty selector.
            intern(PodSelector(wanted, (scope,))) if wanted else NO_PODS,
            max(source.max_skew, 1),
            max(source.min_domains or 1, 1),
            honors_affinity=source.node_affinity_policy != "Ignore",
            honors_taints=source.node_taints_policy == "Honor",
        )

    def _merged(
        self, selector: LabelSelector, match: Iterable[str], mismatch: Iterable[str]
    ) -> tuple[Requirement, ...]:
        """Add the pod's own values of some labels, unless the API server has done so already."""
        stated = requirements(selector)
        present = {(each.key, each.operator) for each in stated}
        keys = (*((key, "In") for key in match), *((key, "NotIn") for key in mismatch))
        return stated + tuple(
            Requirement(key, operator, frozenset({self.labels[key]}))
            for key, operator in keys
            if key in self.labels and (key, operator) not in present
        )


def _is_soft(source: TopologySpread) -> bool:
    return source.when_unsatisfiable == "ScheduleAnyway"
