"""The searches that are made for a waiter, mildest first."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from extender.eviction.hopes import outsiders
from extender.eviction.jobs import Job
from extender.eviction.law import Court, Law
from extender.eviction.losses import Ground, Loss
from extender.eviction.patience import Patience, finite_suspects
from extender.eviction.search import Search
from extender.eviction.suspects import (
    Suspects,
    cost_of_a_look,
    has_suspects,
    milli_to_come,
    suspects_under,
)
from extender.index.claims import Claim
from extender.index.table import MILLI_COLUMN
from extender.kernels.books import GPUS
from extender.placement.planner import Planner
from extender.queues.fairness import Standing

_HOLDS_OVERLOOKED = 256


class Clearing(NamedTuple):
    """A way to make room that a trial has shown to work."""

    holds: list[Claim]
    losses: list[Loss]
    stand_ins: dict[str, Claim]
    """By the UID of the pod that is moved."""
    title: Standing


@dataclass(slots=True)
class Progress:
    """What is kept from one search for a waiter to the next."""

    dead_ends: dict[frozenset[Ground], set[str]] = field(default_factory=dict)
    effort: int = 0
    most_effort: float = math.inf
    """For all stages together. Each has a bound of its own besides."""
    objections: set[str] = field(default_factory=set)

    def take_effort(self) -> int:
        effort, self.effort = self.effort, 0
        return effort


def find_victims(planner: Planner, court: Court, job: Job, progress: Progress) -> Clearing | None:
    """Move pods if that is enough; else also end stale gangs, then reclaim, then preempt."""
    law = Law(court, job.pods)
    progress.objections = law.objections
    for grounds, newest in _stages(law):
        law.grounds = grounds
        progress.effort += cost_of_a_look(court.tenants)
        # A stage is worth its while only if it has suspects that the one before did not.
        if has_suspects(law, newest) and (
            clearing := _search(planner, law, suspects_under, job, progress)
        ):
            return clearing
    if law.best_title >= Standing.GUARANTEED and not law.objections:
        law.objections |= outsiders(court.tenants, court.fairness.queues)
    return None


def find_blockers(planner: Planner, court: Court, job: Job, progress: Progress) -> Clearing | None:
    """Choose the nodes on which a starving job has the least to wait for."""
    law = Patience(court, job.pods)
    law.grounds = {Ground.AWAIT}
    if found := _search(planner, law, finite_suspects, job, progress):
        return found
    # Under a stream of small jobs, every node may have one on its way at any moment.
    index = court.fairness.queues.index
    coming = list(islice(filter(law.will_come_and_go, index.holds.values()), _HOLDS_OVERLOOKED))
    progress.effort += 2 * len(coming)
    with index.trial() as trial:
        for hold in coming:
            trial.lift(hold.pod.uid)
        return _search(planner, law, finite_suspects, job, progress) if coming else None


def _stages(law: Law) -> Iterator[tuple[set[Ground], set[Ground]]]:
    """Give the grounds that each stage may use, and those of them that are new."""
    queues = law.court.fairness.queues
    index = queues.index
    grounds = {Ground.MOVE} if law.court.may_move else set()
    # Moves free nothing in all. Without them, this stage finds the pods that are leaving anyway.
    idle = index.table.free[:, MILLI_COLUMN].take(index.directory.all_rows).sum()
    least = sum(queues.books.least(pod).get(GPUS, 0) for pod in law.pods)
    if idle >= least:
        yield grounds, {Ground.LEAVING, *grounds}
    elif milli_to_come(index, law.court.tenants) >= least:
        yield set(), {Ground.LEAVING}
    if law.court.guards.stale:
        grounds = grounds | {Ground.STALE}
        yield grounds, {Ground.STALE}
    if law.best_title >= Standing.OWED:
        grounds = grounds | {Ground.RECLAIM}
        yield grounds, {Ground.RECLAIM}
    yield grounds | {Ground.PREEMPT}, {Ground.PREEMPT}


def _search(
    planner: Planner, law: Law, suspects: Callable[[Law], Suspects], job: Job, progress: Progress
) -> Clearing | None:
    index, stage = law.court.fairness.queues.index, frozenset(law.grounds)
    with index.trial() as trial:
        toll = law.court.toll(trial)
        dead_ends = progress.dead_ends.pop(stage, set())
        search = Search(
            planner, law, suspects, toll, dead_ends, progress.most_effort - progress.effort
        )
        found = search.run(job) and not law.is_self_defeating(toll)
        progress.effort += search.effort
        if not found:
            if search.exhausted and search.dead_ends:
                progress.dead_ends[stage] = dead_ends | search.dead_ends
            return None
        moved = ((each.claims[0].pod, each.stand_in) for each in toll.losses)
        stand_ins = {pod.uid: index.holds[ghost.uid] for pod, ghost in moved if ghost}
        holds = [index.holds[pod.uid] for pod in job.pods]
        return Clearing(holds, toll.losses, stand_ins, law.best_title)
