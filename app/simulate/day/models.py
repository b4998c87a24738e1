"""Models of other schedulers, from their documents and defaults. None runs their code."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from app.simulate.day.cluster import SimulatedCluster
from app.simulate.day.machines import OWN, Ints
from app.simulate.day.preemption import proposals
from app.simulate.day.rules import awaits_other_pods
from app.simulate.default_scores import default_scores
from extender.model.pod import Pod
from extender.model.resources import CPU, GPU, MEMORY, MILLI, amounts
from extender.model.volumes import PersistentVolume

Rows = NDArray[np.intp]


def without_shares(pod: Pod) -> Pod:
    """Turn a request for part of a GPU into one for all of it."""
    if (share := pod.shape.share) is None:
        return pod
    requests = amounts(dict(pod.shape.requests) | {GPU: share.gpu_count})
    shape = replace(pod.shape, requests=requests, gpus_per_container=(share.gpu_count,), share=None)
    return replace(pod, shape=shape)


class DefaultSchedulerModel:
    """kube-scheduler's default profile: one pod at a time, by priority and age, with preemption."""

    def __init__(self, cluster: SimulatedCluster) -> None:
        self.cluster, self.machines = cluster, cluster.machines
        self.pending: dict[str, Pod] = {}
        self.changed = False
        self._rng = cluster.script.rng("ties")
        self._nominated: dict[str, tuple[int, set[str]]] = {}
        """The row and the victims of each pod that has preempted."""
        self._awaits_other_pods = False
        """A pod was refused that another's arrival may let in."""

    def put(self, pod: Pod) -> None:
        if pod.node:
            self.pending.pop(pod.uid, None)
            self._nominated.pop(pod.uid, None)
            self.changed |= self._awaits_other_pods
        else:
            self.pending[pod.uid], self.changed = pod, True

    def remove(self, pod: Pod) -> None:
        self.pending.pop(pod.uid, None)
        self._nominated.pop(pod.uid, None)
        self.changed = True

    def put_volume(self, volume: PersistentVolume) -> None:
        """Do nothing, as the cluster's rules have it."""

    def measure(self) -> None:
        """Do nothing, as this scheduler goes by requests alone."""

    def act(self) -> None:
        while self.changed:
            self.changed, self._awaits_other_pods, hopeless = False, False, set()
            for pods in self.turns():
                first, rule_keys = pods[0], tuple(map(self.cluster.rules.key_of, pods))
                fit_key = (first.shape.requests, first.shape.constraints, first.priority, rule_keys)
                if fit_key in hopeless and first.uid not in self._nominated:
                    continue
                if not (self.place(pods) or (len(pods) == 1 and self.preempt(first))):
                    hopeless.add(fit_key)
                    self._awaits_other_pods |= any(map(awaits_other_pods, pods))

    def turns(self) -> Iterable[Sequence[Pod]]:
        return [[pod] for pod in self.in_order()]

    def in_order(self) -> list[Pod]:
        return sorted(self.pending.values(), key=lambda pod: (-pod.stated_priority, pod.uid))

    def gangs(self) -> list[list[Pod]]:
        gangs = defaultdict(list)
        for pod in self.in_order():
            gangs[self.cluster.run_of[pod.uid]].append(pod)
        return list(gangs.values())

    def place(self, pods: Sequence[Pod]) -> bool:
        """Bind all of these pods or none, and say which."""
        free, placed = self._free_for(pods[0]), list[Pod]()
        for pod in pods:
            fitting = self.filter(pod, self._passing(pod, self.machines.fitting(pod, free), placed))
            if not len(fitting):
                return False
            scores = self.score(pod, fitting, free)
            row = int(self._rng.choice(fitting[scores == scores.max()]))
            placed.append(replace(pod, node=self.machines.nodes[row].name))
            free[row] -= self.machines.vector(pod.shape.requests)
        for pod in placed:
            self.cluster.bind(pod)
        return True

    def filter(self, pod: Pod, rows: Rows) -> Rows:
        return rows

    def score(self, pod: Pod, rows: Rows, free: Ints) -> Ints:
        capacity, need = self.machines.capacity[rows], self.machines.vector(pod.shape.requests)
        return default_scores(capacity[:, OWN], (capacity - free[rows] + need)[:, OWN])

    def preempt(self, pod: Pod) -> bool:
        """Say whether it waits for victims."""
        _, awaited = self._nominated.get(pod.uid, (0, set[str]()))
        if not self.cluster.pods.keys().isdisjoint(awaited):
            return True
        self._nominated.pop(pod.uid, None)
        found = proposals(self.cluster, pod, self._free_for(pod), self._nominees_before(pod))
        for row in self.filter(pod, np.array(list(found), np.intp))[:1].tolist():
            self._nominated[pod.uid] = (row, {each.uid for each in found[row]})
            for victim in found[row]:
                self.cluster.evict(victim.uid)
        return pod.uid in self._nominated

    def _passing(self, pod: Pod, rows: Rows, placed: Sequence[Pod]) -> Rows:
        """Keep the rows that pass the cluster's rules both with the nominated pods and without."""
        rules, own = self.cluster.rules, {each.uid for each in placed}
        if len(rows):
            rows = rows.compress(rules.passing(pod, placed)[rows])
        if len(rows) and (others := [p for p in self._nominees_before(pod) if p.uid not in own]):
            rows = rows.compress(rules.passing(pod, [*placed, *others])[rows])
        return rows

    def _free_for(self, pod: Pod) -> Ints:
        free = self.machines.free.copy()
        for each in self._nominees_before(pod):
            free[self.machines.rows[each.node]] -= self.machines.vector(each.shape.requests)
        return free

    def _nominees_before(self, pod: Pod) -> list[Pod]:
        """Return the other nominated pods of no lower priority, each on its node."""
        return [
            replace(self.pending[uid], node=self.machines.nodes[row].name)
            for uid, (row, _) in self._nominated.items()
            if uid != pod.uid and self.pending[uid].stated_priority >= pod.stated_priority
        ]


class KubeBatchModel(DefaultSchedulerModel):
    """kube-batch: gangs, with the next turn to the queue whose dominant share is lowest.

    It evicts nothing.
    """

    def turns(self) -> Iterable[Sequence[Pod]]:
        lines: dict[str, deque[list[Pod]]] = defaultdict(deque)
        for pods in self.gangs():
            lines[pods[0].traits.queue].append(pods)
        used = dict.fromkeys(lines, np.zeros(len(self.machines.columns), np.int64))
        for run in self.cluster.present:
            if run.job.queue in used:
                used[run.job.queue] = used[run.job.queue] + self._sum(run.placed.values())
        shares = {queue: self._share(queue, used[queue]) for queue in lines}
        while shares:
            queue = min(shares, key=shares.__getitem__)
            yield (pods := lines[queue].popleft())
            if pods[0].uid not in self.pending:
                used[queue] = used[queue] + self._sum(pods)
                shares[queue] = self._share(queue, used[queue])
            if not lines[queue]:
                del shares[queue]

    def preempt(self, pod: Pod) -> bool:
        return False

    def _sum(self, pods: Iterable[Pod]) -> Ints | int:
        return sum(self.machines.vector(pod.shape.requests) for pod in pods)

    def _share(self, name: str, used: Ints) -> float:
        columns = [self.machines.columns.index(each) for each in (CPU, MEMORY, GPU)]
        queue = self.cluster.script.queues.get(name)
        dominant = (used / self.machines.capacity.sum(axis=0).clip(1))[columns].max()
        return float(dominant) / max(queue.weight if queue else MILLI, 1)


class TunedKubeBatchModel(KubeBatchModel):
    """kube-batch as an operator might tune it: GPUs are packed, and pods prefer their data."""

    def score(self, pod: Pod, rows: Rows, free: Ints) -> Ints:
        gpus = self.machines.columns.index(GPU)
        scores = -free[rows, gpus] if pod.shape.gpus else super().score(pod, rows, free)
        if not pod.shape.data:
            return scores
        local = [self.cluster.has_data_of(pod, row) for row in rows.tolist()]
        return scores + np.multiply(local, np.ptp(scores) + 1, dtype=np.int64)
