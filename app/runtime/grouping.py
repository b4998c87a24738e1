"""Feeds pods to the scheduler with their gangs, and again when an owner or PodGroup changes.

A pod's gang, queue and priority may come from other objects, which the watches can show in any
order. `Grouping` remembers which objects each pod was read with, so that the watch of such a kind
can have those pods read again.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from app.dialects.core.conditions import read_scheduler_message
from app.dialects.core.pods import PodReader
from app.dialects.decoding.objects import PodObject
from app.dialects.workloads.catalog import QUEUE, GroupKind, ObjectRef
from app.dialects.workloads.pod_facts import PodFacts, pod_facts
from app.dialects.workloads.templates import IN_TEMPLATE
from extender.model.pod import Pod
from extender.scheduler import Scheduler


class _Tracked(NamedTuple):
    pod: Pod
    """As it was read, without its gang."""
    facts: PodFacts
    refs: list[ObjectRef]


@dataclass(slots=True)
class Dependents:
    """The pods that were read with one object, and since when there have been any."""

    since: float
    uids: set[str] = field(default_factory=set)


class Grouping:
    """The pods that depend on other objects, indexed by those objects."""

    def __init__(self, reader: PodReader, scheduler: Scheduler, now: Callable[[], float]) -> None:
        self.dependents: dict[ObjectRef, Dependents] = {}
        self._reader, self._grouper = reader, reader.grouper
        self._scheduler, self._now = scheduler, now
        self._tracked: dict[str, _Tracked] = {}
        self._grouper.catalog.queues = scheduler.queues.by_name

    def put(self, source: PodObject, error: str) -> None:
        self._scheduler.put_pod(self.read(source, error), self._now())
        self.update_message(source)

    def read(self, source: PodObject, error: str) -> Pod:
        """Read a pod with its gang, and remember which objects that took."""
        pod = self._reader.read_alone(source, error)
        return self._group(pod, pod_facts(source, pod))

    def update_message(self, source: PodObject) -> None:
        """Pass on what kube-scheduler last wrote about a pending pod."""
        if (uid := source.metadata.uid) in self._scheduler.pods.pending:
            self._scheduler.put_scheduler_message(uid, read_scheduler_message(source))

    def workloads(self, namespace: str, name: str) -> Iterator[tuple[GroupKind, set[str]]]:
        """Yield the kind of each object of this name that has pods, with their UIDs."""
        for kind in sorted(self._grouper.kinds):
            if found := self.dependents.get(ObjectRef(kind, namespace, name)):
                yield kind, found.uids

    def owners_mistakes(self, uid: str) -> Iterator[str]:
        """Yield the likely mistakes of the workloads that a pod belongs to."""
        tracked, objects = self._tracked.get(uid), self._grouper.catalog.objects
        for ref in dict.fromkeys(tracked.refs) if tracked else ():
            if workload := objects[ref.kind].get(ref):
                own = (each for each in workload.mistakes if not each.startswith(IN_TEMPLATE))
                yield from (f"{workload}: {each}" for each in own)

    def forget(self, uid: str) -> None:
        self._track(uid, None)

    def keep_only(self, uids: set[str]) -> None:
        for uid in self._tracked.keys() - uids:
            self.forget(uid)

    def refs_of(self, kind: GroupKind) -> list[ObjectRef]:
        return [ref for ref in self.dependents if ref.kind == kind]

    def regroup(self, refs: Iterable[ObjectRef]) -> None:
        """Read the pods of these objects again, all at once, so no gang is seen half changed."""
        known = (self.dependents[ref] for ref in refs if ref in self.dependents)
        for uid in sorted({uid for dependents in known for uid in dependents.uids}):
            pod, facts, _ = self._tracked[uid]
            self._scheduler.put_pod(self._group(pod, facts), self._now())

    def follow_queue(self, name: str) -> None:
        """Read the pods again that name a Queue in another scheduler's way, as it came or went."""
        self.regroup([ObjectRef(QUEUE, "", name)])

    def _group(self, pod: Pod, facts: PodFacts | None) -> Pod:
        grouped, refs = self._grouper.group(pod, facts) if facts else (pod, [])
        self._track(pod.uid, _Tracked(pod, facts, refs) if facts and refs else None)
        return grouped

    def _track(self, uid: str, tracked: _Tracked | None) -> None:
        old = self._tracked.pop(uid, None)
        if tracked:
            self._tracked[uid] = tracked
            for ref in tracked.refs:
                if ref not in self.dependents:
                    self.dependents[ref] = Dependents(self._now())
                self.dependents[ref].uids.add(uid)
        if old is None:
            return
        for ref in set(old.refs).difference(tracked.refs if tracked else ()):
            self.dependents[ref].uids.remove(uid)
            if not self.dependents[ref].uids:
                del self.dependents[ref]
                self._grouper.catalog.given_up.discard(ref)
