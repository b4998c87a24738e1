"""The most that reclaim and moves could free, from sums over all candidates at once.

The exhaustive search skips what is out of reach, and `explain` says how far short a job falls. The
bounds know nothing of safeguards, nor of how much each queue must give, so they are never too low.
"""

from collections import Counter
from functools import cache

import numpy as np
from numpy.typing import NDArray

from extender.kernels.fit import MAX_COPIES
from extender.kernels.queue_usage import BASIC_RESOURCES, GPUS, QUOTA, UNRECLAIMABLE
from extender.model.pod import Pod
from extender.model.resources import GPU
from extender.placement.key import PlacementKey
from extender.placement.planner import Planner
from extender.preemption.candidates import Candidates
from extender.preemption.policy import PreemptionContext
from extender.preemption.preemptor import Preemptor
from extender.preemption.running_pods import LEAVING, NON_PREEMPTIBLE, QUEUE, ROW, TRAITS
from extender.queues.limits import format_quantity
from extender.queues.orphans import GRACE_SECONDS
from extender.queues.tree import QueueNode

_Ints = NDArray[np.int64]
_Rows = NDArray[np.int32]


class Reach:
    """The free room and the candidates, as they are when a search begins."""

    def __init__(
        self, planner: Planner, context: PreemptionContext, candidates: Candidates
    ) -> None:
        self._planner, self._running_pods = planner, context.running_pods
        self._queues, self._candidates = context.fair_share.queues, candidates
        self._facts = facts = context.running_pods.facts.take(candidates.slots, 0)
        self._free = self._queues.index.table.free_signed[:, :BASIC_RESOURCES].copy()
        self._at_most = self._free + self._sum_by_row(facts)
        has_quota = self._queues.usage.matrix[QUOTA, GPUS].take(facts[:, QUEUE]) > 0
        is_limited = candidates.are_moves | (has_quota & (facts[:, TRAITS] & LEAVING == 0))
        self._unlimited = self._free + self._sum_by_row(facts[~is_limited])
        """With only those gone that need no other node, and whose queue must give all it has."""
        self._nodes = cache(self._find_nodes)

    def nodes_for(self, pod: Pod, key: PlacementKey) -> tuple[_Rows, _Ints]:
        """Return the nodes that could take a pod, and by row the most places that each could have.

        Those come first that take least from queues which must give only a part of what they have.
        """
        charge = self._queues.usage.min_charge(pod)
        return self._nodes(key, tuple(charge.get(each, 0) for each in range(BASIC_RESOURCES)))

    def shortfall(self, preemptor: Preemptor) -> str:
        """Say how the most that could be freed is too little, or return "" if it may be enough."""
        for key in preemptor.keys:
            places, wanted = (
                self.nodes_for(preemptor.example(key), key)[1].sum(),
                preemptor.count(key),
            )
            if places < wanted:
                pods = f"at most {places} of {wanted} pods" if wanted > 1 else "it on no node"
                return f"reclaim and moves could make room for {pods}"
        rows = self._queues.index.node_names.all_rows
        freed = self._free + self._sum_by_row(self._facts[~self._candidates.are_moves])
        milli = int(freed[rows, GPUS].clip(0).sum())
        need = sum(self._queues.usage.min_charge(pod).get(GPUS, 0) for pod in preemptor.pods)
        if milli < need:
            some, all_ = format_quantity(GPU, milli), format_quantity(GPU, need)
            return f"at most {some} of the {all_} GPUs that it needs are free or can be reclaimed"
        return ""

    def protectors(self, preemptor: Preemptor, own_queue: QueueNode | None) -> list[str]:
        """Name what keeps the pods on the preemptor's nodes from reclaim, by most GPUs first."""
        running_pods, usage, tree = self._running_pods, self._queues.usage, self._queues.tree
        rows = np.concatenate([self._planner.eligible_rows(key) for key in preemptor.keys])
        facts = running_pods.facts[running_pods.with_gpus() & ~running_pods.has_trait(LEAVING)]
        facts = facts[np.isin(facts[:, ROW], rows)]
        groups = facts[:, QUEUE] * 2 + (facts[:, TRAITS] & NON_PREEMPTIBLE != 0)
        names, milli = {row: name for name, row in usage.rows.items()}, Counter[str]()
        for group, amount in enumerate(np.bincount(groups, facts[:, GPUS]).tolist()):
            if not amount:
                continue
            row, is_non_preemptible = divmod(group, 2)
            if names[row] not in tree.ready:
                if stays := min(amount, usage.matrix.item(UNRECLAIMABLE, GPUS, row)):
                    milli["not being preemptible, with no Queue that is ready"] += stays
                elif names[row] not in self._queues.orphans.names:
                    milli[f"a wait of {GRACE_SECONDS} s for their Queue"] += amount
            elif is_non_preemptible:
                milli[f"not being preemptible in Queue {names[row]}"] += amount
            elif quota := usage.matrix[QUOTA, GPUS, row] * (
                tree.by_name[names[row]] is not own_queue
            ):
                milli[f"the quota of Queue {names[row]}"] += min(amount, quota)
        return [words for words, _ in milli.most_common()]

    def _find_nodes(self, key: PlacementKey, need: tuple[int, ...]) -> tuple[_Rows, _Ints]:
        rows, amounts = self._planner.eligible_rows(key), np.array(need)
        places, asked = np.zeros(len(self._free), np.int64), amounts > 0
        copies = self._at_most[rows][:, asked] // amounts[asked]
        places[rows] = copies.min(axis=1, initial=MAX_COPIES).clip(0)
        rows = rows[places[rows] > 0]
        scarce, lacking = (
            (need[GPUS] - each[rows, GPUS]).clip(0) for each in (self._unlimited, self._free)
        )
        return rows[np.lexsort((lacking, scarce))], places

    def _sum_by_row(self, facts: _Ints) -> _Ints:
        sums = np.zeros_like(self._free)
        np.add.at(sums, facts[:, ROW], facts[:, :BASIC_RESOURCES])
        return sums
