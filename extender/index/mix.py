"""The GPU pods that Berth has lately seen, and what they make a node's free GPUs worth."""

from collections import Counter, deque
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
_LARGE_SIZES = 8
_LARGE_WEIGHT, _SCARCITY_WEIGHT = 0.1, 0.3
_NEXT_TO_NOTHING = 1e-6


class _Appetite(NamedTuple):
    cpu: int
    memory: int
    cards: int
    share: Share | None
    models: tuple[str, ...]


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


class Mix:
    """It is not stored. After a restart it begins with the pods that are listed."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._seen: deque[_Appetite] = deque(maxlen=_REMEMBERED)
        self._unfitted = self._nodes = 0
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
            self._seen.append(_Appetite(*amounts, demand.share, pod.tenure.gpu_models))
            self._unfitted += 1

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
        # One pod with a mistyped request would otherwise pass for a shortage on every node.
        columns = [table.columns[name] for name in (CPU, MEMORY, GPU)]
        cpu, memory, cards = table.capacity[rows][:, columns].max(axis=0, initial=0).tolist()
        pods = {
            each: number
            for each, number in Counter(self._seen).items()
            if each.cpu <= cpu and each.memory <= memory and each.cards <= cards
        }
        arrivals, total = np.zeros(WHOLE + 1), _NEXT_TO_NOTHING
        picky: Counter[tuple[str, ...]] = Counter()
        for each, number in pods.items():
            milli = each.share.milli(memory_mib) if each.share else WHOLE
            arrivals[milli] += number
            picky[each.models] += number * each.cards * milli
            total += number * each.cards * milli
        return Outlook(
            _premiums(supply, {models: milli / total for models, milli in picky.items() if models}),
            card_worths(arrivals / max(arrivals.sum(), 1)),
            _large(pods, total),
            max(sum(each.cpu * n for each, n in pods.items()) / total, _NEXT_TO_NOTHING),
            max(sum(each.memory * n for each, n in pods.items()) / total, _NEXT_TO_NOTHING),
        )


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


def _large(pods: dict[_Appetite, int], total: float) -> NDArray[np.float64]:
    """The root lets a rare size keep some room, and a common one not outweigh all else."""
    sums: dict[int, NDArray[np.float64]] = {}
    for each, number in pods.items():
        if each.cards > 1 and not each.share:
            own = number * np.array([1, each.cpu, each.memory], np.float64)
            sums[each.cards] = sums.get(each.cards, 0) + own
    sizes = [
        (gpus, _LARGE_WEIGHT * (n * gpus * WHOLE / total) ** 0.5, max(cpu / n, 1), max(size / n, 1))
        for gpus, (n, cpu, size) in sums.items()
    ]
    sizes.sort(key=lambda size: (-size[1], size[0]))
    return np.array(sizes[:_LARGE_SIZES], np.float64).reshape(-1, 4)
