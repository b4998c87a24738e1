"""The race's results, as lines of JSON and as a table with a column for each scheduler."""

import statistics
from collections.abc import Sequence
from pathlib import Path

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table

from app.errors import UserError
from app.terminal import printable


class RaceResult(msgspec.Struct, rename="camel"):
    scheduler: str
    api: str
    case: str
    pods: int
    seconds: list[float] = []
    """Of each run that finished."""
    bound: int = 0
    """In the last run, as is the next."""
    evicted: int = 0
    peak_mebibytes: int | None = None
    failure: str = ""
    """Why the last run does not count. No run follows such a one."""

    def summary(self) -> str:
        if self.failure:
            parts = [f"{self.failure}: {self.bound:,} of {self.pods:,} bound"]
        else:
            parts = [f"{statistics.median(self.seconds):.2f} s"]
        parts += [f"{self.evicted:,} evicted"] if self.evicted else []
        parts += [f"{self.peak_mebibytes:,} MiB"] if self.peak_mebibytes else []
        return ", ".join(parts)


def read_results(path: Path) -> list[RaceResult]:
    """Return the results so far. A missing file is created, so that a bad path fails at once."""
    try:
        path.touch()
        return msgspec.json.Decoder(RaceResult).decode_lines(path.read_bytes())
    except OSError as error:
        raise UserError(f"cannot use {path}: {error.strerror}") from error
    except msgspec.DecodeError as error:
        raise UserError(f"{path} holds something other than the race's results: {error}") from error


def append_result(path: Path, result: RaceResult) -> None:
    with path.open("ab") as file:
        file.write(msgspec.json.encode(result) + b"\n")


def print_results(console: Console, results: Sequence[RaceResult]) -> None:
    """Of several results for one case and scheduler, show the last."""
    cells = {(printable(r.case), printable(r.scheduler)): printable(r.summary()) for r in results}
    schedulers = list(dict.fromkeys(scheduler for _, scheduler in cells))
    table = Table("Case", *schedulers, box=box.SIMPLE_HEAD)
    for case in dict.fromkeys(case for case, _ in cells):
        table.add_row(case, *(cells.get((case, scheduler), "") for scheduler in schedulers))
    console.print(table)
