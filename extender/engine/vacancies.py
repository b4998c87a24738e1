"""What follows when a claim gives room back."""

from msgspec.structs import replace

from extender.engine.plans import Plan
from extender.engine.state import Engine
from extender.index.claims import Claim, State


def vacated(engine: Engine, claim: Claim, now: float) -> None:
    """Follow up on room that a claim gave back, first for whoever preempted it."""
    uid, nodes = claim.pod.uid, {claim.node}
    if uid not in engine.index.claims:
        for plan in [plan for plan in engine.plans.clearing.values() if uid in plan.victims]:
            plan.victims.remove(uid)
            if not plan.victims:
                nodes |= _start_using(engine, plan, now)
    for node in sorted(nodes):
        engine.review_node(node)


def _start_using(engine: Engine, plan: Plan, now: float) -> set[str]:
    """The last victim has left. Returns the plan's nodes."""
    del engine.plans.clearing[plan.key]
    holds = [engine.index.holds[uid] for uid in plan.members]
    for hold in holds:
        engine.index.put(replace(hold, state=State.PLANNED))
    engine.renew(plan, now)
    engine.wake(plan)
    return {hold.node for hold in holds}
