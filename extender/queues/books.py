"""What each queue has and wants, kept current claim by claim.

A pod is charged to the name that it gives, whether or not there is such a queue. So a change to
the queues moves no charge, and only the sums up the tree are made again.

A GPU model has a column only if a node has it or a queue names it. The models that waiting pods
accept are kept in a table of their own, and entered only for those that a queue names.
"""

from collections.abc import Container, Set

import numpy as np
from numpy.typing import NDArray

from extender.index.claims import Claim, State
from extender.index.table import grown
from extender.kernels import books
from extender.kernels.books import (
    ADMITTED,
    ANY_MODEL,
    BOUND,
    DETACHED,
    FIRM,
    FIRM_ADMITTED,
    KEPT,
    TAKEN,
    WANTED,
)
from extender.model.caches import bounded_cache
from extender.model.gpus import GpuKind
from extender.model.node import Node
from extender.model.pod import Demand, Pod
from extender.model.queue import DEFAULT_QUEUE, MODEL_PREFIX
from extender.model.resources import CPU, GPU, MEMORY

Charge = dict[int, int]
"""Amounts by the number of the resource."""

_HELD = 1 << TAKEN | 1 << KEPT
_MEASURES = dict.fromkeys(State, _HELD) | {
    State.BOUND: _HELD | 1 << BOUND | 1 << WANTED | 1 << ADMITTED,
    State.COLLECTING: 1 << TAKEN,
}
_LEAVING = 1 << TAKEN | 1 << BOUND


class Books:
    def __init__(self, scheduler_names: Set[str]) -> None:
        self.rows: dict[str, int] = {}
        self.resources = {name: at for at, name in enumerate((GPU, CPU, MEMORY, MODEL_PREFIX))}
        self.sheet = np.zeros((books.LINES, len(self.resources), 0), np.int64)
        """Replaced as it grows."""
        self.parents = np.zeros(0, np.int64)
        self.priorities = np.zeros(0, np.int64)
        self.kinds: tuple[GpuKind, ...] = ()
        self.prices_differ = False
        """The same request may cost more on one node than on another."""
        self.version = 0
        """Rises with each entry."""
        self._scheduler_names = scheduler_names
        self._spare_rows: list[int] = []
        self._spare_resources: list[int] = []
        self._named_models: Set[str] = frozenset()
        self._wishes: dict[tuple[tuple[str, ...], int, int], int] = {}
        """Thousandths of GPUs that waiting pods want: by their models, row and measures."""
        self._prices = bounded_cache(4096)(self._price_range)
        self._entry = bounded_cache(4096)(self._make_entry)

    def is_ours(self, pod: Pod) -> bool:
        """Say whether the pod shows that it comes through Berth. No other is ever evicted."""
        named = pod.scheduler in self._scheduler_names and not pod.passes_by
        return named or bool(pod.recorded_gpus) or pod.tenure.marked

    def row(self, name: str) -> int:
        name = name or DEFAULT_QUEUE
        if name not in self.rows:
            if len(self.rows) == len(self.parents):
                more = max(len(self.rows), 4)
                self.sheet = grown(self.sheet, 0, 0, more)
                self.parents = np.pad(self.parents, (0, more), constant_values=DETACHED)
                self.priorities = grown(self.priorities, more)
            self.rows[name] = self._spare_rows.pop() if self._spare_rows else len(self.rows)
        return self.rows[name]

    def resource(self, name: str) -> int:
        if name not in self.resources:
            if not self._spare_resources:
                self._spare_resources.append(len(self.resources))
                self.sheet = grown(self.sheet, 0, 1, 0)
            self.resources[name] = self._spare_resources.pop()
        return self.resources[name]

    def prune_rows(self, queues: Container[str], in_use: NDArray[np.int64]) -> list[int]:
        """Free and return the rows that have no queue and no charge, and are not `in_use`."""
        kept = np.asarray(self.sheet[: 2 * books.MEASURES].any(axis=(0, 1)))
        kept[in_use] = True
        gone = [name for name, row in self.rows.items() if not (name in queues or kept[row])]
        rows = [self.rows.pop(name) for name in gone]
        self.sheet[:, :, rows] = self.priorities[rows] = 0
        self._spare_rows += rows
        return rows

    def prune_models(self) -> list[int]:
        """Free and return the columns of the models that no node has and no queue names."""
        kept = self._named_models | {kind.model for kind in self.kinds}
        gone = [
            name
            for name, resource in self.resources.items()
            if resource >= books.FIRST_MODEL and name.removeprefix(MODEL_PREFIX) not in kept
        ]
        resources = [self.resources.pop(name) for name in gone]
        if resources:
            self.sheet[:, resources] = 0
            self._spare_resources += resources
            self._entry.cache_clear()
        return resources

    def set_kinds(self, kinds: Set[GpuKind]) -> None:
        """No waiting pod may be in the books meanwhile, as its price may change."""
        self.kinds = tuple(sorted(kinds, key=repr))
        worths = {each for kind in kinds for each in kind.worth}
        sizes = {kind.memory_mib for kind in kinds if kind.has_whole_cards}
        self.prices_differ = len(worths) > len(dict(worths)) or len(sizes) > 1
        self._prices.cache_clear()

    def name_models(self, models: Set[str]) -> dict[str, int]:
        """Set the models that queues name, and return their numbers as resources."""
        old, self._named_models = self._named_models, models
        numbers = {model: self.resource(MODEL_PREFIX + model) for model in sorted(models | old)}
        if changed := old ^ models:
            for (accepted, row, measures), milli in self._wishes.items():
                for model in changed & set(accepted):
                    entry = np.array([[numbers[model], milli]], np.int64)
                    sign = 1 if model in models else -1
                    books.post(self.sheet, self.parents, row, measures, entry, sign)
        return {model: number for model, number in numbers.items() if model in models}

    def charge(self, demand: Demand, kind: GpuKind) -> Charge:
        """Return what a pod costs on a node with such GPUs. Do not change the result."""
        return self._entry(demand, demand.milli_on(kind), (kind.model,) if kind.model else ())[0]

    def least(self, pod: Pod) -> Charge:
        """Return what a pod without a node costs at best. No limit may refuse it for more."""
        return self._entry(pod.demand, self._prices(pod.demand, pod.tenure.gpu_models)[0], ())[0]

    def most(self, pod: Pod) -> Charge:
        """Return what it costs at worst, which is what its queue is taken to want."""
        return self._entry(pod.demand, self._prices(pod.demand, pod.tenure.gpu_models)[1], ())[0]

    def count(self, claim: Claim, node: Node | None, sign: int) -> None:
        """Follow the index. Another scheduler's pod is charged only if it has Berth's label."""
        pod = claim.pod
        labelled = pod.tenure.queue and not pod.tenure.queue_is_foreign
        foreign_nomination = claim.state is State.STANDBY and pod.nominated_node
        own_hold = claim.state is not State.BOUND and not foreign_nomination
        if pod.passes_by or not (own_hold or labelled or self.is_ours(pod)):
            return
        measures = _LEAVING if claim.leaving else _MEASURES[claim.state]
        milli = pod.demand.milli_on(node.kind) if node else pod.demand.milli
        models = (node.kind.model,) if node and node.kind.model else ()
        self._post(pod, measures, milli, models, sign)

    def want(self, pod: Pod, sign: int) -> None:
        """A pod that waits wants GPUs of each model that it accepts."""
        models = pod.tenure.gpu_models
        least, most = self._prices(pod.demand, models)
        alike = least == most and len(models) <= 1 and not pod.at_gate
        measures = 1 << WANTED | alike << ADMITTED
        if models:
            self._post_wish(pod, measures, most, sign)
        else:
            self._post(pod, measures, most, ("",), sign)
        if alike or pod.at_gate:
            return
        if len(models) == 1:
            self._post_wish(pod, 1 << ADMITTED, least, sign)
        else:
            self._post(pod, 1 << ADMITTED, least, (), sign)

    def sum_up(self, rows: NDArray[np.int64]) -> None:
        """Follow a change of `parents`. `rows` has the tree, parents first."""
        totals = self.sheet[: books.MEASURES]
        totals[:] = self.sheet[books.MEASURES : 2 * books.MEASURES]
        for row in rows[::-1].tolist():
            if (parent := self.parents[row]) >= 0:
                totals[:, :, parent] += totals[:, :, row]

    def _price_range(self, demand: Demand, models: tuple[str, ...]) -> tuple[int, int]:
        kinds = (kind for kind in self.kinds if kind.model in models or not models)
        prices = [demand.milli_on(kind) for kind in kinds if demand.can_use(kind)] or [demand.milli]
        return min(prices), max(prices)

    def _post_wish(self, pod: Pod, measures: int, milli: int, sign: int) -> None:
        """Enter a waiting pod that accepts only some models."""
        models, named = pod.tenure.gpu_models, self._named_models
        key = (models, self.row(pod.tenure.queue), _with_firm(pod, measures))
        if total := self._wishes.pop(key, 0) + sign * min(milli, books.MAX_AMOUNT):
            self._wishes[key] = total
        entered = tuple(each for each in models if each in named) if named else ()
        self._post(pod, measures, milli, entered, sign)

    def _post(
        self, pod: Pod, measures: int, milli: int, models: tuple[str, ...], sign: int
    ) -> None:
        row, entry = self.row(pod.tenure.queue), self._entry(pod.demand, milli, models)[1]
        self.version += 1
        books.post(self.sheet, self.parents, row, _with_firm(pod, measures), entry, sign)

    def _make_entry(
        self, demand: Demand, milli: int, models: tuple[str, ...]
    ) -> tuple[Charge, NDArray[np.int64]]:
        charge = {
            self.resources[name]: min(amount, books.MAX_AMOUNT)
            for name, amount in (dict(demand.requests) | {GPU: milli}).items()
            if amount and name in (GPU, CPU, MEMORY)
        }
        for model in models if books.GPUS in charge else ():
            charge[self.resource(MODEL_PREFIX + model) if model else ANY_MODEL] = charge[books.GPUS]
        return charge, np.array(list(charge.items()), np.int64).reshape(-1, 2)


def _with_firm(pod: Pod, measures: int) -> int:
    if pod.is_firm:
        measures |= (measures >> TAKEN & 1) << FIRM
        measures |= (measures >> ADMITTED & 1) << FIRM_ADMITTED
    return measures


def add_to(total: Charge, charge: Charge) -> None:
    for resource, amount in charge.items():
        total[resource] = total.get(resource, 0) + amount
