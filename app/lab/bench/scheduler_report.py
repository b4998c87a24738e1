"""The rows of the benchmarks that run behind the real kube-scheduler."""

import math
import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from rich.console import Console

from app.lab.bench.constraints import Constraint
from app.lab.bench.rows import BenchRow
from app.lab.bench.schedulers import BERTH, KUBE_SCHEDULER, SchedulerSetup
from app.lab.bench.serving import API_SERVER, ETCD, BenchCluster
from app.lab.bench.throughput import (
    BERTH_IN_ALL,
    BindingRate,
    ConstrainedSetup,
    Setup,
    arrival_rate,
    backlog_rate,
    bench_cluster,
    claims_of,
    constrained_rate,
    gang_rate,
    plain_rate,
    take_turns,
)
from app.lab.bench.waking import measure_waking

_LEAST_OF_ALL_NODES, _LEAST_OF_SAMPLING, _LEAST_FOR_PLAIN_PODS = 0.9, 1.0, 0.8
_LEAST_WITH_A_CONSTRAINT, _LEAST_ONE_AT_A_TIME, _LEAST_FOR_A_GANG = 0.9, 1.0, 0.8
_MAX_CPU_RATIO = 0.35
_MAX_WAKING_RATIO = 5.0
_BACKLOG_PER_ARRIVAL = 5


class SchedulerReport:
    """The benchmarks behind kube-scheduler, each on a new cluster of one size."""

    def __init__(
        self, console: Console, kubernetes: str, nodes: int, repeats: int, *, bare: bool
    ) -> None:
        self._console, self._kubernetes = console, kubernetes
        self._nodes, self._repeats, self._bare = nodes, repeats, bare

    def throughput_rows(self, pods: int) -> list[BenchRow]:
        berth, scanning = SchedulerSetup.BERTH, SchedulerSetup.SCANNING
        all_nodes, sampling = SchedulerSetup.ALL_NODES, SchedulerSetup.SAMPLING
        setups, few = (all_nodes, berth, sampling, scanning), pods // _BACKLOG_PER_ARRIVAL
        with self._cluster(pods, claims_of(pods, bare=self._bare)) as site:
            rates = take_turns(site, backlog_rate, setups, pods, self._repeats)
            arrivals = take_turns(site, arrival_rate, (all_nodes, berth), few, self._repeats)
        return [
            self._rate_row("Pods bound", pods, rates, berth, all_nodes, _LEAST_OF_ALL_NODES),
            self._rate_row("Backlog", pods, rates, berth, sampling, _LEAST_OF_SAMPLING),
            self._rate_row("Scanning", pods, rates, scanning, all_nodes, _LEAST_ONE_AT_A_TIME),
            self._rate_row("One at a time", few, arrivals, berth, all_nodes, _LEAST_ONE_AT_A_TIME),
            *_cpu_rows(rates[berth], rates[sampling]),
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
        with self._cluster(pods, claims_of(pods, bare=self._bare, constrained=True)) as site:
            rates = take_turns(site, constrained_rate, list(setups), pods, self._repeats)
        return [
            self._rate_row(name, pods, rates, own, base, least) for name, own, base, least in rows
        ]

    def plain_rows(self, pods: int) -> list[BenchRow]:
        setups = (SchedulerSetup.ALL_NODES, SchedulerSetup.BESIDE, SchedulerSetup.THROUGH)
        with self._cluster(pods, claims_of(pods, bare=self._bare)) as site:
            rates = take_turns(site, plain_rate, setups, pods, self._repeats)
        return [
            self._rate_row(name, pods, rates, own, SchedulerSetup.ALL_NODES, _LEAST_FOR_PLAIN_PODS)
            for name, own in (
                ("Plain, beside", SchedulerSetup.BESIDE),
                ("Plain, through", SchedulerSetup.THROUGH),
            )
        ]

    def gang_rows(self, pods: int) -> list[BenchRow]:
        own, baseline = SchedulerSetup.BERTH, SchedulerSetup.SAMPLING
        with self._cluster(pods) as site:
            rates = take_turns(site, gang_rate, (baseline, own), pods, self._repeats)
        return [self._rate_row(f"Gang of {pods:,}", pods, rates, own, baseline, _LEAST_FOR_A_GANG)]

    def waking_rows(self, queued: int, handovers: int) -> list[BenchRow]:
        with (
            self._console.status("Freeing GPUs"),
            bench_cluster(self._kubernetes, self._nodes, bare=self._bare) as site,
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

    @contextmanager
    def _cluster(self, pods: int, claims: Sequence[str] = ()) -> Iterator[BenchCluster]:
        with (
            self._console.status(f"Binding {pods:,} pods, {self._repeats} times with each setup"),
            bench_cluster(self._kubernetes, self._nodes, bare=self._bare, claims=claims) as site,
        ):
            yield site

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


def _cpu_rows(own: Sequence[BindingRate], baseline: Sequence[BindingRate]) -> list[BenchRow]:
    """Return the rows of CPU time for each pod of a backlog, where that is known."""
    ours, theirs = _median_cpu(own), _median_cpu(baseline)
    if not ours:
        return []
    note = (
        "CPU a pod: in the runs of Backlog, children included. Berth's is from the first creation"
        " to the last Binding, and the rest are over the timed Bindings. Baseline: kube-scheduler"
        " for Berth, and otherwise the same process, when kube-scheduler runs alone."
    )

    def row(name: str, process: str, against: str, most: float = math.inf) -> BenchRow:
        ratio = ours[process] / theirs[against] if theirs[against] else math.inf
        times = f"{ours[process] * 1000:.2f} ms", f"{theirs[against] * 1000:.2f} ms"
        target = f"<= {most:g}" if most < math.inf else ""
        return BenchRow(f"CPU a pod, {name}", *times, ratio, target, ratio <= most, note)

    return [
        row(BERTH, BERTH_IN_ALL, KUBE_SCHEDULER, _MAX_CPU_RATIO),
        row("Berth, binding", BERTH, KUBE_SCHEDULER),
        *(row(name, name, name) for name in (KUBE_SCHEDULER, API_SERVER, ETCD)),
    ]


def _median_cpu(runs: Sequence[BindingRate]) -> dict[str, float]:
    names = runs[0].cpu_seconds
    return {name: statistics.median(run.cpu_seconds[name] for run in runs) for name in names}


def _cpu_times(runs: Sequence[BindingRate]) -> str:
    times = (f"{name} {each * 1000:.1f} ms" for name, each in _median_cpu(runs).items())
    return ", ".join(times) or "unknown"
