"""Print the reply of `/status` as text for a terminal."""

from collections.abc import Iterator

from rich.console import Console

from app.cli.printing import (
    Json,
    age_words,
    describe_unit,
    first_rows,
    print_indented,
    print_section,
    print_table,
    start_lines,
    styled,
)
from app.dialects.gpus.status import read_unhealthy_gpus
from app.dialects.names import GPU_RESOURCE
from extender.diagnosis.messages.words import counted
from extender.model.resources import BATCH_CPU
from extender.model.text import listed

_GPU_FIGURES = ("total", "allocated", "held", "free", "stranded", "unavailable")


def print_status(out: Console, status: Json) -> None:
    if status["trouble"]:
        out.print(styled(f"Berth's view may be out of date: {status['trouble']}", "yellow"))
    rows = list(status["models"].items())
    if len(rows) != 1:
        rows.append(("all", status["gpus"]))
    figures = [
        [name, each["nodes"], *(f"{each[key]:.10g}" for key in _GPU_FIGURES)] for name, each in rows
    ]
    print_table(out, ["GPUs", "Nodes", *map(str.capitalize, _GPU_FIGURES)], figures)
    print_section(out, "GPUs in trouble", _health_lines(status))
    print_section(
        out, f"Allocated and idle: {counted(status['idleGpus'], 'GPU')}", _idle_lines(status)
    )
    print_section(out, "Reservations", first_rows(map(_reservation_line, status["reservations"])))
    if queues := status["queues"]:
        _print_queue_tables(out, queues)
        print_indented(out, [f"{q['name']}: {q['trouble']}" for q in queues if q["trouble"]])
        print_indented(out, [_budget_line(q["name"], q["budget"]) for q in queues if q["budget"]])
    out.print()
    jobs, pods = counted(status["waitingJobs"], "job"), counted(status["waitingPods"], "pod")
    out.print(
        styled(
            f"Waiting: {jobs}, {pods}" if status["waitingJobs"] else "Nothing is waiting.", "bold"
        )
    )
    for each in status["waiting"]:
        print_indented(out, [describe_unit(each, status["at"], with_queue=True)])
        print_indented(out, [each["answer"], *start_lines(each)], indent=4)
    if more := status["waitingJobs"] - len(status["waiting"]):
        print_indented(out, [f"and {more} more; see --limit"])


def _idle_lines(status: Json) -> Iterator[str]:
    for job in status["idle"]:
        whose = ", ".join(filter(None, (job["user"], job["queue"] and f"Queue {job['queue']}")))
        name = f"{job['namespace']}/{job['kind']}/{job['name']}" + (f" ({whose})" if whose else "")
        age = age_words(job["idle"]["since"], status["at"])
        yield f"{name}: {job['idle']['gpus']:.10g} of {counted(job['gpus'], 'GPU')}, for {age}"
    if more := status["idleJobs"] - len(status["idle"]):
        yield f"and {more} more; see berth jobs -A --idle"


def _reservation_line(each: Json) -> str:
    purpose = f"Queue {each['queue']}" if each["queue"] else "maintenance"
    size = f"{counted(each['gpus'], 'GPU')} on {counted(len(each['nodes']), 'node')}"
    line = f"{each['name']} ({each['phase']}): {size} for {purpose}"
    line += f", from {each['start']} to {each['end']}" if each["start"] else ""
    return f"{line}; {each['trouble']}" if each["trouble"] else line


def _budget_line(queue: str, budget: Json) -> str:
    used = f"{budget['usedGpuHours']:,.10g} of {budget['gpuHours']:,.10g} GPU-hours"
    line = f"{queue}: has used {used} this {budget['period']}"
    if budget["spent"]:
        return f"{line}; new jobs wait until {budget['renewsAt']}"
    return (
        f"{line}; at this rate they last until {budget['runsOutAt']}"
        if budget["runsOutAt"]
        else line
    )


def _health_lines(status: Json) -> Iterator[str]:
    yield from first_rows(map(str, read_unhealthy_gpus(status)))
    if unread := status.get("nodesWithoutReading"):
        yield f"GPU health has no reading of {counted(len(unread), 'node')}: {listed(unread)}"


def _print_queue_tables(out: Console, queues: list[Json]) -> None:
    """Print the Queues' GPUs, and their batch CPU if any has or wants some."""
    units = {GPU_RESOURCE: "GPUs"}
    if any(queue["requested"].get(BATCH_CPU, "0") != "0" for queue in queues):
        units[BATCH_CPU] = "batch millicores"
    for resource, unit in units.items():
        heads = [f"Queue (in {unit})", "Used", "Quota", "Fair share", "Limit", "Wanted", "Waiting"]
        out.print()
        print_table(out, heads, (_queue_row(queue, resource) for queue in queues))


def _queue_row(queue: Json, resource: str) -> list[object]:
    fields = {"allocated": "0", "quota": "0", "fairShare": "0", "limit": "-", "requested": "0"}
    figures = (queue[field].get(resource, absent) for field, absent in fields.items())
    return ["  " * queue["depth"] + queue["name"], *figures, queue["waiting"]]
