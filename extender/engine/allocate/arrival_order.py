"""Keep holds good when kube-scheduler brings their pods in another order than they were planned in.

Affinity and spread depend on the pods that came before. Berth counts holds among those, and
kube-scheduler only the pods that it has placed. So it may withhold a held node for a time, though
nothing is wrong with the plan.
"""

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from extender.index.allocations import AllocationState
from extender.model.pod import Pod
from extender.state.pods import PendingPod
from extender.state.state import SchedulerState
from extender.state.units import Plan


def swap_into_offer(
    state: SchedulerState, pending: PendingPod, plan: Plan, offered: NDArray[np.int32]
) -> bool:
    """Exchange a member's hold for that of an identical one on an offered node, if there is one."""
    index, pod = state.index, pending.pod
    if not pod.hard_spread:
        return False
    names, role = set(index.node_names.names_of(offered)), _role(state, pod)
    for uid in sorted(plan.members - plan.passed - plan.waiting_pods.keys()):
        own, other = index.holds[pod.uid], index.holds[uid]
        if other.node in names and _role(state, other.pod) == role:
            index.put(replace(other, pod=own.pod))
            index.put(replace(own, pod=other.pod))
            return True
    return False


def _role(state: SchedulerState, pod: Pod) -> object:
    return state.planner.key_of(pod), pod.gang and pod.gang.topology_requests


def awaits_other_holds(state: SchedulerState, pod: Pod) -> bool:
    """Say whether the pod's affinity or spread counts a hold that kube-scheduler has yet to use.

    Of other plans only older holds count, so that two cannot wait for each other.
    """
    if pod.inter_pod is None:
        return False
    own, plan = state.index.holds.get(pod.uid), state.plans.by_member.get(pod.uid)
    for uid, hold in state.index.holds.items():
        if uid == pod.uid or hold.state not in (AllocationState.PLANNED, AllocationState.CLEARING):
            continue
        other_plan = state.plans.by_member.get(uid)
        is_ahead = own is None or other_plan is plan or hold.sequence < own.sequence
        is_unused = other_plan is not None and uid not in other_plan.waiting_pods
        if is_ahead and is_unused and is_enabled_by(state, pod, hold.pod):
            return True
    return False


def is_enabled_by(state: SchedulerState, pod: Pod, other: Pod) -> bool:
    """Say whether the other pod's arrival may open a node to this one."""
    selectors = pod.inter_pod.enabling_selectors() if pod.inter_pod else ()
    return any(state.index.pod_counts.matches(each, other) for each in selectors)
