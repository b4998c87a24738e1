"""The answers to "is this pod Berth's?". There are several, as each allows something different.

A pending pod is *adopted* once Berth knows that its scheduler will call the verbs for it. That
lasts, and only adopted pods and gangs are planned.
"""

from collections.abc import Collection

from extender.model.pod import Pod, RefusedBy
from extender.state.pods import PendingPod
from extender.state.state import SchedulerState


def names_berth(state: SchedulerState, pod: Pod) -> bool:
    """Say whether the pod's `schedulerName` is one of `schedulerNames`."""
    return pod.scheduler in state.config.scheduler_names


def comes_through_berth(state: SchedulerState, pod: Pod) -> bool:
    """Say whether the object itself shows that Berth schedules it. Berth may evict such pods."""
    return state.queues.usage.is_ours(pod)


def should_adopt(state: SchedulerState, pod: Pod) -> bool:
    """Say whether to adopt a pod that the watch shows. Any pod in a verb is adopted."""
    return names_berth(state, pod) or pod.has_queue_gate or pod.refused_by is RefusedBy.BERTH


def waits_for_berth(state: SchedulerState, pending: PendingPod) -> bool:
    """Say whether a pending pod counts in what its Queue requests."""
    return pending.adopted or comes_through_berth(state, pending.pod)


def is_left_to_berth(state: SchedulerState, pending: PendingPod) -> bool:
    """Say whether a pending pod, or its gang, waits for Berth. Explanations treat it as Berth's."""
    if waits_for_berth(state, pending):
        return True
    gang = state.store.gang_of(pending.pod)
    return bool(gang and gang.is_adopted)


def may_bind(state: SchedulerState, pending: PendingPod) -> bool:
    return pending.adopted or names_berth(state, pending.pod)


def evictable_members(state: SchedulerState, members: Collection[Pod]) -> list[Pod]:
    """Return the members of a gang whose scheduler is configured, or had Berth bind one of them."""
    proven = {pod.scheduler for pod in members if pod.recorded_gpus}
    return [pod for pod in members if names_berth(state, pod) or pod.scheduler in proven]


def may_be_proposed(state: SchedulerState, victim: Pod, preemptor: Pod) -> bool:
    """Say whether kube-scheduler may preempt a pod: it is Berth's, or that scheduler's own."""
    return names_berth(state, victim) or victim.scheduler == preemptor.scheduler
