"""Each node's verdict and score parts for a pod, and the facts of its gang, queue and share."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from app.dialects.queue_status import quantities
from app.http.explain.replies import Reply
from app.runtime.runtime import Runtime
from extender.diagnosis.messages.topology_levels import unknown_level_warnings
from extender.diagnosis.node_verdicts import NodeVerdict, explain
from extender.engine.missing_metrics import policy_states_of, policy_warning
from extender.index.allocations import Allocation
from extender.index.node_names import OfferedNodes
from extender.model.colocation import LendingStatus
from extender.model.gpu_links import indices_of
from extender.model.pod import Pod
from extender.queues.status import QueueStatuses
from extender.telemetry.status import policy_status


class FiguresReply(Reply):
    used: int = Field(description="By all that runs on the node.")
    services: int = Field(description="By all but batch pods.")
    forecast: int | None = Field(description="The peak of that in the coming window.")
    arriving: int = Field(description="The requests of services too new to show in it.")
    lendable: int
    borrowed: int = Field(description="What its batch pods ask for.")


class LendingReply(Reply):
    footing: str
    millicores: FiguresReply | None = None
    bytes: FiguresReply | None = None


class NodeReply(Reply):
    node: str
    fits: bool
    reason: str | None = Field(description="The refusal, as it is labelled in /metrics.")
    message: str | None
    score: int = Field(description="0 to 10, as /prioritize would give it.")
    parts: dict[str, int] = Field(description="Compared in this order; higher is better.")
    gpus: list[int] = Field(description="The devices that kubelet is predicted to pick.")
    links: str | None = Field(description="How they connect; null if unknown, or for one GPU.")
    held_for: list[str] = Field(description="The other pods that have a hold on the node.")
    fault: str | None = Field(description="What is wrong with the Node object.")
    readings: dict[str, float | None] = Field(description="Of its policies; null is unknown.")
    breaches: list[str] = Field(description="The telemetry rules that the node violates.")
    lending: LendingReply | None = Field(description="For a batch or latency-critical pod.")


class PolicyReply(Reply):
    name: str
    compliance: str
    message: str


class ClaimReply(Reply):
    node: str
    state: str = Field(description="clearing, planned, binding or bound.")
    gpus: list[int]


class SubgroupReply(Reply):
    name: str
    size: int


class LocalityReply(Reply):
    required: str | None
    preferred: str | None


class GangReply(Reply):
    name: str
    size: int
    pending: int
    running: int
    subgroups: list[SubgroupReply] = Field(description="Those that the pod is in, outermost first.")
    topology: list[LocalityReply] = Field(description="The pod's levels, widest scope first.")


class QueueReply(Reply):
    name: str
    preemptible: bool = Field(description="Whether the pod may be evicted for another.")
    allocated: dict[str, str]
    requested: dict[str, str]
    fair_share: dict[str, str]


class ShareReply(Reply):
    gpus: int
    portion: float | None = Field(description="Of each GPU. null until its size is known.")
    memory_mib: int | None = Field(alias="memoryMiB")
    used_mib: int | None = Field(alias="usedMiB", description="As the agent last saw it.")
    holders: list[str]
    enforcement: Literal["advisory", "mps"] = Field(
        description="mps: the limits are passed to MPS, which enforces them if it is set up."
    )


class DetailsReply(Reply):
    pod: str
    summary: str
    fault: str | None = Field(description="What is wrong with the Pod object.")
    warning: str | None = Field(description="A missing object, missing wiring or a likely mistake.")
    placement: ClaimReply | None = Field(description="Where the pod is bound, or what it holds.")
    share: ShareReply | None
    gang: GangReply | None
    queue: QueueReply | None
    policies: list[PolicyReply] = Field(description="GPU health, and the pod's telemetry policy.")
    refusals: dict[str, int] = Field(description="Refused nodes by reason, shown or not.")
    nodes: list[NodeReply] = Field(description="Those that fit, best first, then the others.")


def details_of(
    runtime: Runtime, pod: Pod, offered_nodes: OfferedNodes, limit: int | None
) -> DetailsReply:
    found = explain(runtime.engine, pod, offered_nodes, runtime.now(), limit)
    placement = gang = None
    if found.claim:
        gpus = list(indices_of(found.gpus))
        placement = ClaimReply(
            node=found.claim.node, state=found.claim.state.name.lower(), gpus=gpus
        )
    if pod.gang:
        pending = len(found.gang.pending) if found.gang else 0
        running = len(found.gang.running) if found.gang else 0
        gang = GangReply(
            name=pod.gang.name,
            size=pod.gang.size,
            pending=pending,
            running=running,
            subgroups=[
                SubgroupReply(name=each.name, size=each.min_pods) for each in pod.gang.groups[1:]
            ],
            topology=[
                LocalityReply(required=each.required or None, preferred=each.preferred or None)
                for each in pod.gang.topology_requests
            ],
        )
    warnings = [pod.warning, pod.gpu_env_error, policy_warning(runtime.engine, pod), pod.mistakes]
    warnings += (
        *runtime.grouping.owners_mistakes(pod.uid),
        *unknown_level_warnings(runtime.engine, pod),
    )
    return DetailsReply(
        pod=pod.key,
        summary=found.summary,
        fault=pod.error or None,
        warning="; ".join(filter(None, warnings)) or None,
        placement=placement,
        share=_share_reply(runtime, pod, found.claim),
        gang=gang,
        queue=_queue_reply(runtime, pod),
        policies=list(_policy_replies(runtime, pod)),
        refusals={refusal.label: count for refusal, count in found.counts.items()},
        nodes=[_node_reply(verdict) for verdict in found.nodes],
    )


def _share_reply(runtime: Runtime, pod: Pod, allocation: Allocation | None) -> ShareReply | None:
    if (share := pod.shape.share) is None:
        return None
    node = runtime.engine.index.nodes.get(allocation.node) if allocation else None
    size = node.kind.memory_mib if node else 0
    return ShareReply(
        gpus=share.gpu_count,
        portion=share.portion(size) if size or share.millionths else None,
        memoryMiB=share.mebibytes_of(size) if size else share.mebibytes or None,
        usedMiB=node.memory_used_mib.get(pod.uid) if node else None,
        holders=list(allocation.shared_gpus) if allocation else [],
        enforcement="mps" if share.mps else "advisory",
    )


def _queue_reply(runtime: Runtime, pod: Pod) -> QueueReply | None:
    queue_node = runtime.engine.queues.queue_node_of(pod)
    if queue_node is None:
        return None
    status = QueueStatuses(runtime.engine.fair_share).of(queue_node.queue.name)
    return QueueReply(
        name=queue_node.queue.name,
        preemptible=not pod.non_preemptible,
        allocated=quantities(status.allocated),
        requested=quantities(status.requested),
        fair_share=quantities(status.fair_share),
    )


def _policy_replies(runtime: Runtime, pod: Pod) -> Iterator[PolicyReply]:
    telemetry, index = runtime.engine.telemetry, runtime.engine.index
    for policy_state in policy_states_of(runtime.engine, pod.shape):
        compliance, message, *_ = policy_status(telemetry, index, policy_state, runtime.now())
        yield PolicyReply(name=policy_state.policy.key, compliance=compliance, message=message)


def _node_reply(verdict: NodeVerdict) -> NodeReply:
    refusal, link_class = verdict.refusal, verdict.link_class
    return NodeReply(
        node=verdict.node,
        fits=refusal is None,
        reason=refusal.label if refusal else None,
        message=refusal.text if refusal else None,
        score=verdict.score,
        parts=verdict.parts,
        gpus=list(indices_of(verdict.gpus)),
        links=None if link_class is None else link_class.name.lower(),
        held_for=list(verdict.held_for),
        fault=verdict.fault or None,
        readings=verdict.readings,
        breaches=verdict.breaches,
        lending=_lending_reply(verdict.lending) if verdict.lending else None,
    )


def _lending_reply(status: LendingStatus) -> LendingReply:
    figures = (FiguresReply(**each._asdict()) for each in status.figures)
    by_unit = dict(zip(("millicores", "bytes"), figures, strict=False))
    return LendingReply(footing=status.reason.label, **by_unit)
