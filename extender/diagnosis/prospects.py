"""What the planner, and failing that the search for victims, would do for some pods now."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.diagnosis.findings import Spot
from extender.engine.actions import Eviction
from extender.engine.config import EvictionMode
from extender.engine.docket import Case
from extender.engine.explain import NOT_LIVE
from extender.engine.gangs import Gang
from extender.engine.making_room import REHEARSED, protection_words, restraint
from extender.engine.notices import evictions_for
from extender.engine.rights import court_of
from extender.engine.state import Engine
from extender.eviction.clearing import Clearing, Progress, find_victims
from extender.eviction.jobs import Job
from extender.index.cluster import Trial
from extender.model.pod import Pod

NEW = "dry run "
"""Begins the UIDs of a dry run's pods, and their gangs' keys. No real one does so."""

_CUT_SHORT = (
    "the search for victims was cut short here; Berth's own goes further, and may find some"
)


class Unit(NamedTuple):
    """Pods that start together or not at all."""

    key: str
    job: Job
    gang: Gang | None = None


@dataclass(slots=True)
class Room:
    """What a search for victims came to."""

    clearing: Clearing | None = None
    victims: list[Eviction] = field(default_factory=list)
    hindrance: str = ""
    """Why nobody is evicted, if there is more to say than that nobody may be."""

    @property
    def is_made(self) -> bool:
        return self.clearing is not None and not self.hindrance


def seek_room(engine: Engine, unit: Unit, now: float, effort: int) -> Room:
    pods, progress = unit.job.pods, Progress(most_effort=effort)
    clearing = find_victims(engine.planner, court_of(engine, now), unit.job, progress)
    if clearing is None:
        cut_short = progress.effort > effort
        return Room(hindrance=_CUT_SHORT if cut_short else protection_words(progress))
    victims = evictions_for(engine, unit.gang, pods, clearing)
    hindrance = restraint(engine, engine.docket.cases.get(unit.key) or Case(), pods, now)
    if engine.config.evictions is EvictionMode.DRY_RUN:
        hindrance = REHEARSED
    elif not (engine.docket.fresh or engine.is_a_copy):
        hindrance = hindrance or NOT_LIVE
    return Room(clearing, victims, hindrance if victims else "")


def clear(trial: Trial, clearing: Clearing) -> None:
    """Go on as if the victims had left, and the pods had their places."""
    for claim in (claim for loss in clearing.losses for claim in loss.claims):
        trial.lift(claim.pod.uid)
    for hold in (*clearing.holds, *clearing.stand_ins.values()):
        trial.put(hold)


def spots_of(engine: Engine, pods: Sequence[Pod]) -> list[Spot]:
    index = engine.index
    claims = (index.claims[pod.uid] for pod in pods if pod.uid in index.claims)
    return [Spot(each.pod, each.node, index.devices_of(each)) for each in claims]
