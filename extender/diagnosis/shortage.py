"""One sentence, with figures, on why the planner found no place for a job."""

from typing import NamedTuple

import numpy as np

from extender.diagnosis.findings import Outside, Stage
from extender.diagnosis.funnel import Funnel, column_of, gpu_needs
from extender.diagnosis.node_causes import node_cause
from extender.diagnosis.words import amount_of, counted, gpus_of, level_noun
from extender.engine.state import Engine
from extender.eviction.jobs import Job
from extender.kernels.fit import copies_that_fit
from extender.model.refusal import Refusal
from extender.model.resources import MEMORY, PODS
from extender.placement.candidates import request_arrays
from extender.placement.shortfall import Shortfall
from extender.queues.limits import Excess, in_words, noun_for

_BUSY = (Refusal.GPUS_BUSY, Refusal.NO_SHARE)
_PLAIN_LACK = (Refusal.TOO_FEW_GPUS, Refusal.TOO_SMALL, Refusal.NOT_SELECTED, *_BUSY)


class Shortage(NamedTuple):
    cause: Refusal | Outside
    sentence: str
    stages: list[Stage]


def shortage_of(
    engine: Engine, job: Job, shortfall: Shortfall, funnel: Funnel, now: float
) -> Shortage:
    stages = funnel.stages()
    if shortfall.excess:
        return Shortage(shortfall.excess.obstacle().refusal, excess_words(shortfall.excess), stages)
    if shortfall.barred:
        return Shortage(shortfall.barred.refusal, shortfall.barred.cause, stages)
    if shortfall.used_up:
        return Shortage(Refusal.MODEL_USED_UP, excess_words(shortfall.used_up[0]), stages)
    if not len(funnel.rows):
        return Shortage(Outside.NO_NODES, "needs a node; the cluster has 0", stages)
    if stages and not stages[-1].left and (len(job.pods) == 1 or stages[-1][0] not in _BUSY):
        words, alike = node_cause(engine, funnel, stages[-1].refusal, now), job.count(funnel.shape)
        who = f"each of {alike} pods " if alike > 1 else "one of its pods " * (len(job.pods) > 1)
        return Shortage(stages[-1].refusal, who + words, stages)
    return _of_a_gang(engine, job, shortfall, funnel, stages)


def excess_words(excess: Excess) -> str:
    need, taken, ceiling = (
        in_words(excess.resource, each) for each in (excess.need, excess.taken, excess.ceiling)
    )
    noun = noun_for(excess.resource).removesuffix("s" * (need == "1"))
    words = f"needs {need} {'of ' * (excess.resource == MEMORY)}{noun}"
    queue = f"Queue {excess.account.queue.name}"
    if excess.firm:
        words += " and is not preemptible, so it must stay within the quota"
        return f"{words}; such pods of {queue} have {taken} of its quota of {ceiling}"
    return f"{words}; {queue} has {taken} of its limit of {ceiling}"


def _of_a_gang(
    engine: Engine, job: Job, shortfall: Shortfall, funnel: Funnel, stages: list[Stage]
) -> Shortage:
    wanted, room, label = shortfall.wanted, shortfall.room, shortfall.level
    fitting = funnel.rows[funnel.verdicts == 0]
    places = engine.planner.room(funnel.shape, fitting)
    if job.scope and label in ("", job.scope.required):
        label = job.scope.required
        domains = engine.planner.domains_at(job.scope, label)[fitting]
        totals = np.bincount(domains, places, 2)
        best = int(totals[1:].argmax()) + 1
        room = room if shortfall.level else int(totals[best])
        if outside := int(np.count_nonzero(domains != best)):
            stages = _with_domain(stages, outside, len(fitting) - outside)
    closest = next(
        (s.refusal for s in reversed(stages) if s[0] is not Refusal.OUTSIDE_DOMAIN), None
    )
    cause, rest = Refusal.GANG_DOES_NOT_FIT, ""
    if shortfall.averse and places.sum() >= wanted:
        cause = Refusal.ANTI_AFFINITY
    elif shortfall.crowded:
        rest = ", once its other pods have their room"
    elif label and places.sum() >= wanted:
        cause = Refusal.OUTSIDE_DOMAIN
    elif closest and closest not in _PLAIN_LACK:
        cause, lost = closest, len(funnel.lost_to(closest))
        rest = f", and {counted(lost, 'more node')} but for this: {closest.text}"
    else:
        rest = funnel.room_out_of_reach()
    where = f" in one {level_noun(label)}" * bool(label)
    there = f"the best {level_noun(label)} has" if label else "the cluster has"
    if _has_a_node_each(funnel) or shortfall.averse:
        needs = f"{counted(wanted, 'node')} with {_traits(funnel, shortfall, 'free')}"
        return Shortage(cause, f"needs {needs}{where}; {there} {room}{rest}", stages)
    needs = f"room for {counted(wanted, 'pod')} with {_traits(funnel, shortfall, '')} each"
    return Shortage(cause, f"needs {needs}{where}; {there} room for {room}{rest}", stages)


def _with_domain(stages: list[Stage], lost: int, left: int) -> list[Stage]:
    """Nodes that lack the level's label were lost to the same rule."""
    if stages and stages[-1].refusal is Refusal.OUTSIDE_DOMAIN:
        stages, lost = stages[:-1], lost + stages[-1].lost
    return [*stages, Stage(Refusal.OUTSIDE_DOMAIN, lost, left)]


def _has_a_node_each(funnel: Funnel) -> bool:
    table, demand = funnel.table, funnel.demand
    if demand.ports or demand.share:
        return bool(demand.ports)
    rows = funnel.rows[funnel.verdicts != Refusal.NOT_SELECTED]
    return not (copies_that_fit(rows, table.capacity, *request_arrays(table, demand)) > 1).any()


def _traits(funnel: Funnel, shortfall: Shortfall, adjective: str) -> str:
    """Name the GPUs, and any other request that limits the members on a node more."""
    table, demand, rows = funnel.table, funnel.demand, funnel.rows[funnel.verdicts == 0]
    gpus = {name for name, _ in gpu_needs(demand)}
    tightest, need = min(
        demand.requests,
        key=lambda r: (
            int((column_of(table, table.free, r[0], rows) // r[1]).sum()),
            r[0] not in gpus,
            r[0] == PODS,
        ),
    )
    other = "a free place for a pod" if tightest == PODS else amount_of(tightest, need)
    traits = [gpus_of(demand, adjective), other * (tightest not in gpus and not demand.share)]
    traits += ["a free host port"] * bool(demand.ports)
    traits += ["no pod that its anti-affinity shuns"] * shortfall.averse
    return " and ".join(filter(None, traits))
