"""Word an `Assessment` as the `summary` of `/explain`: the line that heads the nodes' verdicts.

The summary is Berth's view alone, in the words that `/filter` gives to kube-scheduler.
"""

from collections.abc import Iterator

from extender.diagnosis.assess import Assessment, NotTried
from extender.diagnosis.attempts import NOT_LIVE, NoRoom
from extender.diagnosis.node_verdicts import NodeVerdicts
from extender.engine.allocate.scheduling_gate import gate_refusal, gate_words
from extender.engine.allocate.starvation import reservation_words
from extender.engine.devices.observed import excess_of
from extender.engine.evict.eligibility import DISABLED, PAUSED
from extender.engine.ownership import may_bind
from extender.index.allocations import Allocation, AllocationState
from extender.model.refusal import PodRefusal, Refusal
from extender.state.config import EvictionMode
from extender.state.pods import GateState
from extender.state.state import SchedulerState


def summary_of(
    state: SchedulerState, assessment: Assessment, verdicts: NodeVerdicts, now: float
) -> str:
    pod = assessment.pending.pod
    if allocation := state.index.allocations.get(pod.uid):
        return _allocated(state, allocation)
    words = _on_every_node(state, assessment) or _node_counts(verdicts)
    return "; ".join([words, *_making_room(state, state.store.key_of(pod), now)])


def _allocated(state: SchedulerState, allocation: Allocation) -> str:
    if allocation.state is AllocationState.BOUND:
        node = state.index.nodes.get(allocation.node)
        excess = excess_of(node, allocation.pod) if node else ""
        return "; ".join(filter(None, (f"bound to node {allocation.node}", excess)))
    if allocation.state is AllocationState.BINDING:
        return f"being bound to node {allocation.node}"
    plan = state.plans.by_member[allocation.pod.uid]
    if plan.victims:
        return f"node {allocation.node} is held; preempted pods still to leave: {len(plan.victims)}"
    if len(plan.members) > 1:
        arrived = f"{len(plan.waiting_pods)} of {len(plan.members)} members have reached /bind"
        return f"node {allocation.node} is held; {arrived}"
    return f"node {allocation.node} is held until kube-scheduler binds the pod"


def _on_every_node(state: SchedulerState, assessment: Assessment) -> str | None:
    """Say what stops the pod whichever nodes would fit it, if anything does."""
    pending, gang, outcome = assessment
    pod = pending.pod
    if outcome is NotTried.FINISHED:
        return f"finished on node {pod.node}"
    if outcome is NotTried.INVALID:
        return PodRefusal(Refusal.BAD_POD, pod.error).text
    if outcome is NotTried.GATED:
        return "the pod has scheduling gates"
    if not (may_bind(state, pending) or (gang and gang.is_adopted)):
        return f"the pod names the scheduler {pod.scheduler}, which has not brought it to Berth"
    refusal = outcome if isinstance(outcome, PodRefusal) else None
    if isinstance(outcome, NoRoom):
        refusal = outcome.shortfall.key.claim_refusal or outcome.refusal
    if pending.gate is GateState.CLOSED:
        refusal = refusal or gate_refusal(state, pending) or PodRefusal(Refusal.GANG_QUEUED)
        return f"held at {gate_words(state, pending)}: {refusal.full_text}"
    return refusal.full_text if refusal else None


def _node_counts(verdicts: NodeVerdicts) -> str:
    nodes, refused, offered = verdicts
    fitting = offered - sum(refused.values())
    if not fitting:
        reasons = "; ".join(f"{refusal.text} ({count})" for refusal, count in refused.items())
        return f"0 of {offered} nodes fit" + (f": {reasons}" if reasons else "")
    if not nodes[0].score:
        return f"asks nothing of Berth; {fitting} of {offered} nodes pass"
    return f"{fitting} of {offered} nodes fit; the best is {nodes[0].node}"


def _making_room(state: SchedulerState, key: str, now: float) -> Iterator[str]:
    """Say what is being done to make room for a unit, or why nothing is.

    Of units that are alike only the first preempts, so its record speaks for the others.
    """
    unit = state.store.unit(key)
    if unit and (preemption := next(state.scheduling_queue.line_of(unit)).preemption):
        if state.config.evictions is EvictionMode.DISABLED:
            yield DISABLED
        if not (state.watches_live or state.from_snapshot):
            yield NOT_LIVE
        elif preemption.note:
            yield preemption.note
        if preemption.attempts and now < preemption.paused_until:
            yield PAUSED
    if reservation := state.reservations.starving.get(key):
        yield reservation_words(reservation, state.unix_time(now))
