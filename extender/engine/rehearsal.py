"""A dry run for the pods behind a waiter, as if each before them had had its way."""

from itertools import islice

from extender.engine.evictions import Verdict, permit
from extender.engine.notices import evictions_for
from extender.engine.rights import job_of
from extender.engine.state import Engine
from extender.eviction.clearing import Clearing, Progress, find_victims
from extender.eviction.law import Court

_MAX_PODS, _MAX_EFFORT = 32, 8000


def rehearse_line(engine: Engine, key: str, court: Court, clearing: Clearing, now: float) -> None:
    """In a dry run no pod is really doomed, so that record is free to mark the pretended ones."""
    doomed, progress = court.guards.doomed, Progress()
    with engine.index.trial() as trial:
        try:
            for behind in islice(engine.backlog.line_of(key), 1, _MAX_PODS):
                for claim in (claim for loss in clearing.losses for claim in loss.claims):
                    trial.lift(claim.pod.uid)
                    doomed[claim.pod.uid] = claim.pod
                for hold in (*clearing.holds, *clearing.stand_ins.values()):
                    trial.put(hold)
                job = job_of(engine, [engine.roster.pending[behind]])
                found = find_victims(engine.planner, court, job, progress)
                if found is None or progress.effort > _MAX_EFFORT:
                    break
                clearing, evictions = found, evictions_for(engine, None, job.pods, found)
                if permit(engine, evictions, now) is not Verdict.REHEARSED:
                    break
        finally:
            doomed.clear()
    engine.effort_left -= progress.effort
