"""Apply readings of what the nodes use, and follow what they change."""

import numpy as np

from extender.engine.backlog import Backoff
from extender.engine.state import Engine
from extender.model.pod import Demand, Pod
from extender.model.refusal import Obstacle, Refusal
from extender.signals.gauges import Usage

_OVERRAN = Obstacle(Refusal.BACKED_OFF, "a pod of its controller used far more than it requested")


def put_usage(engine: Engine, usage: Usage, asked_at: float, now: float) -> None:
    if engine.lending:
        engine.lending.put_usage(usage, asked_at, engine.unix_time(asked_at))
        review_lending(engine, now)


def review_lending(engine: Engine, now: float) -> None:
    if engine.lending and now >= engine.lending.due_at:
        for name in engine.index.directory.names_of(engine.lending.judge(now).astype(np.int32)):
            engine.drop_broken_plans(name)
        engine.stirred = True
        engine.backlog.room_appeared()


def pause_if_overrun(engine: Engine, pod: Pod, now: float) -> None:
    """A gang is not paused, as it may have services."""
    overrun = engine.strains.overruns.get(pod.tenure.owner)
    if (
        overrun
        and now < overrun.until
        and pod.demand.qos.batch
        and engine.roster.key_of(pod) == pod.uid
    ):
        engine.backlog.backoffs[pod.uid] = Backoff(overrun.until, 0, _OVERRAN)


def lacks_usage(engine: Engine, demand: Demand) -> bool:
    """Say whether a batch pod is kept off a node only because that node's readings are lost."""
    if not (engine.lending and demand.qos.batch):
        return False
    rows = np.flatnonzero(engine.lending.blind.values).astype(np.int32)
    return bool(
        len(rows) and (engine.planner.rank(demand, rows).verdicts == Refusal.NO_USAGE).any()
    )
