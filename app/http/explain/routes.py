"""`/explain`: the one answer for a pod, and each node's verdict and score parts."""

from typing import Annotated, Any

from fastapi import FastAPI, Path, Query, Request
from pydantic import Field

from app.http import wire
from app.http.explain.details import DetailsReply, details_of
from app.http.explain.lookup import Subject, find_subject, watch_workload_kinds
from app.http.explain.replies import (
    AnswerReply,
    DecisionReply,
    Reply,
    answer_reply,
    decision_reply,
    require_sync,
)
from app.runtime.runtime import Runtime
from extender.diagnosis.attempts import placements_of
from extender.diagnosis.diagnose import diagnose, evicted
from extender.diagnosis.dry_run import copies_of, dry_run
from extender.diagnosis.queue_position import is_queueable, queue_position
from extender.diagnosis.result import Stand
from extender.index.node_names import OfferedNodes
from extender.model.pod import PodPhase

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
    state = runtime.engine

    @api.post("/explain", tags=["debugging"])
    async def explain_any_pod(request: Request, limit: Limit = None) -> ExplainReply:
        """Takes a `/filter` request, in which the nodes are optional, or a pod's manifest."""
        fields = await wire.read_fields(request, runtime.settings.max_body_bytes)
        bare = "pod" not in fields and "spec" in fields
        pod = runtime.reader.read(wire.read_bare_pod(fields) if bare else wire.read_pod(fields))
        require_sync(runtime)
        async with runtime.pacer.turn():
            node_names = state.index.node_names
            offered_nodes = (
                wire.read_nodes(fields, runtime.scheduler.nodes).offer
                if wire.has_nodes(fields)
                else OfferedNodes(node_names.all_rows)
            )
            details = details_of(runtime, pod, offered_nodes, limit)
            if known := state.store.pods.get(pod.uid):
                return _reply(runtime, Subject("", [known], []), details)
            result = dry_run(state, copies_of(pod, ours=not bare), runtime.now())
            answer = answer_reply(runtime, f"pod {pod.key}", result.as_diagnosis(), result.position)
            return ExplainReply(**dict(answer), **dict(details))

    @api.get("/explain/{namespace}/{pod}", tags=["debugging"])
    async def explain_a_pod_in_the_cluster(
        namespace: str,
        name: Annotated[str, Path(alias="pod", description="Or a workload, or a gang.")],
        limit: Limit = None,
        kind: Annotated[str, Query(description="Such as pod, job or gang.")] = "",
    ) -> ExplainReply:
        """Nodes are judged as the cluster is now, less the pod itself."""
        require_sync(runtime)
        await watch_workload_kinds(runtime, namespace, name, kind)
        async with runtime.pacer.turn():
            subject = find_subject(runtime, namespace, name, kind)
            if not subject.pods:
                return _gone(runtime, subject)
            offered_nodes = OfferedNodes(state.index.node_names.all_rows)
            return _reply(
                runtime, subject, details_of(runtime, subject.pods[0], offered_nodes, limit)
            )


def _reply(runtime: Runtime, subject: Subject, details: DetailsReply) -> ExplainReply:
    state, pod = runtime.engine, subject.pods[0]
    found, pending = diagnose(state, pod, runtime.now()), state.store.pending.get(pod.uid)
    gang, place = state.store.unstarted_gang_of(pod) if pending else None, None
    if found.status is Stand.WAITING and found.funnel and is_queueable(state, pod):
        members = [each.pod for each in gang.pending.values()] if gang else [pod]
        place = queue_position(state, state.store.key_of(pod), members or [pod])
    workload = None
    if subject.title:
        placed = [each for each in subject.pods if each.node and each.phase is PodPhase.ACTIVE]
        waiting = sum(not each.node for each in subject.pods)
        workload = WorkloadReply(
            waiting=waiting, placed=len(placed), finished=len(subject.pods) - waiting - len(placed)
        )
        held = [each for each in subject.pods if not each.node] * bool(found.placements)
        found.placements = placements_of(state, [*held, *placed]) or found.placements
        if subject.pods[1:] and found.status in (Stand.PLACED, Stand.FINISHED):
            found.sentence = f"{pod.key} {'is ' * (found.status is Stand.PLACED)}{found.sentence}"
    title = subject.title or f"pod {pod.key}" + (f" of gang {gang.name}" if gang else "")
    return ExplainReply(
        **dict(answer_reply(runtime, title, found, place)),
        **dict(details),
        workload=workload,
        evictions=[decision_reply(each) for each in subject.evictions if each.uid != pod.uid][:3],
        scheduler_says=(pending.scheduler_message.message or None) if pending else None,
    )


def _gone(runtime: Runtime, subject: Subject) -> ExplainReply:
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
