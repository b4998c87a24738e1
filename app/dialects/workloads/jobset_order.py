"""The order in which a JobSet's controller creates its replicated jobs.

A job that waits for another to be Ready runs beside it, so both are of one *phase*, which is one
gang. A job that waits for another to be Complete begins a new phase, and has no room held for it.
"""

from collections.abc import Collection
from typing import NamedTuple

from app.dialects.decoding.values import entries, text
from app.dialects.workloads.catalog import Workload
from app.dialects.workloads.membership import GangError

FIRST_PHASE = "first stage"
_MAX_ORDERED_JOBS = 1024


class Turn(NamedTuple):
    """When a replicated job's pods are created."""

    phase: str
    step: int
    """0 at the start of its phase, and otherwise more than that of any job that it waits for."""


def turns_of(jobset: Workload, members: Collection[str]) -> dict[str, Turn]:
    """Return the turn of each of the replicated jobs that are in the JobSet's gang."""
    specs = entries(jobset.body, "spec.replicatedJobs")
    in_order = text(jobset.body, "spec.startupPolicy.startupPolicyOrder") == "InOrder"
    if len(specs) > _MAX_ORDERED_JOBS and (in_order or any(entries(s, "dependsOn") for s in specs)):
        raise GangError(f"{jobset} orders {len(specs)} jobs; the limit is {_MAX_ORDERED_JOBS}")
    if in_order:
        return {name: Turn(FIRST_PHASE, step) for step, name in enumerate(members)}
    turns: dict[str, Turn] = {}
    ended: dict[str, frozenset[str]] = {}
    for spec in specs:
        name = text(spec, "name")
        awaited = {text(each, "name"): text(each, "status") for each in entries(spec, "dependsOn")}
        complete = frozenset(other for other, status in awaited.items() if status != "Ready")
        ended[name] = complete.union(*(ended.get(other, ()) for other in awaited))
        if name not in members:
            continue
        beside = [turns[each] for each in awaited if each in turns and ended[each] == ended[name]]
        if not beside:
            turns[name] = Turn(f"stage {name}" if awaited else FIRST_PHASE, 0)
            continue
        phase, joined = min(each.phase for each in beside), {each.phase for each in beside}
        if len(joined) > 1:
            turns |= {k: Turn(phase, v.step) for k, v in turns.items() if v.phase in joined}
        turns[name] = Turn(phase, 1 + max(each.step for each in beside))
    return turns
