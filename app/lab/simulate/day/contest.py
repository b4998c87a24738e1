"""Play one day under each scheduler, or under two configurations of Berth."""

import dataclasses
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from app.errors import UserError
from app.lab.simulate.day.berth import Berth
from app.lab.simulate.day.jobs import STEP_SECONDS, Script
from app.lab.simulate.day.koordinator import Koordinator
from app.lab.simulate.day.meter import Meter
from app.lab.simulate.day.models import KubeBatch, Stock, TunedKubeBatch, without_shares
from app.lab.simulate.day.saved import add_snapshot
from app.lab.simulate.day.scenario import Scenario
from app.lab.simulate.day.script import add_nodes, add_workloads
from app.lab.simulate.day.setups import Setup, setup_of
from app.lab.simulate.day.world import Scheduler, World
from app.lab.simulate.progress import progress
from app.settings import Settings
from app.snapshot.format import Snapshot, read_snapshot
from extender.model.queue import DEFAULT_QUEUE


class Contender(NamedTuple):
    name: str
    setup: Setup
    scheduler: Callable[[World], Scheduler]
    is_model: bool = False


def contenders(scenario: Scenario, configs: Sequence[Path] = ()) -> list[Contender]:
    if configs:
        paths = [None, *configs][-2:]
        names = [path.name if path else "as it is" for path in paths]
        if names[0] == names[1]:
            names = [
                f"{turn} {name}" for turn, name in zip(("first", "second"), names, strict=True)
            ]
        setups = [setup_of(scenario, path) for path in paths]
        return [_berth(f"Berth, {n}", each) for n, each in zip(names, setups, strict=True)]
    own = setup_of(scenario)
    plain = own._replace(settings=Settings())
    everywhere = Settings.model_validate(
        {"colocation": {"enabled": True, "pools": [{"nodeSelector": {}}]}}
    )
    lending = own if own.lends else own._replace(settings=everywhere)
    return [
        _berth("Berth", own),
        Contender("default scheduler", plain, Stock, True),
        Contender("kube-batch", plain, KubeBatch, True),
        Contender("Koordinator", lending, partial(Koordinator, settings=lending.settings), True),
        Contender("kube-batch, tuned", plain, TunedKubeBatch, True),
    ]


def play_all(
    scenario: Scenario, path: Path | None, configs: Sequence[Path] = ()
) -> list[dict[str, Any]]:
    """All input is checked before the first day begins."""
    snapshot = read_snapshot(path) if path else None
    if snapshot and snapshot.settings and not scenario.settings:
        saved = snapshot.settings.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        scenario = scenario.model_copy(update={"settings": saved})
    field, scripts = contenders(scenario, configs), []
    try:
        for each in field:
            scripts.append(script_for(scenario, snapshot, each.setup))
            # The snapshot's warnings would be the same each time.
            logging.disable(logging.WARNING)
    finally:
        logging.disable(logging.NOTSET)
    return [play(each, script, scenario) for each, script in zip(field, scripts, strict=True)]


def script_for(scenario: Scenario, snapshot: Path | Snapshot | None, setup: Setup) -> Script:
    script = Script(scenario.seed, scenario.hours * 3600)
    if snapshot:
        add_snapshot(script, snapshot, scenario, setup)
    script.queues |= setup.queues
    add_nodes(script, scenario, setup.settings)
    if not script.nodes:
        raise UserError("the scenario has no nodes; add some, or give --snapshot")
    add_workloads(script, scenario, setup)
    if not script.jobs:
        raise UserError(
            "nothing would run; give a scenario with workloads, or a snapshot with pods"
        )
    named = {job.queue for job in script.jobs} | {each.parent for each in script.queues.values()}
    idle = sorted(setup.queues.keys() - named - {DEFAULT_QUEUE})
    script.notes += (f"No job names the Queue {name}." for name in idle)
    return script


def play(contender: Contender, script: Script, scenario: Scenario) -> dict[str, Any]:
    needed = script.jobs
    if contender.is_model:
        script.jobs = [
            dataclasses.replace(job, pods=tuple(map(without_shares, job.pods))) for job in needed
        ]
    world = World(script, scenario.assumptions)
    meter = Meter(world, needed)
    with progress(contender.name, script.seconds // STEP_SECONDS) as advance:
        for _ in world.play(contender.scheduler(world)):
            meter.sample()
            advance()
    cluster = {"nodes": len(script.nodes), "gpus": sum(node.gpus for node in script.nodes)}
    notes = [*script.notes, *_never_started(contender.name, world)]
    who = {"name": contender.name, "model": contender.is_model}
    return who | cluster | meter.results() | {"notes": notes}


def _never_started(name: str, world: World) -> Iterator[str]:
    """A job that waits for half the day is more often a mistake in the input than bad luck."""
    stuck = defaultdict(list)
    for run in world.present:
        if not (run.done or run.speed) and run.waited > world.script.seconds / 2:
            stuck[run.job.workload].append(run)
    for workload, runs in stuck.items():
        note = f"{name} did not start {len(runs)} of the jobs of {workload} in over half the time"
        if isinstance(world.scheduler, Berth):
            uid = min(runs[0].members.keys() - runs[0].placed.keys())
            note += f": {world.scheduler.why_it_waits(world.pods[uid])}"
        yield f"{note}."


def _berth(name: str, setup: Setup) -> Contender:
    return Contender(name, setup, partial(Berth, settings=setup.settings))
