"""Which of two queues has the better title to the same room.

They are compared where their paths part: a queue's dealings with its cousins are its parent's.
"""

from collections.abc import Collection, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from extender.kernels.queue_usage import GPUS, QUOTA
from extender.model.gpus import GpuKind
from extender.model.pod import Pod
from extender.model.queue import UNLIMITED
from extender.model.resources import GPU
from extender.queues.fair_share import Entitlement, FairShare
from extender.queues.tree import QueueNode
from extender.queues.usage import QuotaCharge, add_to


class QueuePaths(NamedTuple):
    """Each from the queue itself up to, but without, the first that they share."""

    preemptor: list[QueueNode]
    victim: list[QueueNode]


class QuotaRequest(NamedTuple):
    """Pods that want room together."""

    first: Pod
    lowest_priority: int
    highest_priority: int
    need: QuotaCharge


def quota_request_of(fair_share: FairShare, pods: Sequence[Pod], node: str = "") -> QuotaRequest:
    """The GPUs are taken to be of that node's model, or else of the one that the pods insist on."""
    priorities, models = [pod.priority for pod in pods], pods[0].traits.gpu_models
    found = fair_share.queues.index.nodes.get(node)
    insisted = (kind for kind in fair_share.queues.usage.kinds if models == (kind.model,))
    kind = found.kind if found else next(insisted, None)
    return QuotaRequest(pods[0], min(priorities), max(priorities), need_of(fair_share, pods, kind))


def diverging_paths(preemptor_queue: QueueNode, victim_queue: QueueNode) -> QueuePaths:
    shared = set(preemptor_queue.path()) & set(victim_queue.path())
    return QueuePaths(
        *(
            list(takewhile(lambda a: a not in shared, q.path()))
            for q in (preemptor_queue, victim_queue)
        )
    )


def need_of(fair_share: FairShare, pods: Sequence[Pod], kind: GpuKind | None = None) -> QuotaCharge:
    usage, need = fair_share.queues.usage, QuotaCharge()
    for pod in pods:
        usable = kind is not None and pod.shape.can_use(kind)
        add_to(need, usage.charge(pod.shape, kind) if kind and usable else usage.max_charge(pod))
    return need


def preemptor_entitlement(
    fair_share: FairShare, side: Sequence[QueueNode], need: QuotaCharge
) -> Entitlement:
    """A queue beyond its own share has no claim, whatever its parent is owed."""
    entitlements = [fair_share.entitlement(queue_node, need, need) for queue_node in side]
    return (
        entitlements[-1]
        if min(entitlements, default=0) >= Entitlement.WITHIN_FAIR_SHARE
        else Entitlement.BORROWING
    )


def victim_entitlement(
    fair_share: FairShare, side: Sequence[QueueNode], resources: Collection[int], more: QuotaCharge
) -> Entitlement:
    """A queue within its quota does not pay for a sibling, as far as its ancestors cover quotas."""
    title = fair_share.entitlement(side[-1], resources, more) if side else Entitlement.BORROWING
    for parent, child in pairwise(reversed(side)):
        if not _covers_children(fair_share, parent):
            break
        if (
            entitlement := fair_share.entitlement(child, resources, more)
        ) >= Entitlement.WITHIN_QUOTA:
            title = max(title, entitlement)
    return title


def _covers_children(fair_share: FairShare, parent: QueueNode) -> bool:
    quota = fair_share.queues.usage.matrix.item(QUOTA, GPUS, parent.row)
    unlimited = any(each.queue.quota.get(GPU) == UNLIMITED for each in parent.children.members)
    return not unlimited and parent.children.quotas[GPU] <= quota


def precedes(
    fair_share: FairShare, ours: QuotaRequest, theirs: QuotaRequest, *, starving: bool
) -> bool:
    """Say whether one bid may take what is held for another.

    What a starving job collects is not in its queue's figures, and yields to no other queue but one
    within its quota.
    """
    preemptor_queue, victim_queue = (
        fair_share.queues.queue_node_of(quota_request.first) for quota_request in (ours, theirs)
    )
    higher, more = ours.lowest_priority > theirs.highest_priority, theirs.need if starving else {}
    if preemptor_queue and not victim_queue:
        return (
            higher
            and fair_share.entitlement(preemptor_queue, ours.need, ours.need)
            >= Entitlement.WITHIN_QUOTA
        )
    if victim_queue and not preemptor_queue:
        return (
            higher
            and fair_share.entitlement(victim_queue, theirs.need, more) < Entitlement.WITHIN_QUOTA
        )
    if not (preemptor_queue and victim_queue) or preemptor_queue is victim_queue:
        return higher
    paths = diverging_paths(preemptor_queue, victim_queue)
    title = victim_entitlement(fair_share, paths.victim, theirs.need, more)
    least = Entitlement.WITHIN_FAIR_SHARE if starving else Entitlement.BORROWING
    return preemptor_entitlement(fair_share, paths.preemptor, ours.need) > max(title, least)
