"""Print Berth's replies as text for a terminal."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from rich import box
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from app.errors import UserError
from app.terminal import console, print_lines, printable
from extender.diagnosis.messages.words import counted, duration_words
from extender.model.text import listed

Json = dict[str, Any]
Printer = Callable[[Console, Json], None]

_ROWS_SHOWN = 12
_STATES = {
    "waiting": "is waiting",
    "starting": "is starting",
    "placed": "is placed",
    "finished": "has finished",
    "evicted": "was evicted",
}
_STARTS = {
    "now": "would start now",
    "after_evictions": "would start once other pods have left",
    "in_part": "would start in part",
    "no": "would wait",
    "unknown": "would start at least in part",
}


def print_reply(reply: Any, as_text: Printer, as_json: bool) -> None:
    if as_json:
        print(json.dumps(reply, indent=2))
        return
    try:
        as_text(console(), reply)
    except KeyError as error:
        raise UserError(
            f"the reply lacks {error}; is it from Berth, and of this version?"
        ) from None


def print_answer(out: Console, found: Json) -> None:
    state = _STARTS[found["starts"]] if "starts" in found else _STATES[found["state"]]
    if found.get("workload") and found["state"] == "finished":
        # Its controller may yet make more, as that of a Job does after a back-off.
        state = "has no pod that runs or waits"
    if found.get("unchecked") and found["where"]:
        state += f", if kube-scheduler accepts its {listed(found['unchecked'])}"
    out.print(styled(f"{found['subject']} {state}:", "bold"))
    print_indented(out, [found["answer"], *(f"({note})" for note in found.get("notes", ()))])
    sections = {
        "Its pods": _workload_lines(found.get("workload")),
        "When": start_lines(found),
        "Place in line": _position_lines(found.get("line")),
        "Nodes": _funnel_lines(found.get("funnel", [])),
        "What would start it": _suggestion_lines(found.get("remedies", [])),
        "Where": first_rows(
            _placement_lines(found) if "starts" in found or found.get("workload") else ()
        ),
        "Would evict": first_rows(
            f"{v['pod']} on {v['node']} ({v['reason']}): {v['message']}"
            for v in found.get("victims", ())
        ),
        "Evicted earlier": [
            f"{v['pod']} at {v['at']} ({v['reason']}): {v['message']}"
            for v in found.get("evictions", ())
        ],
        "kube-scheduler says": filter(None, [found.get("schedulerSays")]),
        "Warning": filter(None, [found.get("warning")]),
    }
    for title, lines in sections.items():
        print_section(out, title, lines)


def print_saved(out: Console, saved: Json) -> None:
    others = saved["objects"] - saved["nodes"] - saved["pods"]
    parts = ((saved["nodes"], "node"), (saved["pods"], "pod"), (others, "other object"))
    what = listed([counted(*each) for each in parts])
    out.print(styled(f"Saved {what} in {saved['file']}."))


def styled(words: object, style: str = "") -> Text:
    return Text(printable(words), style)


def print_indented(out: Console, lines: Iterable[str], indent: int = 2) -> None:
    for line in lines:
        out.print(Padding(styled(line), (0, 0, 0, indent), expand=False))


def print_columns(rows: Sequence[Sequence[str]], least: Sequence[int] = ()) -> list[int]:
    """Print one line for each row, as kubectl does, and return the columns' widths."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    widths = list(map(max, widths, least)) if least else widths
    padded = (map(set_cell_size, row, widths) for row in rows)
    print_lines(*("   ".join(row).rstrip() for row in padded))
    return widths


def age_words(since: str | None, now: str | None) -> str:
    """Word the time between two of a reply's times, or return "" if one is not known."""
    if not (since and now):
        return ""
    return duration_words(
        (datetime.fromisoformat(now) - datetime.fromisoformat(since)).total_seconds()
    )


def print_table(
    out: Console, titles: Sequence[str], rows: Iterable[Sequence[object]], names: int = 1
) -> None:
    """Print a table whose first `names` columns are text, and whose others are figures."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at, title in enumerate(titles):
        table.add_column(title, justify="left" if at < names else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(styled, row))
    out.print(table)


def print_section(out: Console, title: str, lines: Iterable[str]) -> None:
    if shown := list(lines):
        out.print()
        out.print(styled(title, "bold"))
        print_indented(out, shown)


def describe_unit(unit: Json, now: str | None = None, *, with_queue: bool = False) -> str:
    facts = [f"gang of {unit['size']}"] if unit["gang"] else []
    if unit["pods"] < unit["size"]:
        facts.append(f"{counted(unit['pods'], 'pod')} waiting")
    facts.append(counted(unit["gpus"], "GPU"))
    if unit["queue"] and with_queue:
        facts.append(f"Queue {unit['queue']}")
    if unit["priority"]:
        facts.append(f"priority {unit['priority']}")
    if age := age_words(unit["since"], now):
        facts.append(f"for {age}")
    return f"{unit['name']} ({', '.join(facts)})"


def _workload_lines(workload: Json | None) -> Iterator[str]:
    if workload:
        yield ", ".join(
            f"{workload[key]} {key}" for key in ("waiting", "placed", "finished") if workload[key]
        )


def start_lines(found: Json) -> list[str]:
    return [found["start"]["text"]] if found.get("start") else []


def _position_lines(line: Json | None) -> Iterator[str]:
    if line is None:
        return
    where = f"in Queue {line['queue']}" if line["queue"] else "among the jobs in no Queue"
    yield f"{line['position']} of {line['length']} {where}"
    yield from (f"ahead: {describe_unit(each)}" for each in line["ahead"])
    if more := line["position"] - 1 - len(line["ahead"]):
        yield f"ahead: {more} more"
    if line["queuesAhead"]:
        yield f"Queues that have their turn first: {listed(line['queuesAhead'])}"


def _funnel_lines(funnel: list[Json]) -> Iterator[str]:
    if funnel:
        width = len(str(total := funnel[0]["lost"] + funnel[0]["left"])) + 1
        yield f"{total:>{width}}  in the cluster"
        yield from (f"{-each['lost']:>{width}}  {each['message']}" for each in funnel)
        yield f"{funnel[-1]['left']:>{width}}  left"


def _suggestion_lines(suggestions: list[Json]) -> Iterator[str]:
    return (f"or {each['text']}" if at else each["text"] for at, each in enumerate(suggestions))


def _placement_lines(found: Json) -> Iterator[str]:
    for placement in found["where"]:
        line = f"{placement['pod']} on {placement['node']}"
        if gpus := placement["gpus"]:
            line += f", {'GPUs' if len(gpus) > 1 else 'GPU'} {','.join(map(str, gpus))}"
        yield line


def first_rows(lines: Iterable[str]) -> list[str]:
    every = list(lines)
    if len(every) <= _ROWS_SHOWN:
        return every
    return [*every[:_ROWS_SHOWN], f"and {len(every) - _ROWS_SHOWN} more; --json has all"]
