"""`/status`: GPUs, the queue tree, Reservations, who waits and why, and the latest decisions."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from typing import Annotated

from fastapi import FastAPI, Query, Response
from pydantic import Field

from app.dialects.decoding.times import timestamp
from app.dialects.queue_status import quantities
from app.http.explain.replies import (
    DecisionReply,
    Reply,
    StartReply,
    WaiterReply,
    decision_reply,
    listed_starts,
    view_time_of,
    waiter_reply,
)
from app.http.questions import ask
from app.http.status.jobs import JobQuery, JobRow, list_jobs
from app.runtime.runtime import Runtime
from extender.diagnosis.queue_position import WaitingUnit
from extender.diagnosis.result import CAUSE_ONLY
from extender.model.advance_reservation import ReservationPhase
from extender.model.queue import UNLIMITED
from extender.model.resources import GPU, MILLI
from extender.queues.budgets import BudgetUse
from extender.scheduler import DecisionKind, Scheduler
from extender.views.gpus import GpuTotals
from extender.views.queues import QueuesView

_DECISIONS, _IDLE_JOBS = 30, 10


class GpusReply(Reply):
    """The last five add up to the total."""

    nodes: int = Field(description="Those that have GPUs.")
    total: float
    allocated: float
    held: float = Field(description="Promised to pods that are not bound yet.")
    free: float
    stranded: float = Field(description="Idle, and of no use to any GPU pod that is usual here.")
    unavailable: float = Field(
        description="Idle on a node that is cordoned or not ready, or refused for a GPU's health."
    )


class UnhealthyGpuReply(Reply):
    node: str
    index: int | None = Field(description="null if it is not known which GPU it is.")
    uuid: str | None
    cause: str


class BudgetReply(Reply):
    gpu_hours: float
    period: str
    used_gpu_hours: float
    spent: bool = Field(description="If so, new jobs wait.")
    renews_at: str
    runs_out_at: str | None = Field(description="If its present GPUs would spend it before then.")


class ReservationRow(Reply):
    name: str
    phase: str
    queue: str | None = Field(description="null for maintenance.")
    start: str | None
    end: str | None
    gpus: int
    nodes: list[str]
    trouble: str | None


class QueueRow(Reply):
    name: str
    parent: str | None
    depth: int
    allocated: dict[str, str]
    requested: dict[str, str]
    quota: dict[str, str] = Field(description="A value may be `unlimited`.")
    fair_share: dict[str, str]
    limit: dict[str, str]
    limit_per_user: dict[str, str]
    budget: BudgetReply | None
    waiting: int = Field(description="Gangs and lone pods, with those of the queues below.")
    trouble: str | None


class WaitingRow(WaiterReply):
    cause: str | None
    answer: str
    start: StartReply | None = Field(None, description="For a job that waits its turn.")


class StatusReply(Reply):
    at: str | None = Field(description="For a file from kubectl: the last time in it, if any.")
    live: bool = Field(description="False for a snapshot.")
    trouble: str | None = Field(description="Why Berth's view may be out of date.")
    nodes: int
    gpus: GpusReply
    models: dict[str, GpusReply]
    unhealthy_gpus: list[UnhealthyGpuReply] = Field(description="Faulty, withdrawn or sick.")
    nodes_without_reading: list[str] = Field(description="GPU nodes that GPU health cannot judge.")
    idle_gpus: float = Field(description="The allocated ones that do no work.")
    idle_jobs: int
    idle: list[JobRow] = Field(description="The first ten of the jobs that have those.")
    reservations: list[ReservationRow] = Field(description="By their start, and ended ones last.")
    queues: list[QueueRow] = Field(description="Each is followed by those below it.")
    waiting_jobs: int
    waiting_pods: int
    waiting: list[WaitingRow] = Field(description="Gangs first, and then by priority and age.")
    decisions: list[DecisionReply] = Field(description="The latest is first.")


def add_status(api: FastAPI, runtime: Runtime) -> None:
    @api.get("/status", tags=["debugging"], response_model=StatusReply)
    async def status(
        limit: Annotated[int, Query(ge=0, le=1000, description="Of the waiting jobs.")] = 50,
    ) -> Response:
        """The cluster at a glance."""
        return await ask(runtime, lambda: _status(runtime, limit))


def _status(runtime: Runtime, limit: int) -> StatusReply:
    scheduler, now = runtime.scheduler, runtime.now()
    units, gpus = scheduler.explainer.waiting_units(), scheduler.nodes.gpu_report(now)
    shown = heapq.nsmallest(limit, units, key=lambda each: (each.gang is None, each.first.rank))
    idle_gpus = sum(each.gpus for each in scheduler.jobs.idle_pods(now).values())
    idle = list_jobs(runtime, JobQuery(idle=True, limit=_IDLE_JOBS)) if idle_gpus else None
    return StatusReply(
        at=view_time_of(runtime),
        live=runtime.backend.live,
        trouble=runtime.backend.not_ready_reason() or None,
        nodes=len(scheduler.nodes.by_name),
        gpus=_gpus(gpus.totals()),
        models={model: _gpus(each) for model, each in gpus.totals_by_model().items()},
        unhealthy_gpus=[
            UnhealthyGpuReply(node=node, index=gpu.number, uuid=gpu.uuid or None, cause=why)
            for node, gpu, why in gpus.unhealthy
        ],
        nodes_without_reading=list(gpus.without_reading),
        idle_gpus=round(idle_gpus, 3),
        idle_jobs=idle.matching if idle else 0,
        idle=idle.jobs if idle else [],
        reservations=list(_reservation_rows(scheduler)),
        queues=list(_queue_rows(scheduler.queues, units, scheduler.unix_time(now))),
        waiting_jobs=len(units),
        waiting_pods=sum(len(each.pods) for each in units),
        waiting=list(_waiting_rows(runtime, shown, now)),
        decisions=list(_decisions(scheduler)),
    )


def _waiting_rows(runtime: Runtime, units: list[WaitingUnit], now: float) -> Iterator[WaitingRow]:
    explainer = runtime.scheduler.explainer
    diagnoses = [(unit, explainer.diagnose(unit.first, now, CAUSE_ONLY)) for unit in units]
    starts = listed_starts(runtime, ((unit.first, found) for unit, found in diagnoses))
    for unit, found in diagnoses:
        why = {"cause": found.cause_label or None, "answer": found.sentence}
        yield WaitingRow(**dict(waiter_reply(unit)) | why, start=starts.get(unit.first.uid))


def _gpus(totals: GpuTotals) -> GpusReply:
    figures = {state: milli / MILLI for state, milli in totals.milli.items()}
    return GpusReply(
        nodes=totals.nodes, total=round(sum(totals.milli.values()) / MILLI, 2), **figures
    )


def _queue_rows(
    queues: QueuesView, units: list[WaitingUnit], unix_time: float
) -> Iterator[QueueRow]:
    status_by_name, waiting = queues.statuses(), Counter[str]()
    for name, number in Counter(unit.queue for unit in units if unit.queue).items():
        waiting.update(dict.fromkeys(queues.with_ancestors(name), number))
    for name, depth in queues.walk():
        found = status_by_name(name)
        problem, queue = found.not_ready or found.overcommitted, found.queue
        yield QueueRow(
            name=name,
            parent=queue.parent or None,
            depth=depth,
            allocated=quantities(found.allocated),
            requested=quantities(found.requested),
            quota=_quantities_or_unlimited(queue.quota),
            fair_share=quantities(found.fair_share),
            limit=_quantities_or_unlimited(queue.limit),
            limit_per_user=quantities(queue.limit_per_user),
            budget=found.budget and _budget(found.budget, found.allocated[GPU], unix_time),
            waiting=waiting[name],
            trouble=problem.message if problem else None,
        )


def _budget(use: BudgetUse, milli: int, unix_time: float) -> BudgetReply:
    left = use.budget.gpu_hours - use.gpu_hours
    runs_out_at = unix_time + 3600 * left * MILLI / milli if milli and left > 0 else math.inf
    return BudgetReply(
        gpu_hours=use.budget.gpu_hours,
        period=use.budget.period,
        used_gpu_hours=round(use.gpu_hours, 6),
        spent=use.is_spent,
        renews_at=timestamp(use.renews_at),
        runs_out_at=timestamp(runs_out_at) if runs_out_at < use.renews_at else None,
    )


def _reservation_rows(scheduler: Scheduler) -> Iterator[ReservationRow]:
    found = scheduler.reservation_statuses()
    found.sort(key=lambda each: (each[1].phase is ReservationPhase.ENDED, each[0].start))
    for spec, status in found:
        yield ReservationRow(
            name=spec.name,
            phase=status.phase,
            queue=spec.queue or None,
            start=timestamp(spec.start) if spec.start else None,
            end=timestamp(spec.end) if spec.end else None,
            gpus=status.gpus,
            nodes=list(status.nodes),
            trouble=status.message or None,
        )


def _quantities_or_unlimited(amounts: dict[str, int]) -> dict[str, str]:
    pairs = zip(quantities(amounts).items(), amounts.values(), strict=True)
    return {name: "unlimited" if amount >= UNLIMITED else words for (name, words), amount in pairs}


def _decisions(scheduler: Scheduler) -> Iterator[DecisionReply]:
    pods = scheduler.pods
    for decision in pods.latest_decisions(_DECISIONS):
        if decision.deed is DecisionKind.BOUND and (pod := pods.by_uid.get(decision.uid)):
            reason = scheduler.explainer.placement_reason(pod, decision.node)
            decision = decision._replace(message=reason)
        yield decision_reply(decision)
