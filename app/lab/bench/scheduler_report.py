"""The rows of the benchmarks that run behind the real kube-scheduler."""

import statistics
from collections.abc import Callable, Sequence
from functools import partial

from rich.console import Console

from app.lab.bench.constraints import Constraint
from app.lab.bench.rows import BenchRow
from app.lab.bench.schedulers import SchedulerSetup
from app.lab.bench.serving import BenchCluster
from app.lab.bench.throughput import (
    BindingRate,
    ConstrainedSetup,
    Figure,
    Run,
    Setup,
    add_volumes,
    backlog_rate,
    bench_cluster,
    constrained_rate,
    gang_seconds,
    plain_rate,
    take_turns,
)
from app.lab.bench.waking import measure_waking

_LEAST_OF_ALL_NODES, _LEAST_OF_SAMPLING, _LEAST_FOR_PLAIN_PODS = 0.9, 1.0, 0.8
_LEAST_WITH_A_CONSTRAINT = 0.9
_MAX_WAKING_RATIO = 5.0
_HANDOVERS_PER_REPEAT = 3


class SchedulerReport:
    def __init__(self, console: Console, kubernetes: str, nodes: int, repeats: int) -> None:
        self._console, self._kubernetes = console, kubernetes
        self._nodes, self._repeats = nodes, repeats

    def throughput_rows(self, pods: int) -> list[BenchRow]:
        setups = (
            SchedulerSetup.ALL_NODES,
            SchedulerSetup.BERTH,
            SchedulerSetup.SAMPLING,
            SchedulerSetup.SCANNING,
        )
        rates = self._run(backlog_rate, setups, pods)
        return [
            self._rate_row(name, pods, rates, own, baseline, least)
            for name, own, baseline, least in (
                ("Pods bound", SchedulerSetup.BERTH, SchedulerSetup.ALL_NODES, _LEAST_OF_ALL_NODES),
                (
                    "Scanning",
                    SchedulerSetup.SCANNING,
                    SchedulerSetup.ALL_NODES,
                    _LEAST_OF_ALL_NODES,
                ),
                ("Backlog", SchedulerSetup.BERTH, SchedulerSetup.SAMPLING, _LEAST_OF_SAMPLING),
            )
        ]

    def constrained_rows(self, pods: int) -> list[BenchRow]:
        """Compare with the same backlog without its constraint, and with kube-scheduler alone."""
        free, volume, apart = map(
            ConstrainedSetup, (Constraint.NONE, Constraint.VOLUME, Constraint.ANTI_AFFINITY)
        )
        alone = partial(ConstrainedSetup, scheduler=SchedulerSetup.SAMPLING)
        unchecked = apart._replace(scheduler=SchedulerSetup.UNCHECKED)
        rows = (
            ("A volume", volume, free, _LEAST_WITH_A_CONSTRAINT),
            ("Anti-affinity", apart, free, _LEAST_WITH_A_CONSTRAINT),
            ("Plugin off", unchecked, free, 0),
            ("Volume vs. stock", volume, alone(volume.constraint), _LEAST_OF_SAMPLING),
            ("Affinity vs. stock", apart, alone(apart.constraint), _LEAST_OF_SAMPLING),
        )
        setups = dict.fromkeys(each for _, own, baseline, _ in rows for each in (own, baseline))
        rates = self._run(constrained_rate, list(setups), pods, prepare=add_volumes)
        return [
            self._rate_row(name, pods, rates, own, base, least) for name, own, base, least in rows
        ]

    def plain_rows(self, pods: int) -> list[BenchRow]:
        rates = self._run(
            plain_rate,
            (SchedulerSetup.ALL_NODES, SchedulerSetup.BESIDE, SchedulerSetup.THROUGH),
            pods,
        )
        return [
            self._rate_row(name, pods, rates, own, SchedulerSetup.ALL_NODES, _LEAST_FOR_PLAIN_PODS)
            for name, own in (
                ("Plain, beside", SchedulerSetup.BESIDE),
                ("Plain, through", SchedulerSetup.THROUGH),
            )
        ]

    def gang_rows(self, pods: int) -> list[BenchRow]:
        runs = self._run(gang_seconds, (SchedulerSetup.SAMPLING, SchedulerSetup.BERTH), pods)
        alone, berth = map(statistics.median, runs.values())
        note = "Gang: from the first pod's creation to the last Binding."
        return [
            BenchRow(
                f"Gang of {pods:,}, {self._nodes:,} nodes",
                f"{berth:.2f} s",
                f"{alone:.2f} s",
                berth / alone,
                f"<= {1 / _LEAST_OF_SAMPLING:g}",
                berth / alone <= 1 / _LEAST_OF_SAMPLING,
                f"{note} {_single_runs(runs, SchedulerSetup.BERTH, SchedulerSetup.SAMPLING)}",
            )
        ]

    def waking_rows(self, queued: int) -> list[BenchRow]:
        handovers = self._repeats * _HANDOVERS_PER_REPEAT
        with (
            self._console.status("Freeing GPUs"),
            bench_cluster(self._kubernetes, self._nodes) as site,
        ):
            behind, alone = map(statistics.median, measure_waking(site, queued, handovers))
        return [
            BenchRow(
                f"Freed GPUs, {self._nodes:,} nodes",
                f"{behind * 1000:.0f} ms",
                f"{alone * 1000:.0f} ms",
                behind / alone,
                f"<= {_MAX_WAKING_RATIO:g}",
                behind / alone <= _MAX_WAKING_RATIO,
                f"Freed GPUs: medians of {handovers} times from a pod's deletion to the waiting"
                f" pod's Binding, with {queued:,} gated over their limit. Baseline: with none.",
            )
        ]

    def _run(
        self,
        run: Run[Setup, Figure],
        setups: Sequence[Setup],
        pods: int,
        prepare: Callable[[BenchCluster, int], None] | None = None,
    ) -> dict[Setup, list[Figure]]:
        status = f"Binding {pods} pods, {self._repeats} times with each of {len(setups)} setups"
        with self._console.status(status), bench_cluster(self._kubernetes, self._nodes) as site:
            if prepare:
                prepare(site, pods)
            return take_turns(site, run, setups, pods, self._repeats)

    def _rate_row(
        self,
        name: str,
        pods: int,
        runs: dict[Setup, list[BindingRate]],
        own: Setup,
        baseline: Setup,
        least: float,
    ) -> BenchRow:
        rates = {setup: [run.pods_per_second for run in each] for setup, each in runs.items()}
        berth, alone = (statistics.median(rates[each]) for each in (own, baseline))
        return BenchRow(
            f"{name}, {self._nodes:,} nodes",
            f"{berth:.0f}/s",
            f"{alone:.0f}/s",
            berth / alone,
            f">= {least:g}" if least else "",
            berth / alone >= least,
            f"{name}: runs of {pods:,} pods. {_single_runs(rates, own, baseline)}"
            f" CPU for each pod: {_cpu_times(runs[own])}; against {_cpu_times(runs[baseline])}.",
        )


def _single_runs(figures: dict[Setup, list[float]], own: Setup, baseline: Setup) -> str:
    ours, theirs = (", ".join(f"{n:.3g}" for n in figures[each]) for each in (own, baseline))
    return f"{own}: {ours}. Baseline, {baseline}: {theirs}."


def _cpu_times(runs: Sequence[BindingRate]) -> str:
    names = runs[0].cpu_seconds
    medians = {name: statistics.median(run.cpu_seconds[name] for run in runs) for name in names}
    return ", ".join(f"{name} {each * 1000:.1f} ms" for name, each in medians.items()) or "unknown"
