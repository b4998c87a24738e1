"""Feed pods to the engine with their gangs, and again when an object that decides one changes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from app.dialects.gangs.catalog import Kind, Ref
from app.dialects.gangs.clues import Clues, clues_of
from app.dialects.objects import PodObject
from app.runtime import Runtime
from extender.engine import events
from extender.model.pod import Pod


class _Tracked(NamedTuple):
    pod: Pod
    """Without its gang."""
    clues: Clues
    refs: list[Ref]


@dataclass(slots=True)
class Dependents:
    since: float
    uids: set[str] = field(default_factory=set)


class Grouping:
    def __init__(self, runtime: Runtime) -> None:
        self.dependents: dict[Ref, Dependents] = {}
        self._runtime = runtime
        self._grouper = runtime.reader.grouper
        self._tracked: dict[str, _Tracked] = {}

    def put(self, source: PodObject, fault: str) -> None:
        pod = self._runtime.reader.read_alone(source, fault)
        self._put(pod, clues_of(source, pod))

    def forget(self, uid: str) -> None:
        self._depend(uid, None)

    def keep_only(self, uids: set[str]) -> None:
        for uid in self._tracked.keys() - uids:
            self.forget(uid)

    def refs_of(self, kind: Kind) -> list[Ref]:
        return [ref for ref in self.dependents if ref.kind == kind]

    def regroup(self, refs: Iterable[Ref]) -> None:
        """Nothing awaits here, so no decision sees a gang half changed."""
        known = (self.dependents[ref] for ref in refs if ref in self.dependents)
        for uid in sorted({uid for dependents in known for uid in dependents.uids}):
            self._put(self._tracked[uid].pod, self._tracked[uid].clues)
        self._runtime.flush()

    def _put(self, pod: Pod, clues: Clues | None) -> None:
        grouped, refs = self._grouper.group(pod, clues) if clues else (pod, [])
        self._depend(pod.uid, _Tracked(pod, clues, refs) if clues and refs else None)
        events.put_pod(self._runtime.engine, grouped, self._runtime.now())

    def _depend(self, uid: str, tracked: _Tracked | None) -> None:
        old = self._tracked.pop(uid, None)
        if tracked:
            self._tracked[uid] = tracked
            for ref in tracked.refs:
                if ref not in self.dependents:
                    self.dependents[ref] = Dependents(self._runtime.now())
                self.dependents[ref].uids.add(uid)
        for ref in set(old.refs).difference(tracked.refs if tracked else ()) if old else ():
            self.dependents[ref].uids.remove(uid)
            if not self.dependents[ref].uids:
                del self.dependents[ref]
                self._grouper.catalog.given_up.discard(ref)
