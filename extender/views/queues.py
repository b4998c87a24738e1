"""The Queues and what they say about a pod, as `Scheduler.queues`."""

from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType

from extender.engine.allocate.scheduling_gate import needs_gate
from extender.model.pod import Pod
from extender.model.queue import Queue
from extender.model.refusal import PodRefusal
from extender.queues.budgets import BudgetUse
from extender.queues.limits import exceeded_by_resize, first_exceeded_limit
from extender.queues.past_usage import UsageRecord
from extender.queues.status import QueueStatus, QueueStatuses
from extender.queues.tree import QueueCondition
from extender.state.state import SchedulerState


class QueuesView:
    """The Queues, their tree and their figures, and the namespaces that they may select."""

    def __init__(self, state: SchedulerState) -> None:
        self._state, self._queues = state, state.queues

    @property
    def by_name(self) -> Mapping[str, Queue]:
        return MappingProxyType(self._queues.by_name)

    @property
    def namespace_labels(self) -> Mapping[str, Mapping[str, str]]:
        return MappingProxyType(self._queues.namespaces)

    @property
    def usage_step_seconds(self) -> float:
        """How often past usage changes the fair shares, or 0 if it plays no part in them."""
        return self._state.past_usage.step_seconds

    @property
    def budget_uses(self) -> Mapping[str, BudgetUse]:
        return self._queues.budget_uses

    def not_ready(self) -> dict[str, QueueCondition]:
        """Return why each Queue that cannot be used is not ready."""
        return dict(self._queues.tree.not_ready)

    def statuses(self) -> Callable[[str], QueueStatus]:
        """Return a function from a Queue's name to its status. It is valid until the next event."""
        return QueueStatuses(self._state.fair_share).of

    def past_usage(self, name: str) -> UsageRecord | None:
        return self._state.past_usage.record(name)

    def walk(self) -> Iterator[tuple[str, int]]:
        """Yield each Queue's name and depth, parents first. Those outside the tree come last."""
        tree = self._queues.tree
        roots = sorted(each.queue.name for each in tree.top.members)
        outside = sorted(self._queues.by_name.keys() - tree.by_name.keys())
        stack = [(name, 0) for name in reversed(roots + outside)]
        while stack:
            name, depth = stack.pop()
            yield name, depth
            if queue_node := tree.by_name.get(name):
                children = sorted(each.queue.name for each in queue_node.children.members)
                stack += [(child, depth + 1) for child in reversed(children)]

    def with_ancestors(self, name: str) -> list[str]:
        return [each.queue.name for each in self._queues.tree.by_name[name].path()]

    def with_descendants(self, name: str) -> set[str]:
        """Return the name with those of the Queues below it, if there is such a Queue."""
        queue_node = self._queues.tree.by_name.get(name)
        return {each.queue.name for each in queue_node.subtree()} if queue_node else {name}

    def queue_of(self, pod: Pod) -> str | None:
        """Return the name of the Queue in which the pod counts, if there is one."""
        queue_node = self._queues.queue_node_of(pod)
        return queue_node.queue.name if queue_node else None

    def rejection(self, pod: Pod) -> PodRefusal | None:
        """Return why the pod's Queue does not take it, however little that Queue has."""
        return self._queues.rejection(pod)

    def budget_warning(self, pod: Pod) -> str:
        return self._queues.budget_warning(pod)

    def limit_below_request(self, pod: Pod) -> PodRefusal | None:
        """Return the refusal of a pod that by itself requests more than a Queue's limit."""
        exceeded = first_exceeded_limit(self._queues, [pod])
        return exceeded.as_refusal() if exceeded and exceeded.need > exceeded.limit else None

    def resize_refusal(self, resized: Pod) -> PodRefusal | None:
        """Return why a pod that has a node may not grow to the shape of this version of it."""
        allocation = self._state.index.allocations.get(resized.uid)
        if not (allocation and resized.node):
            return None
        exceeded = exceeded_by_resize(self._queues, allocation, resized.shape)
        return exceeded.as_refusal() if exceeded else None

    def needs_gate(self, pod: Pod) -> bool:
        """Say whether a pod that is being created should get Berth's scheduling gate."""
        return needs_gate(self._state, pod)

    def awaits_namespace(self, namespace: str) -> bool:
        """Say whether a Queue might select by the labels of a namespace that is not yet known."""
        return self._queues.awaits_namespace(namespace)
