"""Whether anything may be evicted for a waiting job, whoever is in its way."""

from collections.abc import Sequence

from extender.engine.missing_metrics import blocked_by_missing_metrics
from extender.model.pod import Pod
from extender.model.preemption import Admission
from extender.state.config import EvictionMode
from extender.state.journal import RETURN_SECONDS
from extender.state.state import SchedulerState
from extender.state.units import PreemptionState

DISABLED = "evictions are disabled"
PAUSED = "pods were evicted for it and it did not start, so no more are for now"
DRY_RUN = "pods would be evicted for it, but this is a dry run"
SURGE = "it is a rollout's surge beyond the quota, which may borrow only what is idle"
REPLACES_IDLE = (
    "it replaces a pod that was evicted as idle, so it waits for free GPUs;"
    f" after {RETURN_SECONDS // 60} minutes, delete the pod to have one that may evict"
)
THROTTLED = "evictions for it wait for evictionsPerMinute"


def ineligible_reason(
    state: SchedulerState, record: PreemptionState, pods: Sequence[Pod], now: float
) -> str:
    """Return why nothing is evicted for these pods now, or else ""."""
    if state.config.evictions is EvictionMode.DISABLED:
        return DISABLED
    if now < record.paused_until:
        if state.config.evictions is EvictionMode.DRY_RUN:
            return DRY_RUN
        return PAUSED if record.attempts else "an eviction was refused"
    if now < state.evictions.throttled_until:
        return THROTTLED
    if reason := why_never_evicts(state, pods):
        return reason
    if not all(has_waited(state, pod, now) for pod in pods):
        return "its preemptionPolicy, or its preemption delay, lets nothing be evicted for it now"
    if blocked_by_missing_metrics(state, pods):
        return "nothing is evicted for it while readings are lost"
    return ""


def why_never_evicts(state: SchedulerState, pods: Sequence[Pod]) -> str:
    """Return a reason that lies in the job itself, and that waiting does not end, or else ""."""
    queue_nodes = {state.queues.queue_node_of(pod) for pod in pods}
    if len(queue_nodes) > 1:
        return "nothing is evicted for a gang whose members are in different queues"
    if queue_nodes == {None} and not any(pod.managed for pod in pods):
        return "Berth evicts nothing for a pod that has no Queue and asks nothing of it"
    if any(pod.replaces_idle for pod in pods):
        return REPLACES_IDLE
    return SURGE if pods[0].traits.admission is Admission.SURGE else ""


def has_waited(state: SchedulerState, pod: Pod, now: float) -> bool:
    """Say whether the pod's preemption delay is over."""
    return max(state.unix_time(now) - pod.since, 0) >= pod.traits.preemption_delay_seconds
