"""Spread constraints with `DoNotSchedule`, as in kube-scheduler's PodTopologySpread."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.cluster import Index
from extender.index.network_domains import NO_DOMAIN, DomainLevel
from extender.index.pod_counts import Presence
from extender.model.inter_pod import HardSpread, SpreadConstraint
from extender.model.refusal import Refusal
from extender.placement.cluster_rule import ClusterContext, ClusterRule, DomainLimit, room_below
from extender.placement.node_affinity import included_by
from extender.placement.rule import Verdicts


def _constraints(context: ClusterContext) -> tuple[SpreadConstraint, ...]:
    return context.key.relations.own.spread if context.key.relations else ()


def _has_all_labels(index: Index, constraints: Sequence[SpreadConstraint]) -> NDArray[np.bool_]:
    levels = [index.domains.level(each.level).domains for each in constraints]
    return np.asarray((np.array(levels) != NO_DOMAIN).all(axis=0))


def _check(context: ClusterContext) -> Verdicts | None:
    if not (constraints := _constraints(context)):
        return None
    labelled = _has_all_labels(context.index, constraints).take(context.rows)
    return ~labelled * np.uint8(Refusal.NO_SPREAD_LABEL)


class _Skew(NamedTuple):
    """What one constraint counts."""

    constraint: SpreadConstraint
    level: DomainLevel
    included: NDArray[np.bool_]
    """By row: the nodes that have every constraint's label, and that its policies include."""
    counts: NDArray[np.int64]
    """By domain."""
    compared: NDArray[np.bool_] | None
    """The domains that have such a node, or None if they are fewer than `minDomains`."""

    @property
    def most(self) -> int:
        """How many matching pods a domain may have."""
        lowest = 0 if self.compared is None else int(self.counts[self.compared].min())
        return lowest + self.constraint.max_skew


def _skews(context: ClusterContext, spread: HardSpread) -> Iterator[_Skew]:
    index = context.index
    labelled = _has_all_labels(index, spread.constraints)
    for each in spread.constraints:
        nodes = context.matches.of(included_by(each, spread.nodes))
        included, level = labelled & (nodes.verdicts == 0), index.domains.level(each.level)
        matching = index.pod_counts.matching(each.selector, Presence.STAYING)
        counts = level.totals(matching, only=included)
        exists = np.bincount(level.domains[included], minlength=len(counts)) > 0
        has_enough = np.count_nonzero(exists) >= each.min_domains
        yield _Skew(each, level, included, counts, exists if has_enough else None)


def _own_limits(context: ClusterContext) -> Iterator[DomainLimit]:
    """Keep each domain within `maxSkew` of the emptiest one."""
    counts, key, constraints = context.index.pod_counts, context.key, _constraints(context)
    if not (constraints and key.relations):
        return
    for skew in _skews(context, HardSpread(constraints, key.shape.constraints)):
        selector = skew.constraint.selector
        takes = int(selector in key.relations.matched)
        yield DomainLimit(
            Refusal.TOPOLOGY_SPREAD,
            skew.level.domains,
            room_below(skew.most + 1 - takes, skew.counts),
            takes,
            weight=partial(counts.matches, selector),
            counted_rows=counts.matching(selector, Presence.STAYING),
            balanced=skew.compared if takes else None,
        )


def _held_limits(context: ClusterContext) -> Iterator[DomainLimit]:
    """Keep a pod out of a domain where it would take another pod's hold past `maxSkew`.

    kube-scheduler has no such rule, as a spread binds only the pod that is being placed. Nobody is
    evicted for this limit, which ends with the hold.
    """
    counts, relations = context.index.pod_counts, context.key.relations
    if relations is None or context.is_held:
        return
    for spread, selectors in relations.held_spreads:
        for skew in _skews(context, spread):
            if (selector := skew.constraint.selector) not in selectors:
                continue
            level = skew.level
            reserved = counts.matching(selector, Presence.RESERVED)
            placeholders = reserved - counts.matching(selector, Presence.LEAVING)
            is_held = level.totals(counts.held_spreads.get(spread, {})).take(level.domains) > 0
            yield DomainLimit(
                Refusal.HELD_SPREAD,
                np.where(skew.included & is_held, level.domains, NO_DOMAIN),
                room_below(skew.most, skew.counts + level.totals(placeholders)),
                takes=1,
                weight=lambda _: 0,
                counted_rows=(),
                balanced=skew.compared,
            )


KEEPS_SPREAD_OF_HOLDS = ClusterRule(limits=_held_limits)
WITHIN_MAX_SKEW = ClusterRule(_check, limits=_own_limits)
