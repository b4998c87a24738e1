"""`/status`: the GPUs, the queue tree, who waits and why, and the latest decisions."""

import heapq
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
    start_replies,
    waiter_reply,
)
from app.http.questions import ask
from app.runtime.runtime import Runtime
from extender.diagnosis.queue_position import WaitingUnit
from extender.diagnosis.result import CAUSE_ONLY
from extender.model.queue import UNLIMITED
from extender.model.resources import MILLI
from extender.replay.estimates import BRIEF, QUICK
from extender.scheduler import DecisionKind, Scheduler
from extender.views.gpus import GpuTotals
from extender.views.queues import QueuesView

_DECISIONS = 30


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


class QueueRow(Reply):
    name: str
    parent: str | None
    depth: int
    allocated: dict[str, str]
    requested: dict[str, str]
    quota: dict[str, str] = Field(description="A value may be `unlimited`.")
    fair_share: dict[str, str]
    limit: dict[str, str]
    waiting: int = Field(description="Gangs and lone pods, with those of the queues below.")
    trouble: str | None


class WaitingRow(WaiterReply):
    cause: str | None
    answer: str
    start: StartReply | None = Field(None, description="For a job that waits its turn.")


class StatusReply(Reply):
    at: str
    live: bool = Field(description="False for a snapshot.")
    trouble: str | None = Field(description="Why Berth's view may be out of date.")
    nodes: int
    gpus: GpusReply
    models: dict[str, GpusReply]
    unhealthy_gpus: list[UnhealthyGpuReply] = Field(description="Faulty, withdrawn or sick.")
    nodes_without_reading: list[str] = Field(description="GPU nodes that GPU health cannot judge.")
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
    return StatusReply(
        at=timestamp(scheduler.unix_time(now)),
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
        queues=list(_queue_rows(scheduler.queues, units)),
        waiting_jobs=len(units),
        waiting_pods=sum(len(each.pods) for each in units),
        waiting=list(_waiting_rows(runtime, shown, now)),
        decisions=list(_decisions(scheduler)),
    )


def _waiting_rows(runtime: Runtime, units: list[WaitingUnit], now: float) -> Iterator[WaitingRow]:
    explainer = runtime.scheduler.explainer
    diagnoses = [(unit, explainer.diagnose(unit.first, now, CAUSE_ONLY)) for unit in units]
    in_turn = [
        unit.first for unit, found in diagnoses if explainer.waits_its_turn(unit.first, found)
    ]
    starts = start_replies(runtime, in_turn, effort=BRIEF if runtime.backend.live else QUICK)
    for unit, found in diagnoses:
        why = {"cause": found.cause_label or None, "answer": found.sentence}
        yield WaitingRow(**dict(waiter_reply(unit)) | why, start=starts.get(unit.first.uid))


def _gpus(totals: GpuTotals) -> GpusReply:
    figures = {state: milli / MILLI for state, milli in totals.milli.items()}
    return GpusReply(nodes=totals.nodes, total=sum(totals.milli.values()) / MILLI, **figures)


def _queue_rows(queues: QueuesView, units: list[WaitingUnit]) -> Iterator[QueueRow]:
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
            waiting=waiting[name],
            trouble=problem.message if problem else None,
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
