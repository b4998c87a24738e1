"""Apply changes to queues and budgets, and tell pods that their queue will not take them."""

from extender.engine.actions import Report
from extender.engine.admitting import gate_obstacle
from extender.engine.gangs import Pending
from extender.engine.state import Engine
from extender.model.queue import Queue
from extender.model.tenure import Budget


def put_queue(engine: Engine, name: str, queue: Queue | None) -> None:
    """None deletes it. What follows from a change is left to the pass, so a list costs one."""
    engine.queues.put(name, queue)


def put_budget(engine: Engine, budget: Budget, *, present: bool = True) -> None:
    guards = engine.docket.guards
    (guards.put_budget if present else guards.remove_budget)(budget)
    engine.stirred = True


def review_queues(engine: Engine, now: float) -> None:
    queues, doubtful = engine.queues, engine.doubtful
    if engine.queues_reviewed != queues.version:
        engine.queues_reviewed, engine.stirred = queues.version, True
        for uid, pending in engine.roster.pending.items():
            if pending.ours and (pending.barred or queues.bar(pending.pod)):
                doubtful.setdefault(uid, now + engine.config.grace_seconds)
        engine.backlog.room_appeared()
    # A pod and its queue are often created together, and seen in either order.
    for uid in [uid for uid, at in doubtful.items() if at <= now]:
        del doubtful[uid]
        if uid in engine.roster.pending:
            _tell(engine, engine.roster.pending[uid])


def _tell(engine: Engine, pending: Pending) -> None:
    pod, bar = pending.pod, engine.queues.bar(pending.pod)
    obstacle = bar or gate_obstacle(engine, pending)
    if obstacle and obstacle.text != pending.barred:
        reason = "QueueRefused" if bar else "QueueGated"
        engine.outbox.append(Report(pod, reason, obstacle.text, series=pod.uid))
    pending.barred = obstacle.text if obstacle else ""
