"""A figure beside its baseline and its target, and the table of them."""

import os
import platform
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table


class BenchRow(NamedTuple):
    measure: str
    berth: str
    baseline: str
    ratio: float
    target: str
    met: bool
    note: str


def print_rows(console: Console, rows: list[BenchRow]) -> None:
    table = Table("Measure", "Berth", "Baseline", "Ratio", "Target", box=box.SIMPLE_HEAD)
    for row in rows:
        verdict = "[green]met[/]" if row.met else "[red]missed[/]"
        target = row.target and f"{row.target} {verdict}"
        table.add_row(row.measure, row.berth, row.baseline, f"{row.ratio:.2f}", target)
    console.print(table)
    for note in dict.fromkeys(row.note for row in rows):
        console.print(note)
    console.print(f"{os.cpu_count()} cores of {_processor()}, Python {platform.python_version()}")


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()
