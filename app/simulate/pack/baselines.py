"""The policies that Berth is compared with. Each scores every node that fits, for every pod."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from app.simulate.default_scores import default_scores
from app.simulate.pack.protocol import NodeAndGpus
from app.simulate.pack.trace import WHOLE, TraceNode, TraceRequest


class Baseline(ABC):
    """The base of packers that keep their own account of the nodes, and differ only in `choose`."""

    def __init__(self, machines: Sequence[TraceNode]) -> None:
        self.capacity = np.array([(each.cpu_milli, each.memory_mib) for each in machines], np.int64)
        self.free = self.capacity.copy()
        gpus = np.array([each.gpus for each in machines])
        self.free_milli = np.where(np.arange(gpus.max()) < gpus[:, None], WHOLE, 0)
        """What is free of each GPU, by node."""
        models = np.array([each.model for each in machines])
        self.accepted = cache(lambda named: np.isin(models, named) | (not named))

    def place(self, ask: TraceRequest) -> NodeAndGpus | None:
        fits = self.accepted(ask.models) & (self.free >= ask[:2]).all(axis=1)
        rows = np.flatnonzero(fits & ((self.free_milli >= ask.gpu_milli).sum(axis=1) >= ask.gpus))
        if not len(rows):
            return None
        row, gpus = self.choose(ask, rows)
        self.free[row] -= ask[:2]
        self.free_milli[row, list(gpus)] -= ask.gpu_milli
        return row, gpus

    @abstractmethod
    def choose(self, ask: TraceRequest, rows: NDArray[np.intp]) -> NodeAndGpus: ...

    def tightest(self, ask: TraceRequest, row: int) -> NodeAndGpus:
        """Pick the fullest GPUs that have room. Whole GPUs are the first untouched ones."""
        order = np.argsort(self.free_milli[row], kind="stable")
        return row, tuple(order[self.free_milli[row, order] >= ask.gpu_milli][: ask.gpus].tolist())


class DefaultPacker(Baseline):
    """kube-scheduler's default scores, given the fractional GPUs that the real one lacks."""

    def choose(self, ask: TraceRequest, rows: NDArray[np.intp]) -> NodeAndGpus:
        requested = self.capacity[rows] - self.free[rows] + ask[:2]
        return self.tightest(
            ask, int(rows[default_scores(self.capacity[rows], requested).argmax()])
        )


class BestFit(Baseline):
    def choose(self, ask: TraceRequest, rows: NDArray[np.intp]) -> NodeAndGpus:
        cpu = (self.free[rows, 0] - ask.cpu_milli) / 128_000
        gpu = (self.free_milli[rows].sum(axis=1) - ask.milli) / 8000
        return self.tightest(ask, int(rows[np.floor(100 * (1 - cpu / 2 - gpu / 2)).argmax()]))
