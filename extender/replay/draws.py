"""One possible future: how long each job will run, and which jobs will arrive.

All is drawn from what the cluster has lately seen, so that several futures differ as much as its
jobs do. A job whose time is neither stated nor like any that is known never ends.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
from msgspec.structs import replace

from extender.engine.run_times import stated_seconds
from extender.model.gang import GroupSpec, Membership
from extender.model.pod import Pod
from extender.model.start_estimate import Basis
from extender.state.run_times import job_class_of
from extender.state.state import SchedulerState

LEAST_ENDED = 5
"""With fewer jobs to learn from, Berth cannot tell how long one runs."""

_FIRST_PERCENTS = (80, 90, 100, 100, 100)
"""The parts of their stated times that jobs are taken to use, beside those that were seen."""
_CLUSTER_WEIGHT = 2
_ARRIVALS_USED = (48, 256)
"""Some futures go on as the last days did, and others as the last weeks."""
_BUSY_SECONDS, _QUIET_SECONDS = 3600, 86400


class Draws:
    """The source of one future. Equal seeds give equal futures."""

    def __init__(self, state: SchedulerState, seed: int, now: float) -> None:
        self.unknown: list[Pod] = []
        """A pod of each job with GPUs that will end at a time which cannot be told."""
        self.bases: dict[str, Basis] = {}
        """By the UID of one of its pods: what each job's duration was drawn from."""
        self._state, self._rng, self._now = state, np.random.default_rng(seed), now
        self._arrivals_used = _ARRIVALS_USED[seed % len(_ARRIVALS_USED)]
        self._arrivals = list(state.waits.arrivals)[-self._arrivals_used :]
        self._recent = sorted(state.run_times.recent)
        self._percents = sorted([*_FIRST_PERCENTS, *state.run_times.percents])

    def duration_of(self, pod: Pod) -> float:
        """Return how long a job runs in all. One that runs has lasted for its age already."""
        state = self._state
        age = max(state.unix_time(self._now) - pod.since, 0) if pod.node and pod.since else 0
        stated = stated_seconds(state, pod)
        if pod.traits.long_running or (pod.node and not pod.since):
            return math.inf
        if stated > age or pod.traits.deadline_seconds:
            percent = self._one_above(self._percents, 100 * age / stated)
            basis, seconds = Basis.STATED, max(stated * (percent or 100) / 100, age)
        elif len(self._recent) >= LEAST_ENDED and pod.shape.has_gpus:
            basis, seconds = Basis.LEARNT, self._learnt(pod, age)
        else:
            self.unknown += [pod] if pod.shape.has_gpus else []
            return math.inf
        self.bases[pod.uid] = basis
        return min(seconds, pod.traits.deadline_seconds or math.inf)

    def arrivals(self) -> Iterator[tuple[float, list[Pod]]]:
        """Yield the jobs that lately came, again and again at their pace, from a point by chance.

        A burst is not taken to go on: they are spread over a day, or an hour if there are many.
        """
        seen, now = self._arrivals, self._now
        if not seen:
            return
        least = _BUSY_SECONDS if len(seen) == self._arrivals_used else _QUIET_SECONDS
        period = max(self._state.unix_time(now) - seen[0].created, least)
        shift = self._rng.uniform(0, period)
        offsets = [((pod.created + shift) % period, at) for at, pod in enumerate(seen)]
        turn = [(offset, seen[at]) for offset, at in sorted(offsets)]
        for lap in count():
            for number, (offset, pod) in enumerate(turn):
                yield now + lap * period + offset, _like(pod, f"arrival {lap}.{number}")

    def _learnt(self, pod: Pod, age: float) -> float:
        own = [each for each in self._state.run_times.of_class(job_class_of(pod)) if each > age]
        if self._rng.random() * (len(own) + _CLUSTER_WEIGHT) < len(own):
            return own[self._rng.integers(len(own))]
        first = bisect_right(self._recent, age)
        if (at := self._rng.integers(first, len(self._recent) + 1)) < len(self._recent):
            return self._recent[at]
        # It outlasts all that have ended.
        return max(age, self._recent[-1]) * (1 + self._rng.random())

    def _one_above(self, ascending: Sequence[int], least: float) -> int:
        first = bisect_right(ascending, least)
        return (
            ascending[int(self._rng.integers(first, len(ascending)))]
            if first < len(ascending)
            else 0
        )


class NoDelay(Draws):
    """The future in which jobs start soonest: each that can end does so at once, and none comes."""

    def duration_of(self, pod: Pod) -> float:
        return math.inf if pod.traits.long_running else 0

    def arrivals(self) -> Iterator[tuple[float, list[Pod]]]:
        return iter(())


def _like(pod: Pod, name: str) -> list[Pod]:
    """Return the pods of a job of this pod's size, without what ties it to other objects."""
    size = max(pod.gang.size, 1) if pod.gang else 1
    first = Pod(
        name,
        pod.namespace,
        pod.name,
        pod.shape,
        managed=True,
        scheduler=pod.scheduler,
        priority=pod.priority,
        gang=Membership(f"/{name}", (GroupSpec(name, size),)) if size > 1 else None,
        traits=replace(pod.traits, owner=name),
    )
    return [replace(first, uid=f"{name}.{number}") for number in range(size)]
