"""Evict batch pods from the nodes whose services want their capacity back."""

import math

import numpy as np

from extender.engine.actions import Report
from extender.engine.dismissals import REHEARSAL_SECONDS, Dismissals, staying_words
from extender.engine.docket import Strain
from extender.engine.state import Engine
from extender.index.claims import Claim, State
from extender.index.ledger import Ledger
from extender.index.load import footprint
from extender.model.colocation import Footing
from extender.model.pod import Pod
from extender.signals.lending import Lending
from extender.signals.readings import Floats

_NAMES = ("CPU", "memory")
_RETRY_SECONDS = 5
_NODES_PER_TURN = 32


def give_back(engine: Engine, now: float) -> None:
    """The nodes share one rate of evictions. Memory comes first, as its lack kills."""
    lending, index, strains = engine.lending, engine.index, engine.docket.strains
    if lending is None or now >= lending.due_at:
        return
    closed = (Footing.PRESSURE, Footing.UNMEASURED)
    for name in list(strains):
        if name not in index.nodes or lending.footing.values[index.ledgers[name].row] not in closed:
            del strains[name]
    pressed = lending.pressed.values
    rows = np.flatnonzero(pressed.any(axis=1) & index.table.load.borrowed.values.any(axis=1))
    due = []
    for row in rows.tolist():
        name = index.directory.names[row]
        strain = strains[name] = strains.get(name) or Strain(frozenset(index.ledgers[name].claims))
        if strain.paused_until <= now:
            due.append((not pressed[row, 1], strain.paused_until, name))
    for *_, name in sorted(due)[:_NODES_PER_TURN]:
        _relieve(engine, lending, index.ledgers[name], strains[name], now)


def _relieve(engine: Engine, lending: Lending, ledger: Ledger, strain: Strain, now: float) -> None:
    """Above the share for evicting, free what it takes to get back to that for lending."""
    row, node = ledger.row, ledger.node
    claims = [
        c for c in ledger.claims.values() if c.state is State.BOUND and c.pod.demand.qos.batch
    ]
    size, total = lending.gauges.size.values[row], lending.gauges.total.values[row]
    used = total - _freed(lending, ledger, strain, claims, now)
    short = lending.pressed.values[row] & (used > lending.evict.values[row] * size)
    strain.paused_until = now + min(_RETRY_SECONDS, lending.terms.average_seconds)
    if node is None or not short.any():
        return
    at, round_ = int(short[1]), Dismissals(engine, now, "GivenBack", batch_only=True)
    why = (
        f"node {node.name} needs back what it lent: its {_NAMES[at]} is at"
        f" {total[at] / size[at]:.0%}, above the {lending.evict.values[row, at]:.0%} allowed"
    )
    staying = [claim.pod for claim in claims if not claim.leaving]
    staying.sort(key=lambda p: (p.priority, p.tenure.seniority, -_use_of(lending, p)[at], -p.since))
    for pod in staying:
        if not (short & (used > lending.lend.values[row] * size)).any():
            break
        for each in round_.dismiss(pod, strain.found, why):
            if each.node == node.name:
                used -= _use_of(lending, each)
    _freed(lending, ledger, strain, [ledger.claims[pod.uid] for pod in staying], now)
    if round_.rehearsed:
        strain.paused_until = now + REHEARSAL_SECONDS
    still = (short & (used > lending.evict.values[row] * size)).any()
    note = staying_words(round_.reasons) if still else ""
    if note and note != strain.note:
        message = f"it is under pressure, but batch {note}"
        engine.outbox.append(Report(node, "PressureNotRelieved", message, series=node.name))
    strain.note = note


def _freed(
    lending: Lending, ledger: Ledger, strain: Strain, claims: list[Claim], now: float
) -> Floats:
    """Sum what the reading still shows of pods that are leaving or have left."""
    for claim in claims:
        if claim.leaving:
            strain.freed.setdefault(claim.pod.uid, _use_of(lending, claim.pod))
        else:
            strain.freed.pop(claim.pod.uid, None)
    freed, sampled_at = np.zeros(2), lending.gauges.at.values[ledger.row]
    for uid, use in list(strain.freed.items()):
        gone_at = math.inf if uid in ledger.claims else strain.gone_at.setdefault(uid, now)
        # CPU is an average, and memory is not.
        shows = sampled_at <= gone_at + np.array([lending.terms.average_seconds, 0])
        freed += use * shows
        if not shows.any():
            del strain.freed[uid], strain.gone_at[uid]
    return freed


def _use_of(lending: Lending, pod: Pod) -> Floats:
    """What was measured, or else what it asked for."""
    measured = lending.gauges.pods.get(pod.uid, np.nan)
    return np.where(np.isfinite(measured), measured, footprint(pod.demand))
