"""Things that only some nodes can reach, such as the free volumes or the capacity of one class."""

from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from extender.index.network_domains import NetworkDomains
from extender.index.node_table import NodeTable
from extender.model.volumes import VolumeTopology

_Item = TypeVar("_Item")

_QUESTIONS_KEPT = 16


def reaching(domains: NetworkDomains, topology: VolumeTopology) -> NDArray[np.bool_]:
    """Mark, by row, the nodes that are within a topology."""
    within = np.ones(domains.size, np.bool_)
    for alternatives in topology.clauses:
        met = np.zeros_like(within)
        for requirements in alternatives:
            meets_all = within
            for each in requirements:
                meets_all = meets_all & domains.level(each.key).meeting(each)
            met |= meets_all
        within = met
    return within


class ByTopology(Generic[_Item]):
    """Named items, each with a topology. What a node can reach is worked out when it is asked."""

    def __init__(self, table: NodeTable, domains: NetworkDomains) -> None:
        self._table, self._domains = table, domains
        self._topologies: dict[str, VolumeTopology] = {}
        self._groups: dict[VolumeTopology, dict[str, _Item]] = {}
        self._changed: set[VolumeTopology] = set()
        self._label_version = -1
        self._rows: dict[VolumeTopology, NDArray[np.intp]] = {}
        self._reached: dict[int, tuple[VolumeTopology, ...]] = {}
        self._answers: dict[Hashable, tuple[NDArray[np.int64], NDArray[np.bool_]]] = {}
        """By question: each row's answer, and whether that is out of date."""

    def __len__(self) -> int:
        return len(self._topologies)

    def add(self, name: str, topology: VolumeTopology, item: _Item) -> None:
        self._topologies[name] = topology
        self._groups.setdefault(topology, {})[name] = item
        self._changed.add(topology)

    def discard(self, name: str) -> None:
        if (topology := self._topologies.pop(name, None)) is not None:
            del self._groups[topology][name]
            self._changed.add(topology)

    def reachable(self, row: int) -> Iterator[_Item]:
        self._catch_up()
        for topology in self._reached.get(row, ()):
            yield from self._groups[topology].values()

    def per_node(
        self, question: Hashable, answer: Callable[[list[_Item]], tuple[int, ...]]
    ) -> NDArray[np.int64]:
        """Return, by row, the `answer` for the items that the node can reach.

        Equal questions must have equal answers. Only nodes whose items changed are asked again.
        """
        self._catch_up()
        if question not in self._answers:
            if len(self._answers) == _QUESTIONS_KEPT:
                self._answers.clear()
            stale = np.zeros(self._domains.size, np.bool_)
            stale[list(self._reached)] = True
            self._answers[question] = (
                np.tile(np.array(answer([]), np.int64), (len(stale), 1)),
                stale,
            )
        answers, stale = self._answers[question]
        known: dict[tuple[VolumeTopology, ...], tuple[int, ...]] = {}
        for row in np.flatnonzero(stale).tolist():
            if (reached := self._reached[row]) not in known:
                known[reached] = answer(list(self.reachable(row)))
            answers[row] = known[reached]
        stale[:] = False
        return answers

    def _catch_up(self) -> None:
        # An assumed volume leaves its group and comes back, so an empty group is kept for a time.
        is_bloated = len(self._groups) > 2 * len(self._topologies) + self._domains.size
        if is_bloated or self._label_version != self._table.label_version:
            self._label_version = self._table.label_version
            self._groups = {topology: items for topology, items in self._groups.items() if items}
            self._changed = set(self._groups)
            self._rows, self._reached, self._answers = {}, {}, {}
        while self._changed:
            if (topology := self._changed.pop()) not in self._rows:
                self._rows[topology] = np.flatnonzero(reaching(self._domains, topology))
                for row in self._rows[topology].tolist():
                    self._reached[row] = (*self._reached.get(row, ()), topology)
            for _, stale in self._answers.values():
                stale[self._rows[topology]] = True
