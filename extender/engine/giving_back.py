"""Evict batch pods from the nodes whose services want their capacity back."""

import math

import numpy as np

from extender.engine.actions import Report
from extender.engine.dismissals import REHEARSAL_SECONDS, Dismissals, staying_words
from extender.engine.state import Engine
from extender.engine.strains import Strain
from extender.index.claims import Claim, State
from extender.index.ledger import Ledger
from extender.model.colocation import Footing
from extender.model.node import Node
from extender.signals.gauges import Gauges
from extender.signals.lending import Lending
from extender.signals.readings import Floats

_NAMES = ("CPU", "memory")
_RETRY_SECONDS = 5
_HEAD_START_SECONDS = 60
"""Of a node that is short of memory, whose lack kills."""
_NODES_PER_TURN = 16


def give_back(engine: Engine, now: float) -> None:
    """The nodes share one rate of evictions, so they take turns."""
    lending, table, strains = engine.lending, engine.index.table, engine.strains
    if lending is None or now >= lending.due_at:
        return
    footing, pressed, due_at = lending.footing.values, lending.pressed.values, strains.due_at.values
    strains.by_row.values[(footing != Footing.PRESSURE) & (footing != Footing.UNMEASURED)] = None
    rows = np.flatnonzero(pressed.any(axis=1) & table.load.borrowed.values.any(axis=1))
    rows = rows[due_at[rows] <= now]
    turns = due_at[rows] - _HEAD_START_SECONDS * pressed[rows, 1]
    for row in rows[np.argsort(turns, kind="stable")][:_NODES_PER_TURN].tolist():
        ledger, round_ = table.ledgers[row], Dismissals(engine, now, "GivenBack", batch_only=True)
        strain = strains.by_row.values[row] or Strain(frozenset(ledger.claims))
        strains.by_row.values[row] = strain
        if ledger.node:
            relieved = _relieve(lending, ledger, ledger.node, strain, round_, now)
            _note(engine, ledger.node, strain, "" if relieved else staying_words(round_.reasons))
        retry_seconds = min(_RETRY_SECONDS, lending.terms.average_seconds)
        due_at[row] = now + (REHEARSAL_SECONDS if round_.rehearsed else retry_seconds)
        if round_.halted:
            break


def _relieve(
    lending: Lending, ledger: Ledger, node: Node, strain: Strain, round_: Dismissals, now: float
) -> bool:
    """Above the share for evicting, free what it takes to get back to that for lending.

    Say whether the node is then at least below the former.
    """
    row, gauges = ledger.row, lending.gauges
    size, total = gauges.size.values[row], gauges.total.values[row]
    lend, evict = lending.lend.values[row] * size, lending.evict.values[row] * size
    _follow_leavers(gauges, ledger, strain)
    used = total - _freed(lending, ledger, strain, now)
    short = lending.pressed.values[row] & (used > evict)
    at = int(short[1])
    why = (
        f"node {node.name} needs back what it lent: its {_NAMES[at]} is at"
        f" {total[at] / size[at]:.0%}, above the {evict[at] / size[at]:.0%} allowed"
    )
    staying = [each.pod for each in _batch_claims(ledger) if not each.leaving]
    staying.sort(key=lambda p: (p.priority, p.tenure.seniority, -gauges.use_of(p)[at], -p.since))
    for pod in staying:
        if not (short & (used > lend)).any():
            break
        going = round_.dismiss(pod, strain.found, why)
        used -= sum(gauges.use_of(each) for each in going if each.node == node.name)
    _follow_leavers(gauges, ledger, strain)
    return not (short & (used > evict)).any()


def _batch_claims(ledger: Ledger) -> list[Claim]:
    return [c for c in ledger.claims.values() if c.state is State.BOUND and c.pod.demand.qos.batch]


def _follow_leavers(gauges: Gauges, ledger: Ledger, strain: Strain) -> None:
    """A pod whose eviction was refused frees nothing after all."""
    for claim in _batch_claims(ledger):
        if claim.leaving:
            strain.freed.setdefault(claim.pod.uid, gauges.use_of(claim.pod))
        else:
            strain.freed.pop(claim.pod.uid, None)


def _freed(lending: Lending, ledger: Ledger, strain: Strain, now: float) -> Floats:
    """Sum what the reading still shows of pods that are leaving or have left."""
    freed, sampled_at = np.zeros(2), lending.gauges.at.values[ledger.row]
    # While the pressure is off nobody looks, and what has gone meanwhile may be long gone.
    lately, strain.looked_at = min(now, strain.looked_at + 2 * _RETRY_SECONDS), now
    for uid, use in list(strain.freed.items()):
        gone_at = math.inf if uid in ledger.claims else strain.gone_at.setdefault(uid, lately)
        # CPU is an average, and memory is not.
        shows = sampled_at <= gone_at + np.array([lending.terms.average_seconds, 0])
        freed += use * shows
        if not shows.any():
            del strain.freed[uid], strain.gone_at[uid]
    return freed


def _note(engine: Engine, node: Node, strain: Strain, note: str) -> None:
    if note and note != strain.note:
        message = f"it is under pressure, but {note}"
        engine.outbox.append(Report(node, "PressureNotRelieved", message, series=node.name))
    strain.note = note
