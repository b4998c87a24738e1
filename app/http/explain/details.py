"""The details of an `/explain` reply: each node's verdict, and the pod's gang, queue and share.

The classes' names and fields are public, in the OpenAPI schema.
"""

from collections.abc import Iterator

from pydantic import Field

from app.dialects.gpus.wiring import Enforcement, enforcement_of
from app.dialects.queue_status import quantities
from app.http.explain.replies import Reply
from app.runtime.runtime import Runtime
from extender.diagnosis.explainer import Explanation
from extender.diagnosis.node_verdicts import NodeVerdict
from extender.index.allocations import Allocation
from extender.model.colocation import LendingStatus
from extender.model.gpu_links import indices_of
from extender.model.pod import Pod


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
    enforcement: Enforcement = Field(
        description="What limits its memory. Only the driver's limit is enforced."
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


def details_of(runtime: Runtime, pod: Pod, found: Explanation) -> DetailsReply:
    explainer, pods = runtime.scheduler.explainer, runtime.scheduler.pods
    placement = None
    if allocation := pods.allocations.get(pod.uid):
        gpus = list(indices_of(pods.gpus_of(pod.uid) or 0))
        placement = ClaimReply(node=allocation.node, state=allocation.state.name.lower(), gpus=gpus)
    warnings = [pod.warning, pod.gpu_env_error, explainer.policy_warning(pod), pod.mistakes]
    warnings += (*runtime.grouping.owners_mistakes(pod.uid), *explainer.unknown_level_warnings(pod))
    return DetailsReply(
        pod=pod.key,
        summary=found.summary,
        fault=pod.error or None,
        warning="; ".join(filter(None, warnings)) or None,
        placement=placement,
        share=_share_reply(runtime, pod, allocation),
        gang=_gang_reply(runtime, pod),
        queue=_queue_reply(runtime, pod),
        policies=list(_policy_replies(runtime, pod)),
        refusals={refusal.label: count for refusal, count in found.verdicts.refused.items()},
        nodes=[_node_reply(verdict) for verdict in found.verdicts.nodes],
    )


def _gang_reply(runtime: Runtime, pod: Pod) -> GangReply | None:
    if pod.gang is None:
        return None
    pending, running = runtime.scheduler.explainer.gang_counts(pod)
    return GangReply(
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


def _share_reply(runtime: Runtime, pod: Pod, allocation: Allocation | None) -> ShareReply | None:
    if (share := pod.shape.share) is None:
        return None
    node = runtime.scheduler.nodes.by_name.get(allocation.node) if allocation else None
    size = node.kind.memory_mib if node else 0
    return ShareReply(
        gpus=share.gpu_count,
        portion=share.portion(size) if size or share.millionths else None,
        memoryMiB=share.mebibytes_of(size) if size else share.mebibytes or None,
        usedMiB=node.memory_used_mib.get(pod.uid) if node else None,
        holders=list(allocation.shared_gpus) if allocation else [],
        enforcement=enforcement_of(pod, node),
    )


def _queue_reply(runtime: Runtime, pod: Pod) -> QueueReply | None:
    queues = runtime.scheduler.queues
    if (name := queues.queue_of(pod)) is None:
        return None
    status = queues.statuses()(name)
    return QueueReply(
        name=name,
        preemptible=not pod.non_preemptible,
        allocated=quantities(status.allocated),
        requested=quantities(status.requested),
        fair_share=quantities(status.fair_share),
    )


def _policy_replies(runtime: Runtime, pod: Pod) -> Iterator[PolicyReply]:
    for key in runtime.scheduler.explainer.policies_for(pod):
        status = runtime.scheduler.telemetry.status(key, runtime.now())
        yield PolicyReply(name=key, compliance=status.compliance, message=status.message)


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
        fault=verdict.error or None,
        readings=verdict.readings,
        breaches=verdict.violations,
        lending=_lending_reply(verdict.lending) if verdict.lending else None,
    )


def _lending_reply(status: LendingStatus) -> LendingReply:
    figures = (FiguresReply(**each._asdict()) for each in status.figures)
    by_unit = dict(zip(("millicores", "bytes"), figures, strict=False))
    return LendingReply(footing=status.reason.label, **by_unit)
