"""The jobs of a trace, and how they are read from a CSV file."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from app.simulate.csv_tables import CsvRow, decimal_mark, read_rows, refuse_totals

MAX_GPUS = 1_000_000

_TIMES = ("submit", "duration", "runtime")


class TraceJob(NamedTuple):
    """One job of a history. Times are in seconds."""

    name: str
    submit: float
    duration: float
    """How long it runs, which no scheduler is told."""
    gpus: int
    runtime: float = 0
    """What it states, or 0."""
    user: str = ""
    queue: str = ""


class Trace(NamedTuple):
    """The jobs that have GPUs, in the order of their submission."""

    jobs: list[TraceJob]
    notes: list[str]
    """What a reader of the results should know about the file."""


class Run(NamedTuple):
    """One time that a job ran."""

    start: float
    end: float
    nodes: Sequence[str]
    is_evicted: bool = False


def read_csv(path: Path) -> list[TraceJob]:
    rows = read_rows(path, ("job", "submit", "duration", "gpus"), ("runtime", "user", "queue"))
    refuse_totals(rows, "job", ("duration", "gpus"))
    mark, first_rows = decimal_mark(rows, _TIMES), dict[str, int]()
    for row in rows:
        if (first := first_rows.setdefault(row.text("job"), row.line)) != row.line:
            raise row.error(f"the job {row.text('job')[:40]!r} is also in row {first}")
    return [_job(row, mark) for row in rows]


def with_stated_times(jobs: Sequence[TraceJob], most: float, seed: int) -> list[TraceJob]:
    """Have each job state between 1 and `most` times its duration."""
    factors = np.random.default_rng(seed).uniform(1, most, len(jobs)).tolist()
    return [
        job._replace(runtime=max(job.duration * factor, 1))
        for job, factor in zip(jobs, factors, strict=True)
    ]


def _job(row: CsvRow, mark: str) -> TraceJob:
    return TraceJob(
        row.text("job"),
        row.seconds("submit", mark),
        row.seconds("duration", mark),
        row.number("gpus", MAX_GPUS),
        row.seconds("runtime", mark) if row.cells["runtime"] else 0,
        row.cells["user"],
        row.cells["queue"],
    )
