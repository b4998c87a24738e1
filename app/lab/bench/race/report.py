"""`berth bench --only race`: check the options, find or start the labs, and print the results."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rich.console import Console

from app.errors import UserError
from app.lab.bench.fleet import GPUS_PER_NODE
from app.lab.bench.race import race_lab
from app.lab.bench.race.apis import choose_api
from app.lab.bench.race.choices import RaceCase, WorkloadApi
from app.lab.bench.race.memory import PeakMemory
from app.lab.bench.race.results import RaceResult, append_result, print_results, read_results
from app.lab.bench.race.runner import RacedScheduler, Runner
from app.lab.bench.race.trials import Fleet, LargeCluster
from app.terminal import printable

_ON_THE_FLEET = (RaceCase.BACKLOG, RaceCase.GANG, RaceCase.RECLAIM)


class RaceOptions(NamedTuple):
    scheduler: str | None
    kubeconfig: Path | None
    pids: Sequence[int]
    api: WorkloadApi | None
    cases: Sequence[RaceCase]
    """None at all means every case that the lab is fit for."""
    nodes: int
    large_nodes: int
    backlog: int
    gang: int
    repeats: int
    limit_seconds: float
    kubernetes: str


def race(console: Console, options: RaceOptions, results_file: Path | None) -> None:
    _check(options)
    results = read_results(results_file) if results_file else []
    for result in _results(options):
        console.print(printable(f"{result.case}: {result.summary()}"), soft_wrap=True)
        results.append(result)
        if results_file:
            append_result(results_file, result)
    print_results(console, results)


def _check(options: RaceOptions) -> None:
    cases, gpus = options.cases or list(RaceCase), GPUS_PER_NODE * options.nodes
    if options.scheduler and not options.kubeconfig:
        raise UserError("with --scheduler, give the --kubeconfig that `berth lab race` prints")
    if not options.scheduler and (options.pids or options.api):
        raise UserError("--pid and --api describe a scheduler that is running; give --scheduler")
    if ended := PeakMemory(options.pids).ended:
        raise UserError(f"there is no process {ended}")
    if RaceCase.BACKLOG in cases and options.backlog > gpus:
        raise UserError(f"each pod needs a GPU; give --pods {gpus} or fewer")
    if RaceCase.GANG in cases and options.gang > options.nodes:
        raise UserError(f"each member needs a node; give --gang {options.nodes} or fewer")


def _results(options: RaceOptions) -> Iterator[RaceResult]:
    if options.kubeconfig:
        yield from _results_in(options.kubeconfig, options)
        return
    for suited, large_nodes in ((_ON_THE_FLEET, 0), ([RaceCase.DEPLOYMENTS], options.large_nodes)):
        if cases := [each for each in options.cases or RaceCase if each in suited]:
            with race_lab.running(options.kubernetes, large_nodes) as lab:
                yield from _results_in(lab.kubeconfig, options._replace(cases=cases))


def _results_in(kubeconfig: Path, options: RaceOptions) -> Iterator[RaceResult]:
    with race_lab.connected(kubeconfig) as lab:
        suited = [RaceCase.DEPLOYMENTS] if lab.large_nodes else _ON_THE_FLEET
        if unsuited := [each for each in options.cases if each not in suited]:
            how = "without" if lab.large_nodes else "with"
            raise UserError(f"for the case {unsuited[0]}, start `berth lab race` {how} --large")
        if options.scheduler:
            api = choose_api(lab.cluster, options.api)
            scheduler = RacedScheduler(options.scheduler, api, options.pids)
        else:
            scheduler = RacedScheduler("berth", WorkloadApi.BERTH, None)
        site = (
            LargeCluster(lab.large_nodes)
            if lab.large_nodes
            else Fleet(options.nodes, options.backlog, options.gang)
        )
        runner = Runner(lab, site, scheduler, options.limit_seconds)
        yield from runner.results(options.cases or suited, options.repeats)
