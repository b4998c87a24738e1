"""`berth usage`: GPU-hours over a range of days, as a table, CSV or JSON."""

import asyncio
import calendar
import re
from collections.abc import Iterator
from datetime import date
from enum import StrEnum
from typing import Annotated, Any

from rich.console import Console
from typer import Option

from app.cli.client import Target, request_json
from app.cli.connect import connect
from app.cli.options import AsJson, Context, Kubeconfig, Service, SnapshotConfig, SnapshotFile, Url
from app.cli.printing import Json, print_reply, print_table
from app.errors import UserError
from app.files import csv_text
from app.terminal import warn

_FIGURES = {
    "gpuHours": "GPU-hours",
    "guaranteed": "Guaranteed",
    "borrowed": "Borrowed",
    "lost": "Lost to evictions",
}
_GAPS_SHOWN = 5


class Output(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def usage(
    first: Annotated[
        str,
        Option(
            "--from",
            help="A day or a month, in UTC. Default: the month's first day.",
            metavar="DAY",
            show_default=False,
        ),
    ] = "",
    last: Annotated[
        str, Option("--to", help="Included. Default: today.", metavar="DAY", show_default=False)
    ] = "",
    by: Annotated[
        list[str] | None,
        Option(help="queue (the default), namespace, user, model, day or month; or several."),
    ] = None,
    queue: Annotated[str, Option(help="Only this Queue, and those below it.")] = "",
    namespace: Annotated[str | None, Option("--namespace", "-n", help="Default: all.")] = None,
    user: Annotated[str | None, Option(help="Only this user.")] = None,
    model: Annotated[str | None, Option(help="Only this model of GPU.")] = None,
    output: Annotated[Output, Option("--output", "-o")] = Output.TABLE,
    as_csv: Annotated[bool, Option("--csv", help="The same as -o csv.")] = False,
    as_json: AsJson = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    service: Service = None,
    url: Url = None,
    snapshot: SnapshotFile = None,
    config: SnapshotConfig = None,
) -> None:
    """Report GPU-hours: in all, guaranteed, borrowed, and lost to evictions."""
    given = {"namespace": namespace, "user": user, "model": model}
    given |= {"from": _day("--from", first, is_last=False), "to": _day("--to", last, is_last=True)}
    query = {key: value for key, value in given.items() if value is not None}
    query |= {"queue": queue, "by": ",".join(by or ["queue"])}

    async def run() -> Any:
        async with connect(Target(kubeconfig, context, service, url, snapshot, config)) as berth:
            return await request_json(berth, "/usage", query)

    printer = _print_csv if as_csv or output is Output.CSV else print_usage
    print_reply(asyncio.run(run()), printer, as_json or output is Output.JSON)


def print_usage(out: Console, report: Json) -> None:
    out.print(f"GPU-hours from {report['from']} to {report['to']}, in UTC\n", style="bold")
    by, total = report["by"], report["total"]
    # A cluster's first minutes would otherwise read as nothing.
    places = 1 if total["gpuHours"] >= 100 else 3
    rows = [([each or "(none)" for each in row["key"].values()], row) for row in report["rows"]]
    rows = [*rows, (["Total", *[""] * (len(by) - 1)], total)] if by else [([], total)]
    cells = ([*names, *(f"{row[key]:,.{places}f}" for key in _FIGURES)] for names, row in rows)
    print_table(out, [*map(str.capitalize, by), *_FIGURES.values()], cells, names=len(by))
    for note in _notes(report):
        out.print(note, style="yellow")


def _print_csv(_: Console, report: Json) -> None:
    rows = (
        [*row["key"].values(), *(f"{row[key]:f}" for key in _FIGURES)] for row in report["rows"]
    )
    print(csv_text([[*report["by"], *_FIGURES], *rows]), end="")
    for note in _notes(report):
        warn(note)


def _notes(report: Json) -> Iterator[str]:
    yield from filter(None, [report["hint"]])
    if report["since"][:10] >= report["from"]:
        yield f"Berth began to count at {report['since']}."
    for gap in report["gaps"][:_GAPS_SHOWN]:
        span = f"from {gap['start']} to {gap['end']}"
        yield f"Gap: Berth did not watch {span}, so pods that were deleted then are missing."
    if more := len(report["gaps"][_GAPS_SHOWN:]):
        yield f"There are {more} more gaps; --json has all."
    if report["trouble"]:
        yield f"These figures are not stored: {report['trouble']}."


def _day(flag: str, given: str, *, is_last: bool) -> str | None:
    """Read a day, or a month as its first or last day."""
    if not given:
        return None
    try:
        if not re.fullmatch(r"[0-9]{4}-[0-9]{2}", given := given.strip()):
            return date.fromisoformat(given).isoformat()
        first = date.fromisoformat(f"{given}-01")
    except ValueError:
        raise UserError(
            f"{flag} is {given!r}; write a day as 2027-01-31, or a month as 2027-01"
        ) from None
    return str(first.replace(day=calendar.monthrange(first.year, first.month)[1] if is_last else 1))
