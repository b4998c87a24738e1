"""Whether the label `berth.dev/priority-class` counts for a waiting pod.

It orders the jobs of one Queue. It never raises the priority with which a pod evicts, nor makes it
non-preemptible. The Binding records it, so that the jobs that it passed do not then preempt it.
"""

from extender.model.pod import Pod
from extender.state.state import SchedulerState

_SCOPE = "PriorityClass"


def set_priority(state: SchedulerState, pod: Pod) -> int | None:
    """Return the value of the pod's label, or None if it has none that counts."""
    value = pod.traits.queue_priority
    return None if value is None or why_priority_is_ignored(state, pod) else value


def why_priority_is_ignored(state: SchedulerState, pod: Pod) -> str:
    """Say why a pod's label does not count, or return "". It may not get round a ResourceQuota."""
    if not (name := pod.traits.priority_class):
        return ""
    if state.queues.queue_node_of(pod) is None:
        return "it counts only within a Queue, and the job is in none"
    if pod.queue_priority <= pod.priority:
        return ""
    others = tuple(each for each in pod.quota_scopes if each[0] != _SCOPE)
    for quota in state.resource_quotas.by_namespace.get(pod.namespace, {}).values():
        if quota.applies_to((*others, (_SCOPE, name))) and not quota.applies_to(pod.quota_scopes):
            return f"the ResourceQuota {quota.name} limits the class {name}; use priorityClassName"
    return ""
