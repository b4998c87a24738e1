"""Drop the table entries that were made for pods, nodes and queues that have gone."""

import numpy as np

from extender.engine.state import Engine
from extender.eviction.tenants import PRESENT, QUEUE

_EVERY_SECONDS = 30


def prune(engine: Engine, now: float) -> None:
    """It decides nothing, so a replica on standby does it too. Never call it within a trial."""
    if not engine.listed or now < engine.prune_at:
        return
    engine.prune_at = now + _EVERY_SECONDS
    engine.index.prune()
    _prune_books(engine)
    pending = engine.roster.pending
    engine.passers = {kind: uid for kind, uid in engine.passers.items() if uid in pending}


def _prune_books(engine: Engine) -> None:
    queues, tenants = engine.queues, engine.tenants
    running = tenants.facts[tenants.having(PRESENT), QUEUE]
    in_use = np.concatenate([queues.tree.rows, running, engine.backlog.queue_rows()])
    rows, resources = queues.books.prune_rows(queues.by_name, in_use), queues.books.prune_models()
    if rows or resources:
        engine.usage.forget(rows, resources)
        engine.fairness.forget_shares()
