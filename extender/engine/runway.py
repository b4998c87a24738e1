"""The lone pods that kube-scheduler has yet to bring to `/filter`, in the order that it will."""

import math
from collections import OrderedDict

from extender.engine.gangs import Pending

_LEAST_BACKLOG = 8
"""With fewer, kube-scheduler would be done before a nomination reached it."""
_MOST_AHEAD, _BATCH = 128, 32
_ACTIVE_SECONDS = 2


class Runway:
    def __init__(self) -> None:
        self.ahead: set[str] = set()
        """Those that hold already."""
        self.passed_over: set[str] = set()
        """Those that are left to `/filter`."""
        self.nominees: set[str] = set()
        """Every waiting pod that Berth has nominated, in a gang or not."""
        self.asked_at = -math.inf
        """When `/filter` last had a pod."""
        self._lines: dict[int, OrderedDict[str, Pending]] = {}
        self._priorities: dict[str, int] = {}

    def add(self, pending: Pending) -> None:
        uid, priority = pending.pod.uid, pending.pod.stated_priority
        if not (uid in self._priorities or uid in self.ahead or uid in self.passed_over):
            self._priorities[uid] = priority
            self._lines.setdefault(priority, OrderedDict())[uid] = pending

    def remove(self, uid: str) -> None:
        self.ahead.discard(uid)
        self.passed_over.discard(uid)
        if (priority := self._priorities.pop(uid, None)) is not None:
            del self._lines[priority][uid]
            if not self._lines[priority]:
                del self._lines[priority]

    def is_due(self, now: float) -> bool:
        """Nothing is held for a kube-scheduler that is not at work."""
        backed_up = self._lines and len(self._priorities) + len(self.ahead) >= _LEAST_BACKLOG
        has_room = len(self.ahead) + _BATCH <= _MOST_AHEAD
        return bool(backed_up) and has_room and now - self.asked_at < _ACTIVE_SECONDS

    def take_batch(self) -> list[Pending]:
        batch: list[Pending] = []
        while self._lines and len(batch) < _BATCH:
            batch.append(next(iter(self._lines[max(self._lines)].values())))
            self.remove(batch[-1].pod.uid)
        return batch
