"""Print Berth's replies as text for a terminal."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from app.dialects.gpus.status import read_unhealthy_gpus
from app.dialects.names import GPU_RESOURCE
from app.errors import UserError
from app.terminal import console, printable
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
_GPU_FIGURES = ("total", "allocated", "held", "free", "stranded", "unavailable")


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
    out.print(_text(f"{found['subject']} {state}:", "bold"))
    _print_lines(out, [found["answer"], *(f"({note})" for note in found.get("notes", ()))])
    sections = {
        "Its pods": _workload_lines(found.get("workload")),
        "When": _start_lines(found),
        "Place in line": _position_lines(found.get("line")),
        "Nodes": _funnel_lines(found.get("funnel", [])),
        "What would start it": _suggestion_lines(found.get("remedies", [])),
        "Where": _first_rows(
            _placement_lines(found) if "starts" in found or found.get("workload") else ()
        ),
        "Would evict": _first_rows(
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
        if shown := list(lines):
            out.print()
            out.print(_text(title, "bold"))
            _print_lines(out, shown)


def print_status(out: Console, status: Json) -> None:
    if status["trouble"]:
        out.print(_text(f"Berth's view may be out of date: {status['trouble']}", "yellow"))
    rows = list(status["models"].items())
    if len(rows) != 1:
        rows.append(("all", status["gpus"]))
    figures = [
        [name, each["nodes"], *(f"{each[key]:.10g}" for key in _GPU_FIGURES)] for name, each in rows
    ]
    _print_table(out, ["GPUs", "Nodes", *map(str.capitalize, _GPU_FIGURES)], figures)
    if lines := list(_health_lines(status)):
        out.print()
        out.print(_text("GPUs in trouble", "bold"))
        _print_lines(out, lines)
    if queues := status["queues"]:
        out.print()
        _print_table(
            out,
            ["Queue (in GPUs)", "Used", "Quota", "Fair share", "Limit", "Wanted", "Waiting"],
            map(_queue_row, queues),
        )
        _print_lines(out, [f"{q['name']}: {q['trouble']}" for q in queues if q["trouble"]])
    out.print()
    jobs, pods = counted(status["waitingJobs"], "job"), counted(status["waitingPods"], "pod")
    out.print(
        _text(
            f"Waiting: {jobs}, {pods}" if status["waitingJobs"] else "Nothing is waiting.", "bold"
        )
    )
    for each in status["waiting"]:
        _print_lines(out, [_describe_unit(each, status["at"])])
        _print_lines(out, [each["answer"], *_start_lines(each)], indent=4)
    if more := status["waitingJobs"] - len(status["waiting"]):
        _print_lines(out, [f"and {more} more; see --limit"])


def print_saved(out: Console, saved: Json) -> None:
    others = saved["objects"] - saved["nodes"] - saved["pods"]
    parts = ((saved["nodes"], "node"), (saved["pods"], "pod"), (others, "other object"))
    what = listed([counted(*each) for each in parts])
    out.print(_text(f"Saved {what} in {saved['file']}."))


def _text(words: object, style: str = "") -> Text:
    return Text(printable(words), style)


def _print_lines(out: Console, lines: Iterable[str], indent: int = 2) -> None:
    for line in lines:
        out.print(Padding(_text(line), (0, 0, 0, indent), expand=False))


def _print_table(out: Console, titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at, title in enumerate(titles):
        table.add_column(title, justify="right" if at else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    out.print(table)


def _health_lines(status: Json) -> Iterator[str]:
    yield from _first_rows(map(str, read_unhealthy_gpus(status)))
    if unread := status.get("nodesWithoutReading"):
        yield f"GPU health has no reading of {counted(len(unread), 'node')}: {listed(unread)}"


def _queue_row(queue: Json) -> list[object]:
    fields = {"allocated": "0", "quota": "0", "fairShare": "0", "limit": "-", "requested": "0"}
    figures = (queue[field].get(GPU_RESOURCE, absent) for field, absent in fields.items())
    return ["  " * queue["depth"] + queue["name"], *figures, queue["waiting"]]


def _describe_unit(unit: Json, now: str = "") -> str:
    facts = [f"gang of {unit['pods']}"] if unit["gang"] else []
    facts.append(counted(unit["gpus"], "GPU"))
    if unit["queue"] and now:
        facts.append(f"Queue {unit['queue']}")
    if unit["priority"]:
        facts.append(f"priority {unit['priority']}")
    if now and unit["since"]:
        age = datetime.fromisoformat(now) - datetime.fromisoformat(unit["since"])
        facts.append(f"for {duration_words(age.total_seconds())}")
    return f"{unit['name']} ({', '.join(facts)})"


def _workload_lines(workload: Json | None) -> Iterator[str]:
    if workload:
        yield ", ".join(
            f"{workload[key]} {key}" for key in ("waiting", "placed", "finished") if workload[key]
        )


def _start_lines(found: Json) -> list[str]:
    return [found["start"]["text"]] if found.get("start") else []


def _position_lines(line: Json | None) -> Iterator[str]:
    if line is None:
        return
    where = f"in Queue {line['queue']}" if line["queue"] else "among the jobs in no Queue"
    yield f"{line['position']} of {line['length']} {where}"
    yield from (f"ahead: {_describe_unit(each)}" for each in line["ahead"])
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


def _first_rows(lines: Iterable[str]) -> list[str]:
    every = list(lines)
    if len(every) <= _ROWS_SHOWN:
        return every
    return [*every[:_ROWS_SHOWN], f"and {len(every) - _ROWS_SHOWN} more; --json has all"]
