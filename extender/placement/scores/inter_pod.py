"""Preferred pod affinity and soft spread, weighted among themselves as kube-scheduler does."""

import math

import numpy as np
from numpy.typing import NDArray

from extender.index.network_domains import NO_DOMAIN
from extender.index.pod_counts import Presence
from extender.model.refusal import Refusal
from extender.placement.context import RuleContext

_UNLABELLED = -(1 << 40)


def pod_affinity(context: RuleContext) -> NDArray[np.int64] | None:
    """Each preferred term's weight, for each pod that it matches in the node's domain."""
    index, preferences = context.index, context.shape.preferences
    if preferences is None or not preferences.terms:
        return None
    total = np.zeros(len(context.rows), np.int64)
    for term in preferences.terms:
        level = index.domains.level(term.level)
        counts = level.totals(index.pod_counts.matching(term.selector, Presence.LEAVING))
        total += term.weight * counts.take(level.domains.take(context.rows))
    return total


def topology_spread(context: RuleContext) -> NDArray[np.int64] | None:
    """Minus the matching pods in the node's domains. Those of a finer level weigh more.

    A node that lacks one of the labels comes last.
    """
    index, preferences = context.index, context.shape.preferences
    if preferences is None or not preferences.spread:
        return None
    total, labelled = np.zeros(len(context.rows), np.int64), np.ones(len(context.rows), np.bool_)
    selected = context.matches.verdicts != Refusal.NOT_SELECTED
    for each in preferences.spread:
        level = index.domains.level(each.level)
        matching = index.pod_counts.matching(each.selector, Presence.STAYING)
        counts = level.totals(matching, only=selected if each.honors_affinity else None)
        domains = level.domains.take(context.rows)
        total -= round(10 * math.log(level.domain_count + 2)) * counts.take(domains)
        labelled &= domains != NO_DOMAIN
    return np.where(labelled, total, _UNLABELLED)
