"""Replay one trace under each policy, or under two configurations of Berth."""

import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from app.errors import UserError
from app.files import read_text
from app.simulate.day.configuration import (
    compared_configurations,
    read_configuration,
    with_saved_settings,
)
from app.simulate.day.scenario import Scenario
from app.simulate.progress import progress
from app.simulate.tables import Summary
from app.simulate.trace.berth import BerthReplay
from app.simulate.trace.cluster import TraceCluster, build_cluster
from app.simulate.trace.estimates import check_estimates
from app.simulate.trace.figures import figures_of, has_finished, timeline_of
from app.simulate.trace.jobs import Run, Trace, TraceJob, read_csv
from app.simulate.trace.models import EasyBackfill, FirstFit, StrictFifo
from app.simulate.trace.sacct import is_sacct, read_sacct
from app.snapshot.format import read_snapshot
from extender.diagnosis.messages.words import counted

BERTH = "berth"
_MODELS = {
    "first-fit": ("first fit", FirstFit),
    "fifo": ("strict FIFO", StrictFifo),
    "easy": ("EASY backfill", EasyBackfill),
}


class Replayed(NamedTuple):
    """One column of the report."""

    name: str
    policy: str
    cluster: TraceCluster
    runs: list[list[Run]]
    """By job."""
    notes: list[str]


def read_trace(path: Path) -> Trace:
    text = read_text(path)
    jobs, notes = read_sacct(path, text) if is_sacct(text) else (read_csv(path), [])
    kept = sorted((job for job in jobs if job.gpus), key=lambda job: job.submit)
    if not kept:
        raise UserError(f"{path} has no job that ran with GPUs")
    if others := len(jobs) - len(kept):
        notes.append(f"Left out, as they have no GPUs: {others:,} of the jobs.")
    return Trace(kept, notes)


def build_clusters(
    trace: Trace, nodes: int, gpus_per_node: int, path: Path | None, configs: Sequence[Path]
) -> dict[str, TraceCluster]:
    """Return the cluster under each configuration of Berth, by name. This checks all input."""
    snapshot = read_snapshot(path) if path else None
    scenario, clusters = with_saved_settings(Scenario(), snapshot), {}
    setups = compared_configurations(scenario, configs) if configs else {}
    try:
        for name, setup in (setups or {"Berth": read_configuration(scenario)}).items():
            clusters[name] = build_cluster(
                scenario, setup, snapshot, nodes, gpus_per_node, trace.jobs
            )
            # The snapshot's warnings would be the same each time.
            logging.disable(logging.WARNING)
    finally:
        logging.disable(logging.NOTSET)
    return clusters


def replay_all(
    trace: Trace, clusters: dict[str, TraceCluster], policies: Sequence[str]
) -> Iterator[Replayed]:
    jobs, last = trace.jobs, list(clusters.values())[-1]
    berths = {name: BerthReplay(each, jobs) for name, each in clusters.items()}
    for name, berth in berths.items() if BERTH in policies else ():
        with progress(name, len(jobs)) as advance:
            runs = berth.play(advance)
        stuck = [at for at, own in enumerate(runs) if not has_finished(own)]
        notes = [_stuck_words(name, jobs, stuck, berth.why_it_waits(stuck[0]))] if stuck else []
        yield Replayed(name, BERTH, clusters[name], runs, notes)
    for policy in (each for each in policies if each != BERTH):
        name, model = _MODELS[policy]
        with progress(name, len(jobs)) as advance:
            runs = model(last, jobs).play(advance)
        stuck = [at for at, own in enumerate(runs) if not own]
        notes = [_stuck_words(name, jobs, stuck, "the snapshot's services stay")] if stuck else []
        yield Replayed(name, policy, last, runs, notes)


def summary_of(trace: Trace, replays: Sequence[Replayed], estimates: int, seed: int) -> Summary:
    jobs, cluster = trace.jobs, replays[0].cluster
    ends = (own[-1].end for each in replays for own in each.runs if has_finished(own))
    seconds = max(max(ends, default=jobs[-1].submit) - jobs[0].submit, 1)
    gpus = sum(cluster.gpus_by_node.values())

    def record(each: Replayed) -> dict[str, Any]:
        found = {"name": each.name, "policy": each.policy, "model": each.policy != BERTH}
        found |= figures_of(jobs, each.runs, gpus)
        if estimates and each.policy == BERTH:
            found["estimates"] = check_estimates(each.cluster, jobs, each.runs, estimates, seed)
        notes = [*trace.notes, *each.cluster.script.notes, *each.notes]
        return found | {"timeline": timeline_of(jobs, each.runs, gpus, seconds), "notes": notes}

    return {
        "jobs": len(jobs),
        "jobsWithRuntime": sum(bool(job.runtime) for job in jobs),
        "nodes": len(cluster.gpus_by_node),
        "gpus": gpus,
        "seconds": math.ceil(seconds),
        "schedulers": list(map(record, replays)),
    }


def _stuck_words(name: str, jobs: Sequence[TraceJob], stuck: Sequence[int], why: str) -> str:
    never = f"{name} never finished {counted(len(stuck), 'job')}, which no figure counts"
    return f"{never}. Of {jobs[stuck[0]].name[:40]}: {why}."
