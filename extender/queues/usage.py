"""What each queue has and requests, kept current one allocation at a time.

`QueueUsage` listens to the index for allocations, and `Queues` tells it of waiting pods. The
figures are in one matrix, which `kernels.queue_usage` describes, and the rest of this package
reads.

What must hold:
- Whatever is added with sign +1 is later taken off with -1, at the same price.
- A pod is charged to the queue name that it gives, whether or not that Queue exists. So a change to
  the Queues moves no charge, and only the sums up the tree are made again.
- A GPU model has a column only if a node has it or a queue names it, so pods cannot grow the matrix
  by naming models. What they request of other models is kept aside until a queue names one.
"""

from collections.abc import Container, Set

import numpy as np
from numpy.typing import NDArray

from extender.index.allocations import Allocation, AllocationState
from extender.index.node_table import grown
from extender.kernels.queue_usage import (
    ADMITTED,
    ALLOCATED,
    ANY_MODEL,
    BOUND,
    DETACHED,
    FIRST_MODEL,
    GPUS,
    LINES,
    MAX_AMOUNT,
    MEASURES,
    NON_PREEMPTIBLE,
    NON_PREEMPTIBLE_ADMITTED,
    REQUESTED,
    RETAINED,
    UNRECLAIMABLE,
    add_charge,
)
from extender.model.caches import bounded_cache
from extender.model.gpus import GpuKind
from extender.model.node import Node
from extender.model.pod import Pod, PodShape
from extender.model.queue import DEFAULT_QUEUE, MODEL_PREFIX, QUEUE_RESOURCES
from extender.model.resources import BATCH_RESOURCES, GPU, PARTITIONED_MILLI
from extender.queues.user_usage import UserUsage

QuotaCharge = dict[int, int]
"""What pods cost a queue: amounts by resource number, with GPUs in thousandths."""

# Bit masks of the measures that an allocation counts in.
_HELD = 1 << ALLOCATED | 1 << RETAINED
_MEASURES_BY_STATE = dict.fromkeys(AllocationState, _HELD) | {
    AllocationState.BOUND: _HELD | 1 << BOUND | 1 << REQUESTED | 1 << ADMITTED,
    AllocationState.COLLECTING: 1 << ALLOCATED,
}
_LEAVING = 1 << ALLOCATED | 1 << BOUND


class QueueUsage:
    """The matrix of figures for all queues, and the prices at which pods are entered in it.

    A pod's price is its GPUs in thousandths, which may depend on the node's kind of GPU.
    """

    def __init__(self, scheduler_names: Set[str]) -> None:
        self.rows: dict[str, int] = {}
        """Each queue name's row in the matrix."""
        self.resources = {name: at for at, name in enumerate((*QUEUE_RESOURCES, MODEL_PREFIX))}
        """Each resource's number in the matrix."""
        self.matrix = np.zeros((LINES, len(self.resources), 0), np.int64)
        """Indexed by line, resource and row. Replaced as it grows."""
        self.parents = np.zeros(0, np.int64)
        """By row: the parent's row, `TOP` or `DETACHED`."""
        self.priorities = np.zeros(0, np.int64)
        self.outside = np.zeros(0, np.int64)
        """By row: 1 if no top-level queue that is ready has it below, or is it, and else 0."""
        self.by_user: UserUsage | None = None
        """Kept only once a queue has had a limit for each user."""
        self.uncharged_gpu_pods = 0
        """How many bound pods of other schedulers have GPUs, and are in no queue."""
        self.kinds: tuple[GpuKind, ...] = ()
        self.prices_differ = False
        """Whether the same request may cost more on one node than on another."""
        self.version = 0
        """Rises with each pod that is added or taken off."""
        self._scheduler_names = scheduler_names
        self._spare_rows: list[int] = []
        self._spare_resources: list[int] = []
        self._named_models: Set[str] = frozenset()
        self._model_requests: dict[tuple[tuple[str, ...], int, int], int] = {}
        """Thousandths of GPUs that waiting pods request, by their models, row and measures."""
        self._prices = bounded_cache(4096)(self._price_range)
        self._entry = bounded_cache(4096)(self._make_entry)

    def is_ours(self, pod: Pod) -> bool:
        """Say whether the pod shows that it is scheduled through Berth. No other is evicted."""
        named = pod.scheduler in self._scheduler_names and not pod.bypasses_berth
        return named or bool(pod.recorded_gpus) or pod.traits.has_marker_resource

    def row(self, name: str) -> int:
        """Return a queue name's row, adding one if needed. "" is the default queue."""
        name = name or DEFAULT_QUEUE
        if name not in self.rows:
            if len(self.rows) == len(self.parents):
                more = max(len(self.rows), 4)
                self.matrix = grown(self.matrix, 0, 0, more)
                self.parents = np.pad(self.parents, (0, more), constant_values=DETACHED)
                self.priorities = grown(self.priorities, more)
                self.outside = np.pad(self.outside, (0, more), constant_values=1)
            self.rows[name] = self._spare_rows.pop() if self._spare_rows else len(self.rows)
        return self.rows[name]

    def resource(self, name: str) -> int:
        """Return a resource's number, adding one if needed."""
        if name not in self.resources:
            if not self._spare_resources:
                self._spare_resources.append(len(self.resources))
                self.matrix = grown(self.matrix, 0, 1, 0)
            self.resources[name] = self._spare_resources.pop()
        return self.resources[name]

    def prune_rows(self, queues: Container[str], in_use: NDArray[np.int64]) -> list[int]:
        """Free and return the rows that have no queue and no charge, and are not `in_use`."""
        kept = np.asarray(self.matrix[: 2 * MEASURES].any(axis=(0, 1)))
        kept[in_use] = True
        gone = [name for name, row in self.rows.items() if not (name in queues or kept[row])]
        rows = [self.rows.pop(name) for name in gone]
        self.matrix[:, :, rows] = self.priorities[rows] = 0
        self._spare_rows += rows
        return rows

    def prune_models(self) -> list[int]:
        """Free and return the columns of the models that no node has and no queue names."""
        kept = self._named_models | {kind.model for kind in self.kinds}
        gone = [
            name
            for name, resource in self.resources.items()
            if resource >= FIRST_MODEL and name.removeprefix(MODEL_PREFIX) not in kept
        ]
        resources = [self.resources.pop(name) for name in gone]
        if resources:
            self.matrix[:, resources] = 0
            self._spare_resources += resources
            self._entry.cache_clear()
        return resources

    def set_kinds(self, kinds: Set[GpuKind]) -> None:
        """Set the cluster's kinds of GPU. Take waiting pods off first, as prices may change."""
        self.kinds = tuple(sorted(kinds, key=repr))
        unit_sizes = {each for kind in kinds for each in kind.milli_by_resource}
        sizes = {kind.memory_mib for kind in kinds if kind.has_whole_gpus}
        partitioned = [kind for kind in kinds if PARTITIONED_MILLI in dict(kind.milli_by_resource)]
        has_many = len(sizes) > 1 or (bool(partitioned) and len(kinds) > 1)
        self.prices_differ = len(unit_sizes) > len(dict(unit_sizes)) or has_many
        self._prices.cache_clear()

    def name_models(self, models: Set[str]) -> dict[str, int]:
        """Set the models that queues name, and return their numbers as resources."""
        old, self._named_models = self._named_models, models
        numbers = {model: self.resource(MODEL_PREFIX + model) for model in sorted(models | old)}
        if changed := old ^ models:
            for (accepted, row, measures), milli in self._model_requests.items():
                for model in changed & set(accepted):
                    entry = np.array([[numbers[model], milli]], np.int64)
                    sign = 1 if model in models else -1
                    add_charge(self.matrix, self.parents, row, measures, entry, sign)
        return {model: number for model, number in numbers.items() if model in models}

    def charge(self, shape: PodShape, kind: GpuKind) -> QuotaCharge:
        """Return what a pod costs on a node with such GPUs. Do not change the result."""
        return self._entry(shape, shape.milli_on(kind), (kind.model,) if kind.model else ())[0]

    def min_charge(self, pod: Pod) -> QuotaCharge:
        """Return the least that a pod could cost on any node. Limits are checked against this."""
        return self._entry(pod.shape, self._prices(pod.shape, pod.traits.gpu_models)[0], ())[0]

    def max_charge(self, pod: Pod) -> QuotaCharge:
        """Return the most that a pod could cost, which is what its queue is taken to request."""
        return self._entry(pod.shape, self._prices(pod.shape, pod.traits.gpu_models)[1], ())[0]

    def is_charged(self, allocation: Allocation) -> bool:
        """Say whether a queue pays for it. Another scheduler's pod needs Berth's queue label."""
        pod = allocation.pod
        labelled = pod.traits.queue and not pod.traits.queue_is_foreign
        foreign_nomination = allocation.state is AllocationState.STANDBY and pod.nominated_node
        own_hold = allocation.state is not AllocationState.BOUND and not foreign_nomination
        is_exempt = pod.bypasses_berth or allocation.abandoned
        return not is_exempt and bool(own_hold or labelled or self.is_ours(pod))

    def count(self, allocation: Allocation, node: Node | None, sign: int) -> None:
        """Add or take off an allocation, as a listener of the index."""
        pod, is_bound = allocation.pod, allocation.state is AllocationState.BOUND
        if not self.is_charged(allocation):
            if is_bound and pod.shape.has_gpus and not (pod.is_holder_pod or allocation.leaving):
                self.uncharged_gpu_pods += sign
            return
        measures, milli, models = _entry_of(allocation, node)
        self._post(pod, measures, milli, models, sign)
        if is_bound and (pod.resists_reclaim or not self.is_ours(pod)):
            figures = self.matrix[UNRECLAIMABLE, :, self.row(pod.traits.queue)]
            for resource, amount in self._entry(pod.shape, milli, models)[0].items():
                figures[resource] += sign * amount

    def count_held(self, allocation: Allocation, node: Node | None, sign: int) -> None:
        """Add or take off an allocation in what its queue has, and leave the fair shares be."""
        if self.is_charged(allocation):
            measures, milli, models = _entry_of(allocation, node)
            self._post(allocation.pod, measures & _HELD, milli, models, sign)

    def count_waiting(self, pod: Pod, sign: int) -> None:
        """Add (+1) or take off (-1) a waiting pod.

        REQUESTED gets its highest price, under each model that it accepts. Unless the pod is behind
        Berth's scheduling gate, ADMITTED gets its lowest, under a model only if it accepts no
        other.
        """
        models = pod.traits.gpu_models
        least, most = self._prices(pod.shape, models)
        one_entry = least == most and len(models) <= 1 and not pod.has_queue_gate
        measures = 1 << REQUESTED
        if one_entry:
            measures |= 1 << ADMITTED
        if models:
            self._post_model_request(pod, measures, most, sign)
        else:
            self._post(pod, measures, most, ("",), sign)
        if one_entry or pod.has_queue_gate:
            return
        if len(models) == 1:
            self._post_model_request(pod, 1 << ADMITTED, least, sign)
        else:
            self._post(pod, 1 << ADMITTED, least, (), sign)

    def of_user(self, user: str, measure: int, resource: int, row: int) -> int:
        """Return a user's part of a measure, in a queue and those below it."""
        total = 0
        amounts = self.by_user.by_row(user, measure, resource) if self.by_user else {}
        for above, amount in amounts.items():
            while above >= 0 and above != row:
                above = self.parents.item(above)
            if above == row:
                total += amount
        return total

    def sum_up(self, rows: NDArray[np.int64]) -> None:
        """Recompute the sums up the tree after `parents` changed. `rows` has parents first."""
        totals = self.matrix[:MEASURES]
        totals[:] = self.matrix[MEASURES : 2 * MEASURES]
        for row in rows[::-1].tolist():
            if (parent := self.parents[row]) >= 0:
                totals[:, :, parent] += totals[:, :, row]

    def _price_range(self, shape: PodShape, models: tuple[str, ...]) -> tuple[int, int]:
        """Return the lowest and highest price of a shape, over the kinds that it can use."""
        kinds = (kind for kind in self.kinds if kind.model in models or not models)
        prices = [shape.milli_on(kind) for kind in kinds if shape.can_use(kind)] or [shape.milli]
        return min(prices), max(prices)

    def _post_model_request(self, pod: Pod, measures: int, milli: int, sign: int) -> None:
        """Enter a waiting pod that accepts only some models, under those that queues name."""
        models, named = pod.traits.gpu_models, self._named_models
        key = (models, self.row(pod.traits.queue), _with_non_preemptible(pod, measures))
        if total := self._model_requests.pop(key, 0) + sign * min(milli, MAX_AMOUNT):
            self._model_requests[key] = total
        entered = tuple(each for each in models if each in named) if named else ()
        self._post(pod, measures, milli, entered, sign)

    def _post(
        self, pod: Pod, measures: int, milli: int, models: tuple[str, ...], sign: int
    ) -> None:
        """Enter a pod under a bit mask of measures. The model "" stands for `ANY_MODEL`."""
        row, (charge, entry) = self.row(pod.traits.queue), self._entry(pod.shape, milli, models)
        self.version += 1
        if self.by_user:
            self.by_user.add(pod.traits.user, row, measures, charge, sign)
        add_charge(
            self.matrix, self.parents, row, _with_non_preemptible(pod, measures), entry, sign
        )

    def _make_entry(
        self, shape: PodShape, milli: int, models: tuple[str, ...]
    ) -> tuple[QuotaCharge, NDArray[np.int64]]:
        """Return a charge, both as a dict and as the array that the kernel takes."""
        charge = {
            self.resources[name]: min(amount, MAX_AMOUNT)
            for name, amount in (dict(shape.requests) | {GPU: milli}).items()
            if amount
            and name in QUEUE_RESOURCES
            and (shape.qos.batch or name not in BATCH_RESOURCES)
        }
        for model in models if GPUS in charge else ():
            charge[self.resource(MODEL_PREFIX + model) if model else ANY_MODEL] = charge[GPUS]
        return charge, np.array(list(charge.items()), np.int64).reshape(-1, 2)


def _entry_of(allocation: Allocation, node: Node | None) -> tuple[int, int, tuple[str, ...]]:
    """Return the measures that an allocation counts in, its price, and its model if it has one."""
    measures = _LEAVING if allocation.leaving else _MEASURES_BY_STATE[allocation.state]
    if node is None:
        return measures, allocation.pod.shape.milli, ()
    kind = node.kind
    return measures, allocation.pod.shape.milli_on(kind), (kind.model,) if kind.model else ()


def _with_non_preemptible(pod: Pod, measures: int) -> int:
    """Add the matching non-preemptible measures to a mask, if the pod is not preemptible."""
    if pod.non_preemptible:
        if measures & 1 << ALLOCATED:
            measures |= 1 << NON_PREEMPTIBLE
        if measures & 1 << ADMITTED:
            measures |= 1 << NON_PREEMPTIBLE_ADMITTED
    return measures


def add_to(total: QuotaCharge, charge: QuotaCharge, sign: int = 1) -> None:
    for resource, amount in charge.items():
        total[resource] = total.get(resource, 0) + sign * amount
