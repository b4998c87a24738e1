"""Where the pods are that a selector matches, and those that have each anti-affinity term.

The rules for pod affinity and spread read these counts, and sum them by domain. `Index` keeps them
current as allocations come and go, so they include holds and follow trials.

What must hold:
- No call walks through the cluster's pods, but the first that names a selector or a label.
- A term is forgotten only by `prune`. A trial may remove its last pod and put that back.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from extender.index.allocations import Allocation, AllocationState
from extender.index.label_columns import LabelColumns
from extender.index.node_table import NodeTable
from extender.index.selectors import SelectorSet
from extender.model.inter_pod import AffinityTerm, HardSpread, PodSelector
from extender.model.pod import Pod

_SELECTORS_KEPT = 512
_BEFORE_FILTERS = (AllocationState.PLANNED, AllocationState.CLEARING, AllocationState.STANDBY)


class Presence(IntEnum):
    """How surely a pod will be on its node. A rule counts the pods from some grade upwards."""

    RESERVED = 1
    """A placeholder. Anti-affinity counts it, so that its room stays usable."""
    LEAVING = 2
    """Affinity counts such a pod, as kube-scheduler does, and spread does not."""
    STAYING = 3


class HeldSpread(NamedTuple):
    """The spread of some holds, as it concerns one other pod."""

    spread: HardSpread
    selectors: frozenset[PodSelector]
    """Those of its constraints that match that pod."""


def presence_of(allocation: Allocation) -> Presence:
    if allocation.is_placeholder:
        return Presence.RESERVED
    return Presence.LEAVING if allocation.leaving else Presence.STAYING


class PodCounts:
    """Counts of pods by row. Callers must not change the counters that they are given."""

    def __init__(self, table: NodeTable) -> None:
        self.namespaces: dict[str, Mapping[str, str]] = {}
        """Each namespace's labels."""
        self.version = 0
        """Rises when any count that has been asked for changes."""
        self.owners: dict[PodSelector, dict[str, Counter[int]]] = {}
        """By the selector and the level of an anti-affinity term: the pods that have it."""
        self.owned_selectors = SelectorSet(self.namespaces)
        self.held_spreads: dict[HardSpread, Counter[int]] = {}
        """The holds that have each spread, which kube-scheduler has yet to check for them."""
        self._table = table
        self._columns: LabelColumns | None = None
        self._matches: dict[PodSelector, dict[Presence, Counter[int]]] = {}
        """Least recently used first."""
        self._counted_selectors = SelectorSet(self.namespaces)
        self._used: set[PodSelector] = set()
        """The selectors that have been asked about since the last `prune`."""

    def matching(self, selector: PodSelector, presence: Presence) -> Counter[int]:
        """Count the pods that a selector matches, and that are at least so surely there."""
        if (counts := self._matches.pop(selector, None)) is None:
            if len(self._matches) == _SELECTORS_KEPT:
                self._forget(next(iter(self._matches)))
            self._counted_selectors.add(selector)
            counts = {}
        self._matches[selector] = counts
        self._used.add(selector)
        if presence not in counts:
            self._columns = self._columns or LabelColumns(self._placed())
            counts[presence] = self._columns.count(selector, presence, self.namespaces)
        return counts[presence]

    def owning(self, term: AffinityTerm) -> Counter[int]:
        """Count the pods that have an anti-affinity term."""
        return self.owners.get(term.selector, {}).get(term.level) or Counter()

    def terms_against(self, pod: Pod) -> Iterator[AffinityTerm]:
        """Yield the anti-affinity terms of allocated pods that match this one."""
        for selector in self.owned_selectors.matching(pod):
            yield from (AffinityTerm(level, selector) for level in self.owners[selector])

    def held_spreads_counting(self, pod: Pod) -> Iterator[HeldSpread]:
        """Yield the holds' spreads that this pod could upset, as it does not have them itself."""
        for spread in self.held_spreads:
            selectors = (each.selector for each in spread.constraints)
            counting = frozenset(each for each in selectors if self.matches(each, pod))
            if counting and spread != pod.hard_spread:
                yield HeldSpread(spread, counting)

    def matches(self, selector: PodSelector, pod: Pod) -> bool:
        return selector.matches(pod.namespace, pod.labels, self.namespaces)

    def count(self, allocation: Allocation, row: int, sign: int) -> None:
        """Add (+1) or remove (-1) an allocation on a known node."""
        pod = allocation.pod
        for term in pod.inter_pod.anti_affinity if pod.inter_pod else ():
            if term.selector not in self.owners:
                self.owners[term.selector] = {}
                self.owned_selectors.add(term.selector)
            self._add(self.owners[term.selector].setdefault(term.level, Counter()), row, sign)
        if allocation.state in _BEFORE_FILTERS and (spread := pod.hard_spread):
            self._add(self.held_spreads.setdefault(spread, Counter()), row, sign)
            if not self.held_spreads[spread]:
                del self.held_spreads[spread]
        if self._columns is None:
            return
        presence = presence_of(allocation)
        if sign > 0:
            self._columns.add(pod, row, presence)
        else:
            self._columns.remove(pod)
        for selector in self._counted_selectors.matching(pod):
            for least, counts in self._matches[selector].items():
                if presence >= least:
                    self._add(counts, row, sign)

    def put_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        """Set a namespace's labels, or with None delete it."""
        if labels is None:
            del self.namespaces[name]
        else:
            self.namespaces[name] = labels
        for selector in [each for each in self._matches if each.reads_namespace_labels]:
            self._forget(selector)

    def prune(self) -> None:
        """Drop the terms that no pod has, and the counts that nobody has asked for lately."""
        for selector, by_level in list(self.owners.items()):
            self.owners[selector] = {level: rows for level, rows in by_level.items() if rows}
            if not self.owners[selector]:
                del self.owners[selector]
                self.owned_selectors.remove(selector)
        is_bloated = self._columns is not None and self._columns.is_bloated
        for selector in [each for each in self._matches if is_bloated or each not in self._used]:
            self._forget(selector)
        self._used.clear()
        if is_bloated:
            self._columns = None

    def _add(self, counts: Counter[int], row: int, sign: int) -> None:
        self.version += 1
        if total := counts.get(row, 0) + sign:
            counts[row] = total
        else:
            del counts[row]

    def _forget(self, selector: PodSelector) -> None:
        self.version += 1
        del self._matches[selector]
        self._used.discard(selector)
        self._counted_selectors.remove(selector)

    def _placed(self) -> Iterator[tuple[Allocation, int, int]]:
        for row, node_info in self._table.node_infos.items():
            for allocation in node_info.allocations.values():
                yield allocation, row, presence_of(allocation)
