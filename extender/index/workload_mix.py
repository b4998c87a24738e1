"""The GPU requests that Berth has lately seen, and a model of fragmentation fitted to them.

What a node's free GPUs are worth depends on the pods that are likely to come: a third of a GPU is
useless if none asks for so little. The engine records each GPU pod here, and the fragmentation
score passes the fitted model to `kernels.fragmentation`.

A new model makes every cached score stale, so the model is refitted only when much has changed. The
mix is not stored: after a restart it begins with the pods that are listed.
"""

from collections import Counter, deque
from functools import cache
from itertools import islice
from operator import le
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.node_table import MILLI_COLUMN, NodeTable
from extender.kernels.fragmentation import WHOLE, remainder_values
from extender.model.gpus import DEFAULT_GPU_MEBIBYTES, GpuKind, GpuShare
from extender.model.pod import Pod
from extender.model.resources import CPU, GPU, MEMORY

_WINDOW_PODS = 10_000
"""How many pods the mix keeps."""
_REFIT_EVERY = 1000
_LARGE_SIZES, _CONSTRAINED_SHAPES = 8, 64
_MAX_MODEL_CHARS = 512
_SCARCE_BELOW = 0.25
"""Nodes are scarce if they have less than this part of the cluster's GPUs."""
_LARGE_WEIGHT, _SCARCITY_WEIGHT = 0.1, 0.3
_UNSEEN_WEIGHT = 0.02
"""The weight of a pod that takes a whole node, until one is seen.

On eight GPUs it is about the most by which the smooth minimum can favour a fresh node for a pod
with one GPU.
"""
_FULL_VARIETY = 0.3
_EPSILON = 1e-6


class GpuRequest(NamedTuple):
    """What one pod asks for, as far as fragmentation depends on it."""

    cpu: int
    memory: int
    gpu_count: int
    share: GpuShare | None
    models: tuple[str, ...]
    """The GPU models that it accepts. Empty for any."""

    @property
    def is_large(self) -> bool:
        """Whether it asks for several whole GPUs."""
        return self.gpu_count > 1 and not self.share


class _LargeSize(NamedTuple):
    """A size of multi-GPU pod to keep room for: one row of `FragmentationModel.large`."""

    gpus: int
    weight: float
    cpu: float
    memory: float


class FragmentationModel(NamedTuple):
    """The weights with which `kernels.fragmentation` values a node's free GPUs."""

    premiums: NDArray[np.float64]
    """By kind number: the extra value of its GPUs, as some pods accept no other model."""
    remainder_values: NDArray[np.float64]
    """The value of a shared GPU, by the thousandths of it that are free."""
    large: NDArray[np.float64]
    """A row for each `_LargeSize`."""
    cpu_each: float
    memory_each: float
    """The CPU and the memory that pods request for each thousandth of a GPU."""
    variety: float
    """How much pods differ in those two ratios, from 0 to 1."""


class WorkloadMix:
    """A sliding window of GPU requests, with the model that was last fitted to it."""

    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._seen: deque[GpuRequest] = deque(maxlen=_WINDOW_PODS)
        self._unfitted = self._nodes = 0
        self._fitted: dict[GpuRequest, int] = {}
        self._model: FragmentationModel | None = None

    def record(self, pod: Pod) -> None:
        """Add a pod's request. Call once for each pod, pending or bound, of any scheduler."""
        shape, models = pod.shape, pod.traits.gpu_models
        if not (shape.gpus_per_container or shape.share) or pod.is_holder_pod or pod.error:
            return
        if models and len(",".join(models)) > _MAX_MODEL_CHARS:
            # The mix outlives the pod, so of a long list it keeps only the models that nodes have.
            known = {kind.model for kind in self._table.kind_numbers}
            models = tuple(sorted(known.intersection(models)))
            if not models:
                return
        asked = dict(shape.requests)
        cpu, memory = asked.get(CPU, 0), asked.get(MEMORY, 0)
        gpu_count = shape.gpu_count
        self._seen.append(GpuRequest(cpu, memory, gpu_count, shape.share, models))
        self._unfitted += 1

    def fitted_requests(self) -> dict[GpuRequest, int]:
        """Count the requests that the current model was fitted to."""
        self.model()
        return self._fitted

    def requests_since_fit(self) -> Counter[GpuRequest]:
        """Count the requests recorded since the model was fitted."""
        return Counter(islice(reversed(self._seen), self._unfitted))

    def restore(self, fitted_to: dict[GpuRequest, int], since: dict[GpuRequest, int]) -> None:
        """Rebuild the mix from a snapshot's `fitted_requests` and `requests_since_fit`."""
        self._seen = deque(islice(Counter(fitted_to).elements(), _WINDOW_PODS), _WINDOW_PODS)
        self._model = None
        self.model()
        later = list(islice(Counter(since).elements(), _REFIT_EVERY))
        self._seen += later
        self._unfitted = len(later)

    def renumber(self, numbers: list[int]) -> None:
        """Follow `NodeTable.keep_kinds`, which kept only the kinds that had these numbers."""
        if model := self._model:
            fitted = [each for each in numbers if each < len(model.premiums)]
            self._model = model._replace(premiums=model.premiums[fitted])

    def model(self) -> FragmentationModel:
        """Return the model, refitted first if the pods, nodes or kinds have changed enough."""
        table, model = self._table, self._model
        if (
            model is None
            or self._unfitted >= min(max(len(self._seen) / 2, 1), _REFIT_EVERY)
            or abs(len(table.node_infos) - self._nodes) > self._nodes / 10
            or len(model.premiums) < len(table.kind_numbers)
        ):
            self._model = model = self._fit()
            self._unfitted, self._nodes = 0, len(table.node_infos)
        return model

    def _fit(self) -> FragmentationModel:
        table = self._table
        rows = np.fromiter(table.node_infos, np.int64, len(table.node_infos))
        by_kind = np.bincount(
            table.kind[rows], table.capacity[rows, MILLI_COLUMN], len(table.kind_numbers)
        )
        supply = dict(zip(table.kind_numbers, by_kind.tolist(), strict=True))
        memory_mib = max(supply, key=supply.__getitem__).memory_mib or DEFAULT_GPU_MEBIBYTES
        columns = [table.columns[name] for name in (CPU, MEMORY, GPU)]
        sizes = table.capacity[rows][:, columns]
        self._fitted = pods = _plausible(Counter(self._seen), list(supply), table.kind[rows], sizes)
        arrivals, asked = np.zeros(WHOLE + 1), [(0, 0, 0)]
        by_models: Counter[tuple[str, ...]] = Counter()
        for each, number in pods.items():
            milli = each.share.milli(memory_mib) if each.share else WHOLE
            arrivals[milli] += number
            by_models[each.models] += number * each.gpu_count * milli
            asked.append((number * each.cpu, number * each.memory, number * each.gpu_count * milli))
        amounts = np.array(asked, np.float64)
        cpu, memory, total = (sums := amounts.sum(axis=0).clip(_EPSILON)).tolist()
        large = [
            *_large_sizes(pods, total),
            *_constrained_sizes(pods, total, sizes),
            *_whole_node_size(pods, sizes[:, -1]),
        ]
        return FragmentationModel(
            _premiums(
                supply, {models: milli / total for models, milli in by_models.items() if models}
            ),
            remainder_values(arrivals / max(arrivals.sum(), 1)),
            np.array(large, np.float64).reshape(-1, len(_LargeSize._fields)),
            max(cpu / total, _EPSILON),
            max(memory / total, _EPSILON),
            _variety(amounts / sums),
        )


def _plausible(
    seen: Counter[GpuRequest],
    kinds: list[GpuKind],
    numbers: NDArray[np.int64],
    sizes: NDArray[np.int64],
) -> dict[GpuRequest, int]:
    """Return the requests that some node of their models is large enough for.

    One mistyped request would otherwise pass for a shortage on every node.
    """
    largest = np.zeros((len(kinds), sizes.shape[1]), np.int64)
    np.maximum.at(largest, numbers, sizes * (sizes[:, -1:] > 0))

    @cache
    def most(models: tuple[str, ...]) -> list[int]:
        accepted = [not models or kind.model in models for kind in kinds]
        return list(largest[accepted].max(axis=0, initial=0).tolist())

    return {each: n for each, n in seen.items() if all(map(le, each[:3], most(each.models)))}


def _variety(shares: NDArray[np.float64]) -> float:
    """Measure how far each request's share of the CPU or memory is from its share of the GPUs."""
    gaps = np.abs(shares[:, :-1] - shares[:, -1:]).sum(axis=0) * shares[:, :-1].any(axis=0)
    return min(float(gaps.max()) / _FULL_VARIETY, 1)


def _premiums(
    supply: dict[GpuKind, float], demand: dict[tuple[str, ...], float]
) -> NDArray[np.float64]:
    """Return each kind's premium. A set of models adds its share of demand over that of supply."""
    sizes, premiums = np.array(list(supply.values())), np.zeros(len(supply))
    for models, share in demand.items():
        accepted = np.array([kind.model in models for kind in supply])
        if suitable := sizes[accepted].sum():
            premiums[accepted] += _SCARCITY_WEIGHT * share * sizes.sum() / suitable
    return premiums


def _large_sizes(pods: dict[GpuRequest, int], total: float) -> list[_LargeSize]:
    """Weigh each size of multi-GPU pod by the square root of its share of the demand.

    The root lets a rare size keep some room, and stops a common one from outweighing all else.
    """
    sums: dict[int, NDArray[np.float64]] = {}
    for each, number in pods.items():
        if each.is_large:
            own = number * np.array([1, each.cpu, each.memory], np.float64)
            sums[each.gpu_count] = sums.get(each.gpu_count, 0) + own
    large = []
    for gpus, (number, cpu, memory) in sums.items():
        weight = _LARGE_WEIGHT * (number * gpus * WHOLE / total) ** 0.5
        large.append(_LargeSize(gpus, weight, max(cpu / number, 1), max(memory / number, 1)))
    return _heaviest(large)


def _whole_node_size(pods: dict[GpuRequest, int], gpus: NDArray[np.int64]) -> list[_LargeSize]:
    """Keep room for a pod that takes all GPUs of a typical node, if none has been seen yet.

    `gpus` has each node's number of GPUs.
    """
    typical = int(np.bincount(gpus, gpus, 1).argmax())
    if typical < 2 or any(each.is_large and each.gpu_count == typical for each in pods):
        return []
    return [_LargeSize(typical, _UNSEEN_WEIGHT, 1, 1)]


def _constrained_sizes(
    pods: dict[GpuRequest, int], total: float, sizes: NDArray[np.int64]
) -> list[_LargeSize]:
    """Weigh the large pods that few nodes can hold, so that smaller pods avoid those nodes.

    `sizes` has each node's CPU, memory and GPUs.
    """
    demand = Counter(
        {each: number * each.gpu_count for each, number in pods.items() if each.is_large}
    )
    supply, large = sizes[:, -1], []
    all_gpus = supply.sum()
    for each, gpus in demand.most_common(_CONSTRAINED_SHAPES):
        suitable = supply[(sizes >= (each.cpu, each.memory, each.gpu_count)).all(axis=1)].sum()
        if 0 < suitable < all_gpus * _SCARCE_BELOW:
            weight = _SCARCITY_WEIGHT * min(gpus * WHOLE / total * all_gpus / suitable, 1)
            large.append(_LargeSize(each.gpu_count, weight, max(each.cpu, 1), max(each.memory, 1)))
    return _heaviest(large)


def _heaviest(large: list[_LargeSize]) -> list[_LargeSize]:
    return sorted(large, key=lambda size: (-size.weight, size))[:_LARGE_SIZES]
