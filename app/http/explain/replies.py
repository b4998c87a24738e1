"""The part of a reply that `/explain` and `/dry-run` share: a `Diagnosis` as JSON.

The classes' names and fields are public, in the OpenAPI schema. A docstring on one would be too.
"""

import logging
import math
from collections.abc import Iterable, Sequence
from enum import StrEnum

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from app.dialects.decoding.times import timestamp
from app.dialects.queues import resource_name
from app.forks import CutShortError, run_on_copy
from app.runtime.runtime import Runtime
from extender.diagnosis.messages.start_times import basis_words, start_words
from extender.diagnosis.queue_position import QueuePosition, WaitingUnit
from extender.diagnosis.result import Actor, Change, Diagnosis, SchedulingStatus
from extender.model.gpu_links import indices_of
from extender.model.pod import Pod
from extender.model.resources import GPU
from extender.model.start_estimate import StartEstimate
from extender.replay.estimates import BRIEF, QUICK
from extender.scheduler import Decision, Eviction

log = logging.getLogger(__name__)

_MAX_WAITING = 2000
"""With more pods than this, an estimate takes seconds, so a question has only the kept ones."""


# `SchedulingStatus`, under the name that it has in the OpenAPI schema.
class Stand(StrEnum):
    WAITING = SchedulingStatus.WAITING.value
    STARTING = SchedulingStatus.STARTING.value
    PLACED = SchedulingStatus.PLACED.value
    FINISHED = SchedulingStatus.FINISHED.value
    EVICTED = SchedulingStatus.EVICTED.value


class Reply(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


class WaiterReply(Reply):
    name: str = Field(description="Of the gang, or of the pod.")
    pod: str = Field(description="The pod to ask /explain about.")
    gang: bool
    pods: int = Field(description="Those that wait.")
    size: int = Field(description="How many its gang needs. Some may run, or not exist yet.")
    gpus: float
    queue: str | None
    priority: int
    since: str | None


class LineReply(Reply):
    queue: str | None
    position: int = Field(description="From 1. One that is ahead and does not fit blocks nobody.")
    length: int
    ahead: list[WaiterReply] = Field(description="The first five.")
    queues_ahead: list[str] = Field(description="The queues that have their turn first.")


class StartReply(Reply):
    text: str
    earliest: str | None
    likely: str | None = Field(description="null if Berth cannot tell.")
    latest: str | None = Field(description="null if it has no end that Berth can tell.")
    basis: list[str] = Field(description="What the estimate rests on.")


class StageReply(Reply):
    reason: str
    message: str
    lost: int
    left: int


class ChangeReply(Reply):
    action: str
    text: str
    targets: list[str]
    value: str | None
    by: Actor = Field(description="Who can make it.")


class RemedyReply(Reply):
    text: str
    checked: bool = Field(description="The planner has placed the job as if it had been done.")
    changes: list[ChangeReply]


class SpotReply(Reply):
    pod: str
    node: str
    gpus: list[int]


class VictimReply(Reply):
    pod: str
    node: str
    reason: str
    message: str


class DecisionReply(VictimReply):
    at: str
    deed: str = Field(description="bound, evicted, would evict, would bind or would delay.")


class AnswerReply(Reply):
    subject: str = Field(description="The pod, gang or workload that the answer is about.")
    state: Stand
    cause: str | None = Field(description="For one that waits. Most are reasons as in /metrics.")
    answer: str
    line: LineReply | None
    start: StartReply | None = Field(None, description="For a job that waits its turn.")
    funnel: list[StageReply] = Field(description="The nodes that each rule takes away, in turn.")
    remedies: list[RemedyReply] = Field(
        description="Each would start it. Those that its owner can follow alone are first."
    )
    where: list[SpotReply] = Field(description="Where its pods are, or would go.")
    victims: list[VictimReply] = Field(description="Who would have to be evicted for it.")
    notes: list[str]


def answer_reply(
    runtime: Runtime, subject: str, found: Diagnosis, position: QueuePosition | None
) -> AnswerReply:
    notes = list(found.notes)
    if behind := runtime.backend.not_ready_reason():
        notes.append(f"Berth's view may be out of date: {behind}")
    return AnswerReply(
        subject=subject,
        state=Stand(found.status),
        cause=found.cause_label or None,
        answer=found.sentence,
        line=_line_reply(position) if position else None,
        funnel=[
            StageReply(reason=why.label, message=why.text, lost=lost, left=left)
            for why, lost, left in found.funnel
        ],
        remedies=[
            RemedyReply(
                text=each.text, checked=each.checked, changes=list(map(_change_reply, each.changes))
            )
            for each in found.suggestions
        ],
        where=[
            SpotReply(pod=pod.key, node=node, gpus=list(indices_of(gpus)))
            for pod, node, gpus in found.placements
        ],
        victims=list(map(_victim_reply, found.victims)),
        notes=notes,
    )


def start_replies(
    runtime: Runtime, pods: Sequence[Pod], new_pods: Sequence[Pod] = (), effort: int = QUICK
) -> dict[str, StartReply]:
    """Return by UID when these pods will start. Call this in a question, as it forks."""
    scheduler, now = runtime.scheduler, runtime.now()
    times, cause = scheduler.start_times, f"over {_MAX_WAITING:,} pods wait"
    estimates = times.kept(pods, now)
    try:
        if new_pods or len(scheduler.pods.pending) <= _MAX_WAITING:
            estimates = times.of_pods(pods, now, run_on_copy, new_pods, effort)
    except CutShortError as error:
        cause = str(error)
    except Exception:
        log.exception("cannot estimate starts")
        cause = "the estimate failed; its log has the cause"
    words = f"Berth cannot tell when it will start, as {cause}"
    unknown = StartReply(text=words, earliest=None, likely=None, latest=None, basis=[])
    known = {uid: _start_reply(each, scheduler.unix_time(now)) for uid, each in estimates.items()}
    return {pod.uid: known.get(pod.uid, unknown) for pod in pods}


def listed_starts(
    runtime: Runtime, diagnoses: Iterable[tuple[Pod, Diagnosis]]
) -> dict[str, StartReply]:
    """As `start_replies`, for those pods of a list that wait their turn."""
    explainer = runtime.scheduler.explainer
    in_turn = [pod for pod, found in diagnoses if explainer.waits_its_turn(pod, found)]
    return start_replies(runtime, in_turn, effort=BRIEF if runtime.backend.live else QUICK)


def view_time_of(runtime: Runtime) -> str | None:
    unix_time = runtime.backend.view_time()
    return None if unix_time is None else timestamp(unix_time)


def waiter_reply(unit: WaitingUnit) -> WaiterReply:
    return WaiterReply(
        name=unit.name,
        pod=unit.first.key,
        gang=unit.gang is not None,
        pods=len(unit.pods),
        size=max(unit.gang.min_available.pods if unit.gang else 0, len(unit.pods)),
        gpus=round(sum(pod.shape.exact_gpus() for pod in unit.pods), 3),
        queue=unit.queue or None,
        priority=unit.first.stated_priority,
        since=timestamp(unit.first.since) if unit.first.since else None,
    )


def decision_reply(decision: Decision) -> DecisionReply:
    return DecisionReply(
        at=timestamp(decision.at),
        deed=decision.deed,
        pod=decision.pod,
        node=decision.node,
        reason=decision.reason,
        message=decision.message,
    )


def _line_reply(position: QueuePosition) -> LineReply:
    return LineReply(
        queue=position.queue or None,
        position=position.position,
        length=position.length,
        ahead=list(map(waiter_reply, position.ahead)),
        queues_ahead=position.queues_ahead,
    )


def _start_reply(estimate: StartEstimate, unix_time: float) -> StartReply:
    def written(moment: float) -> str | None:
        return timestamp(max(moment, unix_time)) if moment < math.inf else None

    return StartReply(
        text=start_words(estimate, unix_time),
        earliest=written(estimate.earliest),
        likely=written(estimate.middle),
        latest=written(estimate.latest),
        basis=basis_words(estimate),
    )


def _change_reply(change: Change) -> ChangeReply:
    targets = list(change.targets)
    if (
        change.action in ("request_less", "raise_limit", "raise_quota")
        and targets[-1].partition("/")[0] == GPU
    ):
        targets[-1] = resource_name(targets[-1])
    return ChangeReply(
        action=change.action,
        text=change.text,
        targets=targets,
        value=change.value or None,
        by=change.by,
    )


def _victim_reply(eviction: Eviction) -> VictimReply:
    pod, reason, message = eviction
    return VictimReply(pod=pod.key, node=pod.node, reason=reason, message=message)
