"""One sentence, with figures, on why the planner found no room for a job.

The first of these that applies is blamed: the job's queue, the refusal that took a pod's last
nodes, and last the gang as a whole, of which some members would fit.
"""

from typing import NamedTuple

import numpy as np

from extender.diagnosis.funnel import Funnel, column_of, gpu_needs
from extender.diagnosis.messages.nodes import node_refusal_sentence
from extender.diagnosis.messages.words import amount_of, counted, gpus_of, level_noun
from extender.diagnosis.result import ExternalCause, FunnelStage
from extender.kernels.fit import copies_that_fit
from extender.model.refusal import Refusal
from extender.model.resources import MEMORY, PODS
from extender.placement.context import request_arrays
from extender.placement.key import PlacementKey
from extender.placement.shortfall import Shortfall
from extender.preemption.preemptor import Preemptor
from extender.queues.limits import LimitExceeded, format_quantity, noun_for
from extender.state.state import SchedulerState

_BUSY = (Refusal.GPUS_BUSY, Refusal.NO_SHARE)
_PLAIN_LACK = (Refusal.TOO_FEW_GPUS, Refusal.TOO_SMALL, Refusal.NOT_SELECTED, *_BUSY)


class Shortage(NamedTuple):
    """What a job is short of, with the funnel's stages that lead to that cause."""

    cause: Refusal | ExternalCause
    sentence: str
    stages: list[FunnelStage]


def shortage_of(
    state: SchedulerState, job: Preemptor, shortfall: Shortfall, funnel: Funnel, now: float
) -> Shortage:
    stages = funnel.stages()
    if exceeded := shortfall.limit_exceeded:
        return Shortage(exceeded.as_refusal().refusal, _limit_words(exceeded), stages)
    if shortfall.rejection:
        return Shortage(shortfall.rejection.refusal, shortfall.rejection.cause, stages)
    if shortfall.used_up_models:
        return Shortage(Refusal.MODEL_USED_UP, _limit_words(shortfall.used_up_models[0]), stages)
    if not len(funnel.rows):
        return Shortage(ExternalCause.NO_NODES, "needs a node; the cluster has 0", stages)
    if stages and not stages[-1].left and (len(job.pods) == 1 or stages[-1].refusal not in _BUSY):
        refusal = stages[-1].refusal
        sentence = node_refusal_sentence(state, funnel, refusal, now)
        if (alike := job.count(funnel.key)) > 1:
            sentence = f"each of {alike} pods {sentence}"
        elif len(job.pods) > 1:
            sentence = f"one of its pods {sentence}"
        return Shortage(refusal, sentence, stages)
    return _gang_shortage(state, job, shortfall, funnel, stages)


def _limit_words(exceeded: LimitExceeded) -> str:
    need, taken, limit = (
        format_quantity(exceeded.resource, each)
        for each in (exceeded.need, exceeded.allocated, exceeded.limit)
    )
    noun = noun_for(exceeded.resource)
    if need == "1":
        noun = noun.removesuffix("s")
    if exceeded.resource == MEMORY:
        noun = f"of {noun}"
    words = f"needs {need} {noun}"
    queue = f"Queue {exceeded.queue_node.queue.name}"
    if exceeded.non_preemptible:
        words += " and is not preemptible, so it must stay within the quota"
        return f"{words}; such pods of {queue} have {taken} of its quota of {limit}"
    return f"{words}; {queue} has {taken} of its limit of {limit}"


def _gang_shortage(
    state: SchedulerState,
    job: Preemptor,
    shortfall: Shortfall,
    funnel: Funnel,
    stages: list[FunnelStage],
) -> Shortage:
    wanted, room, label = shortfall.wanted, shortfall.room, shortfall.level
    fitting = funnel.rows[funnel.verdicts == 0]
    places = state.planner.room(PlacementKey(funnel.shape), fitting).places
    if job.topology_request and label in ("", job.topology_request.required):
        label = job.topology_request.required
        domains = state.planner.domains_at(job.topology_request, label)[fitting]
        totals = np.bincount(domains, places, 2)
        best = int(totals[1:].argmax()) + 1
        room = room if shortfall.level else int(totals[best])
        if outside := int(np.count_nonzero(domains != best)):
            stages = _with_domain(stages, outside, len(fitting) - outside)
    closest = next(
        (s.refusal for s in reversed(stages) if s.refusal is not Refusal.OUTSIDE_DOMAIN), None
    )
    cause, rest = Refusal.GANG_DOES_NOT_FIT, ""
    if shortfall.has_anti_affinity and places.sum() >= wanted:
        cause = Refusal.ANTI_AFFINITY
    elif shortfall.crowded:
        rest = ", once its other pods have their room"
    elif label and places.sum() >= wanted:
        cause = Refusal.OUTSIDE_DOMAIN
    elif closest and closest not in _PLAIN_LACK:
        cause, lost = closest, len(funnel.lost_to(closest))
        rest = f", and {counted(lost, 'more node')} but for this: {closest.text}"
    else:
        rest = funnel.excluded_room_clause()
    where = f" in one {level_noun(label)}" if label else ""
    there = f"the best {level_noun(label)} has" if label else "the cluster has"
    if _needs_a_node_each(funnel) or shortfall.has_anti_affinity:
        needs = f"{counted(wanted, 'node')} with {_member_needs(funnel, shortfall, 'free')}"
        return Shortage(cause, f"needs {needs}{where}; {there} {room}{rest}", stages)
    needs = f"room for {counted(wanted, 'pod')} with {_member_needs(funnel, shortfall, '')} each"
    return Shortage(cause, f"needs {needs}{where}; {there} room for {room}{rest}", stages)


def _with_domain(stages: list[FunnelStage], lost: int, left: int) -> list[FunnelStage]:
    """End the stages with the nodes outside the best domain, and those that are in none."""
    if stages and stages[-1].refusal is Refusal.OUTSIDE_DOMAIN:
        stages, lost = stages[:-1], lost + stages[-1].lost
    return [*stages, FunnelStage(Refusal.OUTSIDE_DOMAIN, lost, left)]


def _needs_a_node_each(funnel: Funnel) -> bool:
    table, shape = funnel.table, funnel.shape
    if shape.ports or shape.share:
        return bool(shape.ports)
    rows = funnel.rows[funnel.verdicts != Refusal.NOT_SELECTED]
    return not (copies_that_fit(rows, table.capacity, *request_arrays(table, shape)) > 1).any()


def _member_needs(funnel: Funnel, shortfall: Shortfall, adjective: str) -> str:
    """Describe what a member needs: its GPUs, and any request that is scarcer than those."""
    table, shape, rows = funnel.table, funnel.shape, funnel.rows[funnel.verdicts == 0]
    gpus = {name for name, _ in gpu_needs(shape)}
    tightest, need = min(
        shape.requests,
        key=lambda r: (
            int((column_of(table, table.free, r[0], rows) // r[1]).sum()),
            r[0] not in gpus,
            r[0] == PODS,
        ),
    )
    needs = [gpus_of(shape, adjective)]
    if tightest not in gpus and not shape.share:
        needs.append("a free place for a pod" if tightest == PODS else amount_of(tightest, need))
    if shape.ports:
        needs.append("a free host port")
    if shortfall.has_anti_affinity:
        needs.append("no pod that its anti-affinity shuns")
    return " and ".join(filter(None, needs))
