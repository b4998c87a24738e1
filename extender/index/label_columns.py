"""The labels of all allocated pods as integer arrays, so that a selector runs over them at once.

`PodCounts` uses it the first time that it is asked about a selector. A label has a column only once
a selector has named it, and nothing is kept until the first one has.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from extender.index.allocations import Allocation
from extender.index.node_table import grown
from extender.model.constraints import Requirement
from extender.model.inter_pod import NamespaceLabels, PodSelector
from extender.model.pod import Pod

_MAX_COLUMNS = 64


def admitted(
    requirement: Requirement, codes: Mapping[str, int], column: NDArray[np.integer]
) -> NDArray[np.bool_]:
    """Mark the entries that meet a requirement. `codes` numbers the values from 1; 0 is none."""
    verdicts = np.full(len(codes) + 1, requirement.operator in ("NotIn", "Exists"))
    verdicts[0] = requirement.admits(None)
    for value in codes if requirement.operator in ("Gt", "Lt") else requirement.values:
        if value in codes:
            verdicts[codes[value]] = requirement.admits(value)
    return verdicts.take(column)


class _Column:
    """One text of each pod, as a number by slot."""

    def __init__(self, value_of: Callable[[Pod], str | None], pods: list[Pod | None]) -> None:
        self.codes: dict[str, int] = {}
        self._value_of = value_of
        self.values = np.fromiter(map(self.code_of, pods), np.int32, len(pods))

    def code_of(self, pod: Pod | None) -> int:
        value = self._value_of(pod) if pod else None
        return 0 if value is None else self.codes.setdefault(value, len(self.codes) + 1)


class LabelColumns:
    """A slot for each allocation on a known node, with its row, its grade and its labels."""

    def __init__(self, placed: Iterable[tuple[Allocation, int, int]]) -> None:
        """Start with these allocations, each with its row and a grade above 0."""
        entries = list(placed)
        self._pods: list[Pod | None] = [allocation.pod for allocation, _, _ in entries]
        self._slots = {each[0].pod.uid: slot for slot, each in enumerate(entries)}
        self._free_slots: list[int] = []
        self._rows = np.array([row for _, row, _ in entries], np.int32)
        self._grades = np.array([grade for _, _, grade in entries], np.int8)
        self._namespaces = _Column(lambda pod: pod.namespace, self._pods)
        self._columns: dict[str, _Column] = {}
        """By label, least recently used first."""
        self._keys = {key for allocation, _, _ in entries for key in allocation.pod.labels}
        """Every label that a pod has had."""

    @property
    def is_bloated(self) -> bool:
        """Whether most of the values that it has numbered belong to pods that are gone."""
        sizes = (len(each.codes) for each in (self._namespaces, *self._columns.values()))
        return max(len(self._keys), *sizes) > 2 * len(self._slots) + 1024

    def add(self, pod: Pod, row: int, grade: int) -> None:
        if not self._free_slots:
            self._grow()
        slot = self._slots[pod.uid] = self._free_slots.pop()
        self._pods[slot], self._rows[slot], self._grades[slot] = pod, row, grade
        self._keys.update(pod.labels)
        for column in (self._namespaces, *self._columns.values()):
            column.values[slot] = column.code_of(pod)

    def remove(self, pod: Pod) -> None:
        slot = self._slots.pop(pod.uid)
        self._pods[slot], self._grades[slot] = None, 0
        self._free_slots.append(slot)

    def count(self, selector: PodSelector, grade: int, namespaces: NamespaceLabels) -> Counter[int]:
        """Count by row the pods that match, and have at least this grade."""
        matching = self._grades >= grade
        for scope in selector.scopes:
            names = scope.names if scope.selector is None else self._namespaces.codes
            covered = frozenset(name for name in names if scope.covers(name, namespaces))
            column = self._namespaces
            matching &= admitted(Requirement("", "In", covered), column.codes, column.values)
        for requirement in selector.requirements:
            if requirement.key in self._keys:
                column = self._column(requirement.key)
                matching &= admitted(requirement, column.codes, column.values)
            elif not requirement.admits(None):
                return Counter()
        rows, counts = np.unique(self._rows[matching], return_counts=True)
        return Counter(dict(zip(rows.tolist(), counts.tolist(), strict=True)))

    def _column(self, key: str) -> _Column:
        column = self._columns.pop(key, None) or _Column(lambda p: p.labels.get(key), self._pods)
        if len(self._columns) == _MAX_COLUMNS:
            del self._columns[next(iter(self._columns))]
        self._columns[key] = column
        return column

    def _grow(self) -> None:
        size = len(self._pods)
        more = max(size // 4, 16)
        self._pods += [None] * more
        self._rows, self._grades = grown(self._rows, more), grown(self._grades, more)
        for column in (self._namespaces, *self._columns.values()):
            column.values = grown(column.values, more)
        self._free_slots = list(reversed(range(size, size + more)))
