"""What must hold of a cluster, worked out from its API objects with none of Berth's code."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from typing import Any, NamedTuple

ONE_GPU = 1000
"""GPUs are counted in thousandths."""

OVERBOOKED, OVER_LIMIT = "card overbooked", "limit exceeded"
PARTIAL, IDLE_HOLDER = "gang left partial", "orphaned holder"
IDLE_GATE, UNPLACED = "orphaned gate", "fits but is not placed"
RULES = (OVERBOOKED, OVER_LIMIT, PARTIAL, IDLE_HOLDER, IDLE_GATE, UNPLACED)

_GPU = "nvidia.com/gpu"

_Objects = Iterable[dict[str, Any]]


class Violation(NamedTuple):
    rule: str
    subject: str


class _Pod:
    def __init__(self, source: dict[str, Any]) -> None:
        metadata, spec = source["metadata"], source["spec"]
        labels, notes = metadata.get("labels", {}), metadata.get("annotations", {})
        self.name, self.node = metadata["name"], spec.get("nodeName", "")
        self.queue, self.is_holder_pod = (
            labels.get("berth.dev/queue", ""),
            "berth.dev/holder" in labels,
        )
        self.job = notes.get("berth.dev/gang", self.name)
        self.minimum = int(notes.get("berth.dev/gang-size", 1))
        limits = (each["resources"].get("limits", {}) for each in spec["containers"])
        self.whole = sum(int(each.get(_GPU, 0)) for each in limits)
        self.share = round(float(notes.get("gpu-fraction", 0)) * ONE_GPU)
        self.cost = self.whole * ONE_GPU + self.share
        self.gpu, self.holder_pod = (
            notes.get("berth.dev/gpus"),
            notes.get("berth.dev/gpu-holders", ""),
        )
        self.given = set(filter(None, notes.get("lab.berth.dev/gpus", "").split(",")))
        self.is_bare = "ownerReferences" not in metadata
        self.gated, self.leaving = "schedulingGates" in spec, "deletionTimestamp" in metadata
        self.ended = source["status"]["phase"] in ("Succeeded", "Failed")
        self.was_refused = self.ended and source["status"].get("reason")


class ClusterState:
    """The cluster at one instant.

    It assumes what the fault run submits: one kind of GPU, and gangs of identical pods.
    """

    def __init__(self, nodes: _Objects, queues: _Objects, pods: _Objects) -> None:
        self._gpus = {n["metadata"]["name"]: int(n["status"]["allocatable"][_GPU]) for n in nodes}
        self._queues = {each["metadata"]["name"]: each["spec"] for each in queues}
        self._count([_Pod(each) for each in pods])

    def _count(self, pods: list[_Pod]) -> None:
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
        for queue, room in self._room_beside(self._bound).items():
            if room < 0:
                yield Violation(OVER_LIMIT, f"{queue} is {-room / ONE_GPU} GPUs over")

    def _overbooked(self) -> Iterator[Violation]:
        for node, gpus in self._gpus.items():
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
        jobs = defaultdict[str, list[_Pod]](list)
        for pod in self._waiting:
            jobs[pod.job].append(pod)
        room = self._room_beside(self._bound)
        for job, members in jobs.items():
            first, count = members[0], max(members[0].minimum - running[job], 1)
            if count > len(members) or not self._allows(room, first, count):
                continue
            others = [pod for pod in self._waiting if not pod.gated and pod.job != job]
            if self._places_for(first) >= count:
                yield Violation(UNPLACED, job)
            elif sum(not pod.gated for pod in members) < count and self._allows(
                self._room_beside([*self._bound, *others]), first, count
            ):
                yield Violation(IDLE_GATE, job)

    def _line_of(self, queue: str) -> Iterator[str]:
        while queue:
            yield queue
            queue = self._queues[queue].get("parent", "")

    def _room_beside(self, pods: Iterable[_Pod]) -> dict[str, int]:
        room = {name: int(spec["limit"][_GPU]) * ONE_GPU for name, spec in self._queues.items()}
        for pod in pods:
            for queue in self._line_of(pod.queue):
                room[queue] -= pod.cost
        return room

    def _allows(self, room: Mapping[str, int], pod: _Pod, count: int) -> bool:
        return all(room[queue] >= pod.cost * count for queue in self._line_of(pod.queue))

    def _places_for(self, pod: _Pod) -> int:
        free = [gpus - self._taken[node] for node, gpus in self._gpus.items()]
        if pod.whole:
            return sum(each // pod.whole for each in free)
        rests = [ONE_GPU - used for (node, _), used in self._shared.items() if node in self._gpus]
        return sum(rest // pod.share for rest in rests + [ONE_GPU] * sum(free))
