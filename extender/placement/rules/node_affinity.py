"""Node selectors, required node affinity, taints and cordons."""

from extender.placement.context import RuleContext
from extender.placement.rule import Rule, Verdicts


def _check(context: RuleContext) -> Verdicts:
    """Refuse cordoned, tainted and unselected nodes.

    kube-scheduler checks these too, but gangs are planned before it offers any node.
    """
    return context.matches.verdicts.take(context.rows)


MATCHES_CONSTRAINTS = Rule(_check, unresolvable=True)
