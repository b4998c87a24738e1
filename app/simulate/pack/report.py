"""Run the policies over the seeds, and show what came of it."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean, stdev
from typing import Any

from rich.table import Column, Table

from app.files import csv_text
from app.simulate.pack.baselines import BestFit, DefaultPacker
from app.simulate.pack.berth import BerthPacker
from app.simulate.pack.fgd import Fgd
from app.simulate.pack.protocol import Packer, PackingRun, draw, run
from app.simulate.pack.trace import WHOLE, TraceNode, TracePod
from app.simulate.progress import progress

Runs = dict[str, dict[int, PackingRun]]
"""By policy, then by seed."""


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


def table(summary: dict[str, Any]) -> Table:
    first = next(iter(summary["policies"].values()))
    seeds = [each["seed"] for each in first["runs"]]
    which = f"seed {seeds[0]}" if len(seeds) == 1 else f"mean of seeds {seeds[0]} to {seeds[-1]}"
    heads = [f"GPUs allocated\nat {load}% load" for load in first["allocatedPercent"]]
    found = Table(
        "Policy",
        *(Column(head, justify="right") for head in (*heads, "Pods\nrefused", "Seconds")),
        title=f"{summary['nodes']:,} nodes, {summary['gpus']:,} GPUs, {which}",
    )
    for policy, own in summary["policies"].items():
        cells = [
            f"{mean:.2f}%" + ("" if spread is None else f" ± {spread:.2f}")
            for mean, spread in zip(
                own["allocatedPercent"].values(), own["deviation"].values(), strict=True
            )
        ]
        refused, seconds = (fmean(r[key] for r in own["runs"]) for key in ("refused", "seconds"))
        name = "default (model)" if policy == "default" else policy
        found.add_row(name, *cells, f"{refused:,.0f}", f"{seconds:.1f}")
    return found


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
