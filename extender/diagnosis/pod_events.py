"""The `Waiting` and `Placed` Events: a pod's diagnosis, where `kubectl describe` shows it.

A writer in `app` runs one round after another, and lets the verbs run after each step of a round.
A waiting pod has one Event, which is rewritten when its cause changes and before it expires. Each
round does a bounded amount of work, and pods that would get the same diagnosis share one.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from extender.diagnosis.diagnose import diagnose
from extender.diagnosis.messages.placed import placed_words
from extender.diagnosis.result import BRIEF, SchedulingStatus
from extender.engine.ownership import is_left_to_berth
from extender.model.pod import Pod, RefusedBy
from extender.state.actions import RecordEvent
from extender.state.journal import DecisionKind
from extender.state.pods import PendingPod
from extender.state.state import SchedulerState

WAITING, PLACED = "Waiting", "Placed"

_FIRST_EVENT_SECONDS = 3
"""The delay before a pod's first Event. Most pods have started by then."""
_REVIEW_SECONDS, _MAX_REVIEW_SECONDS = 5, 60
_FIGURES_SECONDS = 60
"""An Event whose figures alone have changed is rewritten no sooner."""
_LIFE_SECONDS = 1800
"""An unchanged Event is rewritten this often, as the API server drops it after an hour."""
_WAITING_PER_ROUND, _PLACED_PER_ROUND = 100, 20
_FIGURE = re.compile(r"[0-9.]+")


@dataclass(slots=True)
class _LastEvent:
    """A waiting pod's last Event, if `message` is not empty, and when to look at the pod again."""

    due_at: float
    since: float
    message: str = ""
    at: float = 0

    @property
    def sort_key(self) -> tuple[bool, float]:
        return (True, self.due_at) if self.message else (False, -self.since)


class PodEvents:
    """A source of Events, which remembers those that it has given."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._last_events: dict[str, _LastEvent] = {}
        self._placed = 0

    def round(self, clock: Callable[[], float]) -> Iterator[RecordEvent | None]:
        """Yield an Event, or None, after each piece of work. The state may change in between."""
        yield from islice(self._waiting_events(clock), _WAITING_PER_ROUND)
        yield from self._placed_events()

    def _waiting_events(self, clock: Callable[[], float]) -> Iterator[RecordEvent | None]:
        """Diagnose the pods that are due, new ones first, as somebody may be watching those."""
        state, events, now = self._state, self._last_events, clock()
        waiting = [uid for uid, each in state.store.pending.items() if self._waits(each)]
        self._last_events = events = {
            uid: events.get(uid) or _LastEvent(now + _FIRST_EVENT_SECONDS, now) for uid in waiting
        }
        due = [uid for uid in waiting if events[uid].due_at <= now]
        messages: dict[object, str] = {}
        for uid in sorted(due, key=lambda uid: events[uid].sort_key):
            if (pending := state.store.pending.get(uid)) and state.synced:
                kind, now = self._diagnosis_key(pending), clock()
                fresh = kind not in messages
                if fresh:
                    messages[kind] = self._message(pending.pod, now)
                if (event := self._event_if_due(pending.pod, messages[kind], now)) or fresh:
                    yield event

    def _waits(self, pending: PendingPod) -> bool:
        pod = pending.pod
        stopped = (
            pending.refused_by_berth
            or pod.has_queue_gate
            or pod.has_other_gate
            or pod.refused_by is not RefusedBy.NOBODY
        )
        return (stopped or pod.gang is not None) and is_left_to_berth(self._state, pending)

    def _diagnosis_key(self, pending: PendingPod) -> object:
        """Return a key that is equal for pods that would get the same diagnosis."""
        pod, state = pending.pod, self._state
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
            state.placement_key(pending),
            pod.volume_claims,
            pod.traits,
            pod.priority,
            pod.namespace,
            gang,
            own,
            apart and key,
        )

    def _message(self, pod: Pod, now: float) -> str:
        """Return the Event's text, or "" if the pod does not wait."""
        found = diagnose(self._state, pod, now, BRIEF)
        if found.status is not SchedulingStatus.WAITING:
            return ""
        gang = self._state.store.unstarted_gang_of(pod)
        words = f"gang {gang.name}: {found.sentence}" if gang else found.sentence
        if found.suggestions:
            words += f". To start it: {found.suggestions[0].text}"
        return words

    def _event_if_due(self, pod: Pod, message: str, now: float) -> RecordEvent | None:
        last = self._last_events[pod.uid]
        last.due_at = now + min(max((now - last.since) / 4, _REVIEW_SECONDS), _MAX_REVIEW_SECONDS)
        if message == last.message:
            gap = _LIFE_SECONDS
        elif _FIGURE.sub("", message) == _FIGURE.sub("", last.message):
            gap = _FIGURES_SECONDS
        else:
            gap = 0
        if not message or now < last.at + gap:
            return None
        last.message, last.at = message, now
        return RecordEvent(pod, WAITING, message, series=pod.uid)

    def _placed_events(self) -> Iterator[RecordEvent]:
        """Yield Events for new Bindings. In a long burst, those that the journal drops get none."""
        state, journal = self._state, self._state.journal
        forgotten = journal.bound - len(journal.bindings)
        start = max(self._placed - forgotten, 0)
        entries = list(islice(journal.bindings, start, start + _PLACED_PER_ROUND))
        self._placed = forgotten + start + len(entries)
        for entry in entries:
            allocation = state.index.allocations.get(entry.uid)
            if allocation and allocation.pod.managed and entry.deed is DecisionKind.BOUND:
                words = f"on {placed_words(state, allocation, recorded_only=True)}"
                yield RecordEvent(allocation.pod, PLACED, words, normal=True)
