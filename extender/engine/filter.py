"""`/filter`: which of the offered nodes may the pod have?"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from extender.engine.events import meet
from extender.engine.gangs import Pending
from extender.engine.journal import Choice
from extender.engine.lessons import learn_from_offer, note_miss, unlearn_from_offer
from extender.engine.lineup import unknown_level
from extender.engine.nominating import SMALL_CLUSTER
from extender.engine.plans import Plan
from extender.engine.rights import is_being_ended, right_of_way
from extender.engine.state import NOT_SYNCED, Engine
from extender.engine.waiters import gang_obstacle, plan_waiters, try_plan
from extender.index.claims import State
from extender.index.directory import Offer
from extender.model.pod import Pod
from extender.model.refusal import REASON_PREFIX, Obstacle, Refusal
from extender.placement.ranking import Ranking, tally
from extender.queues.limits import refusal_of

SHORTLIST = 16
SMALL_OFFER = SMALL_CLUSTER
"""Replies to offers up to this size account for every node, for people who read them. Of a larger
one, kube-scheduler reads the refusals only when no node passes."""

_REASONS = {refusal.value: REASON_PREFIX + refusal.text for refusal in Refusal}


@dataclass(slots=True)
class Filtered:
    passed: list[str] | None = field(default_factory=list)
    """Best first. None means the whole offer, as it came."""
    refused: dict[str, str] = field(default_factory=dict)
    counts: dict[Refusal, int] = field(default_factory=dict)
    error: str = ""
    choice: Choice | None = None


def filter_nodes(engine: Engine, pod: Pod, offer: Offer, now: float) -> Filtered:
    if error := _cannot_answer(engine, pod):
        return Filtered(error=error)
    known = engine.roster.pods.get(pod.uid)
    # Bad input changes nothing. If the fault is real, the watch will show it.
    believed = not pod.fault or (known is not None and known.fault == pod.fault)
    pending = meet(engine, pod, now) if pod.uid and believed else None
    if pod.fault:
        filtered = _refuse_all(engine, offer, Obstacle(Refusal.BAD_POD, pod.fault))
    elif pending is None:
        filtered = _dry_run(engine, pod, offer)
    else:
        filtered = _decide(engine, pending, offer, now)
    if pending:
        pending.parked, pending.absences = filtered.passed == [], 0
        if pending.parked and not engine.roster.unstarted_gang_of(pod):
            engine.enlist(pending)
    return filtered


def hold_unasked(engine: Engine, pending: Pending, now: float) -> bool:
    """Decide for a lone pod as if all nodes were offered. Say whether it now holds."""
    pod, every = pending.pod, Offer(engine.index.directory.all_rows)
    with right_of_way(engine, pod.uid, [pod], now):
        if engine.backed_off(pod.uid, now) or refusal_of(engine.queues, pod):
            return False
        if not _hold_best(engine, pending, None, every, now).passed:
            return False
    engine.newcomers.pop(pod.uid, None)
    return True


def _cannot_answer(engine: Engine, pod: Pod) -> str:
    if pod.managed and not engine.synced:
        return NOT_SYNCED
    known = engine.roster.pods.get(pod.uid)
    if node := pod.node or (known.node if known else ""):
        return f"pod {pod.key} is already bound to node {node}"
    if engine.roster.is_deleted(pod.uid) or pod.terminating:
        return f"pod {pod.key} was deleted"
    hold = engine.index.holds.get(pod.uid)
    if hold and hold.state is State.BINDING:
        return f"pod {pod.key} is being bound to node {hold.node}"
    return ""


def _dry_run(engine: Engine, pod: Pod, offer: Offer) -> Filtered:
    if obstacle := refusal_of(engine.queues, pod):
        return _refuse_all(engine, offer, obstacle)
    if not pod.managed:
        return _keep_off_holds(engine, pod, offer)
    return _shortlist(engine, pod, offer, engine.rank(pod, offer.rows))


def _decide(engine: Engine, pending: Pending, offer: Offer, now: float) -> Filtered:
    pod = pending.pod
    if pending.avoided:
        unlearn_from_offer(engine, pending, offer)
    plan_waiters(engine, now, down_to=pod.rank)
    engine.newcomers.pop(pod.uid, None)
    plan = engine.plans.by_member.get(pod.uid)
    if plan and plan.victims:
        return _refuse_all(engine, offer, Obstacle(Refusal.VICTIMS_LEAVING))
    if plan and plan.key != pod.uid:
        return _follow_plan(engine, pending, plan, offer, now)
    if plan is None and (gang := engine.roster.unstarted_gang_of(pod)):
        return _refuse_all(engine, offer, gang_obstacle(engine, gang))
    obstacle = pod.gang and unknown_level(engine, pod.gang.localities)
    if obstacle := obstacle or engine.backed_off(engine.roster.key_of(pod), now):
        return _refuse_all(engine, offer, obstacle)
    filtered = _take_turn(engine, pending, plan, offer, now)
    if filtered.passed != [] or plan or Refusal.GANG_QUEUED in filtered.counts:
        return filtered
    # Refused, it would have running pods preempted while room is held for pods that it outranks.
    if engine.runway.ahead and not try_plan(engine, pod.uid, pod.rank, [pending], now):
        return _take_turn(engine, pending, engine.plans.by_key[pod.uid], offer, now)
    return filtered


def _take_turn(
    engine: Engine, pending: Pending, plan: Plan | None, offer: Offer, now: float
) -> Filtered:
    pod = pending.pod
    with right_of_way(engine, pod.uid, [pod], now):
        if plan is None and (obstacle := _queue_obstacle(engine, pod)):
            return _refuse_all(engine, offer, obstacle)
        return _place_alone(engine, pending, plan, offer, now)


def _queue_obstacle(engine: Engine, pod: Pod) -> Obstacle | None:
    obstacle = refusal_of(engine.queues, pod)
    out_of_turn = engine.backlog.has_due and engine.synced and engine.queues.account_of(pod)
    waits = out_of_turn or is_being_ended(engine, pod)
    return obstacle or (Obstacle(Refusal.GANG_QUEUED) if waits else None)


def _place_alone(
    engine: Engine, pending: Pending, plan: Plan | None, offer: Offer, now: float
) -> Filtered:
    pod = pending.pod
    if plan is None and not pod.managed:
        filtered = _keep_off_holds(engine, pod, offer)
    else:
        filtered = _hold_best(engine, pending, plan, offer, now)
    if filtered.passed != []:
        engine.backlog.remove(pod.uid)
        if plan:
            plan.missed.pop(pod.uid, None)
    elif plan:
        note_miss(engine, pending, plan, offer, now)
    else:
        learn_from_offer(engine, pending, offer, now)
    return filtered


def _keep_off_holds(engine: Engine, pod: Pod, offer: Offer) -> Filtered:
    verdicts = engine.planner.bare_verdicts(pod.demand, offer.rows)
    if not verdicts.any():
        return Filtered(passed=None)
    passed = [*engine.index.directory.names_of(offer.rows[verdicts == 0]), *offer.unknown]
    return _reply(engine, Offer(offer.rows), passed, verdicts)


def _hold_best(
    engine: Engine, pending: Pending, plan: Plan | None, offer: Offer, now: float
) -> Filtered:
    """Rank the offer without the pod's own hold, and put that hold on the best node."""
    pod, index = pending.pod, engine.index
    held = index.holds.get(pod.uid)
    nominated = held and offer.size == 1 and pod.uid in engine.runway.nominees
    if held and nominated and index.ledgers[held.node].row in offer.rows:
        return Filtered([held.node])
    with index.trial() as trial:
        trial.lift(pod.uid)
        filtered = _shortlist(engine, pod, offer, engine.rank(pod, offer.rows, closest=True))
        if not filtered.passed:
            # Holds that wait for pods to leave may overlap this one, which comes before them.
            stands = held and index.ledgers[held.node].row in offer.rows
            return Filtered([held.node]) if held and stands else filtered
        best = filtered.passed[0]
        if held is None or held.node != best:
            trial.hold(pod, best)
            trial.commit()
    earlier = engine.journal.choices.get(pod.uid)
    if filtered.choice and not (earlier and earlier.victims and earlier.node == best):
        engine.journal.choices[pod.uid] = filtered.choice
    if plan is None:
        engine.start_plan(pod.uid, pod.rank, [pod], now)
    elif held and held.node != best:
        engine.review_node(held.node)
    return filtered


def _follow_plan(
    engine: Engine, pending: Pending, plan: Plan, offer: Offer, now: float
) -> Filtered:
    """Give a gang member its held node. If that is not on offer, move its hold to one that is.

    Rather than leave a domain that it prefers, the gang is first planned once more.
    """
    index, uid = engine.index, pending.pod.uid
    if index.ledgers[index.holds[uid].node].row not in offer.rows:
        near = Offer(engine.planner.beside(index.holds[uid], offer.rows))
        choice = offer if plan.key in engine.backlog.backoffs else near
        if not _hold_best(engine, pending, plan, choice, now).passed:
            note_miss(engine, pending, plan, offer, now)
        if uid not in index.holds:
            return _refuse_all(engine, offer, Obstacle(Refusal.GANG_DOES_NOT_FIT))
    node = index.holds[uid].node
    elsewhere = offer.rows != index.ledgers[node].row
    if not elsewhere.all():
        plan.missed.pop(uid, None)
    verdicts = elsewhere.astype(np.uint8) * np.uint8(Refusal.PLANNED_ELSEWHERE)
    return _reply(engine, offer, [] if elsewhere.all() else [node], verdicts)


def _shortlist(engine: Engine, pod: Pod, offer: Offer, ranking: Ranking) -> Filtered:
    """kube-scheduler scores only what passes, and given one node it skips `/prioritize` too.

    In a large cluster that round trip is worth more than a second opinion on equally good nodes.
    """
    length = engine.config.shortlist or (SHORTLIST if offer.size <= SMALL_OFFER else 1)
    best = ranking.best(None if pod.has_soft_preferences else max(length, 2))
    names = engine.index.directory.names_of(ranking.rows[best])
    passed = names if pod.has_soft_preferences else names[:length]
    filtered = _reply(engine, offer, passed, ranking.verdicts)
    if names:
        lead = (names[1], ranking.deciding_score(best[0], best[1])) if names[1:] else ("", "")
        filtered.choice = Choice(names[0], offer.size - sum(filtered.counts.values()), *lead)
    return filtered


def _reply(
    engine: Engine, offer: Offer, passed: list[str], verdicts: NDArray[np.uint8]
) -> Filtered:
    filtered = Filtered(passed, counts=tally(verdicts))
    if offer.unknown:
        filtered.counts[Refusal.UNKNOWN_NODE] = len(offer.unknown)
        filtered.refused = dict.fromkeys(offer.unknown, _REASONS[Refusal.UNKNOWN_NODE])
    if not passed or offer.size <= SMALL_OFFER:
        refused = np.flatnonzero(verdicts)
        names = engine.index.directory.names_of(offer.rows[refused])
        reasons = map(_REASONS.__getitem__, verdicts[refused].tolist())
        filtered.refused.update(zip(names, reasons, strict=True))
    return filtered


def _refuse_all(engine: Engine, offer: Offer, obstacle: Obstacle) -> Filtered:
    names = [*engine.index.directory.names_of(offer.rows), *offer.unknown]
    refused = dict.fromkeys(names, REASON_PREFIX + obstacle.text)
    return Filtered(refused=refused, counts={obstacle.refusal: len(names)})
