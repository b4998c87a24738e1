"""The most that reclaim and moves could free, from sums over all candidates at once.

The exhaustive search skips what is out of reach, and `explain` says how far short a job falls. The
bounds know nothing of safeguards, so they may be too high, but never too low.
"""

from collections import Counter
from functools import cache

import numpy as np
from numpy.typing import NDArray

from extender.kernels.fit import MAX_COPIES
from extender.kernels.queue_usage import (
    BASIC_RESOURCES,
    DETACHED,
    ENTITLED,
    GPUS,
    QUOTA,
    RETAINED,
    UNRECLAIMABLE,
)
from extender.model.pod import Pod
from extender.model.resources import GPU
from extender.placement.key import PlacementKey
from extender.placement.planner import Planner
from extender.preemption.candidates import Candidates
from extender.preemption.policy import VictimPolicy
from extender.preemption.preemptor import Preemptor
from extender.preemption.running_pods import GANG, LEAVING, NON_PREEMPTIBLE, QUEUE, ROW, TRAITS
from extender.preemption.scenario import PreemptionReason
from extender.queues.limits import format_quantity
from extender.queues.orphans import GRACE_SECONDS

_Ints = NDArray[np.int64]
_Rows = NDArray[np.int32]


class Reach:
    """The free room and the candidates, as they are when a search begins."""

    def __init__(self, planner: Planner, policy: VictimPolicy, candidates: Candidates) -> None:
        self._rules, context = policy.rules, policy.context
        self._planner, self._running_pods = planner, context.running_pods
        self._queues, self._candidates = context.fair_share.queues, candidates
        self._facts = facts = context.running_pods.facts.take(candidates.slots, 0)
        self._free = self._queues.index.table.free_signed[:, :BASIC_RESOURCES].copy()
        self._at_most = self._free + self._sum_by_row(facts)
        has_quota = self._queues.usage.matrix[QUOTA, GPUS].take(facts[:, QUEUE]) > 0
        is_limited = has_quota & (facts[:, TRAITS] & LEAVING == 0)
        is_limited |= candidates.have_reason(PreemptionReason.MOVE)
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
            places = self.nodes_for(preemptor.example(key), key)[1].sum()
            if places < (wanted := preemptor.count(key)):
                pods = f"at most {places} of {wanted} pods" if wanted > 1 else "it on no node"
                return f"reclaim and moves could make room for {pods}"
        rows = self._queues.index.node_names.all_rows
        taken = self._facts[~self._candidates.have_reason(PreemptionReason.MOVE), GPUS].sum()
        milli = int(self._free[rows, GPUS].clip(0).sum() + taken)
        need = sum(self._queues.usage.min_charge(pod).get(GPUS, 0) for pod in preemptor.pods)
        if milli >= need:
            milli -= self._kept_by_queues()
        if milli < need:
            some, all_ = format_quantity(GPU, milli), format_quantity(GPU, need)
            return f"at most {some} of the {all_} GPUs that it needs are free or can be reclaimed"
        return ""

    def protectors(self, preemptor: Preemptor) -> list[str]:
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
            elif tree.by_name[names[row]] is not self._rules.queue:
                quota = usage.matrix.item(QUOTA, GPUS, row)
                milli[f"the quota of Queue {names[row]}"] += min(amount, quota)
        return [words for words, amount in milli.most_common() if amount]

    def _kept_by_queues(self) -> int:
        """Return the candidates' GPUs that their queues are sure to keep, in thousandths.

        A queue gives only while it has too much, so it loses less than its excess and one victim.
        """
        usage, tree, rules = self._queues.usage, self._queues.tree, self._rules
        facts = self._facts[self._candidates.have_reason(PreemptionReason.RECLAIM)]
        if tree.models or not (rules.milli and len(facts)):
            return 0
        sides = np.full(len(usage.parents), DETACHED)
        rows = set(facts[:, QUEUE].tolist())
        for queue_node in (tree.by_name[name] for name in tree.ready):
            if queue_node.row in rows and (path := rules.paths_to(queue_node).victim):
                sides[queue_node.row] = path[-1].row
        figures = usage.matrix[:, GPUS]
        excess = figures[RETAINED] - figures[QUOTA if rules.is_within_a_quota() else ENTITLED]
        side_of, kept = sides[facts[:, QUEUE]], 0
        for side in set(side_of.tolist()) - {DETACHED}:
            gangs, sizes = facts[side_of == side][:, [GANG, GPUS]].T
            totals = np.bincount(np.unique(gangs, return_inverse=True)[1], sizes * (gangs != 0))
            most = max(int(excess[side] + max(totals.max(), sizes.max())) - 1, 0)
            step = max(int(np.gcd.reduce(sizes)), 1)
            kept += max(int(sizes.sum()) - most // step * step, 0)
        return kept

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
