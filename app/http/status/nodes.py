"""`/status/nodes`: the cards of the nodes that have GPUs, a page at a time."""

from enum import StrEnum
from typing import Annotated

import numpy as np
from fastapi import FastAPI, Query
from numpy.typing import NDArray
from pydantic import Field

from app.http.explain.replies import Reply, require_sync
from app.runtime.runtime import Runtime
from extender.diagnosis.gpu_summary import GpuSummary, summarize_gpus
from extender.diagnosis.node_gpus import GpuUser, counted_devices, gpu_views, link_groups
from extender.kernels.queue_usage import GPUS
from extender.model.node import Node
from extender.model.resources import MILLI
from extender.preemption.running_pods import PRESENT, QUEUE, ROW
from extender.state.state import SchedulerState


class Show(StrEnum):
    ALL = "all"
    FREE = "free"
    STRANDED = "stranded"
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
    trouble: str | None
    cards: list[CardReply]
    links: list[list[int]] | None = Field(description="The NVLink groups; null if unknown.")
    devices: list[DeviceReply] = Field(description="Slices and claimed GPUs, on no known card.")


class NodesReply(Reply):
    matching: int
    nodes: list[NodeCards]


def add_node_status(api: FastAPI, runtime: Runtime) -> None:
    state = runtime.engine

    @api.get("/status/nodes", tags=["debugging"])
    async def nodes(
        search: Annotated[
            str, Query(description="Part of a name or model, or `label=value`.")
        ] = "",
        queue: Annotated[str, Query(description="Only where it, or one below, has GPUs.")] = "",
        show: Show = Show.ALL,
        offset: Annotated[int, Query(ge=0, le=1 << 30)] = 0,
        limit: Annotated[int, Query(ge=1, le=500)] = 120,
    ) -> NodesReply:
        """Who has each GPU, by the nodes' names."""
        require_sync(runtime)
        async with runtime.pacer.turn():
            index, counts = state.index, summarize_gpus(state.index)
            rows = index.node_names.all_rows
            rows = rows[(np.sum(counts, axis=0)[rows] > 0) & _of_queue(state, rows, queue)]
            if show in (Show.FREE, Show.STRANDED):
                rows = rows[getattr(counts, show)[rows] > 0]
            found = [index.nodes[name] for name in index.node_names.names_of(rows)]
            found = [each for each in found if _matches(each, search.strip())] if search else found
            found = [each for each in found if _trouble(each)] if show is Show.TROUBLE else found
            page = [_node(state, each, counts) for each in found[offset : offset + limit]]
        return NodesReply(matching=len(found), nodes=page)


def _of_queue(state: SchedulerState, rows: NDArray[np.int32], name: str) -> NDArray[np.bool_]:
    queue_node, tenants = state.queues.tree.by_name.get(name), state.running_pods
    if queue_node is None:
        return np.full(len(rows), not name)
    below = np.isin(tenants.facts[:, QUEUE], [each.row for each in queue_node.subtree()])
    return np.isin(
        rows, tenants.facts[below & tenants.has_trait(PRESENT) & (tenants.facts[:, GPUS] > 0), ROW]
    )


def _matches(node: Node, search: str) -> bool:
    key, is_label, value = search.partition("=")
    if is_label:
        return node.labels.get(key.strip()) == value.strip()
    return search.lower() in f"{node.name} {node.kind.model}".lower()


def _trouble(node: Node) -> str:
    unhealthy = "has an unhealthy GPU" * bool(node.gpu_devices and node.unhealthy_gpus)
    return "; ".join(
        filter(None, ("cordoned" * node.cordoned, "not ready" * node.down, unhealthy, node.error))
    )


def _node(state: SchedulerState, node: Node, counts: GpuSummary) -> NodeCards:
    node_info = state.index.node_infos[node.name]

    def tenant(each: GpuUser) -> TenantReply:
        queue_node = state.queues.queue_node_of(each.pod)
        queue = queue_node.queue.name if queue_node else None
        return TenantReply(pod=each.pod.key, queue=queue, portion=each.portion, held=each.held)

    return NodeCards(
        name=node.name,
        model=node.kind.model or None,
        labels=node.labels,
        gpus=sum(int(each[node_info.row]) for each in counts) / MILLI,
        free=int(counts.free[node_info.row]) / MILLI,
        stranded=int(counts.stranded[node_info.row]) / MILLI,
        trouble=_trouble(node) or None,
        cards=[
            CardReply(
                tenants=list(map(tenant, each.users)),
                shared=each.shared,
                trouble=each.problem or None,
            )
            for each in gpu_views(node, node_info)
        ],
        links=link_groups(node.gpu_links) if node.gpu_links else None,
        devices=[
            DeviceReply(**dict(tenant(each)), resource=resource, number=number)
            for each, resource, number in counted_devices(node_info)
        ],
    )
