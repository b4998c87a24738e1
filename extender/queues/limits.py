"""Limits, and the quota as the limit of pods that are not preemptible. Both hold at every level."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from extender.kernels.books import FIRM, FIRM_LIMIT, FIRST_MODEL, LIMIT, TAKEN
from extender.model.pod import Pod
from extender.model.queue import MILLI, MODEL_PREFIX
from extender.model.refusal import Obstacle, Refusal
from extender.model.resources import CPU, GPU, MEMORY
from extender.queues.books import Books, Charge, add_to
from extender.queues.registry import Queues
from extender.queues.tree import Account

_CEILINGS = {TAKEN: LIMIT, FIRM: FIRM_LIMIT}
_NOUNS = {GPU: "GPUs", CPU: "CPU", MEMORY: "memory"}


class Excess(NamedTuple):
    """The pods need more of a resource than one queue has left."""

    account: Account
    firm: bool
    """The quota is what they meet, and not the limit."""
    resource: str
    need: int
    taken: int
    ceiling: int

    @property
    def model(self) -> str:
        return self.resource.partition(MODEL_PREFIX)[2]

    @property
    def gpus_left(self) -> int:
        return (self.ceiling - self.taken) // MILLI

    def is_cured(self, books: Books) -> bool:
        measure, resource = FIRM if self.firm else TAKEN, books.resource(self.resource)
        return bool(books.sheet[measure, resource, self.account.row] + self.need <= self.ceiling)

    def obstacle(self) -> Obstacle:
        refusal = Refusal.OVER_QUOTA if self.firm else Refusal.OVER_LIMIT
        need, taken, ceiling = (
            in_words(self.resource, each) for each in (self.need, self.taken, self.ceiling)
        )
        cause = f"{noun_for(self.resource)} of Queue {self.account.queue.name}"
        return Obstacle(
            refusal, cause, f"it needs {need}; the Queue has {taken} and may have {ceiling}"
        )


def refusal_of(queues: Queues, pod: Pod) -> Obstacle | None:
    """Say why a pod that holds nothing may not start on any node."""
    if obstacle := queues.bar(pod):
        return obstacle
    excess = excess_of(queues, [pod])
    return excess.obstacle() if excess else None


def excess_of(queues: Queues, pods: Sequence[Pod]) -> Excess | None:
    """Return the first ceiling that the pods break. Those that hold are in the books already."""
    if not queues.by_name:
        return None
    index, books = queues.index, queues.books
    needs: dict[tuple[Account, int], tuple[Charge, Charge]] = {}
    for pod in pods:
        hold = index.holds.get(pod.uid)
        charge = books.charge(pod.demand, index.nodes[hold.node].gpu_model if hold else "")
        for ceiling in _ceilings_over(queues, pod):
            need, booked = needs.setdefault(ceiling, ({}, {}))
            add_to(need, charge)
            add_to(booked, charge if hold else {})
    for (account, measure), (need, booked) in needs.items():
        for resource, amount in need.items():
            if resource >= FIRST_MODEL and resource not in queues.tree.models.values():
                continue
            taken = books.sheet.item(measure, resource, account.row) - booked.get(resource, 0)
            most = books.sheet.item(_CEILINGS[measure], resource, account.row)
            if taken + amount > most:
                name = list(books.resources)[resource]
                return Excess(account, measure == FIRM, name, amount, taken, most)
    return None


def short_models(queues: Queues, pods: Sequence[Pod]) -> list[Excess]:
    """Return the GPU models that could not take all of these pods, each at its tightest ceiling."""
    if not (queues.by_name and queues.tree.models):
        return []
    need, sheet = sum(pod.demand.gpus for pod in pods) * MILLI, queues.books.sheet
    ceilings = dict.fromkeys(each for pod in pods for each in _ceilings_over(queues, pod))
    found = []
    for model, resource in queues.tree.models.items() if need else ():
        excesses = (
            Excess(
                account,
                measure == FIRM,
                MODEL_PREFIX + model,
                need,
                sheet.item(measure, resource, account.row),
                sheet.item(_CEILINGS[measure], resource, account.row),
            )
            for account, measure in ceilings
        )
        tightest = min(excesses, key=lambda each: each.gpus_left, default=None)
        if tightest and tightest.taken + need > tightest.ceiling:
            found.append(tightest)
    return found


def noun_for(resource: str) -> str:
    return _NOUNS.get(resource) or f"{resource.removeprefix(MODEL_PREFIX)} GPUs"


def in_words(resource: str, amount: int) -> str:
    """Write an amount exactly, as a Kubernetes quantity."""
    if resource != MEMORY:
        return f"{amount // MILLI}.{amount % MILLI:03}".rstrip("0").rstrip(".")
    for power, suffix in ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")):
        if amount and not amount % (1 << power):
            return f"{amount >> power}{suffix}"
    return str(amount)


def _ceilings_over(queues: Queues, pod: Pod) -> Iterator[tuple[Account, int]]:
    leaf = queues.account_of(pod)
    for account in leaf.path() if leaf else ():
        yield account, TAKEN
        if pod.is_firm:
            yield account, FIRM
