"""The most that reclaim and moves could free, from sums over all candidates at once.

The exhaustive search skips what is out of reach, and `explain` says how far short a job falls. The
bounds know nothing of safeguards, so they may be too high, but never too low.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from extender.index.allocations import Allocation
from extender.kernels.fit import MAX_COPIES
from extender.kernels.queue_usage import (
    BASIC_RESOURCES,
    DETACHED,
    ENTITLED,
    GPUS,
    QUOTA,
    RETAINED,
)
from extender.model.pod import Pod
from extender.model.resources import GPU
from extender.placement.key import PlacementKey
from extender.placement.planner import Planner
from extender.preemption.candidates import Candidates
from extender.preemption.policy import VictimPolicy
from extender.preemption.preemptor import Preemptor
from extender.preemption.running_pods import GANG, LEAVING, QUEUE, ROW, TRAITS
from extender.preemption.scenario import PreemptionReason
from extender.queues.limits import format_quantity

_NODES_NAMED = 32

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
        return self._nodes(key, self._need_of(pod))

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

    def stayers(self, preemptor: Preemptor) -> list[Allocation] | None:
        """Return the pods that keep the preemptor off the nodes that come closest to having room.

        The result is empty if the nodes would do with all candidates gone, and None if they would
        not do even when empty.
        """
        table = self._queues.index.table
        may_go = np.zeros(len(self._running_pods.facts), np.bool_)
        may_go[self._candidates.slots] = True
        for key in preemptor.keys:
            pod = preemptor.example(key)
            places, need = self.nodes_for(pod, key)[1], np.array(self._need_of(pod))
            if (missing := preemptor.count(key) - int(places.sum())) <= 0:
                continue
            rows = self._planner.eligible_rows(key)
            when_empty = _copies(table.capacity[rows, :BASIC_RESOURCES], need)
            if when_empty.sum() < preemptor.count(key):
                return None
            rows = rows[when_empty > places[rows]]
            lacking = ((places[rows, None] + 1) * need - self._at_most[rows]).clip(0) * (need > 0)
            closest = np.argsort((lacking / need.clip(1)).sum(axis=1), kind="stable")
            return [
                each
                for at in closest[: min(missing, _NODES_NAMED)].tolist()
                for uid, each in table.node_infos[rows[at]].allocations.items()
                if not may_go[self._running_pods.slots_of([uid])].any()
                and np.dot(self._need_of(each.pod), lacking[at] > 0)
            ]
        return []

    def limited_queues(self) -> list[str]:
        """Name the candidates' queues that have a quota, and so must give only a part."""
        usage = self._queues.usage
        rows = set(
            self._facts[self._candidates.have_reason(PreemptionReason.RECLAIM), QUEUE].tolist()
        )
        return [
            name
            for name, row in usage.rows.items()
            if row in rows and usage.matrix[QUOTA, GPUS, row]
        ]

    def _need_of(self, pod: Pod) -> tuple[int, ...]:
        charge = self._queues.usage.min_charge(pod)
        return tuple(charge.get(each, 0) for each in range(BASIC_RESOURCES))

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
        rows, places = self._planner.eligible_rows(key), np.zeros(len(self._free), np.int64)
        places[rows] = _copies(self._at_most[rows], np.array(need))
        rows = rows[places[rows] > 0]
        scarce, lacking = (
            (need[GPUS] - each[rows, GPUS]).clip(0) for each in (self._unlimited, self._free)
        )
        return rows[np.lexsort((lacking, scarce))], places

    def _sum_by_row(self, facts: _Ints) -> _Ints:
        sums = np.zeros_like(self._free)
        np.add.at(sums, facts[:, ROW], facts[:, :BASIC_RESOURCES])
        return sums


def _copies(amounts: _Ints, need: _Ints) -> _Ints:
    """Return how many times each row of amounts covers a need."""
    copies: _Ints = (amounts[:, need > 0] // need[need > 0]).min(axis=1, initial=MAX_COPIES).clip(0)
    return copies
