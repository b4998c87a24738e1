"""Limits, and the quota as the limit of pods that are not preemptible. Both hold at every level."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from extender.kernels.books import (
    ADMITTED,
    FIRM,
    FIRM_ADMITTED,
    FIRM_LIMIT,
    FIRST_MODEL,
    GPUS,
    LIMIT,
    TAKEN,
)
from extender.model.gpus import GpuKind
from extender.model.pod import Pod
from extender.model.queue import MODEL_PREFIX, UNLIMITED
from extender.model.refusal import Obstacle, Refusal
from extender.model.resources import CPU, GPU, MEMORY, MILLI
from extender.queues.books import Books, Charge, add_to
from extender.queues.registry import Queues
from extender.queues.tree import Account

_CEILINGS = {TAKEN: LIMIT, FIRM: FIRM_LIMIT, ADMITTED: LIMIT, FIRM_ADMITTED: FIRM_LIMIT}
_ADMITTED = {TAKEN: ADMITTED, FIRM: FIRM_ADMITTED}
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
    kind: GpuKind | None = None
    """If they need so much only on nodes of this kind."""

    @property
    def model(self) -> str:
        return self.resource.partition(MODEL_PREFIX)[2]

    @property
    def left(self) -> int:
        return self.ceiling - self.taken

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
    return next(excesses_of(queues, pods), None)


def excesses_of(queues: Queues, pods: Sequence[Pod]) -> Iterator[Excess]:
    if not queues.by_name:
        return
    index, books = queues.index, queues.books
    needs: dict[tuple[Account, int], tuple[Charge, Charge]] = {}
    for pod in pods:
        hold = index.holds.get(pod.uid)
        charge = books.charge(pod.demand, index.nodes[hold.node].kind) if hold else books.least(pod)
        for ceiling in _ceilings_over(queues, pod):
            need, booked = needs.setdefault(ceiling, ({}, {}))
            add_to(need, charge)
            add_to(booked, charge if hold else {})
    for (account, measure), (need, booked) in needs.items():
        for resource, amount in need.items():
            if resource >= FIRST_MODEL and resource not in queues.tree.models.values():
                continue
            taken = books.sheet.item(measure, resource, account.row) - booked.get(resource, 0)
            if taken + amount > books.sheet.item(_CEILINGS[measure], resource, account.row):
                yield _excess(books, account, measure, resource, amount)._replace(taken=taken)


def short_kinds(queues: Queues, pods: Sequence[Pod]) -> list[Excess]:
    """Return the kinds of GPU that could not take all these pods, each at its tightest ceiling."""
    books = queues.books
    if not (queues.by_name and (queues.tree.models or books.prices_differ)):
        return []
    ceilings = dict.fromkeys(each for pod in pods for each in _ceilings_over(queues, pod))
    demands, found = Counter(pod.demand for pod in pods), []
    for kind in books.kinds:
        usable = (each for each in demands if each.can_use(kind))
        need = sum(each.milli_on(kind) * demands[each] for each in usable)
        names = [MODEL_PREFIX + kind.model] * (kind.model in queues.tree.models)
        excesses = (
            _excess(books, account, measure, books.resources[name], need, kind=kind)
            for account, measure in ceilings
            for name in names + [GPU] * books.prices_differ
        )
        tightest = min(excesses, key=lambda each: each.left, default=None)
        if need and tightest and need > tightest.left:
            found.append(tightest)
    return found


def admission_excess(queues: Queues, pods: Sequence[Pod]) -> Excess | None:
    """Return a ceiling that these would break beside those that run, or wait with no gate."""
    books, needs = queues.books, dict[tuple[Account, int], Charge]()
    for pod in pods:
        charge, models = books.least(pod), pod.tenure.gpu_models
        if len(models) == 1 and models[0] in queues.tree.models and GPUS in charge:
            charge = charge | {queues.tree.models[models[0]]: charge[GPUS]}
        for account, measure in _ceilings_over(queues, pod):
            add_to(needs.setdefault((account, _ADMITTED[measure]), {}), charge)
    excesses = (
        _excess(books, account, measure, resource, amount)
        for (account, measure), need in needs.items()
        for resource, amount in need.items()
    )
    return next((each for each in excesses if each.need > each.left), None)


def has_ceilings(queues: Queues, pod: Pod) -> bool:
    """Say whether its queue could ever have too much to take the pod."""
    sheet, resources = queues.books.sheet, [*queues.books.least(pod)]
    resources += queues.tree.models.values() if pod.demand.has_gpus else ()
    return any(
        sheet[_CEILINGS[measure], resources, account.row].min(initial=UNLIMITED) < UNLIMITED
        for account, measure in _ceilings_over(queues, pod)
    )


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


def _excess(
    books: Books,
    account: Account,
    measure: int,
    resource: int,
    need: int,
    kind: GpuKind | None = None,
) -> Excess:
    lines = (measure, _CEILINGS[measure])
    taken, ceiling = (books.sheet.item(line, resource, account.row) for line in lines)
    firm = _CEILINGS[measure] == FIRM_LIMIT
    name = next(name for name, number in books.resources.items() if number == resource)
    return Excess(account, firm, name, need, taken, ceiling, kind)


def _ceilings_over(queues: Queues, pod: Pod) -> Iterator[tuple[Account, int]]:
    leaf = queues.account_of(pod)
    for account in leaf.path() if leaf else ():
        yield account, TAKEN
        if pod.is_firm:
            yield account, FIRM
