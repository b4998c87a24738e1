"""The GPU pods that Berth has lately seen, and what they make a node's free GPUs worth."""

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

_REMEMBERED = 10_000
_REFIT_EVERY = 1000
_LARGE_SIZES, _CONSTRAINED_SHAPES = 8, 64
_MAX_MODEL_CHARS = 512
_FEW = 0.25
_LARGE_WEIGHT, _SCARCITY_WEIGHT = 0.1, 0.3
_UNSEEN_WEIGHT = 0.02
"""Of a pod that takes a whole node, until one is seen. On eight GPUs it is about the most by which
the smooth minimum can favour a fresh node for a pod with one."""
_FULL_VARIETY = 0.3
_NEXT_TO_NOTHING = 1e-6


class GpuRequest(NamedTuple):
    cpu: int
    memory: int
    gpu_count: int
    share: GpuShare | None
    models: tuple[str, ...]

    @property
    def is_large(self) -> bool:
        return self.gpu_count > 1 and not self.share


class _LargeSize(NamedTuple):
    """A row of `Outlook.large`."""

    gpus: int
    weight: float
    cpu: float
    memory: float


class FragmentationModel(NamedTuple):
    premiums: NDArray[np.float64]
    """By kind number: what its GPUs are worth on top, as some pods accept no other model."""
    remainder_values: NDArray[np.float64]
    """By the thousandths that are left of a shared card."""
    large: NDArray[np.float64]
    """See `kernels.fragments`."""
    cpu_each: float
    memory_each: float
    """What pods request for each thousandth of a GPU."""
    variety: float
    """How much they differ in that, from 0 to 1."""


class WorkloadMix:
    """It is not stored. After a restart it begins with the pods that are listed."""

    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._seen: deque[GpuRequest] = deque(maxlen=_REMEMBERED)
        self._unfitted = self._nodes = 0
        self._fitted: dict[GpuRequest, int] = {}
        self._model: FragmentationModel | None = None

    def record(self, pod: Pod) -> None:
        """Call this once for each pod, whether it waits or runs, and whoever places it."""
        demand = pod.shape
        if (demand.gpus_per_container or demand.share) and not (pod.is_holder_pod or pod.error):
            asked, gpus = (
                dict(demand.requests),
                demand.share.gpu_count if demand.share else demand.gpus,
            )
            amounts = (asked.get(CPU, 0), asked.get(MEMORY, 0), gpus)
            models = pod.traits.gpu_models
            if models and len(",".join(models)) > _MAX_MODEL_CHARS:
                # The mix outlives the pod, so of a long list it keeps the models that nodes have.
                known = {kind.model for kind in self._table.kind_numbers}
                models = tuple(sorted(known.intersection(models)))
                if not models:
                    return
            self._seen.append(GpuRequest(*amounts, demand.share, models))
            self._unfitted += 1

    def fitted_requests(self) -> dict[GpuRequest, int]:
        """Count the pods that the outlook rests on."""
        self.model()
        return self._fitted

    def requests_since_fit(self) -> Counter[GpuRequest]:
        """Count those that have come after them."""
        return Counter(islice(reversed(self._seen), self._unfitted))

    def restore(self, basis: dict[GpuRequest, int], since: dict[GpuRequest, int]) -> None:
        self._seen, self._model = (
            deque(islice(Counter(basis).elements(), _REMEMBERED), _REMEMBERED),
            None,
        )
        self.model()
        later = list(islice(Counter(since).elements(), _REFIT_EVERY))
        self._seen += later
        self._unfitted = len(later)

    def renumber(self, numbers: list[int]) -> None:
        """Follow the table, which has kept only the kinds that had these numbers."""
        if model := self._model:
            fitted = [each for each in numbers if each < len(model.premiums)]
            self._model = model._replace(premiums=model.premiums[fitted])

    def model(self) -> FragmentationModel:
        """A new one has every node judged again, so one is made only when much has changed."""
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
        picky: Counter[tuple[str, ...]] = Counter()
        for each, number in pods.items():
            milli = each.share.milli(memory_mib) if each.share else WHOLE
            arrivals[milli] += number
            picky[each.models] += number * each.gpu_count * milli
            asked.append((number * each.cpu, number * each.memory, number * each.gpu_count * milli))
        amounts = np.array(asked, np.float64)
        cpu, memory, total = (sums := amounts.sum(axis=0).clip(_NEXT_TO_NOTHING)).tolist()
        large = [
            *_large_sizes(pods, total),
            *_constrained_sizes(pods, total, sizes),
            *_whole_node_size(pods, sizes[:, -1]),
        ]
        return FragmentationModel(
            _premiums(supply, {models: milli / total for models, milli in picky.items() if models}),
            remainder_values(arrivals / max(arrivals.sum(), 1)),
            np.array(large, np.float64).reshape(-1, len(_LargeSize._fields)),
            max(cpu / total, _NEXT_TO_NOTHING),
            max(memory / total, _NEXT_TO_NOTHING),
            _variety(amounts / sums),
        )


def _plausible(
    seen: Counter[GpuRequest],
    kinds: list[GpuKind],
    numbers: NDArray[np.int64],
    sizes: NDArray[np.int64],
) -> dict[GpuRequest, int]:
    """Leave out pods that ask for more than any node of their models has.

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
    """Say how far each shape's share of the CPU, or of the memory, is from that of the GPUs."""
    gaps = np.abs(shares[:, :-1] - shares[:, -1:]).sum(axis=0) * shares[:, :-1].any(axis=0)
    return min(float(gaps.max()) / _FULL_VARIETY, 1)


def _premiums(
    supply: dict[GpuKind, float], demand: dict[tuple[str, ...], float]
) -> NDArray[np.float64]:
    """Each set of models adds its share of the demand over its share of the supply."""
    sizes, premiums = np.array(list(supply.values())), np.zeros(len(supply))
    for models, share in demand.items():
        accepted = np.array([kind.model in models for kind in supply])
        if there := sizes[accepted].sum():
            premiums[accepted] += _SCARCITY_WEIGHT * share * sizes.sum() / there
    return premiums


def _large_sizes(pods: dict[GpuRequest, int], total: float) -> list[_LargeSize]:
    """The root lets a rare size keep some room, and a common one not outweigh all else."""
    sums: dict[int, NDArray[np.float64]] = {}
    for each, number in pods.items():
        if each.is_large:
            own = number * np.array([1, each.cpu, each.memory], np.float64)
            sums[each.gpu_count] = sums.get(each.gpu_count, 0) + own
    rooms = []
    for gpus, (number, cpu, memory) in sums.items():
        weight = _LARGE_WEIGHT * (number * gpus * WHOLE / total) ** 0.5
        rooms.append(_LargeSize(gpus, weight, max(cpu / number, 1), max(memory / number, 1)))
    return _heaviest(rooms)


def _whole_node_size(pods: dict[GpuRequest, int], gpus: NDArray[np.int64]) -> list[_LargeSize]:
    """The first pod to need all of a usual node should find one. `gpus` has each node's."""
    usual = int(np.bincount(gpus, gpus, 1).argmax())
    if usual < 2 or any(each.is_large and each.gpu_count == usual for each in pods):
        return []
    return [_LargeSize(usual, _UNSEEN_WEIGHT, 1, 1)]


def _constrained_sizes(
    pods: dict[GpuRequest, int], total: float, sizes: NDArray[np.int64]
) -> list[_LargeSize]:
    """Large pods that few nodes can hold make those scarce, as picky pods do a model.

    `sizes` has each node's CPU, memory and GPUs.
    """
    demand = Counter(
        {each: number * each.gpu_count for each, number in pods.items() if each.is_large}
    )
    supply, rooms = sizes[:, -1], []
    fleet = supply.sum()
    for each, gpus in demand.most_common(_CONSTRAINED_SHAPES):
        there = supply[(sizes >= (each.cpu, each.memory, each.gpu_count)).all(axis=1)].sum()
        if 0 < there < fleet * _FEW:
            weight = _SCARCITY_WEIGHT * min(gpus * WHOLE / total * fleet / there, 1)
            rooms.append(_LargeSize(each.gpu_count, weight, max(each.cpu, 1), max(each.memory, 1)))
    return _heaviest(rooms)


def _heaviest(rooms: list[_LargeSize]) -> list[_LargeSize]:
    return sorted(rooms, key=lambda room: (-room.weight, room))[:_LARGE_SIZES]
