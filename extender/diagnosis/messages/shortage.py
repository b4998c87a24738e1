"""One sentence, with figures, on why the planner found no room for a job.

The first of these that applies is blamed: a claim that cannot be used, the job's queue, the refusal
that took a pod's last nodes, and last the gang as a whole, of which some members would fit.
"""

from typing import NamedTuple

import numpy as np

from extender.diagnosis.funnel import CONFINING, Funnel, column_of, gpu_needs
from extender.diagnosis.messages.cluster_rules import (
    PARTICULARS,
    confinement_clause,
    implied_domain_clause,
    limiting_rule,
)
from extender.diagnosis.messages.labels import in_domain
from extender.diagnosis.messages.nodes import node_refusal_sentence
from extender.diagnosis.messages.words import amount_of, counted, gpus_of, level_noun, plural
from extender.diagnosis.result import ExternalCause, FunnelStage
from extender.kernels.fit import copies_that_fit
from extender.model.refusal import Refusal
from extender.model.resources import BATCH_MEMORY, MEMORY, PODS
from extender.model.text import listed
from extender.placement.context import request_arrays
from extender.placement.shortfall import Shortfall
from extender.preemption.preemptor import Preemptor
from extender.queues.limits import LimitExceeded, format_quantity, noun_for
from extender.state.state import SchedulerState

_BUSY = (Refusal.GPUS_BUSY, Refusal.NO_SHARE, Refusal.OTHER_NAMESPACE)
_PLAIN_LACK = (Refusal.TOO_FEW_GPUS, Refusal.TOO_SMALL, Refusal.NOT_SELECTED, *CONFINING, *_BUSY)


class Shortage(NamedTuple):
    """What a job is short of, with the funnel's stages that lead to that cause."""

    cause: Refusal | ExternalCause
    sentence: str
    stages: list[FunnelStage]


def shortage_of(
    state: SchedulerState, job: Preemptor, shortfall: Shortfall, funnel: Funnel, now: float
) -> Shortage:
    if unusable := shortfall.key.claim_refusal:
        return Shortage(unusable.refusal, f"cannot get its volumes: {unusable.cause}", [])
    stages = funnel.stages()
    if exceeded := shortfall.limit_exceeded:
        return Shortage(exceeded.as_refusal().refusal, _limit_words(exceeded), stages)
    if shortfall.rejection:
        return Shortage(shortfall.rejection.refusal, shortfall.rejection.cause, stages)
    if shortfall.used_up_models:
        return Shortage(Refusal.MODEL_USED_UP, _limit_words(shortfall.used_up_models[0]), stages)
    if not len(funnel.rows):
        return Shortage(ExternalCause.NO_NODES, "needs a node; the cluster has 0", stages)
    is_alone = len(job.pods) == 1 or (job.count(funnel.key) == 1 and funnel.has(*CONFINING))
    if stages and not stages[-1].left and (is_alone or stages[-1].refusal not in _BUSY):
        refusal = stages[-1].refusal
        sentence = node_refusal_sentence(state, funnel, refusal, now)
        sentence += confinement_clause(state, funnel, refusal)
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
    if exceeded.resource in (MEMORY, BATCH_MEMORY):
        noun = f"of {noun}"
    words = f"needs {need} {noun}"
    queue = f"Queue {exceeded.queue_node.queue.name}"
    if exceeded.user is not None:
        return f"{words}; {queue} allows each user {limit}, and {exceeded.user_words} {taken}"
    if exceeded.non_preemptible:
        words += " and is not preemptible, so it must stay within the quota"
        words += f"; such pods of {queue} use {taken} of its quota of {limit}"
        return f"{words}; {exceeded.advice}" if exceeded.advice else words
    return f"{words}; {queue} uses {taken} of its limit of {limit}"


def _gang_shortage(
    state: SchedulerState,
    job: Preemptor,
    shortfall: Shortfall,
    funnel: Funnel,
    stages: list[FunnelStage],
) -> Shortage:
    wanted, room, label = shortfall.wanted, shortfall.room, shortfall.level
    fitting, usable = funnel.fitting, state.planner.eligible_rows(funnel.key)
    places = state.planner.room(funnel.key, fitting).places
    if job.topology_request and label in ("", job.topology_request.required):
        label = job.topology_request.required
        domains = state.planner.domains_at(job.topology_request, label)
        totals = np.bincount(domains[fitting], places, 2)
        best = int(totals[1:].argmax()) + 1
        room = room if shortfall.level else min(room, int(totals[best]))
        usable = usable[domains[usable] == best]
        if outside := int(np.count_nonzero(domains[fitting] != best)):
            stages = _with_domain(stages, outside, len(fitting) - outside)
    closest = next(
        (s.refusal for s in reversed(stages) if s.refusal is not Refusal.OUTSIDE_DOMAIN), None
    )
    rule, is_only_cause = limiting_rule(state, funnel.key, usable, wanted)
    cause, rest = Refusal.GANG_DOES_NOT_FIT, ""
    if rule and is_only_cause:
        cause = rule
    elif shortfall.crowded:
        rest = ", once its other pods have their room"
    elif label and places.sum() >= wanted:
        cause = Refusal.OUTSIDE_DOMAIN
    elif closest and closest not in _PLAIN_LACK and closest is not rule:
        cause, rest = closest, _refused_nodes_clause(state, funnel, closest)
    else:
        rest = funnel.excluded_room_clause()
    if rule:
        rest += f"; {PARTICULARS[rule](state, funnel)}"
    sentence = _room_words(job, shortfall._replace(level=label, room=room), funnel)
    return Shortage(cause, sentence + rest + confinement_clause(state, funnel, cause), stages)


def _refused_nodes_clause(state: SchedulerState, funnel: Funnel, refusal: Refusal) -> str:
    """Name the nodes that a refusal took. They may be in any domain, and may lack room as well."""
    names = state.index.node_names.names_of(funnel.lost_to(refusal))
    which = "which" if len(names) == 1 else "each of which"
    nodes = f"{plural('node', len(names))} {listed(names)}"
    return f"; it cannot use {nodes}, {which} {refusal.explanation}"


def _room_words(job: Preemptor, shortfall: Shortfall, funnel: Funnel) -> str:
    """Say how much room the members need, and how much there is."""
    wanted, room, label = shortfall.wanted, shortfall.room, shortfall.level
    where, there = "", "the cluster has"
    is_confined = funnel.has(*CONFINING)
    if label:
        where = f" {in_domain(label, 'one')}{implied_domain_clause(job, funnel.key, label)}"
        there = f"the best {level_noun(label)}{' that it may use' if is_confined else ''} has"
    elif is_confined:
        there = "where it may run, the cluster has"
    if _needs_a_node_each(funnel):
        needs = f"{counted(wanted, 'node')} with {_member_needs(funnel, 'free')}"
        return f"needs {needs}{where}; {there} {room}"
    needs = f"room for {counted(wanted, 'pod')} with {_member_needs(funnel, '')} each"
    return f"needs {needs}{where}; {there} room for {room}"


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


def _member_needs(funnel: Funnel, adjective: str) -> str:
    """Describe what a member needs: its GPUs, and any request that is scarcer than those."""
    table, shape, rows = funnel.table, funnel.shape, funnel.fitting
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
    return " and ".join(filter(None, needs))
