"""The queues as a tree, and why any of them is not ready.

`Queues` builds a new `QueueTree` after any queue changes. Building it writes each queue's parent,
quota, limit and weight into the usage matrix, where the kernels read them.

A queue whose parents do not lead to the top, as one is missing or they form a cycle, is left out of
the tree. An invalid queue stays in it, so that its pods count towards the limits above. Neither
accepts new pods or has a weight, and nor do the queues below them.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from extender.kernels.queue_usage import DETACHED, LIMIT, NON_PREEMPTIBLE_LIMIT, QUOTA, TOP, WEIGHT
from extender.model.queue import MODEL_PREFIX, UNLIMITED, Queue
from extender.model.resources import GPU, MILLI
from extender.queues.usage import QueueUsage

_NAMES_SHOWN = 8


class QueueCondition(NamedTuple):
    """The reason and message of a condition in a Queue's status."""

    reason: str
    message: str


@dataclass(eq=False, slots=True)
class Siblings:
    """The queues with one parent: by priority, then age, then name."""

    members: "list[QueueNode]" = field(default_factory=list)
    quotas: Counter[str] = field(default_factory=Counter)
    """The sum of their quotas by resource, leaving out unlimited ones."""


@dataclass(eq=False, slots=True)
class QueueNode:
    """One queue's place in the tree."""

    queue: Queue
    row: int
    """The queue's row in the usage matrix."""
    parent: "QueueNode | None"
    siblings: Siblings
    children: Siblings = field(default_factory=Siblings)
    quota_resources: frozenset[int] = frozenset()
    """The resources that quotas apply to here: GPUs, and any that it or a sibling has one of."""

    @property
    def reclaim_idle_after(self) -> float:
        """The seconds of the nearest `reclaimIdleAfter`, from here upwards, or 0 for never."""
        return next(
            filter(None, (each.queue.reclaim_idle_after_seconds for each in self.path())), 0
        )

    def path(self) -> Iterator["QueueNode"]:
        """Yield this queue, then each ancestor."""
        queue_node: QueueNode | None = self
        while queue_node:
            yield queue_node
            queue_node = queue_node.parent

    def subtree(self) -> list["QueueNode"]:
        """Return this queue and all below it, parents first."""
        found = [self]
        for queue_node in found:
            found += queue_node.children.members
        return found


class QueueTree:
    """The tree for one version of the Queue objects."""

    def __init__(self, queues: Mapping[str, Queue], usage: QueueUsage) -> None:
        self.by_name: dict[str, QueueNode] = {}
        self.top = Siblings()
        below: dict[str, list[Queue]] = {}
        for queue in sorted(queues.values(), key=lambda q: (-q.priority, q.created, q.name)):
            below.setdefault(queue.parent, []).append(queue)
        edges, parents = [0], list[QueueNode | None]([None])
        for parent in parents:
            siblings = parent.children if parent else self.top
            for queue in below.get(parent.queue.name if parent else "", ()):
                queue_node = QueueNode(queue, usage.row(queue.name), parent, siblings)
                siblings.members.append(queue_node)
                siblings.quotas.update({k: v for k, v in queue.quota.items() if 0 < v < UNLIMITED})
                self.by_name[queue.name] = queue_node
            if siblings.members:
                edges.append(len(self.by_name))
                parents += siblings.members
        self.rows = np.array([each.row for each in self.by_name.values()], np.int64)
        """The queues' rows in the usage matrix: siblings together, and parents before children."""
        self.edges = np.array(edges, np.int64)
        """The offsets that cut `rows` into sets of siblings."""
        named = {name for q in queues.values() for name in (*q.quota, *q.limit, *q.limit_per_user)}
        self.models = usage.name_models(
            {name.removeprefix(MODEL_PREFIX) for name in named if name.startswith(MODEL_PREFIX)}
        )
        """The GPU models that any queue names, with their numbers as resources."""
        self.budgeted = [each for each in self.by_name.values() if each.queue.budget]
        self.reclaims_idle = any(each.reclaim_idle_after_seconds for each in queues.values())
        self.ready: set[str] = set()
        for name, queue_node in self.by_name.items():
            queue = queue_node.queue
            if (queue.parent in self.ready or not queue.parent) and not queue.error:
                self.ready.add(name)
        self.not_ready = {
            name: _why_not_ready(q, queues) for name, q in queues.items() if name not in self.ready
        }
        """Why each queue that accepts no pods does not, by name."""
        self._write_specs(usage)

    def _write_specs(self, usage: QueueUsage) -> None:
        usage.parents[:], usage.outside[:] = DETACHED, 1
        for queue_node in self.by_name.values():
            queue, row = queue_node.queue, queue_node.row
            usage.parents[row] = queue_node.parent.row if queue_node.parent else TOP
            usage.priorities[row], is_ready = queue.priority, queue.name in self.ready
            usage.outside[row] = usage.outside[usage.parents[row]] if queue.parent else not is_ready
            with_quota = {GPU, *queue.quota, *queue_node.siblings.quotas}
            queue_node.quota_resources = frozenset(map(usage.resource, with_quota))
            for name, resource in usage.resources.items():
                figures, quota = usage.matrix[:, resource, row], queue.quota.get(name, 0)
                figures[QUOTA] = quota
                figures[NON_PREEMPTIBLE_LIMIT] = quota if name in with_quota else UNLIMITED
                figures[LIMIT] = queue.limit.get(name, UNLIMITED)
                # A weight of 0 keeps a queue to its quota, so it applies only where quotas do.
                weight = queue.weights.get(name.partition("/")[0], queue.weight)
                figures[WEIGHT] = is_ready * (weight if weight or name in with_quota else MILLI)
        usage.sum_up(self.rows)


def _why_not_ready(queue: Queue, queues: Mapping[str, Queue]) -> QueueCondition:
    if queue.error:
        return QueueCondition("Invalid", queue.error)
    chain, last = {queue.name: None}, queue
    while last.parent in queues and last.parent not in chain and not last.error:
        last = queues[last.parent]
        chain[last.name] = None
    if last.error:
        return QueueCondition("ParentInvalid", f"its ancestor {last.name} is invalid")
    if last.parent not in queues:
        relation = "parent" if last is queue else "ancestor"
        return QueueCondition("ParentMissing", f"its {relation} {last.parent} does not exist")
    names = [*chain, last.parent]
    shown = names if len(names) <= _NAMES_SHOWN else [*names[:_NAMES_SHOWN], "..."]
    return QueueCondition("ParentCycle", f"its parents form a cycle: {' -> '.join(shown)}")
