"""How much of each node's reading is batch work, as far as the pods' own series tell.

`NodeUsage` subtracts this from a node's total to get the service load. Node and pod series are
sampled at different times, so a pod that has gone is remembered for as long as the node's reading
may still include it.
"""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from extender.colocation.node_pods import NodePods, placed_key
from extender.index.allocations import Allocation
from extender.index.cluster import Index
from extender.index.node_load import expected_use
from extender.model.pod import Pod
from extender.telemetry.readings import Floats

PodUse = Sequence[Mapping[str, float]]
"""For each resource, by `node/namespace/name`, or without the node if the source gives none."""


class BatchSplit(NamedTuple):
    """The batch pods' use, by how well it is known. Each field has a pair for each row."""

    measured: Floats
    overuse: Floats
    """The part of `measured` that is beyond the pods' expected use."""
    unmeasured: Floats
    """The expected use of the running pods that have no series."""
    doubtful: Floats
    """The last use of pods that have gone, while the reading may or may not still include it."""
    just_gone: Floats
    """The part of `doubtful` whose pods may still have been there when the node was sampled."""
    highest_share: Floats
    """The most that any one pod uses of its expected use."""


class _Gone(NamedTuple):
    """A batch pod that has left its node, with its last use."""

    pod: Pod
    use: Floats
    noticed_at: float


class BatchUsage:
    """The use of each batch pod, present or lately gone."""

    def __init__(self, index: Index, node_pods: NodePods, average_seconds: float) -> None:
        self._index, self._node_pods = index, node_pods
        self._lags = np.array([average_seconds, 0])
        """How long a pod shows after it has gone. CPU is an average, and memory is not."""
        self._use: PodUse = ({}, {})
        self._present: dict[str, Allocation] = {}
        self._gone: dict[str, _Gone] = {}

    def use_of(self, pod: Pod) -> Floats:
        """Return what a pod used at the last whole poll, or else what it asked for."""
        measured = [each.get(placed_key(pod), each.get(pod.key, np.nan)) for each in self._use]
        expected = 0 if pod.starting else expected_use(pod.shape)
        return np.where(np.isfinite(measured), measured, expected)

    def split(self, use: PodUse, sampled_at: Floats, now: float) -> BatchSplit:
        """Take in a poll of the pods, and sum it by node.

        `sampled_at` has the times of the nodes' own readings, or NaN.
        """
        present = dict(self._node_pods.batch_pods)
        for key in self._present.keys() - present.keys():
            self._gone[key] = _Gone(pod := self._present[key].pod, self.use_of(pod), now)
        self._present, self._use = present, use
        split = BatchSplit(*np.zeros((len(BatchSplit._fields), *sampled_at.shape)))
        self._add_present(split)
        self._add_gone(split, sampled_at)
        return split

    def _add_present(self, split: BatchSplit) -> None:
        allocations = list(self._present.values())
        rows = self._index.node_names.rows_of([each.node for each in allocations])
        sizes = np.array([expected_use(each.pod.shape) for each in allocations]).reshape(-1, 2)
        running = np.array([not each.pod.starting for each in allocations], np.bool_)
        for at, by_key in enumerate(self._use):
            used = np.fromiter(
                map(by_key.get, self._present, repeat(np.nan)), float, len(allocations)
            )
            lacking = np.flatnonzero(np.isnan(used))
            used[lacking] = [
                by_key.get(allocations[each].pod.key, np.nan) for each in lacking.tolist()
            ]
            known, size = np.isfinite(used), sizes[:, at]
            np.add.at(split.measured[:, at], rows[known], used[known])
            np.add.at(split.overuse[:, at], rows[known], (used - size)[known].clip(0))
            np.maximum.at(split.highest_share[:, at], rows[known], (used / size)[known])
            np.add.at(split.unmeasured[:, at], rows[~known], (size * running)[~known])

    def _add_gone(self, split: BatchSplit, sampled_at: Floats) -> None:
        """Add the pods that have gone, and forget those that no reading can show any more.

        A pod's CPU series fades as the node's does, and is used. Its memory series only keeps its
        last value.
        """
        rows = self._index.node_names.rows_of([each.pod.node for each in self._gone.values()])
        for (key, gone), row in zip(list(self._gone.items()), rows.tolist(), strict=True):
            shows = sampled_at[row] <= gone.noticed_at + self._lags
            if row < 0 or key in self._present or not shows.any():
                del self._gone[key]
                continue
            fading = self._use[0].get(key, np.nan)
            if np.isfinite(fading):
                split.measured[row, 0] += fading
                shows[0] = False
            split.doubtful[row] += gone.use * shows
            split.just_gone[row] += gone.use * (shows & (sampled_at[row] <= gone.noticed_at))
