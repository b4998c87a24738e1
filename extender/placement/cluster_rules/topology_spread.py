"""Spread constraints with `DoNotSchedule`, as in kube-scheduler's PodTopologySpread."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from extender.index.cluster import Index
from extender.index.network_domains import NO_DOMAIN
from extender.index.pod_counts import Presence
from extender.model.inter_pod import SpreadConstraint
from extender.model.refusal import Refusal
from extender.placement.cluster_rule import ClusterContext, ClusterRule, DomainLimit, room_below
from extender.placement.node_affinity import included_by
from extender.placement.rule import Verdicts


def _constraints(context: ClusterContext) -> Sequence[SpreadConstraint]:
    return context.key.relations.own.spread if context.key.relations else ()


def _has_all_labels(index: Index, constraints: Sequence[SpreadConstraint]) -> NDArray[np.bool_]:
    levels = [index.domains.level(each.level).domains for each in constraints]
    return np.asarray((np.array(levels) != NO_DOMAIN).all(axis=0))


def _check(context: ClusterContext) -> Verdicts | None:
    if not (constraints := _constraints(context)):
        return None
    labelled = _has_all_labels(context.index, constraints).take(context.rows)
    return ~labelled * np.uint8(Refusal.NO_SPREAD_LABEL)


def _limits(context: ClusterContext) -> Iterator[DomainLimit]:
    """Keep each domain within `maxSkew` of the emptiest one.

    Only nodes that have every constraint's label, and that its policies include, are counted.
    """
    index, key, constraints = context.index, context.key, _constraints(context)
    if not (constraints and key.relations):
        return
    labelled = _has_all_labels(index, constraints)
    for each in constraints:
        nodes = context.matches.of(included_by(each, key.shape.constraints))
        included, level = labelled & (nodes.verdicts == 0), index.domains.level(each.level)
        matching = index.pod_counts.matching(each.selector, Presence.STAYING)
        counts = level.totals(matching, only=included)
        exists = np.bincount(level.domains[included], minlength=len(counts)) > 0
        has_enough = np.count_nonzero(exists) >= each.min_domains
        lowest = int(counts[exists].min()) if has_enough else 0
        takes = int(each.selector in key.relations.matched)
        yield DomainLimit(
            Refusal.TOPOLOGY_SPREAD,
            level.domains,
            room_below(lowest + each.max_skew + 1 - takes, counts),
            takes,
            weight=partial(index.pod_counts.matches, each.selector),
            counted_rows=matching,
            balanced=exists if takes and has_enough else None,
        )


WITHIN_MAX_SKEW = ClusterRule(_check, limits=_limits)
