"""The short form of each answer, as an Event on the pod."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from extender.diagnosis.diagnose import diagnose, placed_words
from extender.diagnosis.queue_position import is_ours
from extender.diagnosis.result import BRIEF, Stand
from extender.model.pod import Pod, RefusedBy
from extender.state.actions import RecordEvent
from extender.state.journal import DecisionKind
from extender.state.pods import QueuedPod
from extender.state.state import SchedulerState

WAITING, PLACED = "Waiting", "Placed"

_FIRST_EVENT_SECONDS = 3
"""Most pods have started by then."""
_REVIEW_SECONDS, _MAX_REVIEW_SECONDS = 5, 60
_FIGURES_SECONDS = 60
"""An Event whose figures alone have changed is rewritten no sooner."""
_LIFE_SECONDS = 1800
"""The API server drops an Event after an hour."""
_WAITING_PER_ROUND, _PLACED_PER_ROUND = 100, 20
_FIGURE = re.compile(r"[0-9.]+")


@dataclass(slots=True)
class _LastEvent:
    due_at: float
    since: float
    message: str = ""
    at: float = 0

    @property
    def sort_key(self) -> tuple[bool, float]:
        return (True, self.due_at) if self.message else (False, -self.since)


class PodEvents:
    def __init__(self, state: SchedulerState) -> None:
        self._engine = state
        self._last_events: dict[str, _LastEvent] = {}
        self._placed = 0

    def round(self, clock: Callable[[], float]) -> Iterator[RecordEvent | None]:
        """Give an Event, or None, after each piece of work. The engine may change in between."""
        yield from islice(self._waiting_events(clock), _WAITING_PER_ROUND)
        yield from self._placed_events()

    def _waiting_events(self, clock: Callable[[], float]) -> Iterator[RecordEvent | None]:
        """New pods come first, as somebody is watching them. Alike ones share a diagnosis."""
        state, told, now = self._engine, self._last_events, clock()
        waiting = [uid for uid, each in state.store.pending.items() if self._waits(each)]
        self._last_events = told = {
            uid: told.get(uid) or _LastEvent(now + _FIRST_EVENT_SECONDS, now) for uid in waiting
        }
        due = [uid for uid in waiting if told[uid].due_at <= now]
        messages: dict[object, str] = {}
        for uid in sorted(due, key=lambda uid: told[uid].sort_key):
            if (pending := state.store.pending.get(uid)) and state.synced:
                kind, now = self._diagnosis_key(pending), clock()
                fresh = kind not in messages
                if fresh:
                    messages[kind] = self._message(pending.pod, now)
                if (report := self._event_if_due(pending.pod, messages[kind], now)) or fresh:
                    yield report

    def _waits(self, pending: QueuedPod) -> bool:
        pod = pending.pod
        stopped = (
            pending.refused_by_berth
            or pod.has_queue_gate
            or pod.has_other_gate
            or pod.refused_by is not RefusedBy.NOBODY
        )
        return (stopped or pod.gang is not None) and is_ours(self._engine, pending)

    def _diagnosis_key(self, pending: QueuedPod) -> object:
        pod, state = pending.pod, self._engine
        key = state.store.key_of(pod)
        own = (
            pod.error,
            pod.has_other_gate,
            pending.scheduler_message,
            pod.uid in state.index.holds and pod.uid,
        )
        if key != pod.uid:
            return key, own
        apart = pending.backoff is not None or key in state.reservations.by_key
        gang = pod.gang and pod.gang.key
        return (
            pending.placement_key,
            pod.traits,
            pod.priority,
            pod.namespace,
            gang,
            own,
            apart and key,
        )

    def _message(self, pod: Pod, now: float) -> str:
        found = diagnose(self._engine, pod, now, BRIEF)
        if found.status is not Stand.WAITING:
            return ""
        gang = self._engine.store.unstarted_gang_of(pod)
        words = f"gang {gang.name}: {found.sentence}" if gang else found.sentence
        return words + "".join(f". To start it: {each.text}" for each in found.suggestions[:1])

    def _event_if_due(self, pod: Pod, message: str, now: float) -> RecordEvent | None:
        told = self._last_events[pod.uid]
        told.due_at = now + min(max((now - told.since) / 4, _REVIEW_SECONDS), _MAX_REVIEW_SECONDS)
        alike = _FIGURE.sub("", message) == _FIGURE.sub("", told.message)
        gap = _LIFE_SECONDS if message == told.message else _FIGURES_SECONDS * alike
        if not message or now < told.at + gap:
            return None
        told.message, told.at = message, now
        return RecordEvent(pod, WAITING, message, series=pod.uid)

    def _placed_events(self) -> Iterator[RecordEvent]:
        """Of a long burst, the journal forgets the older ones before they are told."""
        state, journal = self._engine, self._engine.journal
        forgotten = journal.bound - len(journal.bindings)
        start = max(self._placed - forgotten, 0)
        entries = list(islice(journal.bindings, start, start + _PLACED_PER_ROUND))
        self._placed = forgotten + start + len(entries)
        for entry in entries:
            allocation = state.index.allocations.get(entry.uid)
            if allocation and allocation.pod.managed and entry.deed is DecisionKind.BOUND:
                words = placed_words(state, allocation, recorded_only=True)
                yield RecordEvent(allocation.pod, PLACED, words, normal=True)
