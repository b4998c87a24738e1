"""How many waiting sharers more nodes could start: the figure for an autoscaler."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable

from extender.diagnosis.queue_position import WaitingUnit
from extender.model.pod import Pod
from extender.model.refusal import Refusal
from extender.state.state import SchedulerState

_NOT_FOR_LACK_OF_NODES = (
    *(Refusal.UNWIRED, Refusal.OVER_RESOURCE_QUOTA),
    *(Refusal.OVER_LIMIT, Refusal.OVER_QUOTA),
)


def sharers_that_need_nodes(state: SchedulerState, units: Iterable[WaitingUnit]) -> Counter[str]:
    """Count them by Queue. Of a namespace, only as many as its ResourceQuota has room for."""
    by_namespace, queue_of = defaultdict[str, list[Pod]](list), dict[str, str]()
    for unit in units:
        refusal = unit.gang.last_refusal if unit.gang else None
        if refusal and refusal.refusal in _NOT_FOR_LACK_OF_NODES:
            continue
        for pod in unit.pods:
            if pod.shape.share and _only_needs_a_node(state, pod):
                by_namespace[pod.namespace].append(pod)
                queue_of[pod.uid] = unit.queue
    allowed = (pod for pods in by_namespace.values() for pod in _within_quota(state, pods))
    return Counter(queue_of[pod.uid] for pod in allowed)


def _only_needs_a_node(state: SchedulerState, pod: Pod) -> bool:
    return not (pod.error or pod.has_other_gate or state.planner.refusal_of(pod))


def _within_quota(state: SchedulerState, pods: list[Pod]) -> list[Pod]:
    def is_over(last: int) -> bool:
        return state.planner.rejection(pods[: last + 1]) is not None

    return pods[: bisect_left(range(len(pods)), True, key=is_over)]
