"""What a placement rule is, and how a list of rules is applied.

A rule is what kube-scheduler calls a Filter plugin. Berth also plans gangs, keeps holds and chooses
victims, so a rule that depends on the other pods of a node has more to say than yes or no. `Rule`
has a field for each such question. The evaluator, the planner and the victim search ask them
through `RuleSet`, so none of them has to know of a new rule.

The fields of one rule must agree. They read the index, trials included, and change nothing.
A rule that reads other nodes, or more of the pod than its shape, is a `ClusterRule` instead.
The rules are listed in `rules/__init__.py`. docs/design/adding-a-rule.md has a worked example.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.allocations import Allocation
from extender.index.node_info import NodeInfo
from extender.index.node_table import NodeTable
from extender.model.pod import Pod, PodShape
from extender.placement.context import RuleContext

Verdicts = NDArray[np.uint8]
"""For each node, the number of a `Refusal`, or 0 if it passes."""
PodTest = Callable[[Pod], bool]

_Check = Callable[[RuleContext], Verdicts | None]


class Rule(NamedTuple):
    """A condition that a node must meet for a pod.

    A function that may return None does so when the rule does not concern the pod.
    """

    check: _Check
    """Gives each node its verdict, counting bound pods and holds alike."""
    unresolvable: bool = False
    """No eviction cures a refusal. Preemption skips such nodes, and holds on them are dropped."""
    max_copies: Callable[[RuleContext], NDArray[np.int64] | None] | None = None
    """Says how many pods of the shape each node could take together. It is given only nodes
    that pass every rule's `check`."""
    still_holds: Callable[[NodeInfo, Allocation], bool] | None = None
    """Says whether a planned hold meets the rule, given `NodeInfo.ahead_of`. One that does not is
    dropped and planned again, and a victim that would break one is not reprieved."""
    freed_by: Callable[[NodeInfo, PodShape], PodTest | None] | None = None
    """Returns a test for the pods whose eviction may help the shape to pass on this node. It may
    pass too many: victims that were not needed are reprieved."""
    allows_reprieve: Callable[[NodeTable, NodeInfo, Allocation], bool] | None = None
    """Takes the place of `still_holds` if the rule decides reprieves, but must not drop holds."""


class RuleSet:
    """An ordered list of rules, which answers each question of `Rule` for all of them."""

    def __init__(self, *rules: Rule) -> None:
        self._checks = [rule.check for rule in rules]
        self._unresolvable = [rule.check for rule in rules if rule.unresolvable]
        self._max_copies = [rule.max_copies for rule in rules if rule.max_copies]
        self._still_holds = [rule.still_holds for rule in rules if rule.still_holds]
        self._freed_by = [rule.freed_by for rule in rules if rule.freed_by]
        self._allows_reprieve = [rule.allows_reprieve for rule in rules if rule.allows_reprieve]

    def verdicts(self, context: RuleContext) -> Verdicts:
        """Give each node the refusal of the first rule that refuses it."""
        return _first_refusals(self._checks, context)

    def unresolvable_verdicts(self, context: RuleContext) -> Verdicts:
        """Apply only the rules whose refusals no eviction cures."""
        return _first_refusals(self._unresolvable, context)

    def max_copies(self, context: RuleContext) -> NDArray[np.int64]:
        """Count how many pods of the shape each node could take. All of the nodes must pass."""
        limits = [copies for limit in self._max_copies if (copies := limit(context)) is not None]
        return reduce(np.minimum, limits)

    def broken_holds(self, node_info: NodeInfo) -> list[Allocation]:
        """Return the planned holds that no longer meet some rule, oldest first."""
        broken = []
        for hold in node_info.planned_holds():
            for still_holds in self._still_holds:
                if not still_holds(node_info, hold):
                    broken.append(hold)
                    break
        return broken

    def freed_by(self, node_info: NodeInfo, shape: PodShape) -> list[PodTest]:
        """Return a test for each rule that may need victims. With none, resource totals decide."""
        return [test for freed_by in self._freed_by if (test := freed_by(node_info, shape))]

    def allows_reprieve(self, table: NodeTable, node_info: NodeInfo, hold: Allocation) -> bool:
        return all(allows(table, node_info, hold) for allows in self._allows_reprieve)


def _first_refusals(checks: Sequence[_Check], context: RuleContext) -> Verdicts:
    first: Verdicts | None = None
    for check in checks:
        if (verdicts := check(context)) is not None and np.count_nonzero(verdicts):
            first = verdicts if first is None else np.where(first, first, verdicts)
            if np.count_nonzero(first) == len(first):
                break
    return np.zeros(len(context.rows), np.uint8) if first is None else first
