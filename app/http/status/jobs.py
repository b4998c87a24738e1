"""`/jobs`: the jobs that wait, run or have lately ended, a page at a time."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Annotated

from fastapi import FastAPI, Query, Response
from pydantic import BaseModel, Field

from app.dialects.decoding.times import timestamp
from app.dialects.label_selectors import parse_selector
from app.dialects.workloads.catalog import GroupKind, ObjectRef
from app.dialects.workloads.kind_names import POD, full_kind, matches_kind
from app.http.explain.replies import Reply, StartReply, listed_starts, view_time_of
from app.http.questions import ask
from app.http.wire import BadRequestError
from app.runtime.runtime import Runtime
from extender.diagnosis.result import CAUSE_ONLY, Diagnosis
from extender.model.constraints import Requirement, matches_labels
from extender.model.pod import Pod
from extender.model.text import closest_name, did_you_mean
from extender.views.jobs import IdleGpus, Job, JobState

_NODES_SHOWN = 16
_STATES = list(JobState)


class JobQuery(BaseModel):
    namespace: str | None = Field(None, description="Default: all.")
    selector: str = Field("", max_length=4096, description="On labels, as kubectl's -l.")
    queue: str = Field("", description="It, or one below it.")
    user: str | None = None
    state: JobState | None = None
    idle: bool = Field(False, description="Only those that have idle GPUs.")
    name: str = Field("", description="Of the job, or of one of its pods.")
    kind: str = Field("", description="Of what `name` means, as kubectl takes it.")
    search: str = Field("", description="Part of `namespace/Kind/name`, or of a user.")
    offset: int = Field(0, ge=0, le=1 << 30)
    limit: int = Field(100, ge=0, le=100_000)


class IdleReply(Reply):
    gpus: float
    since: str = Field(description="When the last of them went idle.")


class JobRow(Reply):
    namespace: str
    kind: str = Field(description="Of its workload. Without one, it is `gang` or `Pod`.")
    name: str
    queue: str | None
    user: str | None
    priority: int = Field(description="Within its Queue.")
    state: JobState
    since: str | None = Field(description="When it came to that state.")
    gpus: float = Field(description="Those that it has or, while no pod runs, asks for.")
    running: int = Field(description="Pods.")
    waiting: int
    nodes: list[str] = Field(description="The first sixteen.")
    cause: str | None = Field(description="Why pods wait, as in /explain, or why it was evicted.")
    answer: str | None
    start: StartReply | None = Field(None, description="For a job that waits its turn.")
    idle: IdleReply | None


class JobsReply(Reply):
    at: str | None
    trouble: str | None = Field(description="Why Berth's view may be out of date.")
    matching: int
    jobs: list[JobRow] = Field(description="By state. Waiting ones by priority and age.")


def add_jobs(api: FastAPI, runtime: Runtime) -> None:
    @api.get("/jobs", tags=["debugging"], response_model=JobsReply)
    async def jobs(query: Annotated[JobQuery, Query()]) -> Response:
        """Those that wait or run, and those that Berth knows to have ended in the last day."""
        return await ask(runtime, lambda: list_jobs(runtime, query))


def list_jobs(runtime: Runtime, query: JobQuery) -> JobsReply:
    view, now = runtime.scheduler.jobs, runtime.now()
    idle = view.idle_pods(now)
    found = sorted(_matching(runtime, query, idle), key=_order)
    known = runtime.scheduler.queues.by_name
    if query.queue and not found and query.queue not in known:
        hint = did_you_mean(closest_name(query.queue, known))
        raise BadRequestError(f"there is no Queue {query.queue}{hint}")
    page = found[query.offset :][: query.limit]
    diagnoses = _diagnoses(runtime, [job.first for job, _ in page if job.waiting])
    starts = listed_starts(runtime, diagnoses.values())
    return JobsReply(
        at=view_time_of(runtime),
        trouble=runtime.backend.not_ready_reason() or None,
        matching=len(found),
        jobs=[_row(runtime, job, state, diagnoses, starts, idle) for job, state in page],
    )


def _matching(
    runtime: Runtime, query: JobQuery, idle: Mapping[str, IdleGpus]
) -> Iterator[tuple[Job, JobState]]:
    try:
        selector = parse_selector(query.selector)
    except ValueError as error:
        raise BadRequestError(str(error)) from None
    view, search = runtime.scheduler.jobs, query.search.strip().lower()
    queues = runtime.scheduler.queues.with_descendants(query.queue)
    for job in view.all(runtime.now(), query.namespace):
        first, state = job.first, view.state_of(job)
        words = f"{job.namespace}/{job.workload.kind}/{job.workload.name} {first.traits.user}"
        if (
            query.state in (None, state)
            and query.user in (None, first.traits.user)
            and (not query.queue or _queue_of(runtime, first) in queues)
            and (not query.name or _is_named(job, full_kind(query.kind), query.name))
            and (search in words.lower() or search in f"{job.namespace}/{job.workload.name}")
            and (not query.idle or any(pod.uid in idle for pod in job.running))
            and (not selector or _is_selected(runtime, job, selector))
        ):
            yield job, state


def _is_named(job: Job, kind: str, name: str) -> bool:
    group, own_kind, own = job.workload
    if own == name and matches_kind(GroupKind(group, own_kind), kind):
        return True
    return kind in ("", *POD) and any(pod.name == name for pod in job.pods)


def _is_selected(runtime: Runtime, job: Job, selector: Sequence[Requirement]) -> bool:
    """Say whether the workload's labels match, together with those of any one of its pods."""
    kind = GroupKind(job.workload.group, job.workload.kind)
    objects = runtime.reader.grouper.catalog.objects[kind]
    workload = objects.get(ObjectRef(kind, job.namespace, job.workload.name))
    own = workload.labels if workload else {}
    return any(matches_labels(selector, pod.labels | own) for pod in job.pods)


def _order(found: tuple[Job, JobState]) -> tuple[object, ...]:
    job, state = found
    name = job.namespace, job.workload.name
    if job.waiting and not job.running:
        return _STATES.index(state), -job.first.queue_priority, job.since, name
    return min(_STATES.index(state), _STATES.index(JobState.EVICTED)), 0, -job.since, name


def _diagnoses(runtime: Runtime, pods: Sequence[Pod]) -> dict[str, tuple[Pod, Diagnosis]]:
    """Diagnose pods by UID. A sweep's are alike, so one of them is tried for all."""
    scheduler, known, found = runtime.scheduler, dict[Hashable, Diagnosis](), {}
    for pod in pods:
        if (key := scheduler.jobs.likeness(pod)) not in known:
            known[key] = scheduler.explainer.diagnose(pod, runtime.now(), CAUSE_ONLY)
        found[pod.uid] = pod, known[key]
    return found


def _row(
    runtime: Runtime,
    job: Job,
    state: JobState,
    diagnoses: Mapping[str, tuple[Pod, Diagnosis]],
    starts: Mapping[str, StartReply],
    idle: Mapping[str, IdleGpus],
) -> JobRow:
    view, first, cause, answer = runtime.scheduler.jobs, job.first, None, None
    if job.waiting:
        cause, answer = diagnoses[first.uid][1].cause_label, diagnoses[first.uid][1].sentence
    elif state is JobState.EVICTED and (eviction := view.eviction_of(first)):
        cause, answer = eviction.reason, eviction.message
    own = [idle[pod.uid] for pod in job.running if pod.uid in idle]
    return JobRow(
        namespace=job.namespace,
        kind=job.workload.kind,
        name=job.workload.name,
        queue=_queue_of(runtime, first) or None,
        user=first.traits.user or None,
        priority=view.priority_of(first),
        state=state,
        since=timestamp(job.since) if job.since else None,
        gpus=view.gpus_of(job.running or job.pods),
        running=len(job.running),
        waiting=len(job.waiting),
        nodes=sorted({pod.node for pod in job.pods if pod.node})[:_NODES_SHOWN],
        cause=cause or None,
        answer=answer,
        start=starts.get(first.uid),
        idle=idle_reply(own) if own else None,
    )


def idle_reply(idle: Sequence[IdleGpus]) -> IdleReply:
    since = timestamp(max(each.since for each in idle))
    return IdleReply(gpus=round(sum(each.gpus for each in idle), 3), since=since)


def _queue_of(runtime: Runtime, pod: Pod) -> str:
    return runtime.scheduler.queues.queue_of(pod) or pod.traits.queue
