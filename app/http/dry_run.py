"""`/dry-run`: what would happen if these manifests were applied now."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, Query, Request
from pydantic import Field

from app.dialects.lists import items_in
from app.errors import UserError
from app.http import wire
from app.http.answers import AnswerReply, answer_reply, require_sync
from app.http.submission import Submission
from app.runtime import Runtime
from extender.diagnosis.dry_run import Forecast, dry_run
from extender.diagnosis.words import listed

MAX_BYTES = 8 << 20


class Verdict(StrEnum):
    NOW = "now"
    AFTER_EVICTIONS = "after_evictions"
    IN_PART = "in_part"
    NO = "no"


class DryRunReply(AnswerReply):
    starts: Verdict
    pods: int
    waiting: list[str] = Field(description="The pods that would not start.")
    untried: list[str] = Field(description="Those that there was no time to try.")


def add_dry_run(api: FastAPI, runtime: Runtime) -> None:
    limit_bytes = min(runtime.settings.max_body_bytes, MAX_BYTES)

    @api.post("/dry-run", tags=["debugging"])
    async def try_manifests(
        request: Request,
        namespace: Annotated[str, Query(description="For objects that name none.")] = "default",
    ) -> DryRunReply:
        """Takes a Pod, a workload, or a List of those and what they refer to. Changes nothing."""
        document = wire.read_document(await wire.read_fields(request, limit_bytes))
        require_sync(runtime)
        try:
            items = [item for _, item in items_in(Path("the body"), [document], "send manifests")]
            async with runtime.pacer.turn():
                submission = Submission(runtime, items, namespace)
                pods = submission.pods()
        except UserError as error:
            raise wire.BadRequestError(str(error)) from None
        except RecursionError:
            raise wire.BadRequestError("the body is nested too deeply") from None
        if submission.is_undecided():
            await runtime.be_patient(submission.is_undecided)
            async with runtime.pacer.turn():
                pods = submission.pods()
        async with runtime.pacer.turn():
            forecast = dry_run(runtime.engine, pods, runtime.now())
            found = forecast.as_diagnosis()
            found.notes += [*submission.remarks, *submission.notes]
            answer = answer_reply(runtime, listed(submission.names), found, forecast.place)
        return DryRunReply(
            **dict(answer),
            starts=_verdict(forecast),
            pods=len(pods),
            waiting=[pod.key for pod in forecast.waiting],
            untried=[pod.key for pod in forecast.untried],
        )


def _verdict(forecast: Forecast) -> Verdict:
    if forecast.waiting or forecast.untried:
        return Verdict.IN_PART if forecast.spots else Verdict.NO
    return Verdict.AFTER_EVICTIONS if forecast.victims or forecast.leaving else Verdict.NOW
