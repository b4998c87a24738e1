"""Seeded random choices, and the labels by which generated nodes form domains."""

from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import TypeVar

from app.dialects.decoding.values import Json
from app.lab.builders import HOST, ZONE

RACK = "example.com/rack"
REGION = "topology.kubernetes.io/region"
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
NODES = tuple(f"node-{number}" for number in range(9))
DOMAINS: Mapping[str, Sequence[str]] = {
    HOST: NODES,
    ZONE: ("a", "b", "c"),
    RACK: ("1", "2", "3", ""),
    REGION: ("east", "west"),
}
"""The values of each topology key. An empty value names a domain like any other."""

_Item = TypeVar("_Item")


class Choices(Random):
    """A random generator that can also choose labels and selectors."""

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def some(self, items: Sequence[_Item], most: int = 2) -> list[_Item]:
        """Choose at least one of the items."""
        return self.sample(items, self.randint(1, min(most, len(items))))

    def several(self, make: Callable[[], _Item]) -> list[_Item]:
        """Make one item as a rule, and sometimes two."""
        return [make() for _ in range(self.choice((1, 1, 2)))]

    def optional(self, probability: float, fields: Mapping[str, _Item]) -> dict[str, _Item]:
        """Keep each of the fields with a probability."""
        return {key: value for key, value in fields.items() if self.chance(probability)}

    def labels(self, values: Mapping[str, Sequence[str]], probability: float) -> dict[str, str]:
        return self.optional(probability, {key: self.choice(each) for key, each in values.items()})

    def expression(self, values: Mapping[str, Sequence[str]]) -> Json:
        key = self.choice(list(values))
        operator = self.choice(("In", "In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist"))
        operands = self.some(values[key]) if operator.endswith("In") else []
        return {"key": key, "operator": operator, "values": operands}

    def selector(self, values: Mapping[str, Sequence[str]]) -> Json:
        """Choose a label selector. Now and then it is empty."""
        if self.chance(0.08):
            return {}
        if self.chance(0.5):
            key = self.choice(list(values))
            return {"matchLabels": {key: self.choice(values[key])}}
        return {"matchExpressions": self.several(lambda: self.expression(values))}

    def node_selector(self) -> Json:
        """Choose the terms of a pod's or a volume's node affinity."""
        return {"nodeSelectorTerms": self.several(self._node_term)}

    def _node_term(self) -> Json:
        domains = {key: list(filter(None, values)) for key, values in DOMAINS.items()}
        term = {"matchExpressions": self.several(lambda: self.expression(domains))}
        if not self.chance(0.15):
            return term
        operator, node = self.choice(("In", "NotIn")), self.choice(NODES)
        by_name = {"key": "metadata.name", "operator": operator, "values": [node]}
        return self.optional(0.5, term) | {"matchFields": [by_name]}
