"""Write down what the engine knows beyond the cluster's objects."""

from collections.abc import Iterable

import numpy as np

from app.runtime import Runtime
from app.snapshot.format import (
    Memory,
    SavedAppetite,
    SavedCase,
    SavedChoice,
    SavedEntry,
    SavedHold,
    SavedMetric,
    SavedPlan,
    SavedReservation,
    SavedWaiter,
)
from extender.engine.state import Engine
from extender.eviction.jobs import GHOST_PREFIX
from extender.index.claims import Claim, State
from extender.index.mix import Appetite
from extender.model.topology import indices_of
from extender.placement.avoidance import is_avoided

GUARDS = ("refused", "settled", "respite", "stale")


def memory_of(runtime: Runtime) -> Memory:
    engine, now, catalog = runtime.engine, runtime.now(), runtime.reader.grouper.catalog
    index, docket, journal = engine.index, engine.docket, engine.journal
    return Memory(
        taken_at=engine.unix_time(now),
        assumes_agents=runtime.reader.holder_namespace is None,
        listed=sorted(map(str, catalog.listed)),
        unreadable={str(kind): why for kind, why in catalog.unreadable.items()},
        miswired={uid: pod.miswired for uid, pod in engine.roster.pods.items() if pod.miswired},
        waiters=_waiters(engine),
        plans=[
            SavedPlan(
                key,
                _holds(map(index.holds.__getitem__, plan.members)),
                sorted(plan.victims),
                list(plan.arrived),
            )
            for key, plan in engine.plans.by_key.items()
        ],
        binding=_holds(each for each in index.holds.values() if each.state is State.BINDING),
        reservations=[
            SavedReservation(key, _holds(each.ghosts), getattr(each, "expected_at", 0))
            for key, each in engine.reservations.by_key.items()
            if key not in engine.reservations.foreign_nominations  # Rebuilt from the pods.
        ],
        cases=_cases(engine),
        doomed=list(docket.guards.doomed),
        guards={name: dict(getattr(docket.guards, name)) for name in GUARDS},
        throttled_until=engine.unix_time(docket.throttled_until),
        choices={uid: SavedChoice(**each._asdict()) for uid, each in journal.choices.items()},
        journal=[
            SavedEntry(**e._asdict()) for e in (*journal.bindings, *journal.evictions.values())
        ],
        mix=[_appetite(each, pods) for each, pods in index.mix.basis().items()],
        mix_since=[_appetite(each, pods) for each, pods in index.mix.since().items()],
        usage={
            name: parts for name in engine.queues.by_name if (parts := engine.usage.applied(name))
        },
        metrics=_metrics(engine, now),
        violations={
            key: {
                part: [index.directory.names_of(rows) for rows in rules]
                for part, rules in monitor.violations().items()
            }
            for key, monitor in engine.telemetry.monitors.items()
            if monitor.judged
        },
        lending=_lending(engine),
    )


def _holds(claims: Iterable[Claim]) -> list[SavedHold]:
    return [
        SavedHold(
            each.pod.uid.removeprefix(GHOST_PREFIX),
            each.node,
            each.state.name.lower(),
            list(each.cards),
            list(indices_of(each.recorded_gpus)),
        )
        for each in sorted(claims, key=lambda each: each.sequence)
    ]


def _waiters(engine: Engine) -> dict[str, SavedWaiter]:
    directory = engine.index.directory
    rows, saved = directory.all_rows, {}
    for uid, each in engine.roster.pending.items():
        avoided = directory.names_of(rows[is_avoided(each.avoided, rows)]) if each.avoided else []
        if each.ours:
            saved[uid] = SavedWaiter(each.ours, each.parked, avoided)
    return saved


def _cases(engine: Engine) -> dict[str, SavedCase]:
    cases = {
        key: SavedCase(each.note, each.strikes, engine.unix_time(each.paused_until))
        for key, each in engine.docket.cases.items()
    }
    for key, backoff in engine.backlog.backoffs.items():
        case = cases.setdefault(key, SavedCase())
        case.backed_off_until = engine.unix_time(backoff.until)
        case.backed_off_for = backoff.obstacle.cause
    return cases


def _appetite(each: Appetite, pods: int) -> SavedAppetite:
    part = (each.share.millionths, each.share.mebibytes) if each.share else (0, 0)
    return SavedAppetite(pods, each.cpu, each.memory, each.cards, *part, list(each.models))


def _metrics(engine: Engine, now: float) -> dict[str, SavedMetric]:
    readings = engine.telemetry.readings
    polls = (
        (name, readings.as_poll(name, now)) for name in engine.telemetry.wanted if name in readings
    )
    return {
        name: SavedMetric(list(nodes), list(values), list(ages), *(trouble or ("", "")))
        for name, (nodes, values, ages, trouble) in polls
    }


def _lending(engine: Engine) -> dict[str, dict[str, object]]:
    if engine.lending is None:
        return {}
    rows = np.flatnonzero(engine.lending.footing.values).astype(np.int32)
    columns = {name: each.values[rows].tolist() for name, each in engine.lending.results().items()}
    return {
        node: {name: values[at] for name, values in columns.items()}
        for at, node in enumerate(engine.index.directory.names_of(rows))
    }
