"""Clauses on how other pods keep a pod off nodes: which term, which pods, and the skew.

Each function is for one refusal. `cluster_rules.py` chooses among them. Another pod is named, as in
the other messages, but its labels and its terms are not shown: it may be another tenant's.
"""

from collections.abc import Iterable
from functools import partial
from itertools import islice

from extender.diagnosis.funnel import Funnel
from extender.diagnosis.messages.labels import in_domain, in_domains, selector_words
from extender.diagnosis.messages.words import counted, level_noun, plural
from extender.diagnosis.neighbours import (
    SpreadDomain,
    allocations_on,
    relations_in,
    rows_near,
    spread_domains,
)
from extender.index.allocations import Allocation
from extender.index.network_domains import NO_DOMAIN
from extender.index.pod_counts import Presence
from extender.model.inter_pod import AffinityTerm, SpreadConstraint
from extender.model.pod import Pod
from extender.model.refusal import Refusal
from extender.model.text import listed
from extender.state.state import SchedulerState

_PODS_NAMED, _DOMAINS_SHOWN = 3, 3


def affinity_targets(state: SchedulerState, funnel: Funnel) -> str:
    """Say which pods the pod must be near, and where they are."""
    index, relations = state.index, relations_in(funnel.key)
    terms = relations.own.affinity
    # The terms share one selector, and the narrowest level says the most.
    term = min(terms, key=lambda each: index.domains.level(each.level).nodes_per_domain)
    pods = selector_words(term.selector, funnel.pod.namespace)
    words = f"it must run {in_domain(term.level, 'the same')} as {pods}"
    if not index.domains.level(term.level).domain_count:
        return f"no node has the label {term.level}, which is its topologyKey"
    rows = index.pod_counts.matching(term.selector, Presence.LEAVING)
    if not (rows or relations.is_self_affine):
        return f"{words}, and none is running"
    if labelled := rows_near(index, term.level, rows, funnel.rows):
        targets = allocations_on(index, labelled, partial(index.pod_counts.matches, term.selector))
        return f"{words} ({_located(state, term.level, targets)})"
    return f"{words}, which takes nodes with the label {term.level}"


def own_anti_affinity(state: SchedulerState, funnel: Funnel) -> str:
    """Say which of the pod's terms rules nodes out, and for which pods."""
    index, relations = state.index, relations_in(funnel.key)
    lost, counts = funnel.lost_to(Refusal.ANTI_AFFINITY), index.pod_counts
    for term in relations.own.anti_affinity:
        matching = counts.matching(term.selector, Presence.RESERVED)
        if rows := rows_near(index, term.level, matching, lost):
            others = allocations_on(index, rows, partial(counts.matches, term.selector))
            return f"{_apart(term, funnel.pod)} ({_located(state, term.level, others)})"
    terms = relations.exclusive_terms() or relations.own.anti_affinity
    widest = max(terms, key=lambda each: index.domains.level(each.level).nodes_per_domain)
    return f"{_apart(widest, funnel.pod)}, such as its own"


def others_anti_affinity(state: SchedulerState, funnel: Funnel) -> str:
    """Name the pods whose anti-affinity rules nodes out."""
    index, lost = state.index, funnel.lost_to(Refusal.EXISTING_ANTI_AFFINITY)
    for level in sorted({term.level for term in relations_in(funnel.key).barred_by}):
        terms = {term for term in relations_in(funnel.key).barred_by if term.level == level}
        owning = set[int]().union(*map(index.pod_counts.owning, terms))
        if rows := rows_near(index, level, owning, lost):
            owners = _located(state, level, allocations_on(index, rows, partial(_has_any, terms)))
            return f"its labels match the anti-affinity of {owners}"
    return "its labels match the anti-affinity of other members of its gang"


def holds_with_spread(state: SchedulerState, funnel: Funnel) -> str:
    """Name the pods whose spread counts this one, and that have yet to be bound."""
    spreads = {each.spread for each in relations_in(funnel.key).held_spreads}
    pods = (each.pod for each in state.index.holds.values())
    names = sorted({pod.key for pod in pods if pod.hard_spread in spreads})
    return f"it would break the spread of {listed(names)}, for which room is held"


def missing_spread_labels(state: SchedulerState, funnel: Funnel) -> str:
    rows, level_of = funnel.lost_to(Refusal.NO_SPREAD_LABEL), state.index.domains.level
    levels = dict.fromkeys(each.level for each in relations_in(funnel.key).own.spread)
    labels = [each for each in levels if (level_of(each).domains[rows] == NO_DOMAIN).any()]
    return f"its spread constraints need the node {plural('label', len(labels))} {listed(labels)}"


def skew_by_domain(state: SchedulerState, funnel: Funnel) -> str:
    """Give the counts of the constraint that leaves the least room."""
    constraint, domains = tightest_spread(state, funnel)
    noun, pods = (
        level_noun(constraint.level),
        selector_words(constraint.selector, funnel.pod.namespace),
    )
    words = f"the number of {pods} may differ by at most {constraint.max_skew}"
    words += f" between {plural(noun, 2)}"
    if len(domains) < constraint.min_domains:
        words = (
            f"with {counted(len(domains), noun)} and minDomains {constraint.min_domains},"
            f" each may have {constraint.max_skew} of the {pods}"
        )
    shown = (
        domains if len(domains) <= _DOMAINS_SHOWN else [*domains[: _DOMAINS_SHOWN - 1], domains[-1]]
    )
    counts = [f"{noun} {each.name} has {each.pods} and room for {each.room} more" for each in shown]
    if hidden := len(domains) - len(shown):
        counts.append(f"and {hidden} more")
    return f"{words} ({', '.join(counts)})"


def tightest_spread(
    state: SchedulerState, funnel: Funnel
) -> tuple[SpreadConstraint, list[SpreadDomain]]:
    """Return the pod's constraint that by itself allows the fewest more pods, with its domains."""

    def allowed(constraint: SpreadConstraint, domains: list[SpreadDomain]) -> int:
        has_enough = len(domains) >= constraint.min_domains
        most = constraint.max_skew + (domains[0].pods + domains[0].room if has_enough else 0)
        return sum(min(max(most - each.pods, 0), each.room) for each in domains)

    constraints = funnel.key.relations.own.spread if funnel.key.relations else ()
    found = ((each, spread_domains(state, funnel.key, each)) for each in constraints)
    return min(found, key=lambda pair: allowed(*pair))


def _apart(term: AffinityTerm, pod: Pod) -> str:
    pods = selector_words(term.selector, pod.namespace)
    return f"it may not run {in_domain(term.level, 'the same')} as {pods}"


def _has_any(terms: set[AffinityTerm], pod: Pod) -> bool:
    return pod.inter_pod is not None and not terms.isdisjoint(pod.inter_pod.anti_affinity)


def _located(state: SchedulerState, level: str, allocations: Iterable[Allocation]) -> str:
    """Name a few pods, each with its domain. The rest are not looked for."""

    def name(allocation: Allocation) -> str:
        pod, labels = allocation.pod, state.index.nodes[allocation.node].labels
        whose = "" if state.queues.usage.is_ours(pod) else f"{pod.scheduler}'s "
        return f"{whose}{pod.key} {in_domains(level, [labels[level]])}"

    found = list(islice(allocations, _PODS_NAMED + 1))
    return listed([*map(name, found[:_PODS_NAMED])] + ["others"] * (len(found) > _PODS_NAMED))
