"""The rows of the benchmarks on the verbs, queues, lending and faults."""

from contextlib import ExitStack

from rich import box
from rich.console import Console
from rich.markup import escape
from rich.table import Table

from app.lab.bench.faults import FaultBench
from app.lab.bench.lending import (
    MIN_LENDING_RATIO,
    SERIES_VARIATIONS,
    VARIATIONS,
    LendingCase,
    compare,
)
from app.lab.bench.probing import REQUESTS_PER_SECOND
from app.lab.bench.queues import FEW, MANY, measure_decisions
from app.lab.bench.rows import BenchRow
from app.lab.bench.telemetry import measure_policy
from app.lab.bench.verbs import measure_verbs
from app.lab.control_plane.lab import Lab
from app.simulate.load_series import LoadSeries

_MAX_LATENCY_RATIO = 2.0
_MAX_QUEUES_RATIO = 2.0
_MAX_POLICY_RATIO = 1.2
_MAX_RELISTING_SECONDS = 0.1
_MAX_FAILOVER_SECONDS = 20


def verb_rows(console: Console, names: int, requests: int) -> list[BenchRow]:
    with console.status(f"Timing the verbs with {names} node names"):
        seconds = measure_verbs(names, requests)
    baseline = seconds.pop("decode")
    return [
        BenchRow(
            f"/{verb}, {names:,} names",
            f"{median * 1000:.2f} ms",
            f"{baseline * 1000:.2f} ms",
            median / baseline,
            f"<= {_MAX_LATENCY_RATIO:g}",
            median / baseline <= _MAX_LATENCY_RATIO,
            f"Verbs: medians of {requests} requests. Baseline: a route that only decodes them.",
        )
        for verb, median in seconds.items()
    ]


def policy_row(console: Console, names: int, requests: int) -> BenchRow:
    with console.status(f"Timing the verbs with and without a policy, on {names} nodes"):
        own, baseline = measure_policy(names, requests)
    return BenchRow(
        f"Five rules, {names:,} nodes",
        f"{own.median * 1000:.2f} ms",
        f"{baseline.median * 1000:.2f} ms",
        own.median / baseline.median,
        f"<= {_MAX_POLICY_RATIO:g}",
        own.median / baseline.median <= _MAX_POLICY_RATIO,
        f"Five rules: medians of {requests} times /filter plus /prioritize. Baseline: no policy."
        f" The means, which include waiting for polls, are at {own.mean / baseline.mean:.2f}.",
    )


def queue_rows(console: Console, nodes: int, decisions: int) -> list[BenchRow]:
    with console.status(f"Timing decisions with {FEW} and {MANY:,} queues"):
        found = measure_decisions(nodes, decisions)
    return [
        BenchRow(
            f"{kind}, {MANY:,} queues",
            f"{seconds[MANY] * 1000:.2f} ms",
            f"{seconds[FEW] * 1000:.2f} ms",
            seconds[MANY] / seconds[FEW],
            f"<= {_MAX_QUEUES_RATIO:g}",
            seconds[MANY] / seconds[FEW] <= _MAX_QUEUES_RATIO,
            f"Queues: means of {decisions} decisions in the engine alone, on {nodes:,} full nodes."
            f" Baseline: the same pods in {FEW} queues.",
        )
        for kind, seconds in found.items()
    ]


def print_lending_cases(console: Console, nodes: int, series: LoadSeries | None) -> None:
    """Show how the figure moves with the load and the settings."""
    heads = ("Lending", "Overload", "Forecast", "Fixed", "Ratio", "Writes/h")
    table = Table(*heads, box=box.SIMPLE_HEAD)
    for name, case in (SERIES_VARIATIONS if series else VARIATIONS).items():
        if series and len(series.names) < case.services:
            continue
        with console.status(name):
            each = compare(case._replace(nodes=nodes, series=series))
        figures = (f"{each.overload:.1%}", f"{each.hours:,.0f}", f"{each.fixed_hours:,.0f}")
        table.add_row(name, *figures, f"{each.ratio:.2f}", f"{each.writes_per_hour:.1f}")
    console.print(table)


def lending_row(console: Console, nodes: int, series: LoadSeries | None) -> BenchRow:
    with console.status("Lending by forecast and by fixed margins"):
        usual = compare(LendingCase(nodes, series=series))
    load = f"the load in {escape(series.path.name)}" if series else "synthetic load"
    return BenchRow(
        "CPU-hours lent",
        f"{usual.hours:,.0f}",
        f"{usual.fixed_hours:,.0f}",
        usual.ratio,
        "" if series else f">= {MIN_LENDING_RATIO:g}",
        usual.ratio >= MIN_LENDING_RATIO,
        f"Lent: by a node of 64 cores in a week of {load}."
        f" Baseline: the best fixed margin at the same rate of overload, {usual.overload:.1%}."
        f" The status is written {usual.writes_per_hour:.1f} times an hour.",
    )


def fault_rows(
    console: Console, kubernetes: str, nodes: int, pods: int, requests: int, repeats: int
) -> list[BenchRow]:
    with Lab.running(kubernetes) as lab, ExitStack() as stack, console.status("Causing faults"):
        trial = FaultBench(lab, nodes, pods, stack)
        calm, busy = (trial.filter_p99(max(requests, 2), relisting=it) for it in (False, True))
        note = (
            f"Relisting: {requests} requests, {REQUESTS_PER_SECOND} a second, on {nodes:,} nodes"
            f" during {trial.relists} lists of {pods:,} pods. Baseline: with no list."
        )
        times, target = (f"{busy * 1000:.1f} ms", f"{calm * 1000:.1f} ms"), _MAX_RELISTING_SECONDS
        goal = f"<= {target * 1000:g} ms"
        rows = [
            BenchRow("/filter's p99, relisting", *times, busy / calm, goal, busy <= target, note)
        ]
        for name, graceful in (("kill -9", False), ("SIGTERM", True)):
            worst = max(trial.outage(graceful=graceful) for _ in range(repeats))
            times = f"{worst.resumed:.1f} s", f"{worst.elected:.1f} s"
            verdict = f"<= {_MAX_FAILOVER_SECONDS} s", worst.resumed <= _MAX_FAILOVER_SECONDS
            note = (
                f"Failover: the longest of {repeats}, from the loss of the leading replica to the"
                " next Binding. Baseline: until the other kube-scheduler has the Lease."
            )
            rows.append(
                BenchRow(f"Failover, {name}", *times, worst.resumed / worst.elected, *verdict, note)
            )
    return rows
