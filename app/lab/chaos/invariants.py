"""What must hold of a cluster, worked out from its API objects with none of Berth's code."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from typing import NamedTuple

from app.lab.chaos.objects import GPU, ONE_GPU, Objects, Pod, line_of, nodes_by_name, queues_by_name
from app.lab.chaos.placements import placements

OVERBOOKED, OVER_LIMIT = "card overbooked", "limit exceeded"
PARTIAL, IDLE_HOLDER = "gang left partial", "orphaned holder"
IDLE_GATE, UNPLACED = "orphaned gate", "fits but is not placed"
MISPLACED, FUTILE = "constraint broken", "futile eviction"
RULES = (OVERBOOKED, OVER_LIMIT, MISPLACED, FUTILE, PARTIAL, IDLE_HOLDER, IDLE_GATE, UNPLACED)


class Violation(NamedTuple):
    rule: str
    subject: str


class ClusterState:
    """The cluster at one instant.

    It assumes what the fault run submits: one kind of GPU, and gangs of identical pods.
    """

    def __init__(self, nodes: Objects, queues: Objects, pods: Objects) -> None:
        self._nodes, self._queues = nodes_by_name(nodes), queues_by_name(queues)
        self._count([Pod(each) for each in pods])

    def _count(self, pods: list[Pod]) -> None:
        self._all = pods
        self._bound = [pod for pod in self._all if pod.node and not pod.ended]
        self._waiting = [pod for pod in self._all if not (pod.node or pod.ended or pod.leaving)]
        self._taken, self._shared = Counter[str](), Counter[tuple[str, str]]()
        for pod in self._bound:
            self._taken[pod.node] += pod.whole
            if pod.share:
                self._shared[pod.node, pod.gpu] += pod.share

    def never(self) -> Iterator[Violation]:
        """Yield the violations that may not happen even for an instant."""
        yield from self._overbooked()
        yield from self._misplaced()
        for queue, room in self._room_beside(self._bound).items():
            if room < 0:
                yield Violation(OVER_LIMIT, f"{queue} is {-room / ONE_GPU} GPUs over")

    def _overbooked(self) -> Iterator[Violation]:
        for node, (gpus, _) in self._nodes.items():
            if self._taken[node] > gpus:
                yield Violation(OVERBOOKED, f"{node} has {gpus} GPUs and gave {self._taken[node]}")
        for (node, gpu), total in self._shared.items():
            if total > ONE_GPU or gpu is None:
                yield Violation(OVERBOOKED, f"card {gpu} of {node} has shares of {total / ONE_GPU}")
        for pod in self._all:
            if pod.was_refused:
                yield Violation(OVERBOOKED, f"kubelet refused {pod.name}: {pod.was_refused}")
        for pod in self._bound:
            if not pod.is_holder_pod and any((pod.node, gpu) in self._shared for gpu in pod.given):
                yield Violation(OVERBOOKED, f"{pod.name} was given a card that is shared")

    def _misplaced(self) -> Iterator[Violation]:
        for pod in (each for each in self._bound if each.has_constraints):
            if (node := self._nodes.get(pod.node)) and pod.volume_zone not in ("", node.zone):
                yield Violation(MISPLACED, f"{pod.name} is outside the zone of its volume")
            for other in self._bound:
                if other.node == pod.node and other is not pod and pod.avoids(other):
                    yield Violation(MISPLACED, f"{pod.name} shares {pod.node} with {other.name}")

    def not_for_long(self) -> Iterator[Violation]:
        """Yield the violations that Berth has to put right in time."""
        running = Counter(pod.job for pod in self._bound if not pod.leaving)
        for job, member in {pod.job: pod for pod in self._bound}.items():
            if 0 < running[job] < member.minimum:
                yield from self._kept_out_by(job) if member.is_bare else [Violation(PARTIAL, job)]
        needed = {pod.holder_pod.rpartition("/")[2] for pod in self._bound}
        for pod in self._all:
            if pod.is_holder_pod and pod.name not in needed:
                yield Violation(IDLE_HOLDER, pod.name)
        yield from self._kept_waiting()

    def _kept_out_by(self, job: str) -> list[Violation]:
        """Return the jobs that would start in a partial gang's room.

        If there are none, a partial gang of bare pods may stay.
        """
        without = copy(self)
        without._count([pod for pod in self._all if pod.job != job])
        return [each for each in without._kept_waiting() if each.rule == UNPLACED]

    def _kept_waiting(self) -> Iterator[Violation]:
        running = Counter(pod.job for pod in self._bound if not pod.leaving)
        jobs = defaultdict[str, list[Pod]](list)
        for pod in self._waiting:
            jobs[pod.job].append(pod)
        room = self._room_beside(self._bound)
        needs = {job: (own[0], max(own[0].minimum - running[job], 1)) for job, own in jobs.items()}
        needs = {
            job: (first, count)
            for job, (first, count) in needs.items()
            if count <= len(jobs[job]) and self._allows(room, first, count)
        }
        # No borrower may take room while a job within its quota lacks some.
        is_reserved = any(
            self._is_within_quota(*need) and not self._fits(*need) for need in needs.values()
        )
        for job, (first, count) in needs.items():
            others = [pod for pod in self._waiting if not pod.gated and pod.job != job]
            if self._fits(first, count) and (
                not is_reserved or self._is_within_quota(first, count)
            ):
                yield Violation(UNPLACED, job)
            elif sum(not pod.gated for pod in jobs[job]) < count and self._allows(
                self._room_beside([*self._bound, *others]), first, count
            ):
                yield Violation(IDLE_GATE, job)

    def _is_within_quota(self, pod: Pod, count: int) -> bool:
        quota = int(self._queues.get(pod.queue, {}).get("quota", {}).get(GPU, 0)) * ONE_GPU
        used = sum(each.cost for each in self._bound if each.queue == pod.queue)
        return used + pod.cost * count <= quota

    def _room_beside(self, pods: Iterable[Pod]) -> dict[str, int]:
        room = {name: int(spec["limit"][GPU]) * ONE_GPU for name, spec in self._queues.items()}
        for pod in pods:
            for queue in line_of(pod.queue, self._queues):
                room[queue] -= pod.cost
        return room

    def _allows(self, room: Mapping[str, int], pod: Pod, count: int) -> bool:
        return all(room[queue] >= pod.cost * count for queue in line_of(pod.queue, self._queues))

    def _fits(self, pod: Pod, count: int) -> bool:
        places = {name: self._places_on(name, pod) for name in self._nodes}
        return any(placements(pod, count, self._nodes, places, self._bound))

    def _places_on(self, node: str, pod: Pod) -> int:
        free = self._nodes[node].gpus - self._taken[node]
        if pod.whole:
            return free // pod.whole
        rests = [ONE_GPU - used for (there, _), used in self._shared.items() if there == node]
        return sum(rest // pod.share for rest in rests + [ONE_GPU] * free)
