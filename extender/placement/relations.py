"""What a pod's labels and its inter-pod constraints come to, beside the other pods."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from extender.index.pod_counts import HeldSpread, PodCounts
from extender.index.selectors import SelectorSet
from extender.model.inter_pod import AffinityTerm, InterPodConstraints, PodSelector
from extender.model.pod import Pod

_NONE = InterPodConstraints()


class Relations(Struct, frozen=True, cache_hash=True):
    """How a pod's place depends on other pods. Its labels are reduced to what they match."""

    own: InterPodConstraints = _NONE
    barred_by: frozenset[AffinityTerm] = frozenset()
    """The anti-affinity terms that match it: of allocated pods, of its peers and of its own."""
    matched: frozenset[PodSelector] = frozenset()
    """The selectors that match it, of its own constraints and those of its peers."""
    enabling_peers: tuple[tuple[PodSelector, int], ...] = ()
    """How many peers with another key each selector of its affinity and its spread matches."""
    held_spreads: frozenset[HeldSpread] = frozenset()
    """The spreads of other pods' holds that count it."""

    @property
    def is_self_affine(self) -> bool:
        """Whether it has affinity to pods like itself."""
        return bool(self.own.affinity) and self.own.affinity[0].selector in self.matched

    def exclusive_terms(self) -> list[AffinityTerm]:
        """Return the terms by which two such pods cannot share a domain."""
        return [term for term in self.own.anti_affinity if term.selector in self.matched]

    def relaxed(self) -> "Relations":
        """Return what holds wherever the enabling peers go, so that no room is underrated."""
        if not (peers := dict(self.enabling_peers)):
            return self
        own = replace(
            self.own,
            affinity=tuple(term for term in self.own.affinity if term.selector not in peers),
            spread=tuple(
                replace(each, max_skew=each.max_skew + peers.get(each.selector, 0))
                for each in self.own.spread
            ),
        )
        return replace(self, own=own, enabling_peers=())


def relations_of(counts: PodCounts, pods: Sequence[Pod]) -> list[Relations | None]:
    """Return the relations of pods that are placed together, or None for each that has none."""
    constraints = {pod.inter_pod for pod in pods if pod.inter_pod}
    if not (constraints or counts.owners or counts.held_spreads):
        return [None] * len(pods)
    selectors, terms = SelectorSet(counts.namespaces), dict[PodSelector, list[AffinityTerm]]()
    for selector in {selector for each in constraints for selector in each.selectors()}:
        selectors.add(selector)
    for term in {term for each in constraints for term in each.anti_affinity}:
        terms.setdefault(term.selector, []).append(term)

    def relations(pod: Pod, held: frozenset[HeldSpread]) -> Relations | None:
        matched = frozenset(selectors.matching(pod))
        peers_terms = (term for selector in matched for term in terms.get(selector, ()))
        barred_by = frozenset((*counts.terms_against(pod), *peers_terms))
        if not (pod.inter_pod or matched or barred_by or held):
            return None
        return Relations(pod.inter_pod or _NONE, barred_by, matched, held_spreads=held)

    # Members differ in labels, such as their index, that no selector reads.
    known: dict[object, Relations | None] = {}
    found, peers_keys, owners_keys = [], selectors.keys, counts.owned_selectors.keys
    for pod in pods:
        read = (
            each for each in pod.labels.items() if each[0] in peers_keys or each[0] in owners_keys
        )
        held = frozenset(counts.held_spreads_counting(pod))
        if (alike := (pod.inter_pod, pod.namespace, held, *read)) not in known:
            known[alike] = relations(pod, held)
        found.append(known[alike])
    return found
