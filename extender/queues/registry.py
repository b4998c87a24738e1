"""The queues that exist, the pods that wait in them, and which pods each will take."""

from collections.abc import Mapping, Set

from extender.index.cluster import Index
from extender.model.pod import Pod
from extender.model.queue import DEFAULT_QUEUE, Queue
from extender.model.refusal import Obstacle, Refusal
from extender.queues.books import Books
from extender.queues.tree import Account, Tree


class Queues:
    def __init__(self, index: Index, scheduler_names: Set[str] = frozenset()) -> None:
        self.index = index
        self.books = Books(scheduler_names)
        self.by_name: dict[str, Queue] = {}
        self.namespaces: dict[str, Mapping[str, str]] = {}
        """The labels of each."""
        self.version = 0
        """Rises whenever a queue changes, or a namespace that one may select."""
        self._selecting: set[str] = set()
        """The queues that have a namespace selector."""
        self._tree: Tree | None = None
        self._waiting: dict[str, Pod] = {}
        self._shut_out: set[str] = set()
        """Those of the waiting that do not count, as their queue does not take them."""
        self.books.set_kinds(index.kinds.keys())
        index.followers.append(self.books.count)
        index.on_new_kinds = self._reprice

    @property
    def tree(self) -> Tree:
        """Built on first use after a change, so a list of queues builds it once."""
        if self._tree is None:
            self._tree = Tree(self.by_name, self.books)
            for uid, pod in self._waiting.items():
                if (self.bar(pod) is None) == (uid in self._shut_out):
                    self.books.want(pod, +1 if uid in self._shut_out else -1)
                    self._shut_out ^= {uid}
        return self._tree

    def put(self, name: str, queue: Queue | None) -> None:
        if self.by_name.get(name) == queue:
            return
        if queue is None:
            del self.by_name[name]
        else:
            self.by_name[name] = queue
        selects = queue and queue.namespaces and queue.namespaces.selector is not None
        (self._selecting.add if selects else self._selecting.discard)(name)
        self._invalidate()

    def put_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        """None deletes it."""
        if self.namespaces.get(name) == labels:
            return
        if labels is None:
            del self.namespaces[name]
        else:
            self.namespaces[name] = labels
        if self._selecting:
            self._invalidate()

    def awaits(self, namespace: str) -> bool:
        """Say whether the labels of a namespace that the watch has yet to show might matter."""
        return bool(self._selecting) and namespace not in self.namespaces

    def _invalidate(self) -> None:
        self._tree = None
        self.version += 1

    def note_waiting(self, uid: str, pod: Pod | None) -> None:
        """Count a pod in its queue's demand, or with None stop counting it."""
        if (old := self._waiting.pop(uid, None)) and uid not in self._shut_out:
            self.books.want(old, -1)
        self._shut_out.discard(uid)
        if pod and not pod.passes_by:
            self._waiting[uid] = pod
            if self._tree and self.bar(pod):
                self._shut_out.add(uid)
            else:
                self.books.want(pod, +1)

    def _reprice(self) -> None:
        counted = [pod for uid, pod in self._waiting.items() if uid not in self._shut_out]
        for pod in counted:
            self.books.want(pod, -1)
        self.books.set_kinds(self.index.kinds.keys())
        for pod in counted:
            self.books.want(pod, +1)

    def account_of(self, pod: Pod) -> Account | None:
        if not self.by_name or pod.passes_by:
            return None
        return self.tree.accounts.get(pod.tenure.queue or DEFAULT_QUEUE)

    def is_suspended(self, pod: Pod) -> bool:
        """Its queue exists but cannot be used, so nobody knows what the pod is entitled to."""
        return (pod.tenure.queue or DEFAULT_QUEUE) in self.tree.troubles

    def bar(self, pod: Pod) -> Obstacle | None:
        """Say why the pod's queue does not take it, however little that queue has."""
        name = pod.tenure.queue or DEFAULT_QUEUE
        if name not in self.by_name or pod.passes_by:
            harmless = name == DEFAULT_QUEUE or (pod.tenure.queue_is_foreign and not self.by_name)
            return (
                None if harmless else Obstacle(Refusal.UNKNOWN_QUEUE, f"there is no Queue {name}")
            )
        if trouble := self.tree.troubles.get(name):
            return Obstacle(Refusal.QUEUE_CLOSED, f"Queue {name} is not ready: {trouble.message}")
        account = self.tree.accounts[name]
        if account.children.members:
            return Obstacle(Refusal.QUEUE_CLOSED, f"Queue {name} has children; name one of those")
        if closed := self.closed_to(pod.namespace, account):
            cause = f"Queue {closed[0]} does not allow the namespace {pod.namespace}"
            if closed[0] in self._selecting and self.awaits(pod.namespace):
                cause += ", whose labels Berth has not seen"
            return Obstacle(Refusal.QUEUE_CLOSED, cause)
        return None

    def closed_to(self, namespace: str, account: Account) -> list[str]:
        """Name those of a queue and its ancestors that do not admit the namespace."""
        labels = self.namespaces.get(namespace)
        return [
            each.queue.name
            for each in account.path()
            if (rule := each.queue.namespaces) and not rule.admits(namespace, labels)
        ]
