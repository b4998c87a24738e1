"""The Queues that exist, the pods that wait in them, and which pods each accepts.

The engine passes on each Queue, Namespace and waiting pod as it changes. Everything else in this
package starts from `Queues`, and reads its `tree` and its `usage`.

A waiting pod counts in its queue's demand only while the queue accepts it, so that pods which can
never start do not raise a share. That is checked again whenever the tree is rebuilt.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager

from extender.index.cluster import Index
from extender.model.pod import Pod
from extender.model.queue import DEFAULT_QUEUE, Queue
from extender.model.refusal import PodRefusal, Refusal
from extender.queues.budgets import BudgetUse
from extender.queues.orphans import GRACE_SECONDS, Orphans
from extender.queues.run_time_limits import runtime_refusal
from extender.queues.tree import QueueNode, QueueTree
from extender.queues.usage import QueueUsage
from extender.queues.user_usage import StarvingForUser, UserUsage

_PAUSED = PodRefusal(Refusal.PAUSED, "it keeps its place, and starts once it is resumed")


class Queues:
    """All Queue objects, with their tree and their usage."""

    def __init__(self, index: Index, scheduler_names: Set[str] = frozenset()) -> None:
        self.index = index
        self.usage = QueueUsage(scheduler_names)
        self.by_name: dict[str, Queue] = {}
        self.namespaces = index.pod_counts.namespaces
        self.version = 0
        """Rises whenever a queue changes, or a namespace that one may select."""
        self.orphans = Orphans()
        self.completes_a_gang: Callable[[Pod], bool] = lambda pod: False
        """Says whether a pod is one that a running gang lacks. No pause or budget stops those."""
        self.budget_uses: Mapping[str, BudgetUse] = {}
        """By the name of each queue that has a budget."""
        self._spent: dict[str, float] = {}
        """Those that have spent it, with the time at which it renews."""
        self._starving: dict[str, StarvingForUser] = {}
        """By the UID of one of its pods."""
        self._selecting: set[str] = set()
        """The queues that have a namespace selector."""
        self._tree: QueueTree | None = None
        self._waiting: dict[str, Pod] = {}
        self._rejected: set[str] = set()
        """The UIDs of the waiting pods that do not count, as their queue does not accept them."""
        self.usage.set_kinds(index.kinds.keys())
        index.listeners.append(self.usage.count)
        index.on_new_kinds = self._reprice

    @property
    def tree(self) -> QueueTree:
        """The current tree. Built lazily, so that a list of queues builds it once."""
        if self._tree is None:
            self._tree = QueueTree(self.by_name, self.usage)
            self.orphans.forget(self._tree.ready)
            for uid, pod in self._waiting.items():
                accepted = self.rejection(pod) is None
                if accepted and uid in self._rejected:
                    self._rejected.remove(uid)
                    self.usage.count_waiting(pod, +1)
                elif not accepted and uid not in self._rejected:
                    self._rejected.add(uid)
                    self.usage.count_waiting(pod, -1)
        return self._tree

    def put(self, name: str, queue: Queue | None) -> None:
        """Add or update a queue, or delete it with None."""
        if self.by_name.get(name) == queue:
            return
        if name not in self.by_name:
            self.orphans.restart_grace()
        if queue is None:
            del self.by_name[name]
        else:
            self.by_name[name] = queue
        if queue and queue.namespaces and queue.namespaces.selector is not None:
            self._selecting.add(name)
        else:
            self._selecting.discard(name)
        if queue and queue.limit_per_user and self.usage.by_user is None:
            self._begin_counting_users()
        self._invalidate()

    def set_budget_uses(self, uses: Mapping[str, BudgetUse]) -> None:
        spent = {name: each.renews_at for name, each in uses.items() if each.is_spent}
        self.budget_uses = uses
        if spent != self._spent:
            self._spent = spent
            self._invalidate()

    def put_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        """Set a namespace's labels, or delete it with None."""
        if self.namespaces.get(name) == labels:
            return
        self.index.pod_counts.put_namespace(name, labels)
        if self._selecting:
            self._invalidate()

    def awaits_namespace(self, namespace: str) -> bool:
        """Say whether the watch has yet to show a namespace whose labels might matter."""
        return bool(self._selecting) and namespace not in self.namespaces

    def _invalidate(self) -> None:
        self._tree = None
        self.version += 1

    def note_waiting(self, uid: str, pod: Pod | None) -> None:
        """Count a pod in its queue's demand, or with None stop counting it."""
        if (old := self._waiting.pop(uid, None)) and uid not in self._rejected:
            self.usage.count_waiting(old, -1)
        self._rejected.discard(uid)
        self.set_starving(uid, None)
        if pod and not pod.bypasses_berth:
            self._waiting[uid] = pod
            if self._tree and self.rejection(pod):
                self._rejected.add(uid)
            else:
                self.usage.count_waiting(pod, +1)

    def set_starving(self, uid: str, job: StarvingForUser | None) -> None:
        """Keep room for a job under its user's limit, unless an earlier one has that, or stop."""
        if job is None:
            if self._starving.pop(uid, None):
                self._invalidate()
        elif uid in self._waiting and all(job[:2] != each[:2] for each in self._starving.values()):
            self._starving[uid] = job

    def kept_from(self, pods: Sequence[Pod], queue_node: QueueNode, resource: int) -> int:
        """Return what is kept from these pods under their user's limit in a queue."""
        limit = queue_node.queue.name, pods[0].traits.user, resource
        return sum(
            job.need
            for uid, job in self._starving.items()
            if (job.queue, job.user, job.resource) == limit
            and all(pod.uid != uid and pod.queue_priority <= job.priority for pod in pods)
            and not any(map(self.completes_a_gang, pods))
        )

    def _reprice(self) -> None:
        """Enter the waiting pods again after the cluster's kinds of GPU have changed."""
        with self._recounting_waiting():
            self.usage.set_kinds(self.index.kinds.keys())

    def _begin_counting_users(self) -> None:
        usage, nodes = self.usage, self.index.nodes
        charged = list(filter(usage.is_charged, self.index.allocations.values()))
        with self._recounting_waiting():
            for each in charged:
                usage.count(each, nodes.get(each.node), -1)
            usage.by_user = UserUsage()
            for each in charged:
                usage.count(each, nodes.get(each.node), +1)

    @contextmanager
    def _recounting_waiting(self) -> Iterator[None]:
        counted = [pod for uid, pod in self._waiting.items() if uid not in self._rejected]
        for pod in counted:
            self.usage.count_waiting(pod, -1)
        yield
        for pod in counted:
            self.usage.count_waiting(pod, +1)

    def queue_node_of(self, pod: Pod) -> QueueNode | None:
        """Return the pod's queue, or None if the pod is outside the tree."""
        if not self.by_name or pod.bypasses_berth:
            return None
        return self.tree.by_name.get(pod.traits.queue or DEFAULT_QUEUE)

    def is_suspended(self, pod: Pod) -> bool:
        """Say whether the pod's queue exists but is not ready, so its entitlement is unknown."""
        return (pod.traits.queue or DEFAULT_QUEUE) in self.tree.not_ready

    def is_orphan(self, pod: Pod) -> bool:
        """Say whether the pod has had no ready queue for so long that it counts as borrowing."""
        name = pod.traits.queue or DEFAULT_QUEUE
        return name not in self.tree.ready and name in self.orphans.names

    def orphan_rows(self) -> list[int]:
        """Return the rows of the usage matrix to which such pods are charged."""
        ready, rows = self.tree.ready, self.usage.rows
        return [rows[name] for name in self.orphans.names - ready if name in rows]

    def review_orphans(self, now: float, grace_seconds: float = GRACE_SECONDS) -> bool:
        """Follow the time, and say whether more pods now count as borrowing."""
        unready = {DEFAULT_QUEUE, *self.usage.rows} - self.tree.ready if self.by_name else set()
        return self.orphans.review(unready, now, grace_seconds)

    def rejection(self, pod: Pod) -> PodRefusal | None:
        """Return why the pod may not start, whatever room there is, or None if it may."""
        if pod.traits.paused and not self.completes_a_gang(pod):
            return _PAUSED
        name = pod.traits.queue or DEFAULT_QUEUE
        if name not in self.by_name or pod.bypasses_berth:
            if name == DEFAULT_QUEUE or (pod.traits.queue_is_foreign and not self.by_name):
                return None
            return PodRefusal(Refusal.UNKNOWN_QUEUE, f"there is no Queue {name}")
        if not_ready := self.tree.not_ready.get(name):
            return PodRefusal(
                Refusal.QUEUE_CLOSED, f"Queue {name} is not ready: {not_ready.message}"
            )
        queue_node = self.tree.by_name[name]
        if queue_node.children.members:
            return PodRefusal(Refusal.QUEUE_CLOSED, f"Queue {name} has children; name one of those")
        if closed := self.closed_to(pod.namespace, queue_node):
            cause = f"Queue {closed[0]} does not allow the namespace {pod.namespace}"
            if closed[0] in self._selecting and self.awaits_namespace(pod.namespace):
                cause += ", whose labels Berth has not seen"
            return PodRefusal(Refusal.QUEUE_CLOSED, cause)
        return runtime_refusal(queue_node, pod) or self._budget_refusal(queue_node, pod)

    def spent_above(self, queue_node: QueueNode) -> list[str]:
        """Return the names of the queue and its ancestors that have spent their budget."""
        names = (each.queue.name for each in queue_node.path())
        return [name for name in names if name in self._spent]

    def budget_warning(self, pod: Pod) -> str:
        """Name a budget over the pod that is nearly spent, or return ""."""
        queue_node = self.queue_node_of(pod) if self.budget_uses else None
        for name in (each.queue.name for each in queue_node.path()) if queue_node else ():
            if (use := self.budget_uses.get(name)) and use.is_low and not use.is_spent:
                return f"Queue {name} {use.words}"
        return ""

    def _budget_refusal(self, queue_node: QueueNode, pod: Pod) -> PodRefusal | None:
        spent = self.spent_above(queue_node) if self._spent else []
        if not spent or self.completes_a_gang(pod):
            return None
        name = max(spent, key=self._spent.__getitem__)
        return PodRefusal(Refusal.BUDGET_SPENT, f"Queue {name} {self.budget_uses[name].words}")

    def closed_to(self, namespace: str, queue_node: QueueNode) -> list[str]:
        """Return the names of the queue and its ancestors that do not admit the namespace."""
        labels = self.namespaces.get(namespace)
        return [
            each.queue.name
            for each in queue_node.path()
            if (rule := each.queue.namespaces) and not rule.admits(namespace, labels)
        ]
