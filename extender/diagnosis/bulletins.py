"""The short form of each answer, as an Event on the pod."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from extender.diagnosis.diagnose import diagnose, placed_words
from extender.diagnosis.findings import BRIEF, Stand
from extender.diagnosis.line import is_ours
from extender.engine.actions import Report
from extender.engine.gangs import Pending
from extender.engine.journal import Deed
from extender.engine.state import Engine
from extender.model.pod import Pod, RefusedBy

WAITING, PLACED = "Waiting", "Placed"

_PATIENCE_SECONDS = 3
"""Most pods have started by then."""
_REVIEW_SECONDS, _MAX_REVIEW_SECONDS = 5, 60
_FIGURES_SECONDS = 60
"""An Event whose figures alone have changed is rewritten no sooner."""
_LIFE_SECONDS = 1800
"""The API server drops an Event after an hour."""
_WAITING_PER_ROUND, _PLACED_PER_ROUND = 100, 20
_FIGURE = re.compile(r"[0-9.]+")


@dataclass(slots=True)
class _Told:
    due_at: float
    since: float
    message: str = ""
    at: float = 0

    @property
    def turn(self) -> tuple[bool, float]:
        return (True, self.due_at) if self.message else (False, -self.since)


class Bulletins:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._told: dict[str, _Told] = {}
        self._placed = 0

    def round(self, clock: Callable[[], float]) -> Iterator[Report | None]:
        """Give an Event, or None, after each piece of work. The engine may change in between."""
        yield from islice(self._waiters(clock), _WAITING_PER_ROUND)
        yield from self._placements()

    def _waiters(self, clock: Callable[[], float]) -> Iterator[Report | None]:
        """New pods come first, as somebody is watching them. Alike ones share a diagnosis."""
        engine, told, now = self._engine, self._told, clock()
        waiting = [uid for uid, each in engine.roster.pending.items() if self._waits(each)]
        self._told = told = {
            uid: told.get(uid) or _Told(now + _PATIENCE_SECONDS, now) for uid in waiting
        }
        due = [uid for uid in waiting if told[uid].due_at <= now]
        messages: dict[object, str] = {}
        for uid in sorted(due, key=lambda uid: told[uid].turn):
            if (pending := engine.roster.pending.get(uid)) and engine.synced:
                kind, now = self._kind_of(pending), clock()
                fresh = kind not in messages
                if fresh:
                    messages[kind] = self._message(pending.pod, now)
                if (report := self._news(pending.pod, messages[kind], now)) or fresh:
                    yield report

    def _waits(self, pending: Pending) -> bool:
        pod = pending.pod
        stopped = (
            pending.parked or pod.at_gate or pod.gated or pod.refused_by is not RefusedBy.NOBODY
        )
        return (stopped or pod.gang is not None) and is_ours(self._engine, pending)

    def _kind_of(self, pending: Pending) -> object:
        pod, engine = pending.pod, self._engine
        key = engine.roster.key_of(pod)
        own = (pod.fault, pod.gated, pending.hearsay, pod.uid in engine.index.holds and pod.uid)
        if key != pod.uid:
            return key, own
        apart = key in engine.backlog.backoffs or key in engine.reservations.by_key
        gang = pod.gang and pod.gang.key
        return pending.shape, pod.tenure, pod.priority, pod.namespace, gang, own, apart and key

    def _message(self, pod: Pod, now: float) -> str:
        found = diagnose(self._engine, pod, now, BRIEF)
        if found.stand is not Stand.WAITING:
            return ""
        gang = self._engine.roster.unstarted_gang_of(pod)
        words = f"gang {gang.name}: {found.sentence}" if gang else found.sentence
        return words + "".join(f". To start it: {each.text}" for each in found.remedies[:1])

    def _news(self, pod: Pod, message: str, now: float) -> Report | None:
        told = self._told[pod.uid]
        told.due_at = now + min(max((now - told.since) / 4, _REVIEW_SECONDS), _MAX_REVIEW_SECONDS)
        alike = _FIGURE.sub("", message) == _FIGURE.sub("", told.message)
        gap = _LIFE_SECONDS if message == told.message else _FIGURES_SECONDS * alike
        if not message or now < told.at + gap:
            return None
        told.message, told.at = message, now
        return Report(pod, WAITING, message, series=pod.uid)

    def _placements(self) -> Iterator[Report]:
        """Of a long burst, the journal forgets the older ones before they are told."""
        engine, journal = self._engine, self._engine.journal
        forgotten = journal.bound - len(journal.bindings)
        start = max(self._placed - forgotten, 0)
        entries = list(islice(journal.bindings, start, start + _PLACED_PER_ROUND))
        self._placed = forgotten + start + len(entries)
        for entry in entries:
            claim = engine.index.claims.get(entry.uid)
            if claim and claim.pod.managed and entry.deed is Deed.BOUND:
                words = placed_words(engine, claim, recorded_only=True)
                yield Report(claim.pod, PLACED, words, normal=True)
