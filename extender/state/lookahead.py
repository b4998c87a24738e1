"""The lone pods that kube-scheduler has yet to bring to `/filter`, in the order that it will."""

import math
from collections import OrderedDict
from operator import attrgetter

from extender.state.pods import PendingPod

_LEAST_BACKLOG = 8
"""With fewer, kube-scheduler would be done before a nomination reached it."""
MOST_AHEAD, BATCH = 128, 32
_ACTIVE_SECONDS, _PAUSE_SECONDS = 2, 5
_MISSES_IN_A_ROW = 3


class LookaheadQueue:
    """A copy of kube-scheduler's active queue, from which `plan_ahead` takes pods."""

    def __init__(self) -> None:
        self.held: set[str] = set()
        """The pods that were given a hold ahead of /filter."""
        self._overtaken: set[str] = set()
        """What was `held` when the order last changed. These do not count towards `MOST_AHEAD`."""
        self._misses = 0
        """How many pods in a row came to /filter without a hold, while others had one."""
        self.is_blocked = False
        """The first pod is left to /filter, and none behind it may take what it might need."""
        self.nominees: set[str] = set()
        """Every waiting pod that Berth has nominated, in a gang or not."""
        self.filtered_at = -math.inf
        """When `/filter` last had a pod."""
        self._busy_since = -math.inf
        self._lines: dict[int, OrderedDict[str, PendingPod]] = {}
        self._priorities: dict[str, int] = {}

    def add(self, pending: PendingPod) -> None:
        uid, priority = pending.pod.uid, pending.pod.stated_priority
        if not (uid in self._priorities or uid in self.held):
            self._priorities[uid] = priority
            self._lines.setdefault(priority, OrderedDict())[uid] = pending

    def remove(self, uid: str) -> None:
        self.held.discard(uid)
        if (priority := self._priorities.pop(uid, None)) is not None:
            self.is_blocked = False
            del self._lines[priority][uid]
            if not self._lines[priority]:
                del self._lines[priority]

    def note_arrival(self, uid: str, now: float) -> None:
        """Follow a /filter call. If it is for a pod behind the one that blocks, skip that one."""
        if self.is_blocked and uid in self._priorities and (first := self.first()):
            self.remove(first.pod.uid)
        self._misses = self._misses + 1 if self.held and uid in self._priorities else 0
        if self._misses == _MISSES_IN_A_ROW:
            self._follow_list_order(uid)
        self.remove(uid)
        if now - self.filtered_at > _PAUSE_SECONDS:
            self._busy_since = now
        self.filtered_at = now

    def _follow_list_order(self, uid: str) -> None:
        """Sort by name if this pod is first by name: kube-scheduler has just listed a backlog."""
        line = self._lines[self._priorities[uid]]
        if line[uid].pod.key == min(each.pod.key for each in line.values()):
            self._overtaken = set(self.held)
            for pods in self._lines.values():
                for each in sorted(pods.values(), key=attrgetter("pod.key")):
                    pods.move_to_end(each.pod.uid)

    def has_been_busy(self, since: float, now: float) -> bool:
        """Say whether kube-scheduler has brought pods all the time, so that it may be behind."""
        return max(self._busy_since - since, now - self.filtered_at) <= _PAUSE_SECONDS

    def is_due(self, now: float) -> bool:
        """Say whether enough pods wait for a kube-scheduler that is at work."""
        if self.is_blocked or not self._lines or now - self.filtered_at >= _ACTIVE_SECONDS:
            return False
        backed_up = len(self._priorities) + len(self.held) >= _LEAST_BACKLOG
        return backed_up and len(self.held - self._overtaken) + BATCH <= MOST_AHEAD

    def first(self) -> PendingPod | None:
        return next(iter(self._lines[max(self._lines)].values())) if self._lines else None
