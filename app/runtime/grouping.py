"""Feed pods to the engine with their gangs, and again when an object that decides one changes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from app.dialects.core.conditions import read_scheduler_message
from app.dialects.core.pods import PodReader
from app.dialects.decoding.objects import PodObject
from app.dialects.workloads.catalog import GroupKind, ObjectRef
from app.dialects.workloads.pod_facts import PodFacts, pod_facts
from app.dialects.workloads.templates import IN_TEMPLATE
from extender.engine import events
from extender.model.pod import Pod
from extender.state.state import SchedulerState


class _Tracked(NamedTuple):
    pod: Pod
    """Without its gang."""
    facts: PodFacts
    refs: list[ObjectRef]


@dataclass(slots=True)
class Dependents:
    since: float
    uids: set[str] = field(default_factory=set)


class Grouping:
    def __init__(self, reader: PodReader, state: SchedulerState, now: Callable[[], float]) -> None:
        self.dependents: dict[ObjectRef, Dependents] = {}
        self._reader, self._grouper = reader, reader.grouper
        self._engine, self._now = state, now
        self._tracked: dict[str, _Tracked] = {}

    def put(self, source: PodObject, error: str) -> None:
        events.put_pod(self._engine, self.read(source, error), self._now())
        self.update_message(source)

    def read(self, source: PodObject, error: str) -> Pod:
        pod = self._reader.read_alone(source, error)
        return self._group(pod, pod_facts(source, pod))

    def update_message(self, source: PodObject) -> None:
        """This is kept apart from the pod, or each change of its counts would stir the engine."""
        if pending := self._engine.store.pending.get(source.metadata.uid):
            pending.scheduler_message = read_scheduler_message(source)

    def workloads(self, namespace: str, name: str) -> Iterator[tuple[GroupKind, set[str]]]:
        """Give each object of this name that has pods, with their UIDs."""
        for kind in sorted(self._grouper.kinds):
            if found := self.dependents.get(ObjectRef(kind, namespace, name)):
                yield kind, found.uids

    def owners_mistakes(self, uid: str) -> Iterator[str]:
        """Give the likely mistakes of the workloads that a pod belongs to."""
        tracked, objects = self._tracked.get(uid), self._grouper.catalog.objects
        for ref in dict.fromkeys(tracked.refs) if tracked else ():
            if workload := objects[ref.kind].get(ref):
                own = (each for each in workload.mistakes if not each.startswith(IN_TEMPLATE))
                yield from (f"{workload}: {each}" for each in own)

    def forget(self, uid: str) -> None:
        self._depend(uid, None)

    def keep_only(self, uids: set[str]) -> None:
        for uid in self._tracked.keys() - uids:
            self.forget(uid)

    def refs_of(self, kind: GroupKind) -> list[ObjectRef]:
        return [ref for ref in self.dependents if ref.kind == kind]

    def regroup(self, refs: Iterable[ObjectRef]) -> None:
        """Nothing awaits here, so no decision sees a gang half changed."""
        known = (self.dependents[ref] for ref in refs if ref in self.dependents)
        for uid in sorted({uid for dependents in known for uid in dependents.uids}):
            pod, clues, _ = self._tracked[uid]
            events.put_pod(self._engine, self._group(pod, clues), self._now())

    def _group(self, pod: Pod, clues: PodFacts | None) -> Pod:
        grouped, refs = self._grouper.group(pod, clues) if clues else (pod, [])
        self._depend(pod.uid, _Tracked(pod, clues, refs) if clues and refs else None)
        return grouped

    def _depend(self, uid: str, tracked: _Tracked | None) -> None:
        old = self._tracked.pop(uid, None)
        if tracked:
            self._tracked[uid] = tracked
            for ref in tracked.refs:
                if ref not in self.dependents:
                    self.dependents[ref] = Dependents(self._now())
                self.dependents[ref].uids.add(uid)
        for ref in set(old.refs).difference(tracked.refs if tracked else ()) if old else ():
            self.dependents[ref].uids.remove(uid)
            if not self.dependents[ref].uids:
                del self.dependents[ref]
                self._grouper.catalog.given_up.discard(ref)
