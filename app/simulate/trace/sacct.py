"""Read the output of Slurm's `sacct`, with `--parsable2`, `--parsable` or its columns."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from app.errors import UserError
from app.simulate.csv_tables import CsvRow
from app.simulate.trace.jobs import MAX_GPUS, Trace, TraceJob

COMMAND = "sacct -aXP -S 2026-01-01 -o JobID,Submit,Start,End,AllocTRES,Timelimit,User,Account"

_NEEDED = {
    "JobID": ("jobid", "jobidraw"),
    "Submit": ("submit",),
    "AllocTRES": ("alloctres", "reqtres", "allocgres", "reqgres"),
}
_HEADER = re.compile(r"^(?:.*[ |])?JobID(?:Raw)?(?:[ |].*)?$", re.MULTILINE)
_RULER = re.compile(r"[- ]+")
_NO_TIME = ("", "none", "unknown")
_NO_LIMIT = ("", "unlimited", "partition_limit", "invalid")
_SPAN = re.compile(r"(?:(?:([0-9]{1,5})-)?([0-9]{1,5}):)?([0-9]{1,2}):([0-9]{2})")
_GPUS = re.compile(r"(?:^|,)(?:gres[/:])?gpu(:[^=,]+?)?[=:]([0-9]{1,7})(?=,|\(|$)")


def is_sacct(text: str) -> bool:
    return _HEADER.search(text) is not None


def read_sacct(path: Path, text: str) -> Trace:
    """Return the jobs that have ended. Of a job that was queued again, the last run counts."""
    jobs, left_out = dict[str, TraceJob](), Counter[str]()
    for row in _rows(path, text):
        name, cells = _first(row, *_NEEDED["JobID"]), row.cells
        if "." in name:
            continue  # A step of a job.
        state = cells.get("state", "")
        if cells.get("start", "-").lower() in _NO_TIME or state.startswith("PENDING"):
            left_out["never started"] += 1
        elif cells.get("end", "-").lower() in _NO_TIME or state.startswith(("RUNN", "SUSP")):
            left_out["had not ended"] += 1
        else:
            jobs[name] = _job(row, name)
    notes = [
        f"Left out, as they {why}: {number:,} of the jobs." for why, number in left_out.items()
    ]
    return Trace(list(jobs.values()), notes)


def _rows(path: Path, text: str) -> Iterator[CsvRow]:
    lines = [each for each in enumerate(text.splitlines(), start=1) if each[1].strip()]
    while not is_sacct(lines[0][1]):
        del lines[0]
    (at, header), body = lines[0], lines[1:]
    ruler = body.pop(0)[1] if body and _RULER.fullmatch(body[0][1]) else ""
    spans = [slice(*each.span()) for each in re.finditer("-+", ruler)]

    def cells_of(line: str) -> list[str]:
        return [each.strip() for each in ([line[s] for s in spans] if spans else line.split("|"))]

    names = [each.lower() for each in cells_of(header)]
    lacking = [name for name, kinds in _NEEDED.items() if set(kinds).isdisjoint(names)]
    if not ({"start", "end"} <= set(names) or {"elapsed", "elapsedraw"} & set(names)):
        lacking.append("Start and End, or Elapsed")
    if lacking:
        raise UserError(f"{path}, row {at}: the header lacks {', '.join(lacking)}; run {COMMAND}")
    for number, line in body:
        cells = cells_of(line)
        row = CsvRow(path, number, dict(zip(names, cells, strict=False)))
        if len(cells) != len(names):
            raise row.error(f"it has {len(cells)} cells, but the header has {len(names)}")
        if line != header and not _RULER.fullmatch(line):
            yield row


def _job(row: CsvRow, name: str) -> TraceJob:
    cells = row.cells
    if "elapsedraw" in cells:
        duration = float(row.number("elapsedraw", 10**10))
    elif "elapsed" in cells:
        duration = _span(row, "elapsed")
    elif (duration := _time(row, "end") - _time(row, "start")) < 0:
        raise row.error("it ends before it starts; run sacct with TZ=UTC")
    limit = 0.0
    if cells.get("timelimit", "").lower() not in _NO_LIMIT:
        limit = _span(row, "timelimit")
    elif cells.get("timelimitraw", "").lower() not in _NO_LIMIT:
        limit = 60 * row.number("timelimitraw", 10**10)
    # Slurm takes a moment to end a job at its limit, which is no overrun.
    runtime = limit and max(limit, duration)
    user, queue = _first(row, "user"), _first(row, "account", "partition")
    return TraceJob(name, _time(row, "submit"), duration, _gpus(row), runtime, user, queue)


def _first(row: CsvRow, *columns: str) -> str:
    """Return the first of these cells that is not empty."""
    column = next((each for each in columns if row.cells.get(each)), "")
    if row.cells.get(column, "").endswith("+"):
        raise row.error(f"{column} is cut short, as {row.cells[column]!r}; run sacct with -P")
    return row.cells.get(column, "")


def _gpus(row: CsvRow) -> int:
    """Count the GPUs. Slurm lists their total, and again those of each model."""
    found = [(model, int(n)) for model, n in _GPUS.findall(_first(row, *_NEEDED["AllocTRES"]))]
    return min(sum(n for model, n in found if not model) or sum(n for _, n in found), MAX_GPUS)


def _time(row: CsvRow, column: str) -> float:
    value = row.text(column)
    try:
        if re.fullmatch(r"[0-9]{1,11}", value):
            return int(value)
        moment = datetime.fromisoformat(value)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:
        advice = "unset SLURM_TIME_FORMAT, for times such as 2026-01-31T09:00:00"
        raise row.error(f"{column} is {value[:40]!r}; {advice}") from None


def _span(row: CsvRow, column: str) -> float:
    if (match := _SPAN.fullmatch(value := _first(row, column))) is None:
        raise row.error(f"{column} is {value[:40]!r}; Slurm writes [DD-[HH:]]MM:SS")
    days, hours, minutes, seconds = (int(each or 0) for each in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
