"""`/dry-run`: what would happen if these manifests were applied now.

The manifests are expanded into pods, which `Scheduler.explainer` tries on a copy of the state.
"""

from collections.abc import Iterator
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, Query, Request, Response
from pydantic import Field

from app.dialects.decoding.values import Json
from app.dialects.manifest_files import items_in
from app.errors import UserError
from app.http import wire
from app.http.dry_run.manifests import MAX_NOTED, Submission
from app.http.dry_run.reader import DryRunReader
from app.http.explain.replies import AnswerReply, answer_reply, start_replies
from app.http.questions import ask
from app.runtime.runtime import Runtime
from extender.diagnosis.dry_run import DryRunResult
from extender.model.text import listed
from extender.scheduler import PendingPod

MAX_BYTES = 4 << 20


class Verdict(StrEnum):
    NOW = "now"
    AFTER_EVICTIONS = "after_evictions"
    IN_PART = "in_part"
    NO = "no"
    UNKNOWN = "unknown"


class DryRunReply(AnswerReply):
    starts: Verdict
    pods: int
    waiting: list[str] = Field(description="The pods that would not start.")
    untried: list[str] = Field(description="Those that there was no time to try.")
    unchecked: list[str] = Field(description="Rules of kube-scheduler's that may yet refuse them.")


def add_dry_run(api: FastAPI, runtime: Runtime) -> None:
    limit_bytes = min(runtime.settings.max_body_bytes, MAX_BYTES)
    setting = "maxBodyBytes" if limit_bytes < MAX_BYTES else "that of a dry run"

    @api.post("/dry-run", tags=["debugging"], response_model=DryRunReply)
    async def try_manifests(
        request: Request,
        namespace: Annotated[str, Query(description="For objects that name none.")] = "default",
    ) -> Response:
        """Takes a Pod, a workload, or a List of those and what they refer to. Changes nothing."""
        fields = await wire.read_fields(request, limit_bytes, setting)
        return await ask(runtime, lambda: _dry_run(runtime, wire.read_document(fields), namespace))


def _dry_run(runtime: Runtime, document: Json, namespace: str) -> DryRunReply:
    try:
        items = [item for _, item in items_in(Path("the body"), [document], "send manifests")]
        submission = Submission(runtime, items, namespace)
        pods, notes = _read(runtime, submission)
    except UserError as error:
        raise wire.BadRequestError(str(error)) from None
    explainer = runtime.scheduler.explainer
    with runtime.scheduler.assuming_storage(submission.storage.volumes_and_classes):
        result = explainer.dry_run(pods, runtime.now())
        found = result.as_diagnosis()
        in_line = result.waiting[:1] if result.position else []
        first = [pod for pod in in_line if explainer.waits_its_turn(pod, found)]
        starts = start_replies(runtime, first, [each.pod for each in pods])
    found.notes += [*submission.mistakes, *submission.notes, *notes]
    reply = answer_reply(runtime, listed(submission.titles), found, result.position)
    reply.start = next(iter(starts.values()), None)
    return DryRunReply(
        **dict(reply),
        starts=_verdict(result),
        pods=len(pods),
        waiting=[pod.key for pod in result.waiting],
        untried=[pod.key for pod in result.untried],
        unchecked=list(result.unchecked),
    )


def _read(runtime: Runtime, submission: Submission) -> tuple[list[PendingPod], list[str]]:
    catalog = runtime.reader.grouper.catalog.with_workloads(submission.workloads)
    reader, pods = DryRunReader(runtime, catalog), list[PendingPod]()
    for draft in submission.drafts:
        pods.append(new := reader.read(draft))
        new.pod = submission.storage.with_planned_claims(new.pod, draft.replica)
    return pods, [*reader.notes, *_notes_per_object(runtime, submission, pods)]


def _notes_per_object(
    runtime: Runtime, submission: Submission, pods: list[PendingPod]
) -> Iterator[str]:
    """Yield what is wrong with each object, as the answer itself is about only one."""
    scheduler, pairs = runtime.scheduler, zip(submission.drafts, pods, strict=True)
    examples = {draft.title: (draft, each.pod) for draft, each in pairs}
    for draft, pod in islice(examples.values(), MAX_NOTED):
        found = [pod.mistakes] if draft.owner is None else []
        found += scheduler.explainer.unknown_level_warnings(pod)
        if len(examples) > 1:
            if pod.error:
                found.append(pod.error)
            elif rejection := scheduler.queues.rejection(pod):
                found.append(rejection.text)
        yield from (f"{draft.title}: {each}" for each in found if each)


def _verdict(result: DryRunResult) -> Verdict:
    if result.waiting and result.placements:
        return Verdict.IN_PART
    if result.untried:
        return Verdict.UNKNOWN
    if result.waiting:
        return Verdict.NO
    return Verdict.AFTER_EVICTIONS if result.victims or result.leaving else Verdict.NOW
