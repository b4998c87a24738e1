"""The GPU pods that Berth has lately seen, and what they make a node's free GPUs worth."""

from collections import Counter, deque
from functools import cache
from itertools import islice
from operator import le
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.table import MILLI_COLUMN, Table
from extender.kernels.fragments import WHOLE, card_worths
from extender.model.gpus import USUAL_MEBIBYTES, GpuKind, Share
from extender.model.pod import Pod
from extender.model.resources import CPU, GPU, MEMORY

_REMEMBERED = 10_000
_REFIT_EVERY = 1000
_LARGE_SIZES, _CHOOSY_SHAPES = 8, 64
_MAX_MODEL_CHARS = 512
_FEW = 0.25
_LARGE_WEIGHT, _SCARCITY_WEIGHT = 0.1, 0.3
_UNSEEN_WEIGHT = 0.02
"""Of a pod that takes a whole node, until one is seen. On eight GPUs it is about the most by which
the smooth minimum can favour a fresh node for a pod with one."""
_FULL_VARIETY = 0.3
_NEXT_TO_NOTHING = 1e-6


class Appetite(NamedTuple):
    cpu: int
    memory: int
    cards: int
    share: Share | None
    models: tuple[str, ...]

    @property
    def is_large(self) -> bool:
        return self.cards > 1 and not self.share


class _Room(NamedTuple):
    """A row of `Outlook.large`."""

    gpus: int
    weight: float
    cpu: float
    memory: float


class Outlook(NamedTuple):
    premiums: NDArray[np.float64]
    """By kind number: what its GPUs are worth on top, as some pods accept no other model."""
    worths: NDArray[np.float64]
    """By the thousandths that are left of a shared card."""
    large: NDArray[np.float64]
    """See `kernels.fragments`."""
    cpu_each: float
    memory_each: float
    """What pods request for each thousandth of a GPU."""
    variety: float
    """How much they differ in that, from 0 to 1."""


class Mix:
    """It is not stored. After a restart it begins with the pods that are listed."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._seen: deque[Appetite] = deque(maxlen=_REMEMBERED)
        self._unfitted = self._nodes = 0
        self._fitted: dict[Appetite, int] = {}
        self._outlook: Outlook | None = None

    def note(self, pod: Pod) -> None:
        """Call this once for each pod, whether it waits or runs, and whoever places it."""
        demand = pod.demand
        if (demand.gpu_steps or demand.share) and not (pod.is_holder or pod.fault):
            asked, cards = (
                dict(demand.requests),
                demand.share.cards if demand.share else demand.gpus,
            )
            amounts = (asked.get(CPU, 0), asked.get(MEMORY, 0), cards)
            models = pod.tenure.gpu_models
            if models and len(",".join(models)) > _MAX_MODEL_CHARS:
                # The mix outlives the pod, so of a long list it keeps the models that nodes have.
                known = {kind.model for kind in self._table.kind_numbers}
                models = tuple(sorted(known.intersection(models)))
                if not models:
                    return
            self._seen.append(Appetite(*amounts, demand.share, models))
            self._unfitted += 1

    def basis(self) -> dict[Appetite, int]:
        """Count the pods that the outlook rests on."""
        self.outlook()
        return self._fitted

    def since(self) -> Counter[Appetite]:
        """Count those that have come after them."""
        return Counter(islice(reversed(self._seen), self._unfitted))

    def restore(self, basis: dict[Appetite, int], since: dict[Appetite, int]) -> None:
        self._seen, self._outlook = (
            deque(islice(Counter(basis).elements(), _REMEMBERED), _REMEMBERED),
            None,
        )
        self.outlook()
        later = list(islice(Counter(since).elements(), _REFIT_EVERY))
        self._seen += later
        self._unfitted = len(later)

    def renumber(self, numbers: list[int]) -> None:
        """Follow the table, which has kept only the kinds that had these numbers."""
        if outlook := self._outlook:
            fitted = [each for each in numbers if each < len(outlook.premiums)]
            self._outlook = outlook._replace(premiums=outlook.premiums[fitted])

    def outlook(self) -> Outlook:
        """A new one has every node judged again, so one is made only when much has changed."""
        table, outlook = self._table, self._outlook
        if (
            outlook is None
            or self._unfitted >= min(max(len(self._seen) / 2, 1), _REFIT_EVERY)
            or abs(len(table.ledgers) - self._nodes) > self._nodes / 10
            or len(outlook.premiums) < len(table.kind_numbers)
        ):
            self._outlook = outlook = self._fit()
            self._unfitted, self._nodes = 0, len(table.ledgers)
        return outlook

    def _fit(self) -> Outlook:
        table = self._table
        rows = np.fromiter(table.ledgers, np.int64, len(table.ledgers))
        by_kind = np.bincount(
            table.kind[rows], table.capacity[rows, MILLI_COLUMN], len(table.kind_numbers)
        )
        supply = dict(zip(table.kind_numbers, by_kind.tolist(), strict=True))
        memory_mib = max(supply, key=supply.__getitem__).memory_mib or USUAL_MEBIBYTES
        columns = [table.columns[name] for name in (CPU, MEMORY, GPU)]
        sizes = table.capacity[rows][:, columns]
        self._fitted = pods = _plausible(Counter(self._seen), list(supply), table.kind[rows], sizes)
        arrivals, asked = np.zeros(WHOLE + 1), [(0, 0, 0)]
        picky: Counter[tuple[str, ...]] = Counter()
        for each, number in pods.items():
            milli = each.share.milli(memory_mib) if each.share else WHOLE
            arrivals[milli] += number
            picky[each.models] += number * each.cards * milli
            asked.append((number * each.cpu, number * each.memory, number * each.cards * milli))
        amounts = np.array(asked, np.float64)
        cpu, memory, total = (sums := amounts.sum(axis=0).clip(_NEXT_TO_NOTHING)).tolist()
        large = [*_large(pods, total), *_choosy(pods, total, sizes), *_unseen(pods, sizes[:, -1])]
        return Outlook(
            _premiums(supply, {models: milli / total for models, milli in picky.items() if models}),
            card_worths(arrivals / max(arrivals.sum(), 1)),
            np.array(large, np.float64).reshape(-1, len(_Room._fields)),
            max(cpu / total, _NEXT_TO_NOTHING),
            max(memory / total, _NEXT_TO_NOTHING),
            _variety(amounts / sums),
        )


def _plausible(
    seen: Counter[Appetite],
    kinds: list[GpuKind],
    numbers: NDArray[np.int64],
    sizes: NDArray[np.int64],
) -> dict[Appetite, int]:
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


def _large(pods: dict[Appetite, int], total: float) -> list[_Room]:
    """The root lets a rare size keep some room, and a common one not outweigh all else."""
    sums: dict[int, NDArray[np.float64]] = {}
    for each, number in pods.items():
        if each.is_large:
            own = number * np.array([1, each.cpu, each.memory], np.float64)
            sums[each.cards] = sums.get(each.cards, 0) + own
    rooms = []
    for gpus, (number, cpu, memory) in sums.items():
        weight = _LARGE_WEIGHT * (number * gpus * WHOLE / total) ** 0.5
        rooms.append(_Room(gpus, weight, max(cpu / number, 1), max(memory / number, 1)))
    return _weightiest(rooms)


def _unseen(pods: dict[Appetite, int], gpus: NDArray[np.int64]) -> list[_Room]:
    """The first pod to need all of a usual node should find one. `gpus` has each node's."""
    usual = int(np.bincount(gpus, gpus, 1).argmax())
    if usual < 2 or any(each.is_large and each.cards == usual for each in pods):
        return []
    return [_Room(usual, _UNSEEN_WEIGHT, 1, 1)]


def _choosy(pods: dict[Appetite, int], total: float, sizes: NDArray[np.int64]) -> list[_Room]:
    """Large pods that few nodes can hold make those scarce, as picky pods do a model.

    `sizes` has each node's CPU, memory and GPUs.
    """
    demand = Counter({each: number * each.cards for each, number in pods.items() if each.is_large})
    supply, rooms = sizes[:, -1], []
    fleet = supply.sum()
    for each, gpus in demand.most_common(_CHOOSY_SHAPES):
        there = supply[(sizes >= (each.cpu, each.memory, each.cards)).all(axis=1)].sum()
        if 0 < there < fleet * _FEW:
            weight = _SCARCITY_WEIGHT * min(gpus * WHOLE / total * fleet / there, 1)
            rooms.append(_Room(each.cards, weight, max(each.cpu, 1), max(each.memory, 1)))
    return _weightiest(rooms)


def _weightiest(rooms: list[_Room]) -> list[_Room]:
    return sorted(rooms, key=lambda room: (-room.weight, room))[:_LARGE_SIZES]
