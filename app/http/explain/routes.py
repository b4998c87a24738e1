"""`/explain`: the one answer for a pod, and each node's verdict and score parts.

The routes find the pod that is meant, ask `Scheduler.explainer`, and turn its result into JSON.
All of that is done on one copy of the state.
"""

from typing import Annotated, Any

from fastapi import FastAPI, Path, Query, Request, Response
from pydantic import Field

from app.http import wire
from app.http.explain.details import DetailsReply, details_of
from app.http.explain.lookup import Subject, find_subject
from app.http.explain.replies import (
    AnswerReply,
    DecisionReply,
    Reply,
    answer_reply,
    decision_reply,
    start_replies,
)
from app.http.questions import ask
from app.runtime.runtime import Runtime
from extender.diagnosis.diagnose import evicted
from extender.diagnosis.explainer import Explanation
from extender.diagnosis.result import Diagnosis, SchedulingStatus
from extender.model.pod import Pod, PodPhase

Limit = Annotated[int | None, Query(ge=1, le=1_000_000, description="Show at most so many nodes.")]


class WorkloadReply(Reply):
    waiting: int
    placed: int
    finished: int


class ExplainReply(DetailsReply, AnswerReply):
    workload: WorkloadReply | None = Field(None, description="Its pods, if a job was named.")
    evictions: list[DecisionReply] = Field([], description="Of its forerunners; the latest three.")
    scheduler_says: str | None = Field(None, description="kube-scheduler's last word on the pod.")


def add_explain(api: FastAPI, runtime: Runtime) -> None:
    @api.post("/explain", tags=["debugging"], response_model=ExplainReply)
    async def explain_any_pod(request: Request, limit: Limit = None) -> Response:
        """Takes a `/filter` request, in which the nodes are optional, or a pod's manifest."""
        fields = await wire.read_fields(request, runtime.settings.max_body_bytes)
        return await ask(runtime, lambda: _explain_body(runtime, fields, limit))

    @api.get("/explain/{namespace}/{pod}", tags=["debugging"], response_model=ExplainReply)
    async def explain_a_pod_in_the_cluster(
        namespace: str,
        name: Annotated[str, Path(alias="pod", description="Or a workload, or a gang.")],
        limit: Limit = None,
        kind: Annotated[str, Query(description="Such as pod, job or gang.")] = "",
    ) -> Response:
        """Nodes are judged as the cluster is now, less the pod itself."""
        return await ask(
            runtime,
            lambda: _explain_subject(runtime, find_subject(runtime, namespace, name, kind), limit),
        )


def _explain_body(runtime: Runtime, fields: wire.Fields, limit: int | None) -> ExplainReply:
    scheduler, bare = runtime.scheduler, "pod" not in fields and "spec" in fields
    pod = runtime.reader.read(wire.read_bare_pod(fields) if bare else wire.read_pod(fields))
    if wire.has_nodes(fields):
        offered = wire.read_nodes(fields, scheduler.nodes).offer
    else:
        offered = scheduler.nodes.offer_all()
    found = scheduler.explainer.explain(pod, offered, runtime.now(), limit, adopted=not bare)
    known = scheduler.pods.by_uid.get(pod.uid, pod)
    return _reply(runtime, Subject(None, [known], []), pod, found)


def _explain_subject(runtime: Runtime, subject: Subject, limit: int | None) -> ExplainReply:
    if not subject.pods:
        return _gone(runtime, subject)
    scheduler, pod = runtime.scheduler, subject.pods[0]
    found = scheduler.explainer.explain(pod, scheduler.nodes.offer_all(), runtime.now(), limit)
    return _reply(runtime, subject, pod, found)


def _reply(runtime: Runtime, subject: Subject, pod: Pod, found: Explanation) -> ExplainReply:
    answer, title, workload = found.answer, subject.title, None
    explainer = runtime.scheduler.explainer
    answer.diagnosis.notes += explainer.unhealthy_gpu_notes(subject.pods, runtime.now())
    if title:
        workload = _widen_to_workload(runtime, answer.diagnosis, subject.pods)
    else:
        title = f"pod {subject.pods[0].key}" + (f" of gang {answer.gang}" if answer.gang else "")
    reply = answer_reply(runtime, title, answer.diagnosis, answer.position)
    if pod.uid in runtime.scheduler.pods.pending and explainer.waits_its_turn(
        pod, answer.diagnosis
    ):
        reply.start = start_replies(runtime, [subject.pods[0]])[pod.uid]
    return ExplainReply(
        **dict(reply),
        **dict(details_of(runtime, pod, found)),
        workload=workload,
        evictions=[decision_reply(each) for each in subject.evictions if each.uid != pod.uid][:3],
        scheduler_says=answer.scheduler_message,
    )


def _widen_to_workload(runtime: Runtime, diagnosis: Diagnosis, pods: list[Pod]) -> WorkloadReply:
    """Make the first pod's diagnosis show where all of these pods are, and count them."""
    placed = [each for each in pods if each.node and each.phase is PodPhase.ACTIVE]
    waiting = [each for each in pods if not each.node]
    shown = [*waiting, *placed] if diagnosis.placements else placed
    diagnosis.placements = runtime.scheduler.explainer.placements(shown) or diagnosis.placements
    if len(pods) > 1 and diagnosis.status is SchedulingStatus.PLACED:
        diagnosis.sentence = f"{pods[0].key} is {diagnosis.sentence}"
    elif len(pods) > 1 and diagnosis.status is SchedulingStatus.FINISHED:
        diagnosis.sentence = f"{pods[0].key} {diagnosis.sentence}"
    finished = len(pods) - len(waiting) - len(placed)
    return WorkloadReply(waiting=len(waiting), placed=len(placed), finished=finished)


def _gone(runtime: Runtime, subject: Subject) -> ExplainReply:
    """Answer for a subject whose pods were evicted and have been deleted."""
    last, *earlier = subject.evictions
    answer = answer_reply(runtime, subject.title or f"pod {last.pod}", evicted(last), None)
    nothing: dict[str, Any] = dict.fromkeys(
        ("fault", "warning", "placement", "share", "gang", "queue")
    )
    details = DetailsReply(
        pod=last.pod, summary=answer.answer, policies=[], refusals={}, nodes=[], **nothing
    )
    return ExplainReply(
        **dict(answer), **dict(details), evictions=list(map(decision_reply, earlier[:3]))
    )
