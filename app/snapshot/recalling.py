"""Give an engine that has a snapshot's objects its memory too.

The objects were listed a moment earlier, and may have been edited since. What no longer fits them
is left out.
"""

import math
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import asdict, replace

from app.snapshot.format import Memory, SavedAppetite, SavedHold, SavedPlan, SavedReservation
from app.snapshot.remembering import GUARDS
from extender.engine.backlog import Backoff
from extender.engine.docket import Case
from extender.engine.journal import Choice, Deed, Entry
from extender.engine.reservations import NOWHERE, Collection, Reservation
from extender.engine.state import Engine
from extender.eviction.jobs import ghost_of
from extender.index.claims import Claim, State
from extender.index.mix import Appetite
from extender.model.gpus import Share
from extender.model.refusal import Obstacle, Refusal
from extender.model.telemetry import Cause
from extender.model.topology import mask_of
from extender.placement.avoidance import revised
from extender.queues.titles import bid_of
from extender.queues.usage import Record
from extender.signals.readings import Poll


def recall(engine: Engine, memory: Memory) -> None:
    """The engine's clock must read Unix time, and stand at the moment of the snapshot."""
    now = memory.taken_at
    _recall_signals(engine, memory)
    _recall_waiters(engine, memory)
    _recall_docket(engine, memory)
    for plan in memory.plans:
        _recall_plan(engine, plan, now)
    for claim in _claims(engine, memory.binding):
        engine.index.put(claim)
    for reservation in memory.reservations:
        _recall_reservation(engine, reservation)
    engine.journal.choices = {uid: Choice(**asdict(each)) for uid, each in memory.choices.items()}
    for entry in memory.journal:
        engine.journal.add(Entry(**asdict(entry))._replace(deed=Deed(entry.deed)))
    engine.index.mix.restore(_counted(memory.mix), _counted(memory.mix_since))
    for name in engine.queues.by_name:
        engine.usage.restore(name, Record(memory.usage.get(name, {}), now))
    engine.usage.count(now)
    engine.outbox.clear()


def _recall_waiters(engine: Engine, memory: Memory) -> None:
    for uid, saved in memory.waiters.items():
        if pending := engine.roster.pending.get(uid):
            rows = engine.index.directory.offer(saved.avoided).rows
            pending.ours, pending.parked = saved.ours, saved.parked
            pending.avoided = revised(b"", add=rows, remove=rows[:0])
            engine.recount(uid)
            engine.adopt_gang_of(pending.pod)
            if saved.parked or uid in memory.cases:
                engine.enlist(pending)


def _recall_docket(engine: Engine, memory: Memory) -> None:
    docket, claims = engine.docket, engine.index.claims
    docket.throttled_until = memory.throttled_until
    for key, saved in memory.cases.items():
        docket.cases[key] = Case(
            note=saved.note, paused_until=saved.paused_until, strikes=saved.strikes
        )
        if saved.backed_off_until:
            obstacle = Obstacle(Refusal.BACKED_OFF, saved.backed_off_for)
            engine.backlog.backoffs[key] = Backoff(saved.backed_off_until, 1, obstacle)
    for name in GUARDS:
        getattr(docket.guards, name).update(memory.guards.get(name, {}))
    for claim in [claims[uid] for uid in memory.doomed if uid in claims]:
        docket.guards.doomed[claim.pod.uid] = claim.pod
        engine.index.put(replace(claim, leaving=True))


def _claims(engine: Engine, holds: Sequence[SavedHold]) -> list[Claim]:
    index, pending = engine.index, engine.roster.pending
    return [
        replace(
            index.new_hold(pending[each.pod].pod, each.node, State[each.state.upper()]),
            cards=tuple(each.cards),
            recorded_gpus=mask_of(each.gpus),
        )
        for each in holds
        if each.pod in pending and (each.node in index.nodes or each.node == NOWHERE)
    ]


def _recall_plan(engine: Engine, saved: SavedPlan, now: float) -> None:
    claims, victims = _claims(engine, saved.holds), engine.index.claims.keys() & saved.victims
    known = saved.key in engine.roster.gangs or saved.key in engine.roster.pending
    if not (claims and known and len(claims) == len(saved.holds)):
        return
    for claim in claims:
        engine.index.put(claim if victims else replace(claim, state=State.PLANNED))
    pods = [each.pod for each in claims]
    plan = engine.start_plan(saved.key, min(pod.rank for pod in pods), pods, now)
    plan.arrived = dict.fromkeys(plan.members.intersection(saved.arrived), now)
    if victims:
        engine.plans.await_victims(plan, victims)


def _recall_reservation(engine: Engine, saved: SavedReservation) -> None:
    if all(each.state == State.COLLECTING.name.lower() for each in saved.holds):
        if claims := _claims(engine, saved.holds):
            pods = [each.pod for each in claims]
            ghosts = [replace(each, pod=ghost_of(each.pod)) for each in claims]
            terms = (
                pods,
                bid_of(engine.fairness, pods, claims[0].node),
                set[str](),
                frozenset[str](),
            )
            engine.reservations.add(
                saved.key, Collection(ghosts, math.inf, *terms, saved.expected_at)
            )
    elif pod := engine.roster.pods.get(saved.key):
        hold = saved.holds[0]
        ghost = Claim(ghost_of(pod), hold.node, State.STANDBY, cards=tuple(hold.cards))
        engine.reservations.add(saved.key, Reservation([ghost], math.inf))


def _counted(saved: Sequence[SavedAppetite]) -> Counter[Appetite]:
    counts = Counter[Appetite]()
    for each in saved:
        counts[_appetite(each)] += each.pods
    return counts


def _appetite(saved: SavedAppetite) -> Appetite:
    shares = saved.millionths or saved.mebibytes
    share = Share(saved.millionths, saved.mebibytes, saved.cards) if shares else None
    return Appetite(saved.cpu, saved.memory, max(saved.cards, 1), share, tuple(saved.models))


def _recall_signals(engine: Engine, memory: Memory) -> None:
    telemetry, directory, now = engine.telemetry, engine.index.directory, memory.taken_at
    telemetry.residents.settle(now - engine.config.settle_seconds)
    for name, saved in memory.metrics.items():
        trouble = (Cause(saved.cause), saved.trouble) if saved.cause else None
        telemetry.put_poll(name, Poll(saved.nodes, saved.values, saved.ages, trouble), now)
    for key in memory.violations.keys() & telemetry.monitors.keys():
        parts = memory.violations[key].items()
        telemetry.restore(
            key, {part: [directory.offer(n).rows for n in rules] for part, rules in parts}, now
        )
    if lending := engine.lending:
        for name, column in lending.results().items():
            for node, row in zip(
                memory.lending, directory.rows_of(memory.lending).tolist(), strict=True
            ):
                if row >= 0 and name in memory.lending[node]:
                    column.values[row] = memory.lending[node][name]
        lending.stand_still()
