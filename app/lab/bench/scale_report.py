"""The rows of the benchmarks on the large cluster."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from rich.console import Console

from app.lab.bench.earlier_code import THIS_CHECKOUT, reclaim_seconds_in
from app.lab.bench.large import EVENTS_PER_SECOND, LargeCluster, Relayed
from app.lab.bench.population import PODS_PER_NODE, Population
from app.lab.bench.probing import REQUESTS_PER_SECOND
from app.lab.bench.reclaims import (
    CASES,
    ONE_RECLAIMS,
    TEN_RECLAIM,
    measure_cases,
    measure_large_reclaim,
)
from app.lab.bench.rows import BenchRow
from app.lab.control_plane.lab import Lab

_MAX_CASE_SECONDS, _MAX_CASE_RATIO = 0.025, 1.2
_MAX_RECLAIM_SECONDS, _MAX_RECLAIM_RATIO = 1.0, 15.0
_MAX_TEN_TO_ONE, _MAX_OF_EARLIER_CODE = 3.0, 0.25
_MAX_SYNC_RATIO = 3.0
_MAX_MEBIBYTES, _MAX_GROWTH = 600, 1.05
_MAX_CONSTRAINED_RATIO, _MAX_CONSTRAINED_MEBIBYTES = 1.5, 650
_MAX_RELIST_RATIO, _MAX_EVENTS_RATIO = 10.0, 3.0
_CASES_PER_REPEAT = 3
_EVENTS_PER_NODE = 250


def decision_rows(
    console: Console,
    large: int,
    nodes: int,
    repeats: int,
    before: Path | None,
    *,
    constrained: bool,
) -> list[BenchRow]:
    with console.status(f"Deciding among {large * PODS_PER_NODE:,} pods"):
        cases = measure_cases(large, repeats * _CASES_PER_REPEAT, constrained=constrained)
    note = (
        f"Cases: medians of {repeats * _CASES_PER_REPEAT}, in the engine alone, on {large:,} nodes"
        f" with {large * PODS_PER_NODE:,} pods. Baseline: a tenth of the pods."
    )
    most = 0 if constrained else _MAX_CASE_SECONDS
    ratio = _MAX_CONSTRAINED_RATIO if constrained else _MAX_CASE_RATIO
    rows = [
        _timed(f"{case.fit} fit, {case.reclaim} reclaim", cases[case], most, ratio, note)
        for case in CASES
    ]
    ten_and_one = cases[TEN_RECLAIM][0], cases[ONE_RECLAIMS][0]
    note = "Ten reclaim: a case in which no pod fits, with all the pods. Baseline: one such pod."
    rows.append(_timed("Ten reclaim, against one", ten_and_one, 0, _MAX_TEN_TO_ONE, note))
    return rows if constrained else rows + _large_reclaim_rows(console, nodes, repeats, before)


def _large_reclaim_rows(
    console: Console, nodes: int, repeats: int, before: Path | None
) -> list[BenchRow]:
    with console.status(f"Reclaiming half of {nodes:,} nodes"):
        seconds = measure_large_reclaim(nodes, repeats)
    note = (
        f"Reclaim: medians of {repeats}, in the engine alone, with eight victims on each node."
        " Baseline: a tenth of the nodes."
    )
    limits = _MAX_RECLAIM_SECONDS, _MAX_RECLAIM_RATIO
    rows = [_timed(f"Half of {nodes:,} nodes", seconds, *limits, note)]
    if before:
        with console.status("Reclaiming with the earlier code"):
            both = [reclaim_seconds_in(each, nodes, repeats) for each in (THIS_CHECKOUT, before)]
        note = "Against earlier code: the same, in a new process. Baseline: the code of --before."
        rows.append(_timed("Half, against earlier code", both, 0, _MAX_OF_EARLIER_CODE, note))
    return rows


def large_rows(
    console: Console, kubernetes: str, nodes: int, requests: int, repeats: int, *, constrained: bool
) -> list[BenchRow]:
    pods = nodes * PODS_PER_NODE
    with (
        Lab.running(kubernetes) as lab,
        ExitStack() as stack,
        console.status(f"Storing {nodes:,} nodes and {pods:,} pods") as status,
    ):
        cluster = LargeCluster(lab, Population(nodes, pods, constrained=constrained), stack)
        status.update("Listing them, with Berth and without")
        runs = [(cluster.sync_seconds(), cluster.download_seconds()) for _ in range(repeats)]
        own, bare = (median(each) for each in zip(*runs, strict=True))
        sync = BenchRow(
            f"Cold sync, {pods:,} pods",
            f"{own:.1f} s",
            f"{bare:.1f} s",
            own / bare,
            f"<= {_MAX_SYNC_RATIO:g}",
            own / bare <= _MAX_SYNC_RATIO,
            f"Cold sync: {', '.join(f'{a:.1f} against {b:.1f}' for a, b in runs)} s."
            " Baseline: downloading the same lists and discarding them.",
        )
        berth = stack.enter_context(cluster.relayed())
        status.update("Timing /filter")
        latencies = _latency_rows(berth, requests, repeats)
        status.update("Replacing pods")
        most = _MAX_CONSTRAINED_MEBIBYTES if constrained else _MAX_MEBIBYTES
        return [sync, _memory_row(berth, nodes * _EVENTS_PER_NODE, most), *latencies]


def _latency_rows(berth: Relayed, requests: int, repeats: int) -> list[BenchRow]:
    """Return the rows for `/filter` under load.

    The relists come first: one would undo what the events did.
    """
    idle, relisting = [], []
    for _ in range(repeats):
        idle.append(berth.when_idle(requests))
        relisting.append(berth.during_a_relist().p99)
    churning = [berth.during_events(requests).p99 for _ in range(repeats)]
    calm = median(each.median for each in idle)
    note = (
        f"/filter: medians of {repeats} runs at {REQUESTS_PER_SECOND} requests a second. Baseline:"
        f" the idle median. The idle p99 is {median(each.p99 for each in idle) * 1000:.1f} ms."
    )
    return [
        BenchRow(name, _ms(p99), _ms(calm), p99 / calm, f"<= {most:g}", p99 / calm <= most, note)
        for name, p99, most in (
            ("/filter p99, relist", median(relisting), _MAX_RELIST_RATIO),
            (f"/filter p99, {EVENTS_PER_SECOND:,} events/s", median(churning), _MAX_EVENTS_RATIO),
        )
    ]


def _memory_row(berth: Relayed, events: int, most: int) -> BenchRow:
    sizes, rate = berth.mebibytes_over(events)
    first, last, peak = sizes[0], sizes[-1], berth.peak_mebibytes()
    # Tables that are filled and emptied settle at a larger size, which is no growth.
    is_flat = max(sizes[len(sizes) // 2 + 1 :]) <= _MAX_GROWTH * max(sizes[: len(sizes) // 2 + 1])
    return BenchRow(
        f"Memory, {events:,} events",
        f"{last:.0f} MiB",
        f"{first:.0f} MiB",
        last / first,
        f"<= {most} MiB, flat",
        peak <= most and is_flat,
        f"Memory: resident after each tenth of the events, which came at {rate:,.0f} a second:"
        f" {', '.join(f'{each:.0f}' for each in sizes[1:])}. Baseline: before them."
        f" The peak, with the relists, was {peak:.0f} MiB."
        f" Flat: the second half is within {_MAX_GROWTH - 1:.0%} of the first.",
    )


def _timed(
    name: str, seconds: Sequence[float], most: float, most_ratio: float, note: str
) -> BenchRow:
    """Return a row. `most` is the target in seconds, or 0 if there is only the ratio."""
    own, baseline = seconds
    met = own <= (most or own) and own / baseline <= most_ratio
    target = f"<= {most * 1000:g} ms, {most_ratio:g}" if most else f"<= {most_ratio:g}"
    return BenchRow(name, _ms(own), _ms(baseline), own / baseline, target, met, note)


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms"
