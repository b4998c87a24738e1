"""What start estimates go by besides run times, and how the estimates have turned out."""

from collections import Counter, deque
from enum import StrEnum

from extender.model.pod import Pod
from extender.state.run_times import JobClass

_ARRIVALS_KEPT, _WAITS_KEPT, _MAX_CLASSES = 256, 8, 512


class EstimateOutcome(StrEnum):
    """When a job started, against the first range that it was given."""

    HELD = "held"
    EARLY = "early"
    LATE = "late"


class RecentWaits:
    """The jobs that came last, and the waits of those that started last. A restart forgets them."""

    def __init__(self) -> None:
        self.arrivals: deque[Pod] = deque(maxlen=_ARRIVALS_KEPT)
        """One pod of each job, oldest first."""
        self.outcomes = Counter[EstimateOutcome]()
        self._all: deque[float] = deque(maxlen=_WAITS_KEPT)
        self._by_class: dict[JobClass, deque[float]] = {}

    def add(self, job_class: JobClass, seconds: float) -> None:
        self._all.append(seconds)
        own = self._by_class.pop(job_class, deque(maxlen=_WAITS_KEPT))
        own.append(seconds)
        self._by_class[job_class] = own
        if len(self._by_class) > _MAX_CLASSES:
            del self._by_class[next(iter(self._by_class))]

    def of_jobs_like(self, job_class: JobClass) -> list[float]:
        """Return the last waits of a class, or of any jobs if too few of the class have waited."""
        own = self._by_class.get(job_class, ())
        return list(own if len(own) > 1 else self._all)
