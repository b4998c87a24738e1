"""`/status/nodes`: who has each GPU of the nodes that have any, a page at a time."""

from enum import StrEnum
from typing import Annotated

from fastapi import FastAPI, Query, Response
from pydantic import Field

from app.dialects.decoding.times import timestamp
from app.http.explain.replies import Reply
from app.http.questions import ask
from app.runtime.runtime import Runtime
from extender.diagnosis.messages.words import figure
from extender.diagnosis.node_gpus import GpuUser, link_groups
from extender.model.node import Node
from extender.model.resources import CPU, MEMORY, MILLI
from extender.views.gpus import GpuReport
from extender.views.queues import QueuesView

_OTHERS_SHOWN = 10


class Show(StrEnum):
    ALL = "all"
    FREE = "free"
    STRANDED = "stranded"
    IDLE = "idle"
    TROUBLE = "trouble"


class TenantReply(Reply):
    pod: str
    queue: str | None
    portion: float
    held: bool = Field(description="The pod is not bound yet.")


class CardReply(Reply):
    tenants: list[TenantReply]
    shared: bool
    trouble: str | None
    idle_since: str | None = Field(description="For a GPU that is allocated, and does no work.")


class OtherPodReply(Reply):
    pod: str
    requests: dict[str, str] = Field(description="Of CPU and memory.")


class DeviceReply(TenantReply):
    resource: str
    number: int


class NodeCards(Reply):
    name: str
    model: str | None
    labels: dict[str, str]
    gpus: float
    free: float
    stranded: float
    unavailable: float
    trouble: str | None
    cards: list[CardReply]
    links: list[list[int]] | None = Field(description="The NVLink groups; null if unknown.")
    devices: list[DeviceReply] = Field(description="Slices and claimed GPUs, on no known card.")
    allocatable: dict[str, str] = Field(description="Its CPU and memory.")
    others: list[OtherPodReply] = Field(description="The ten largest pods that have no GPU.")


class NodesReply(Reply):
    matching: int
    nodes: list[NodeCards]


def add_node_status(api: FastAPI, runtime: Runtime) -> None:
    scheduler = runtime.scheduler

    @api.get("/status/nodes", tags=["debugging"], response_model=NodesReply)
    async def nodes(
        search: Annotated[
            str, Query(description="Part of a name or model, or `label=value`.")
        ] = "",
        queue: Annotated[str, Query(description="Only where it, or one below, has GPUs.")] = "",
        name: Annotated[str, Query(description="Only the node of this name.")] = "",
        show: Show = Show.ALL,
        offset: Annotated[int, Query(ge=0, le=1 << 30)] = 0,
        limit: Annotated[int, Query(ge=1, le=500)] = 120,
    ) -> Response:
        """Who has each GPU, by the nodes' names."""

        def answer() -> NodesReply:
            report = scheduler.nodes.gpu_report(runtime.now())
            having = show.value if show in (Show.FREE, Show.STRANDED) else None
            found = report.nodes(queue or None, having)
            if name:
                found = [each for each in found if each.name == name]
            if show is Show.IDLE:
                found = [each for each in found if report.idle_since_on(each)]
            if search:
                found = [each for each in found if _matches(each, search.strip())]
            if show is Show.TROUBLE:
                found = [each for each in found if _problems(report, each)]
            page = [_node(scheduler.queues, report, each) for each in found[offset:][:limit]]
            return NodesReply(matching=len(found), nodes=page)

        return await ask(runtime, answer)


def _matches(node: Node, search: str) -> bool:
    key, is_label, value = search.partition("=")
    if is_label:
        return node.labels.get(key.strip()) == value.strip()
    return search.lower() in f"{node.name} {node.kind.model}".lower()


def _problems(report: GpuReport, node: Node) -> str:
    problems = {
        "cordoned": node.cordoned,
        "not ready": node.down,
        **{f"{each.gpu} is unhealthy: {each.cause}": True for each in report.unhealthy_on(node)},
        "a shared GPU has lost its holder": report.has_lost_holder_pod(node),
        "GPU health has no reading of it": node.name in report.without_reading,
        node.error: node.error,
    }
    return "; ".join(text for text, applies in problems.items() if applies)


def _node(queues: QueuesView, report: GpuReport, node: Node) -> NodeCards:
    milli, idle = report.milli_on(node), report.idle_since_on(node)

    def user_reply(user: GpuUser) -> TenantReply:
        queue = queues.queue_of(user.pod)
        return TenantReply(pod=user.pod.key, queue=queue, portion=user.portion, held=user.held)

    return NodeCards(
        name=node.name,
        model=node.kind.model or None,
        labels=node.labels,
        gpus=round(sum(milli.values()) / MILLI, 2),
        free=milli["free"] / MILLI,
        stranded=milli["stranded"] / MILLI,
        unavailable=milli["unavailable"] / MILLI,
        trouble=_problems(report, node) or None,
        cards=[
            CardReply(
                tenants=list(map(user_reply, each.users)),
                shared=each.shared,
                trouble=each.problem or None,
                idle_since=timestamp(idle[index]) if index in idle else None,
            )
            for index, each in enumerate(report.gpus_on(node))
        ],
        links=link_groups(node.gpu_links) if node.gpu_links else None,
        devices=[
            DeviceReply(**dict(user_reply(each)), resource=resource, number=number)
            for each, resource, number in report.counted_devices_on(node)
        ],
        allocatable=_cpu_and_memory(node.allocatable),
        others=[
            OtherPodReply(pod=pod.key, requests=_cpu_and_memory(dict(pod.shape.requests)))
            for pod in report.pods_without_gpus_on(node)[:_OTHERS_SHOWN]
        ],
    )


def _cpu_and_memory(amounts: dict[str, int]) -> dict[str, str]:
    return {name: figure(name, amounts.get(name, 0)) for name in (CPU, MEMORY)}
