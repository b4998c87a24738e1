"""Play one day under each scheduler, or under two configurations of Berth."""

import dataclasses
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from app.errors import UserError
from app.settings import Settings
from app.simulate.day.berth import SimulatedBerth
from app.simulate.day.cluster import SimulatedCluster, SimulatedScheduler
from app.simulate.day.configuration import (
    Configuration,
    compared_configurations,
    read_configuration,
    with_saved_settings,
)
from app.simulate.day.from_scenario import add_nodes, add_workloads
from app.simulate.day.from_snapshot import add_snapshot
from app.simulate.day.koordinator import KoordinatorModel
from app.simulate.day.models import (
    DefaultSchedulerModel,
    KubeBatchModel,
    TunedKubeBatchModel,
    without_shares,
)
from app.simulate.day.recorder import Recorder
from app.simulate.day.scenario import Scenario
from app.simulate.day.script import STEP_SECONDS, Script
from app.simulate.load_series import LoadSeries
from app.simulate.progress import progress
from app.snapshot.format import Snapshot, read_snapshot
from extender.model.queue import DEFAULT_QUEUE


class ComparedScheduler(NamedTuple):
    """One column of the report: a scheduler, and the configuration that it runs with."""

    name: str
    setup: Configuration
    scheduler: Callable[[SimulatedCluster], SimulatedScheduler]
    is_model: bool = False


def compared_schedulers(
    scenario: Scenario, configs: Sequence[Path] = ()
) -> list[ComparedScheduler]:
    if configs:
        return [_berth(*each) for each in compared_configurations(scenario, configs).items()]
    own = read_configuration(scenario)
    plain = own._replace(settings=Settings())
    everywhere = Settings.model_validate(
        {"colocation": {"enabled": True, "pools": [{"nodeSelector": {}}]}}
    )
    lending = own if own.lends else own._replace(settings=everywhere)
    return [
        _berth("Berth", own),
        ComparedScheduler("default scheduler", plain, DefaultSchedulerModel, True),
        ComparedScheduler("kube-batch", plain, KubeBatchModel, True),
        ComparedScheduler(
            "Koordinator", lending, partial(KoordinatorModel, settings=lending.settings), True
        ),
        ComparedScheduler("kube-batch, tuned", plain, TunedKubeBatchModel, True),
    ]


def play_all(
    scenario: Scenario,
    path: Path | None,
    configs: Sequence[Path] = (),
    series: LoadSeries | None = None,
) -> list[dict[str, Any]]:
    """Play the day under each scheduler. All input is checked before the first day begins."""
    snapshot = read_snapshot(path) if path else None
    scenario = with_saved_settings(scenario, snapshot)
    field, scripts = compared_schedulers(scenario, configs), []
    try:
        for each in field:
            scripts.append(script_for(scenario, snapshot, each.setup, series))
            # The snapshot's warnings would be the same each time.
            logging.disable(logging.WARNING)
    finally:
        logging.disable(logging.NOTSET)
    return [play(each, script, scenario) for each, script in zip(field, scripts, strict=True)]


def script_for(
    scenario: Scenario,
    snapshot: Path | Snapshot | None,
    setup: Configuration,
    series: LoadSeries | None = None,
) -> Script:
    script = Script(scenario.seed, scenario.hours * 3600, series=series)
    if series:
        series.require(script.seconds, "the day")
    if snapshot:
        add_snapshot(script, snapshot, scenario, setup, has_arrivals=not scenario.workloads)
    script.queues |= setup.queues
    add_nodes(script, scenario, setup.settings)
    if not script.nodes:
        raise UserError("the scenario has no nodes; add some, or give --snapshot")
    add_workloads(script, scenario, setup)
    if not script.jobs:
        raise UserError(
            "nothing would run; give a scenario with workloads, or a snapshot with pods"
        )
    if series and not script.load_curves[1:]:
        raise UserError(f"there is no web or inference service for {series.path} to drive")
    named = {job.queue for job in script.jobs} | {each.parent for each in script.queues.values()}
    idle = sorted(setup.queues.keys() - named - {DEFAULT_QUEUE})
    script.notes += (f"No job names the Queue {name}." for name in idle)
    return script


def play(compared: ComparedScheduler, script: Script, scenario: Scenario) -> dict[str, Any]:
    needed = script.jobs
    if compared.is_model:
        script.jobs = [
            dataclasses.replace(job, pods=tuple(map(without_shares, job.pods))) for job in needed
        ]
    cluster = SimulatedCluster(script, scenario.assumptions)
    recorder = Recorder(cluster, needed)
    with progress(compared.name, script.seconds // STEP_SECONDS) as advance:
        for _ in cluster.play(compared.scheduler(cluster)):
            recorder.sample()
            advance()
    size = {"nodes": len(script.nodes), "gpus": sum(node.gpus for node in script.nodes)}
    notes = [*script.notes, *_never_started(compared.name, cluster)]
    who = {"name": compared.name, "model": compared.is_model}
    return who | size | recorder.results() | {"notes": notes}


def _never_started(name: str, cluster: SimulatedCluster) -> Iterator[str]:
    """Yield a note for jobs that waited half the day, which suggests a mistake in the input."""
    stuck = defaultdict(list)
    for run in cluster.present:
        if not (run.done or run.speed) and run.waited > cluster.script.seconds / 2:
            stuck[run.job.workload].append(run)
    for workload, runs in stuck.items():
        note = f"Under {name}, {len(runs)} of the jobs of {workload} waited for over half the time"
        if isinstance(cluster.scheduler, SimulatedBerth):
            uid = min(runs[0].members.keys() - runs[0].placed.keys())
            note += f": {cluster.scheduler.why_it_waits(cluster.pods[uid])}"
        yield f"{note}."


def _berth(name: str, setup: Configuration) -> ComparedScheduler:
    return ComparedScheduler(name, setup, partial(SimulatedBerth, settings=setup.settings))
