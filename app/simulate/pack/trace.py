"""Nodes and pods in the columns of Alibaba's openb trace, read from files or made up."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from app.simulate.csv_tables import CsvRow, read_rows, refuse_totals

WHOLE = 1000
MAX_GPUS = 16
"""The most on one node. Berth shares no GPU of a larger one."""
_MAX_AMOUNT = 1 << 36


class TraceNode(NamedTuple):
    name: str
    cpu_milli: int
    memory_mib: int
    gpus: int
    model: str


class TraceRequest(NamedTuple):
    """What a pod of the trace asks for."""

    cpu_milli: int
    memory_mib: int
    gpus: int
    gpu_milli: int
    """Of each GPU."""
    models: tuple[str, ...] = ()
    """Empty accepts any."""

    @property
    def milli(self) -> int:
        return self.gpus * self.gpu_milli

    @property
    def shares(self) -> bool:
        return 0 < self.gpu_milli < WHOLE


class TracePod(NamedTuple):
    name: str
    ask: TraceRequest


def read_nodes(path: Path) -> list[TraceNode]:
    rows = read_rows(path, ("sn", "cpu_milli", "memory_mib", "gpu"), ("model",))
    _check_distinct(rows, "sn")
    refuse_totals(rows, "sn", ("cpu_milli", "memory_mib", "gpu"))
    return [
        TraceNode(
            row.text("sn"), *_pair(row), row.number("gpu", MAX_GPUS), row.cells["model"].upper()
        )
        for row in rows
    ]


def read_pods(path: Path) -> list[TracePod]:
    columns = ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
    rows = read_rows(path, columns, ("gpu_spec",))
    _check_distinct(rows, "name")
    refuse_totals(rows, "name", ("cpu_milli", "memory_mib", "num_gpu"))
    return [TracePod(row.text("name"), _ask(row)) for row in rows]


def sample_nodes() -> list[TraceNode]:
    kinds = [(40, 96, 384, 8, "A100"), (30, 96, 512, 2, "T4"), (10, 32, 128, 4, "V100")]
    return [
        TraceNode(f"{model.lower()}-{number}", cores * 1000, gibibytes << 10, gpus, model)
        for count, cores, gibibytes, gpus, model in kinds
        for number in range(count)
    ]


def sample_pods() -> list[TracePod]:
    """Make up pods: half want whole GPUs, a third part of one, and a few many or none."""
    kinds = {
        (1, WHOLE, ()): 44,
        (1, WHOLE, ("T4",)): 4,
        (1, 750, ()): 9,
        (1, 500, ()): 10,
        (1, 400, ()): 6,
        (1, 250, ()): 9,
        (2, WHOLE, ()): 2,
        (8, WHOLE, ()): 1,
        (0, 0, ()): 15,
    }
    rng, tasks = np.random.default_rng(0), []
    for number in range(600):
        gpus, milli, models = list(kinds)[
            rng.choice(len(kinds), p=np.divide([*kinds.values()], 100))
        ]
        cores = int(rng.choice([4, 10, 12] if gpus > 1 else [3, 8, 12, 20])) * max(gpus, 1)
        ask = TraceRequest(cores * 1000, cores * int(rng.choice([2, 4])) << 10, gpus, milli, models)
        tasks.append(TracePod(f"pod-{number}", ask))
    return tasks


def _pair(row: CsvRow) -> tuple[int, int]:
    return row.number("cpu_milli", _MAX_AMOUNT), row.number("memory_mib", _MAX_AMOUNT)


def _ask(row: CsvRow) -> TraceRequest:
    gpus, milli = row.number("num_gpu", MAX_GPUS), row.number("gpu_milli", WHOLE)
    if bool(gpus) != bool(milli):
        raise row.error(f"num_gpu is {gpus} and gpu_milli is {milli}; both or neither must be 0")
    if gpus > 1 and milli < WHOLE:
        raise row.error(f"gpu_milli is {milli}, but a pod with {gpus} GPUs must take them whole")
    models = {each.strip() for each in re.split(r"[|,;]", row.cells["gpu_spec"].upper())}
    return TraceRequest(*_pair(row), gpus, milli, tuple(sorted(models - {""})))


def _check_distinct(rows: Sequence[CsvRow], column: str) -> None:
    first: dict[str, int] = {}
    for row in rows:
        if (line := first.setdefault(row.text(column), row.line)) != row.line:
            raise row.error(f"{column} {row.text(column)[:60]!r} is also in row {line}")
