"""The job that a pod belongs to, as users name it."""

from extender.model.pod import Pod
from extender.model.preemption import WorkloadName


def workload_of(pod: Pod) -> WorkloadName:
    """Return the pod's workload or, if it has no owner that Berth reads, its gang or itself."""
    if workload := pod.traits.workload:
        return workload
    if pod.gang is None or pod.gang.blocked_by:
        return WorkloadName("", "Pod", pod.name)
    kind, _, name = pod.gang.name.partition("/")[2].rpartition("/")
    return WorkloadName("", kind or "gang", name)
