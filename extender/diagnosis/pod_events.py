"""The `Waiting` and `Placed` Events: a pod's diagnosis, where `kubectl describe` shows it.

A waiting pod has one Event, which is rewritten when its cause changes and before it expires. `app`
runs rounds of three steps: it asks which pods are due, gets their `messages` on a copy of the
state, and passes those to `changed`. No step visits every waiting pod, and pods that would get the
same diagnosis share one.

The pods that came last have rounds of their own, so that a long backlog does not delay them.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from extender.diagnosis.diagnose import diagnose
from extender.diagnosis.messages.placed import placed_words
from extender.diagnosis.messages.start_times import start_words
from extender.diagnosis.queue_position import waits_its_turn
from extender.diagnosis.result import BRIEF, SchedulingStatus
from extender.diagnosis.start_times import kept_estimate
from extender.engine.ownership import is_left_to_berth
from extender.model.pod import Pod, RefusedBy
from extender.model.start_estimate import StartEstimate
from extender.replay.estimates import can_tell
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
_NEW_SECONDS, _MAX_NEW = 30, 200
_OLDER_PER_ROUND, _PLACED_PER_ROUND = 1000, 20
_DIAGNOSES_PER_ROUND, _EFFORT_PER_ROUND = 100, 30_000
_FIGURE = re.compile(r"[0-9.]+")


@dataclass(slots=True)
class _LastEvent:
    """A pending pod's last Event, if `message` is not empty, and when to look at the pod again."""

    pending: PendingPod
    due_at: float
    since: float
    message: str = ""
    at: float = 0


class PodEvents:
    """A source of Events, which remembers those that it has given."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._by_uid: dict[str, _LastEvent] = {}
        self._new: list[_LastEvent] = []
        """Newest first."""
        self._older: deque[_LastEvent] = deque()
        """In the order of their next look."""
        self._placed = 0

    def new_pods_due(self, now: float) -> list[str]:
        """Return the UIDs to diagnose among the pods that came lately, newest first."""
        new = [*self._arrivals(now), *filter(self._is_kept, self._new)]
        self._new = [each for each in new[:_MAX_NEW] if now < each.since + _NEW_SECONDS]
        self._older.extendleft(reversed(new[len(self._new) :]))
        return self._due(self._new, now)

    def older_pods_due(self, now: float) -> list[str]:
        """Return the UIDs to diagnose among the next of the other pods, which take turns."""
        taken = [self._older.popleft() for _ in range(min(_OLDER_PER_ROUND, len(self._older)))]
        self._older += (kept := list(filter(self._is_kept, taken)))
        return self._due(kept, now)

    def messages(self, uids: Iterable[str], now: float) -> dict[str, str]:
        """Return the texts for as many of these pods as a round has room for. Changes nothing."""
        by_key: dict[object, tuple[str, bool]] = {}
        messages, table = dict[str, str](), self._state.index.table
        last_version = table.version + _EFFORT_PER_ROUND
        for pending in filter(None, map(self._state.store.pending.get, uids)):
            if (key := self._diagnosis_key(pending)) not in by_key:
                if len(by_key) == _DIAGNOSES_PER_ROUND or table.version > last_version:
                    continue
                by_key[key] = self._message(pending.pod, now)
            words, lacks_room = by_key[key]
            messages[pending.key] = words + (
                self._start_words(pending.pod, now) if lacks_room else ""
            )
        return messages

    def changed(self, messages: Mapping[str, str], now: float) -> list[RecordEvent]:
        """Return the Events that these messages call for, in their order."""
        known = ((self._by_uid.get(uid), message) for uid, message in messages.items())
        events = (_event_if_due(last, message, now) for last, message in known if last)
        return list(filter(None, events))

    def placed(self) -> Iterator[RecordEvent]:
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

    def _arrivals(self, now: float) -> Iterator[_LastEvent]:
        """Yield a record for each pod that has none, newest first. The store has those last."""
        for uid, pending in reversed(self._state.store.pending.items()):
            if (known := self._by_uid.get(uid)) and known.pending is pending:
                return
            self._by_uid[uid] = last = _LastEvent(pending, now + _FIRST_EVENT_SECONDS, now)
            yield last

    def _is_kept(self, last: _LastEvent) -> bool:
        """Say whether the pod is still pending, and forget it if not."""
        if last.pending.removed and self._by_uid.get(last.pending.key) is last:
            del self._by_uid[last.pending.key]
        return not last.pending.removed

    def _due(self, records: Iterable[_LastEvent], now: float) -> list[str]:
        """Pods that have no Event come first, in the given order, and then the most overdue."""
        due = [each for each in records if each.due_at <= now and self._waits(each.pending)]
        due.sort(key=lambda each: each.due_at if each.message else 0)
        return [each.pending.key for each in due] if self._state.synced else []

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

    def _message(self, pod: Pod, now: float) -> tuple[str, bool]:
        """Return the Event's text, or "" if it does not wait, and whether it waits its turn."""
        found = diagnose(self._state, pod, now, BRIEF)
        if found.status is not SchedulingStatus.WAITING:
            return "", False
        gang = self._state.store.unstarted_gang_of(pod)
        words = f"gang {gang.name}: {found.sentence}" if gang else found.sentence
        if found.suggestions:
            words += f". To start it: {found.suggestions[0].text}"
        return words, waits_its_turn(self._state, pod, found)

    def _start_words(self, pod: Pod, now: float) -> str:
        estimate = kept_estimate(self._state, pod, now)
        if estimate is None and not can_tell(self._state):
            estimate = StartEstimate(now)
        words = start_words(estimate) if estimate else ""
        return words and f". {words[0].upper()}{words[1:]}"


def _event_if_due(last: _LastEvent, message: str, now: float) -> RecordEvent | None:
    last.due_at = now + min(max((now - last.since) / 4, _REVIEW_SECONDS), _MAX_REVIEW_SECONDS)
    if message == last.message:
        gap = _LIFE_SECONDS
    elif last.message and _FIGURE.sub("", message) == _FIGURE.sub("", last.message):
        gap = _FIGURES_SECONDS
    else:
        gap = 0
    if not message or now < last.at + gap or last.pending.removed:
        return None
    last.message, last.at = message, now
    return RecordEvent(last.pending.pod, WAITING, message, series=last.pending.key)
