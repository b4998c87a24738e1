"""Run the policies over the seeds, and show what came of it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import fmean, stdev
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from app.files import csv_text
from app.simulate.findings import findings
from app.simulate.measures import Measure, ReportLine
from app.simulate.pack.baselines import BestFit, DefaultPacker
from app.simulate.pack.berth import BerthPacker
from app.simulate.pack.fgd import Fgd
from app.simulate.pack.protocol import Packer, PackingRun, draw, run
from app.simulate.pack.trace import WHOLE, TraceNode, TracePod
from app.simulate.progress import progress
from app.simulate.tables import show_terms_and_findings

Runs = dict[str, dict[int, PackingRun]]
"""By policy, then by seed."""

_POLICIES = {
    "berth": ("Berth", ""),
    "fgd": ("FGD", "fragmentation gradient descent, a published policy for packing shared GPUs."),
    "best-fit": ("Best fit", "takes the node that would have the least GPU and CPU left."),
    "default": ("Default (model)", "imitates kube-scheduler's default scores, which spread pods."),
}
"""The name of each in the report, and what it is."""
_TERMS = {
    "Load": "the GPUs that the pods so far ask for, as a part of the cluster's.",
    "GPUs allocated": "the part of the cluster's GPUs that placed pods have. The rest is idle.",
    "Pods refused": "those that found no node. One large pod can displace many small ones.",
}


def compare(
    machines: Sequence[TraceNode],
    tasks: Sequence[TracePod],
    policies: Sequence[str],
    load: float,
    seeds: Sequence[int],
) -> Runs:
    """Run each policy on each seed. They take turns, so that their times compare."""
    packers: dict[str, Callable[[list[TraceNode]], Packer]] = {
        "berth": BerthPacker,
        "fgd": partial(Fgd, trace=tasks),
        "best-fit": BestFit,
        "default": DefaultPacker,
    }
    runs: Runs = {policy: {} for policy in policies}
    for seed in seeds:
        nodes, pods = draw(machines, tasks, load, seed)
        for policy, by_seed in runs.items():
            with progress(f"{policy}, seed {seed}", len(pods)) as advance:
                by_seed[seed] = run(packers[policy], nodes, pods, advance)
    return runs


def summary(runs: Runs, load: float) -> dict[str, Any]:
    loads = {f"{each * 100:.0f}": each for each in (1, load) if each <= load}
    policies = {}
    for policy, by_seed in runs.items():
        own = [_figures(seed, each, loads) for seed, each in by_seed.items()]
        allocated = {key: [each["allocatedPercent"][key] for each in own] for key in loads}
        policies[policy] = {
            "allocatedPercent": {key: round(fmean(each), 3) for key, each in allocated.items()},
            "deviation": {
                key: round(stdev(each), 3) if len(own) > 1 else None
                for key, each in allocated.items()
            },
            "runs": own,
        }
        machines = next(iter(by_seed.values())).machines
    gpus = sum(each.gpus for each in machines)
    return {"nodes": len(machines), "gpus": gpus, "load": load, "policies": policies}


def show(console: Console, summary: dict[str, Any]) -> None:
    policies = summary["policies"]
    names, first = [_POLICIES[each][0] for each in policies], next(iter(policies.values()))
    seeds = [each["seed"] for each in first["runs"]]
    which = f"seed {seeds[0]}" if len(seeds) == 1 else f"mean of seeds {seeds[0]} to {seeds[-1]}"
    heads = [f"GPUs allocated\nat {load}% load" for load in first["allocatedPercent"]]
    table = Table(
        "Policy",
        *(Column(head, justify="right") for head in (*heads, "Pods\nrefused", "Seconds\nto run")),
        title=f"{summary['nodes']:,} nodes, {summary['gpus']:,} GPUs, {which}",
    )
    for name, own in zip(names, policies.values(), strict=True):
        cells = [
            f"{mean:.2f}%" + ("" if spread is None else f" ± {spread:.2f}")
            for mean, spread in zip(
                own["allocatedPercent"].values(), own["deviation"].values(), strict=True
            )
        ]
        table.add_row(name, *cells, f"{_mean(own, 'refused'):,.0f}", f"{_mean(own, 'seconds'):.1f}")
    console.print(table)
    terms = dict(_POLICIES[each] for each in policies if each != "berth") | _TERMS
    if len(seeds) > 1:
        terms["±"] = "the standard deviation over the seeds."
    subject = list(policies).index("berth") if "berth" in policies else 0
    show_terms_and_findings(console, terms, findings(names, subject, _lines([*policies.values()])))


def _lines(policies: Sequence[dict[str, Any]]) -> Iterator[ReportLine]:
    for load in policies[0]["allocatedPercent"]:
        measure = Measure(load, "", 2, 1, f"GPUs allocated at {load}% load", "%")
        yield ReportLine("", measure, [each["allocatedPercent"][load] for each in policies])
    measure = Measure("refused", "", 0, phrase="pods refused")
    yield ReportLine("", measure, [_mean(each, "refused") for each in policies])


def _mean(policy: dict[str, Any], key: str) -> float:
    return fmean(each[key] for each in policy["runs"])


def placements(run: PackingRun) -> str:
    """Return CSV with a row for each placed pod, in order. A pod drawn twice appears twice."""
    rows: list[Sequence[object]] = [("pod", "node", "gpus", "gpu_milli")]
    for task, spot in zip(run.tasks, run.spots, strict=True):
        if spot:
            node, gpus = run.machines[spot[0]].name, "|".join(map(str, spot[1]))
            rows.append((task.name, node, gpus, task.ask.gpu_milli))
    return csv_text(rows)


def _figures(seed: int, run: PackingRun, loads: dict[str, float]) -> dict[str, Any]:
    placed = [task for task, spot in zip(run.tasks, run.spots, strict=True) if spot]
    return {
        "seed": seed,
        "allocatedPercent": {key: round(run.allocated(load), 3) for key, load in loads.items()},
        "placed": len(placed),
        "refused": len(run.tasks) - len(placed),
        "gpusAllocated": sum(each.ask.milli for each in placed) / WHOLE,
        "seconds": round(run.seconds, 2),
    }
