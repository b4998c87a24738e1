"""The run time that a job has stated, given the `defaultRuntime` and `maxRuntime` of its Queue."""

from extender.model.pod import Pod
from extender.model.refusal import PodRefusal, Refusal
from extender.model.text import go_duration
from extender.queues.tree import QueueNode


def runtime_in(queue_node: QueueNode | None, pod: Pod) -> int:
    """Return the seconds after which a pod that starts in this Queue has overrun, or 0 for never.

    The Queue's times are for jobs with no time of their own. A deadline within the maximum is one.
    """
    traits = pod.traits
    if traits.runtime_seconds or queue_node is None or traits.long_running:
        return traits.runtime_seconds
    most = max_runtime_in(queue_node)
    if traits.deadline_seconds:
        return most if traits.deadline_seconds > most else 0
    defaults = (each.queue.default_runtime_seconds for each in queue_node.path())
    return shortest(next(filter(None, defaults), 0), most)


def max_runtime_in(queue_node: QueueNode) -> int:
    limiting = _limiting_queue(queue_node)
    return limiting.queue.max_runtime_seconds if limiting else 0


def stated_in(queue_node: QueueNode | None, pod: Pod) -> int:
    """Return the longest that a pod has said it will run, in any way, or 0.

    A bound pod has its Queue's time already, if it got one.
    """
    return shortest(runtime_in(None if pod.node else queue_node, pod), pod.traits.deadline_seconds)


def runtime_refusal(queue_node: QueueNode, pod: Pod) -> PodRefusal | None:
    """Refuse a pod that states more than its Queue, or one above it, allows."""
    stated = pod.traits.runtime_seconds
    limiting = _limiting_queue(queue_node) if stated else None
    if limiting is None or stated <= (most := limiting.queue.max_runtime_seconds):
        return None
    cause = f"Queue {limiting.queue.name} has a maxRuntime of {go_duration(most)}"
    return PodRefusal(Refusal.QUEUE_CLOSED, f"{cause}, and the pod states {go_duration(stated)}")


def shortest(one: int, other: int) -> int:
    """Return the shorter of two times, where 0 stands for none."""
    return min(one, other) if one and other else one or other


def _limiting_queue(queue_node: QueueNode) -> QueueNode | None:
    limited = (each for each in queue_node.path() if each.queue.max_runtime_seconds)
    return min(limited, key=lambda each: each.queue.max_runtime_seconds, default=None)
