"""What follows when a claim gives room back."""

from msgspec.structs import replace

from extender.engine.holders import release_idle
from extender.engine.plans import Plan
from extender.engine.state import Engine
from extender.index.claims import Claim, State
from extender.model.pod import HOLDER


def vacated(engine: Engine, claim: Claim, now: float) -> None:
    """Follow up on room that a claim gave back, first for whoever preempted it."""
    uid, nodes = claim.pod.uid, {claim.node}
    idle = release_idle(engine, claim.node, claim.cards, now) if claim.cards else set()
    if uid not in engine.index.claims:
        for plan in [plan for plan in engine.plans.clearing.values() if uid in plan.victims]:
            plan.victims.remove(uid)
            if idle and _lacks_a_card(engine, plan, claim.node):
                plan.victims |= idle
            if not plan.victims:
                nodes |= _start_using(engine, plan, now)
    for node in sorted(nodes):
        engine.review_node(node)


def _lacks_a_card(engine: Engine, plan: Plan, node: str) -> bool:
    """kubelet has a card back only once its holder is gone too."""
    ledger = engine.index.ledgers[node]
    short = any(ledger.spare(name) < 0 for name, _ in HOLDER.requests)
    return short and not plan.members.isdisjoint(ledger.holds)


def _start_using(engine: Engine, plan: Plan, now: float) -> set[str]:
    """The last victim has left. Returns the plan's nodes."""
    del engine.plans.clearing[plan.key]
    holds = [engine.index.holds[uid] for uid in plan.members]
    for hold in holds:
        engine.index.put(replace(hold, state=State.PLANNED))
    engine.renew(plan, now)
    engine.wake(plan)
    return {hold.node for hold in holds}
