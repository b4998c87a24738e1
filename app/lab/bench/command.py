"""`berth bench`."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Option

from app.errors import UserError
from app.lab import DEFAULT_KUBERNETES
from app.lab.bench.race.choices import RaceCase, WorkloadApi
from app.lab.commands import Kubernetes, until_interrupted


class Benchmark(StrEnum):
    VERBS = "verbs"
    THROUGHPUT = "throughput"
    GANG = "gang"
    QUEUES = "queues"
    TELEMETRY = "telemetry"
    LENDING = "lending"
    FAULTS = "faults"
    PLAIN = "plain"
    WAKING = "waking"
    DECISIONS = "decisions"
    LARGE = "large"
    STALLS = "stalls"
    IDLE = "idle"
    RACE = "race"


_USUAL = list(Benchmark)[: list(Benchmark).index(Benchmark.FAULTS)]
_HANDOVERS_PER_REPEAT = 3
_RaceOption = partial(Option, rich_help_panel="With --only race")


def bench(
    only: Annotated[
        Benchmark | None, Option(help="Run just one. Those from faults on run only this way.")
    ] = None,
    names: Annotated[int, Option(min=16, help="Node names in each verb request.")] = 5000,
    requests: Annotated[
        int, Option(min=1, help="Requests to each verb, and decisions with queues.")
    ] = 1000,
    nodes: Annotated[int, Option(min=8, help="Nodes in the other benchmarks.")] = 1000,
    large: Annotated[
        int, Option(min=100, help="Nodes of the large cluster, with 35 pods each.")
    ] = 4000,
    pods: Annotated[
        int | None,
        Option(min=20, help="Pods to bind in each run. Default: 2,000, or 1,000 in the race."),
    ] = None,
    gang: Annotated[
        int | None, Option(min=2, help="Pods in the gang. Default: 512, or half the nodes.")
    ] = None,
    queued: Annotated[
        int | None, Option(min=1, help="Have waking keep so many pods over a limit, not pending.")
    ] = None,
    pending: Annotated[
        int | None,
        Option(min=2, help="Pods with no room. Default for a node: stalls 1, waking 10, idle 50."),
    ] = None,
    seconds: Annotated[float, Option(min=0.5, help="How long idle measures, each time.")] = 60,
    constrained: Annotated[
        bool,
        Option(
            "--constrained",
            help="Give pods volumes, anti-affinity or spread, in throughput, decisions or large.",
        ),
    ] = False,
    bare: Annotated[
        bool,
        Option(
            "--bare",
            help="No agents, webhook, shares or volumes, in throughput, gang, plain and waking.",
        ),
    ] = False,
    before: Annotated[
        Path | None, Option(help="A checkout of earlier code, for decisions to compare with.")
    ] = None,
    series: Annotated[
        Path | None,
        Option(help="CSV of real load, for lending: seconds, then CPU % of each.", metavar="FILE"),
    ] = None,
    repeats: Annotated[
        int | None, Option(min=1, help="Runs to take each median of. Default: 7, or 1 in the race.")
    ] = None,
    kubernetes: Kubernetes = DEFAULT_KUBERNETES,
    scheduler: Annotated[
        str | None,
        _RaceOption(help="Time the running scheduler of this name. Default: start Berth."),
    ] = None,
    kubeconfig: Annotated[
        Path | None,
        _RaceOption(help="That of `berth lab race`. Default: start a lab.", metavar="FILE"),
    ] = None,
    pid: Annotated[
        list[int] | None,
        _RaceOption(min=1, help="A process of that scheduler, whose memory counts. Repeatable."),
    ] = None,
    api: Annotated[
        WorkloadApi | None,
        _RaceOption(help="Whose queues and gangs it reads. Default: by the CRDs in the lab."),
    ] = None,
    case: Annotated[
        list[RaceCase] | None, _RaceOption(help="Run just this case. Repeatable.")
    ] = None,
    time_limit: Annotated[
        int, _RaceOption(min=1, help="Give up on a case after so long.", metavar="SECONDS")
    ] = 180,
    json: Annotated[
        Path | None,
        _RaceOption(help="Add the results to this file, and show all that it has.", metavar="FILE"),
    ] = None,
) -> None:
    """Measure Berth's speed, each figure beside a baseline from the same run."""
    chosen = [only] if only else _USUAL
    gang = gang or (512 if nodes > 512 else nodes // 2)
    _check_series(only, series)
    if only is Benchmark.RACE and not (constrained or before):
        from app.lab.bench.race.report import RaceOptions, race

        options = RaceOptions(
            scheduler=scheduler,
            kubeconfig=kubeconfig,
            pids=pid or (),
            api=api,
            cases=case or (),
            nodes=nodes,
            large_nodes=large,
            backlog=pods or min(1000, nodes),
            gang=gang,
            repeats=repeats or 1,
            limit_seconds=time_limit,
            kubernetes=kubernetes,
        )
        with until_interrupted():
            race(Console(highlight=False, markup=False), options, json)
        return
    _check_race_options(only, scheduler, kubeconfig, pid, api, case, json)
    pods, repeats = pods or 2000, repeats or 7
    if Benchmark.GANG in chosen and gang >= nodes:
        raise UserError(f"each member needs a node; give --gang {nodes - 1} or fewer")
    if {Benchmark.THROUGHPUT, Benchmark.PLAIN}.intersection(chosen) and pods > 2 * nodes:
        raise UserError(
            f"{pods} pods may not fit on {nodes} nodes; give --pods {2 * nodes} or fewer"
        )
    if only is Benchmark.DECISIONS and nodes < 80:
        raise UserError("the baseline has a tenth of the nodes; give --nodes 80 or more")
    if constrained and only not in (Benchmark.THROUGHPUT, Benchmark.DECISIONS, Benchmark.LARGE):
        raise UserError("with --constrained, give --only throughput, decisions or large")
    if bare and only in (Benchmark.STALLS, Benchmark.IDLE):
        raise UserError(f"{only} always has every feature on; leave out --bare")
    if before and (only is not Benchmark.DECISIONS or constrained):
        raise UserError("with --before, give --only decisions, and not --constrained")
    if before and not (before / "app/lab/bench/reclaims.py").is_file():
        raise UserError(f"{before} is not a checkout of Berth")
    from app.lab.bench import full_report, report, scale_report
    from app.lab.bench.rows import BenchRow, print_rows
    from app.lab.bench.scheduler_report import SchedulerReport
    from app.simulate.load_series import read_series

    load = read_series(series) if series else None
    console = Console(highlight=False)
    behind = SchedulerReport(console, kubernetes, nodes, repeats, bare=bare or constrained)
    handovers = repeats * _HANDOVERS_PER_REPEAT
    runs: dict[Benchmark, Callable[[], list[BenchRow]]] = {
        Benchmark.VERBS: lambda: report.verb_rows(console, names, requests),
        Benchmark.TELEMETRY: lambda: [report.policy_row(console, names, requests)],
        Benchmark.QUEUES: lambda: report.queue_rows(console, nodes, requests),
        Benchmark.THROUGHPUT: lambda: (
            behind.constrained_rows(pods) if constrained else behind.throughput_rows(pods)
        ),
        Benchmark.GANG: lambda: behind.gang_rows(gang),
        Benchmark.LENDING: lambda: [report.lending_row(console, nodes, load)],
        Benchmark.FAULTS: lambda: report.fault_rows(
            console, kubernetes, nodes // 5, pods * 5, requests, repeats
        ),
        Benchmark.PLAIN: lambda: behind.plain_rows(pods),
        Benchmark.WAKING: lambda: (
            behind.waking_rows(queued, handovers)
            if queued
            else full_report.waking_rows(
                console, kubernetes, nodes, pending or 10 * nodes, handovers, bare=bare
            )
        ),
        Benchmark.DECISIONS: lambda: scale_report.decision_rows(
            console, large, nodes, repeats, before, constrained=constrained
        ),
        Benchmark.LARGE: lambda: scale_report.large_rows(
            console, kubernetes, large, requests, repeats, constrained=constrained
        ),
        Benchmark.STALLS: lambda: full_report.stall_rows(
            console, kubernetes, nodes, pending or nodes, gang, repeats
        ),
        Benchmark.IDLE: lambda: full_report.idle_rows(
            console, kubernetes, nodes, pending or 50 * nodes, seconds
        ),
    }
    with until_interrupted():
        rows = [row for name, run in runs.items() if name in chosen for row in run()]
        if only is Benchmark.LENDING:
            report.print_lending_cases(console, nodes, load)
        print_rows(console, rows)


def _check_series(only: Benchmark | None, series: Path | None) -> None:
    if series and only is not Benchmark.LENDING:
        raise UserError("with --series, give --only lending")


def _check_race_options(only: Benchmark | None, *options: object) -> None:
    if only is not Benchmark.RACE and any(options):
        raise UserError(
            "--scheduler, --kubeconfig, --pid, --api, --case and --json need --only race"
        )
