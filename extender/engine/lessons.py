"""Learn from kube-scheduler's offers which nodes it withholds for reasons of its own."""

from extender.engine.gangs import Gang, Pending
from extender.engine.plans import Plan
from extender.engine.state import Engine
from extender.index.directory import Offer


def note_miss(engine: Engine, pending: Pending, plan: Plan, offer: Offer, now: float) -> None:
    """The held node was not offered and no other will do. Past the grace, it is not mere lag."""
    uid = pending.pod.uid
    with engine.index.trial() as trial:
        trial.lift(uid)
        learn_from_offer(engine, pending, offer, now)
    if now - plan.missed.setdefault(uid, now) >= engine.config.grace_seconds:
        why = "kube-scheduler does not offer a node that was held"
        if gang := engine.roster.gangs.get(plan.key):
            _teach_twins(gang, pending, plan)
            engine.back_off(gang.key, why, now)
        engine.drop_plan(plan, why)


def _teach_twins(gang: Gang, taught: Pending, plan: Plan) -> None:
    """Otherwise members that are alike would each take a turn at the same withheld node.

    Being alike is a guess, so one that has missed a node itself keeps its own lesson.
    """
    likeness = (taught.pod.demand, taught.pod.volume_claims)
    for uid, twin in gang.pending.items():
        if uid not in plan.missed and (twin.pod.demand, twin.pod.volume_claims) == likeness:
            twin.avoided, twin.avoided_at = taught.avoided, taught.avoided_at


def learn_from_offer(engine: Engine, pending: Pending, offer: Offer, now: float) -> None:
    pending.avoided = engine.planner.withheld(pending.shape, offer.rows)
    pending.avoided_at = now


def unlearn_from_offer(engine: Engine, pending: Pending, offer: Offer) -> None:
    """Stop avoiding what is offered again. A gang is tried when the last such member has come."""
    lesson = pending.avoided
    pending.avoided = engine.planner.still_withheld(pending.shape, offer.rows)
    gang = engine.roster.unstarted_gang_of(pending.pod)
    if gang and all(each.avoided != lesson for each in gang.pending.values()):
        engine.enlist_gang(gang)
