"""Required pod affinity and anti-affinity, as in kube-scheduler's InterPodAffinity."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from extender.index.network_domains import NO_DOMAIN
from extender.index.pod_counts import Presence
from extender.model.inter_pod import AffinityTerm
from extender.model.pod import Pod
from extender.model.refusal import Refusal
from extender.placement.cluster_rule import ClusterContext, ClusterRule, DomainLimit, room_below
from extender.placement.rule import Verdicts


def _check_affinity(context: ClusterContext) -> Verdicts | None:
    """Refuse a node unless each of its domains has a matching pod.

    The first of some pods that have affinity to each other may go to any node that has the labels.
    """
    index, relations = context.index, context.key.relations
    if relations is None or not (terms := relations.own.affinity):
        return None
    matching = index.pod_counts.matching(terms[0].selector, Presence.LEAVING)
    itself = int(context.is_held and relations.is_self_affine)
    labelled, near = np.ones((2, len(context.rows)), np.bool_)
    is_first = relations.is_self_affine
    for term in terms:
        level = index.domains.level(term.level)
        counts, domains = level.totals(matching), level.domains.take(context.rows)
        labelled &= domains != NO_DOMAIN
        near &= counts.take(domains) > itself
        is_first &= counts.sum() <= itself
    return ~(labelled & (near | is_first)) * np.uint8(Refusal.POD_AFFINITY)


def _own_terms(context: ClusterContext) -> Iterator[DomainLimit]:
    """Allow no pod that one of this pod's terms matches in the same domain."""
    counts, relations = context.index.pod_counts, context.key.relations
    if relations is None:
        return
    for term in relations.own.anti_affinity:
        level = context.index.domains.level(term.level)
        matching = counts.matching(term.selector, Presence.RESERVED)
        yield DomainLimit(
            Refusal.ANTI_AFFINITY,
            level.domains,
            room_below(1, level.totals(matching)),
            takes=int(term.selector in relations.matched),
            weight=partial(counts.matches, term.selector),
            counted_rows=matching,
            spans_nodes=level.nodes_per_domain > 1,
        )


def _others_terms(context: ClusterContext) -> Iterator[DomainLimit]:
    """Allow no pod that has a term which matches this one in the same domain."""
    counts, relations = context.index.pod_counts, context.key.relations
    if relations is None:
        return
    by_level: dict[str, list[AffinityTerm]] = {}
    for term in relations.barred_by:
        by_level.setdefault(term.level, []).append(term)
    for label, terms in sorted(by_level.items()):
        level = context.index.domains.level(label)
        owning = [counts.owning(term) for term in terms]
        yield DomainLimit(
            Refusal.EXISTING_ANTI_AFFINITY,
            level.domains,
            room_below(1, level.totals(*owning)),
            takes=_terms_among(relations.own.anti_affinity, label, relations.barred_by),
            weight=partial(_terms_of, label, relations.barred_by),
            counted_rows=owning[0] if len(owning) == 1 else set[int]().union(*owning),
            spans_nodes=level.nodes_per_domain > 1,
        )


def _terms_of(level: str, among: frozenset[AffinityTerm], pod: Pod) -> int:
    return _terms_among(pod.inter_pod.anti_affinity, level, among) if pod.inter_pod else 0


def _terms_among(terms: Sequence[AffinityTerm], level: str, among: frozenset[AffinityTerm]) -> int:
    return sum(term.level == level and term in among for term in terms)


AFFINITY = ClusterRule(_check_affinity)
ANTI_AFFINITY = ClusterRule(limits=_own_terms)
EXISTING_ANTI_AFFINITY = ClusterRule(limits=_others_terms)
