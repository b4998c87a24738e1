"""Node selectors, node affinity and tolerations, matched as kube-scheduler matches them."""

import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from extender.model.node import Node, Taint

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_INT64 = range(-(2**63), 2**63)


class Requirement(Struct, frozen=True):
    """One expression of a selector, on a label or, with `on_name`, on the node's name."""

    key: str
    operator: str
    values: frozenset[str] = frozenset()
    on_name: bool = False

    def admits(self, value: str | None) -> bool:
        """Say whether a label's value satisfies the expression. None is a missing label."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                return _compares(value, self.operator, *self.values)
        return False


def matches_labels(selector: Iterable[Requirement], labels: Mapping[str, str]) -> bool:
    """Say whether labels meet every requirement of a selector. An empty one matches all."""
    return all(each.admits(labels.get(each.key)) for each in selector)


def _compares(value: str, operator: str, bound: str) -> bool:
    if not all(_INTEGER.fullmatch(each) and int(each) in _INT64 for each in (value, bound)):
        return False
    return int(value) > int(bound) if operator == "Gt" else int(value) < int(bound)


class NodeSelectorTerm(Struct, frozen=True):
    """Requirements that must all hold. An empty term matches no node."""

    requirements: tuple[Requirement, ...]

    def matches(self, node: Node) -> bool:
        for each in self.requirements:
            if not each.admits(node.name if each.on_name else node.labels.get(each.key)):
                return False
        return bool(self.requirements)


class Toleration(Struct, frozen=True):
    """A pod's toleration of node taints."""

    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            # Unlike a selector's numbers, these may have no plus sign and no leading zero.
            is_canonical = all(map(_CANONICAL_INTEGER.fullmatch, (taint.value, self.value)))
            return is_canonical and _compares(taint.value, self.operator, self.value)
        return self.operator == "Exists" or self.value == taint.value


class NodeConstraints(Struct, frozen=True, cache_hash=True):
    """All that a pod says about the nodes that it accepts and prefers."""

    selector: tuple[tuple[str, str], ...] = ()
    """The pod's `nodeSelector`."""
    required: tuple[NodeSelectorTerm, ...] | None = None
    """Required node affinity: any one term must match. None when the pod has none."""
    preferred: tuple[tuple[int, NodeSelectorTerm], ...] = ()
    """Preferred node affinity: each term with its weight."""
    tolerations: tuple[Toleration, ...] = ()

    def selects(self, node: Node) -> bool:
        """Say whether the node matches the selector and the required affinity."""
        if any(node.labels.get(key) != value for key, value in self.selector):
            return False
        return self.required is None or any(term.matches(node) for term in self.required)

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)

    def only_values_of(self, key: str) -> tuple[str, ...]:
        """Return the values that a node label must have, or () if the pod accepts others."""
        if not (self.selector or self.required):
            return ()
        if selected := [value for name, value in self.selector if name == key]:
            return tuple(selected)
        lists = [
            [
                v
                for each in term.requirements
                if (each.key, each.operator) == (key, "In")
                for v in each.values
            ]
            for term in self.required or ()
        ]
        return tuple(sorted({value for each in lists for value in each})) if all(lists) else ()

    def preference_for(self, node: Node) -> int:
        """Sum the weights of the preferred terms that the node matches."""
        return sum(weight for weight, term in self.preferred if term.matches(node))
