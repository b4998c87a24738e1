"""What follows when a claim gives room back."""

from msgspec.structs import replace

from extender.engine.devices.holder_pods import delete_idle_holder_pods
from extender.index.allocations import Allocation, AllocationState
from extender.model.pod import HOLDER_POD_SHAPE
from extender.state.plans import Plan
from extender.state.state import SchedulerState


def on_allocation_freed(state: SchedulerState, allocation: Allocation, now: float) -> None:
    """Follow up on room that a claim gave back, first for whoever preempted it."""
    uid, nodes = allocation.pod.uid, {allocation.node}
    idle = (
        delete_idle_holder_pods(state, allocation.node, allocation.shared_gpus, now)
        if allocation.shared_gpus
        else set()
    )
    if uid not in state.index.allocations:
        for plan in [plan for plan in state.plans.clearing.values() if uid in plan.victims]:
            plan.victims.remove(uid)
            if idle and _lacks_a_card(state, plan, allocation.node):
                plan.victims |= idle
            if not plan.victims:
                nodes |= _start_using(state, plan, now)
    for node in sorted(nodes):
        state.review_node(node)


def _lacks_a_card(state: SchedulerState, plan: Plan, node: str) -> bool:
    """kubelet has a card back only once its holder is gone too."""
    node_info = state.index.node_infos[node]
    short = any(node_info.free_signed(name) < 0 for name, _ in HOLDER_POD_SHAPE.requests)
    return short and not plan.members.isdisjoint(node_info.holds)


def _start_using(state: SchedulerState, plan: Plan, now: float) -> set[str]:
    """The last victim has left. Returns the plan's nodes."""
    del state.plans.clearing[plan.key]
    holds = [state.index.holds[uid] for uid in plan.members]
    for hold in holds:
        state.index.put(replace(hold, state=AllocationState.PLANNED))
    state.renew(plan, now)
    state.wake(plan)
    return {hold.node for hold in holds}
