"""`/status`: the GPUs, the queue tree, who waits and why, and the latest decisions."""

import heapq
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Annotated

import numpy as np
from fastapi import FastAPI, Query
from pydantic import Field

from app.dialects.decoding.times import timestamp
from app.dialects.queue_status import quantities
from app.http.explain.replies import (
    DecisionReply,
    Reply,
    WaiterReply,
    decision_reply,
    require_sync,
    waiter_reply,
)
from app.runtime.runtime import Runtime
from extender.diagnosis.diagnose import diagnose
from extender.diagnosis.gpu_summary import GpuSummary, summarize_gpus
from extender.diagnosis.messages.placed import placement_reason
from extender.diagnosis.queue_position import WaitingUnit, waiting_units
from extender.diagnosis.result import CAUSE_ONLY
from extender.model.queue import UNLIMITED
from extender.model.resources import MILLI
from extender.queues.status import QueueStatuses
from extender.state.journal import DecisionKind
from extender.state.state import SchedulerState

_DECISIONS = 30


class GpusReply(Reply):
    """The last five add up to the total."""

    nodes: int = Field(description="Those that have GPUs.")
    total: float
    allocated: float
    held: float = Field(description="Promised to pods that are not bound yet.")
    free: float
    stranded: float = Field(description="Idle, and of no use to any GPU pod that is usual here.")
    unavailable: float = Field(description="Idle on a node that is cordoned or not ready.")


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


class StatusReply(Reply):
    at: str
    live: bool = Field(description="False for a snapshot.")
    trouble: str | None = Field(description="Why Berth's view may be out of date.")
    nodes: int
    gpus: GpusReply
    models: dict[str, GpusReply]
    queues: list[QueueRow] = Field(description="Each is followed by those below it.")
    waiting_jobs: int
    waiting_pods: int
    waiting: list[WaitingRow] = Field(description="Gangs first, and then by priority and age.")
    decisions: list[DecisionReply] = Field(description="The latest is first.")


def add_status(api: FastAPI, runtime: Runtime) -> None:
    state = runtime.engine

    @api.get("/status", tags=["debugging"])
    async def status(
        limit: Annotated[int, Query(ge=0, le=1000, description="Of the waiting jobs.")] = 50,
    ) -> StatusReply:
        """The cluster at a glance."""
        require_sync(runtime)
        async with runtime.pacer.turn():
            every, counts = waiting_units(state), summarize_gpus(state.index)
            reply = StatusReply(
                at=timestamp(state.unix_time(runtime.now())),
                live=runtime.backend.live,
                trouble=runtime.backend.not_ready_reason() or None,
                nodes=len(state.index.nodes),
                gpus=_gpus(counts, np.ones(len(counts.free), np.bool_)),
                models=dict(_models(state, counts)),
                queues=list(_queue_rows(state, every)),
                waiting_jobs=len(every),
                waiting_pods=sum(len(each.pods) for each in every),
                waiting=[],
                decisions=list(_decisions(state)),
            )
        for waiter in sorted(every, key=lambda each: (each.gang is None, each.first.rank))[:limit]:
            async with runtime.pacer.turn():
                if pod := state.store.pods.get(waiter.first.uid):
                    found = diagnose(state, pod, runtime.now(), CAUSE_ONLY)
                    why = {"cause": found.cause_label or None, "answer": found.sentence}
                    reply.waiting.append(WaitingRow(**dict(waiter_reply(waiter)) | why))
        return reply


def _gpus(counts: GpuSummary, chosen: np.typing.NDArray[np.bool_]) -> GpusReply:
    parts = {name: int(each[chosen].sum()) for name, each in counts._asdict().items()}
    nodes = np.count_nonzero(np.sum(counts, axis=0)[chosen])
    figures = {name: milli / MILLI for name, milli in parts.items()}
    return GpusReply(nodes=int(nodes), total=sum(parts.values()) / MILLI, **figures)


def _models(state: SchedulerState, counts: GpuSummary) -> Iterator[tuple[str, GpusReply]]:
    table, numbers = state.index.table, dict[str, list[int]]()
    for kind, number in table.kind_numbers.items():
        numbers.setdefault(kind.model or "unknown", []).append(number)
    for model in sorted(numbers):
        if (figures := _gpus(counts, np.isin(table.kind, numbers[model]))).nodes:
            yield model, figures


def _queue_rows(state: SchedulerState, every: list[WaitingUnit]) -> Iterator[QueueRow]:
    tree, statuses = state.queues.tree, QueueStatuses(state.fair_share)
    waiting = Counter[str]()
    for name, number in Counter(each.queue for each in every if each.queue).items():
        waiting.update({each.queue.name: number for each in tree.by_name[name].path()})
    tops = [each.queue.name for each in tree.top.members]
    stack = [(n, 0) for n in (*sorted(tops), *sorted(state.queues.by_name - tree.by_name.keys()))][
        ::-1
    ]
    while stack:
        name, depth = stack.pop()
        found, queue_node = statuses.of(name), tree.by_name.get(name)
        trouble, queue = found.not_ready or found.overcommitted, found.queue
        yield QueueRow(
            name=name,
            parent=queue.parent or None,
            depth=depth,
            allocated=quantities(found.allocated),
            requested=quantities(found.requested),
            quota=_terms(queue.quota),
            fair_share=quantities(found.fair_share),
            limit=_terms(queue.limit),
            waiting=waiting[name],
            trouble=trouble.message if trouble else None,
        )
        children = (each.queue.name for each in queue_node.children.members) if queue_node else ()
        stack += [(child, depth + 1) for child in sorted(children, reverse=True)]


def _terms(amounts: dict[str, int]) -> dict[str, str]:
    pairs = zip(quantities(amounts).items(), amounts.values(), strict=True)
    return {name: "unlimited" if amount >= UNLIMITED else words for (name, words), amount in pairs}


def _decisions(state: SchedulerState) -> Iterator[DecisionReply]:
    journal = state.journal
    lists = (reversed(journal.bindings), reversed(journal.evictions.values()))
    for entry in islice(heapq.merge(*lists, key=lambda each: -each.at), _DECISIONS):
        if entry.deed is DecisionKind.BOUND and (pod := state.store.pods.get(entry.uid)):
            entry = entry._replace(
                message=placement_reason(state, pod, entry.node, recorded_only=True)
            )
        yield decision_reply(entry)
