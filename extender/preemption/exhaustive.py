"""The search that tries every way to make room for a job within its quota or fair share.

`find.py` runs it once the greedy searches have failed. It takes the pods one at a time, largest
first, and tries each on every node with every set of victims there that lets it fit. A moved pod's
replacement joins the pods to place. When one has no way left, the search goes back to the last.

That misses nothing, as `VictimPolicy` allows any part of a set of victims that it allows whole, in
any order. But the number of ways is exponential, so the search stops at a bound on its effort.
"""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.network_domains import NO_DOMAIN
from extender.model.gang import TopologyRequest
from extender.model.pod import Pod
from extender.placement.gang.pod_sets import shape_size
from extender.placement.key import PlacementKey, topology_requests_of
from extender.preemption.candidates import candidates_under_limit
from extender.preemption.preemptor import Preemptor
from extender.preemption.reach import Reach
from extender.preemption.scenario import PreemptionReason
from extender.preemption.search import VictimSearch
from extender.preemption.victim_sets import VictimSets
from extender.queues.limits import first_exceeded_limit

_Ints = NDArray[np.int64]
_Rows = NDArray[np.int32]


class _Task(NamedTuple):
    """A pod to place: a member of the preemptor, or the replacement of a moved pod."""

    pod: Pod
    key: PlacementKey
    job: Preemptor
    alike: int
    """How many of the next tasks are interchangeable with this one."""


class ExhaustiveSearch(VictimSearch):
    """A victim search that goes back on its choices."""

    def _fit(self, preemptor: Preemptor, domain: _Rows | None, *, may_move: bool) -> bool:
        if any(key.claim_refusal or self._queues.rejection(pod) for pod, key in preemptor.members):
            return False
        self._reach = Reach(self._planner, self._policy, self._candidates())
        if self._reach.shortfall(preemptor):
            return False
        self._tasks = _tasks_of(preemptor)
        steps = [self._ways_to_place(0, None)]
        while steps and not self.exhausted:
            if (places := next(steps[-1], None)) is None:
                steps.pop()
            elif len(steps) < len(self._tasks):
                is_alike = self._tasks[len(steps) - 1].alike
                steps.append(self._ways_to_place(len(steps), places if is_alike else None))
            elif self._complete(preemptor):
                return True
        return False

    def _ways_to_place(self, at: int, places: _Ints | None) -> Iterator[_Ints]:
        """Give a task a hold in each possible way, and pause while the scenario is so.

        `places` bounds, by row, the places left for tasks like this one, and is yielded without
        the one just taken. A node that led nowhere for this task is ruled out for those too.
        """
        task, scenario, names = self._tasks[at], self._scenario, self._index.node_names.names
        rows, at_first = self._reach.nodes_for(task.pod, task.key)
        places = (at_first if places is None else places).copy()
        rows = self._within_domains(task, rows[places[rows] > 0])
        self._effort.add(8 + len(rows) // 64)
        left, known = int(places[rows].sum()), len(self._tasks)
        has_room = self._planner.room(task.key, rows).places > 0
        for row in (*rows[has_room].tolist(), *rows[~has_room].tolist()):
            if left <= task.alike or self.exhausted:
                return
            start = scenario.checkpoint()
            victim_sets = VictimSets(self._planner, self._index, names[row], task.key, rows)
            places[row] -= 1
            kind, is_own = self._index.node_infos[names[row]].kind, at < len(self._policy.pods)
            charge = self._queues.usage.charge(task.pod.shape, kind) if is_own else {}
            for _ in victim_sets.each(self._policy, scenario, self._effort):
                held = scenario.checkpoint()
                scenario.trial.hold(task.pod, names[row])
                for disruption in scenario.added_since(start):
                    if disruption.cost.reason is PreemptionReason.MOVE:
                        self._tasks += _tasks_of(self._replacements_for(disruption, rows[:0]))
                self._policy.rules.held.update(charge)
                yield places
                self._policy.rules.held.subtract(charge)
                del self._tasks[known:]
                scenario.undo(held)
            left, places[row] = left - places[row] - 1, 0

    def _within_domains(self, task: _Task, rows: _Rows) -> _Rows:
        """Keep the nodes in the domains that a pod must share with those placed before it."""
        for request in topology_requests_of(task.pod, task.key):
            if request.required:
                level = self._planner.domains_at(request, request.required)
                chosen = next((level[row] for row in self._rows_in(task.job, request)), None)
                rows = rows[level[rows] != NO_DOMAIN if chosen is None else level[rows] == chosen]
        return rows

    def _rows_in(self, job: Preemptor, request: TopologyRequest) -> Iterator[int]:
        """Yield the rows of a job's members in a scope, whether they run or have a hold."""
        holds = self._index.holds
        held = ((pod, key, holds[pod.uid].node) for pod, key in job.members if pod.uid in holds)
        running = ((pod, PlacementKey(pod.shape), node) for pod, node in job.peers.placed)
        for pod, key, node in chain(running, held):
            scopes = (each.scope for each in topology_requests_of(pod, key))
            if request.scope in scopes and node in self._index.nodes:
                yield self._index.node_infos[node].row

    def _complete(self, preemptor: Preemptor) -> bool:
        """With every pod placed, meet the queues' limits and check the rules between pods."""
        start, queues = self._scenario.checkpoint(), self._queues
        while exceeded := first_exceeded_limit(queues, preemptor.pods):
            self._hit_limit = True
            counted = candidates_under_limit(exceeded, self._policy.context, self._candidates())
            evictions = (self._policy.eviction_of(each, self._scenario) for each in counted)
            if self.exhausted or not (disruption := next(filter(None, evictions), None)):
                self._scenario.undo(start)
                return False
            self._scenario.add(disruption)
        related = (task.pod for task in self._tasks if task.pod.inter_pod)
        is_misplaced = self._planner.misplaced((pod, self._planner.key_of(pod)) for pod in related)
        if is_misplaced or self._policy.rules.is_self_defeating(self._scenario):
            self._scenario.undo(start)
            return False
        self._prefer_planners_choice(preemptor)
        return True

    def _prefer_planners_choice(self, preemptor: Preemptor) -> None:
        """Let the planner place the preemptor in the room that was made, as it goes by scores."""
        trial = self._scenario.trial
        start = trial.checkpoint()
        for pod in preemptor.pods:
            trial.remove(pod.uid)
        shortfall = self._planner.place(preemptor.members, preemptor.peers, trial)
        if shortfall or self._policy.rules.is_self_defeating(self._scenario):
            trial.undo(start)


def _tasks_of(job: Preemptor) -> list[_Task]:
    """Return a job's pods, largest first. Those whose affinity may rest on others come last."""
    alike: dict[tuple[PlacementKey, tuple[TopologyRequest, ...]], list[Pod]] = {}
    for pod, key in job.members:
        alike.setdefault((key, topology_requests_of(pod, key)), []).append(pod)
    order = sorted(alike, key=lambda each: (not each[0].awaits_peers, shape_size(each[0].shape)))
    return [
        _Task(pod, each[0], job, len(alike[each]) - number)
        for each in reversed(order)
        for number, pod in enumerate(alike[each], start=1)
    ]
