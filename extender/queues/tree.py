"""The queues as a tree, and why any of them cannot be used."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from extender.kernels.books import DETACHED, FIRM_LIMIT, LIMIT, QUOTA, TOP, WEIGHT
from extender.model.queue import MODEL_PREFIX, UNLIMITED, Queue
from extender.model.resources import GPU, MILLI
from extender.queues.books import Books

_NAMES_SHOWN = 8


class Trouble(NamedTuple):
    reason: str
    message: str


@dataclass(eq=False, slots=True)
class Family:
    """Siblings, in the order in which they are served."""

    members: "list[Account]" = field(default_factory=list)
    quotas: Counter[str] = field(default_factory=Counter)
    """Their sums, less the unlimited ones."""


@dataclass(eq=False, slots=True)
class Account:
    queue: Queue
    row: int
    parent: "Account | None"
    siblings: Family
    children: Family = field(default_factory=Family)
    rationed: frozenset[int] = frozenset()
    """GPUs, and what it or a sibling has a quota of. Nobody here has a claim on the rest."""

    def path(self) -> Iterator["Account"]:
        account: Account | None = self
        while account:
            yield account
            account = account.parent

    def subtree(self) -> list["Account"]:
        found = [self]
        for account in found:
            found += account.children.members
        return found


class Tree:
    """Built afresh when a queue changes. Building it writes the terms into the books."""

    def __init__(self, queues: Mapping[str, Queue], books: Books) -> None:
        self.accounts: dict[str, Account] = {}
        self.top = Family()
        below: dict[str, list[Queue]] = {}
        for queue in sorted(queues.values(), key=lambda q: (-q.priority, q.created, q.name)):
            below.setdefault(queue.parent, []).append(queue)
        edges, parents = [0], list[Account | None]([None])
        for parent in parents:
            family = parent.children if parent else self.top
            for queue in below.get(parent.queue.name if parent else "", ()):
                account = Account(queue, books.row(queue.name), parent, family)
                family.members.append(account)
                family.quotas.update({k: v for k, v in queue.quota.items() if 0 < v < UNLIMITED})
                self.accounts[queue.name] = account
            if family.members:
                edges.append(len(self.accounts))
                parents += family.members
        self.rows = np.array([each.row for each in self.accounts.values()], np.int64)
        self.edges = np.array(edges, np.int64)
        """Cuts `rows` into families."""
        named = {name for q in queues.values() for name in (*q.quota, *q.limit)}
        self.models = books.name_models(
            {name.removeprefix(MODEL_PREFIX) for name in named if name.startswith(MODEL_PREFIX)}
        )
        """The GPU models that any queue names, with their numbers as resources."""
        sound = {""}
        for name, account in self.accounts.items():
            if account.queue.parent in sound and not account.queue.fault:
                sound.add(name)
        self.troubles = {
            name: _trouble(q, queues) for name, q in queues.items() if name not in sound
        }
        """An invalid queue stays in the tree, so that its pods count towards the limits above."""
        self._write_terms(books)

    def _write_terms(self, books: Books) -> None:
        books.parents[:] = DETACHED
        for account in self.accounts.values():
            queue, row = account.queue, account.row
            books.parents[row] = account.parent.row if account.parent else TOP
            books.priorities[row] = queue.priority
            rationed = {GPU, *queue.quota, *account.siblings.quotas}
            account.rationed = frozenset(map(books.resource, rationed))
            for name, resource in books.resources.items():
                terms, quota = books.sheet[:, resource, row], queue.quota.get(name, 0)
                terms[QUOTA], terms[FIRM_LIMIT] = quota, quota if name in rationed else UNLIMITED
                terms[LIMIT] = queue.limit.get(name, UNLIMITED)
                # A weight of 0 keeps a queue to its quota. Without one, it would get no CPU at all.
                weight = queue.weights.get(name.partition("/")[0], queue.weight)
                terms[WEIGHT] = weight if weight or name in rationed else MILLI
        books.sum_up(self.rows)


def _trouble(queue: Queue, queues: Mapping[str, Queue]) -> Trouble:
    if queue.fault:
        return Trouble("Invalid", queue.fault)
    chain, last = {queue.name: None}, queue
    while last.parent in queues and last.parent not in chain and not last.fault:
        last = queues[last.parent]
        chain[last.name] = None
    if last.fault:
        return Trouble("ParentInvalid", f"its ancestor {last.name} is invalid")
    if last.parent not in queues:
        kin = "parent" if last is queue else "ancestor"
        return Trouble("ParentMissing", f"its {kin} {last.parent} does not exist")
    names = [*chain, last.parent]
    shown = names if len(names) <= _NAMES_SHOWN else [*names[:_NAMES_SHOWN], "..."]
    return Trouble("ParentCycle", f"its parents form a cycle: {' -> '.join(shown)}")
