"""How long jobs have lately run, from which Berth guesses the time of a job that states none.

A guess orders waiting jobs, goes into start estimates, and says for how long a batch pod needs
room. Nothing is evicted or backfilled on one.
"""

import re
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from extender.model.pod import Pod

_MAX_CLASSES, _KEPT_PER_CLASS, _KEPT_IN_ALL = 512, 16, 512
_FIRST_GUESS_SECONDS = 3600
"""For a cluster in which no job has ended yet."""
_CLUSTER_WEIGHT = 8
"""In a guess, the cluster's mean counts as much as so many like jobs."""
_LEAST_FOR_USUAL = 4
_STEP = 1.25
"""A guess follows the mean once that is off by this factor. Each step reorders waiting jobs."""
_FIRST_WORD = re.compile(r"[a-z]{0,24}")


class JobClass(NamedTuple):
    """What like jobs have in common."""

    namespace: str
    word: str
    """The letters with which its pods' names begin: "sweep" for `sweep-41-x7kq2`."""
    milli: int
    """The GPUs of the whole job, in thousandths."""


class RunTimeRecord(NamedTuple):
    """All that has been learnt, as it is stored. Times are in seconds, oldest first."""

    recent: list[int]
    classes: list[tuple[JobClass, list[int]]]
    percents: list[int]


def job_class_of(pod: Pod) -> JobClass:
    word = _FIRST_WORD.match(pod.name)
    size = max(pod.gang.size, 1) if pod.gang else 1
    return JobClass(pod.namespace, word[0] if word else "", pod.shape.milli * size)


class RunTimes:
    """The run times of the last jobs that ended: of the whole cluster, and by class."""

    def __init__(self) -> None:
        self.version = 0
        """Rises with each job that is learnt from."""
        self.recent: deque[int] = deque(maxlen=_KEPT_IN_ALL)
        self.percents: deque[int] = deque(maxlen=_KEPT_IN_ALL)
        """How much of their stated times the last jobs that had one have used."""
        self._by_class: dict[JobClass, deque[int]] = {}
        """The class that ended last comes last."""
        self._guesses: dict[JobClass | None, float] = {None: _FIRST_GUESS_SECONDS}
        """None stands for any class of which no job has ended."""
        self._reviewed = 0

    def add(self, job_class: JobClass, seconds: int, stated_seconds: int) -> None:
        self.recent.append(seconds)
        if stated_seconds:
            self.percents.append(round(100 * seconds / stated_seconds))
        self.add_to_class(job_class, [seconds])

    def of_class(self, job_class: JobClass) -> list[int]:
        return list(self._by_class.get(job_class, ()))

    def usual(self, job_class: JobClass) -> int:
        """Return the seconds within which three in four like jobs ended, or 0 if few have."""
        own = sorted(self._by_class.get(job_class, ()))
        return own[len(own) * 3 // 4] if len(own) >= _LEAST_FOR_USUAL else 0

    def guess(self, job_class: JobClass) -> float:
        """Return the expected seconds. Only `review_guesses` changes them."""
        return self._guesses.get(job_class) or self._guesses[None]

    def review_guesses(self) -> bool:
        """Bring the guesses up to date, and say whether any has changed."""
        if self._reviewed == self.version:
            return False
        self._reviewed, old = self.version, self._guesses
        overall = (sum(self.recent) + _FIRST_GUESS_SECONDS) / (len(self.recent) + 1)
        means: dict[JobClass | None, float] = {
            job_class: (sum(own) + overall * _CLUSTER_WEIGHT) / (len(own) + _CLUSTER_WEIGHT)
            for job_class, own in self._by_class.items()
        }
        self._guesses = {
            key: _stepped(old.get(key) or old[None], mean)
            for key, mean in (means | {None: overall}).items()
        }
        return self._guesses != old

    def record(self) -> RunTimeRecord:
        classes = [(job_class, list(own)) for job_class, own in self._by_class.items()]
        return RunTimeRecord(list(self.recent), classes, list(self.percents))

    def restore(self, record: RunTimeRecord) -> None:
        """Put what was stored before what has been learnt since."""
        since, self._by_class = self._by_class, {}
        self.recent = deque([*record.recent, *self.recent], _KEPT_IN_ALL)
        self.percents = deque([*record.percents, *self.percents], _KEPT_IN_ALL)
        self.version += bool(record.recent)
        for job_class, own in (*record.classes, *since.items()):
            self.add_to_class(job_class, own)

    def add_to_class(self, job_class: JobClass, seconds: Iterable[int]) -> None:
        """Note times for one class alone. Those of jobs without GPUs are not the cluster's."""
        own = self._by_class.pop(job_class, deque(maxlen=_KEPT_PER_CLASS))
        own.extend(seconds)
        self._by_class[job_class] = own
        if len(self._by_class) > _MAX_CLASSES:
            del self._by_class[next(iter(self._by_class))]
        self.version += 1


def _stepped(guess: float, mean: float) -> float:
    return guess if guess / _STEP <= mean <= guess * _STEP else mean
