"""Which of two queues has the better right to the same room.

Preemption asks this before it reclaims from another queue, and the engine asks before one job takes
over another's holds or reservation. The queue that wants the room must have a strictly higher
`Entitlement` than the one that has it.

Two queues are compared where their paths in the tree part. So teams of different departments are
compared by their departments' figures. But what a team has within its quota counts as within its
department's, whatever the other teams there borrow.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from extender.kernels.queue_usage import GPUS, QUOTA, RETAINED
from extender.model.gpus import GpuKind
from extender.model.pod import Pod
from extender.model.queue import UNLIMITED
from extender.model.resources import GPU
from extender.queues.fair_share import Entitlement, FairShare
from extender.queues.tree import QueueNode
from extender.queues.usage import QuotaCharge, add_to


class QueuePaths(NamedTuple):
    """Two queues' paths, each from the queue up to, but without, their first common ancestor."""

    preemptor: list[QueueNode]
    victim: list[QueueNode]


class QuotaRequest(NamedTuple):
    """Pods that want room together, reduced to what a comparison of queues needs."""

    first: Pod
    lowest_priority: int
    highest_priority: int
    need: QuotaCharge


def quota_request_of(fair_share: FairShare, pods: Sequence[Pod], node: str = "") -> QuotaRequest:
    """Sum pods into a request, priced on `node`, or else on the one model they insist on."""
    priorities, models = [pod.priority for pod in pods], pods[0].traits.gpu_models
    found = fair_share.queues.index.nodes.get(node)
    insisted = (kind for kind in fair_share.queues.usage.kinds if models == (kind.model,))
    kind = found.kind if found else next(insisted, None)
    return QuotaRequest(pods[0], min(priorities), max(priorities), need_of(fair_share, pods, kind))


def diverging_paths(preemptor_queue: QueueNode | None, victim_queue: QueueNode) -> QueuePaths:
    own = list(preemptor_queue.path()) if preemptor_queue else []
    shared = set(own) & set(victim_queue.path())
    return QueuePaths(
        [each for each in own if each not in shared],
        [each for each in victim_queue.path() if each not in shared],
    )


def need_of(fair_share: FairShare, pods: Sequence[Pod], kind: GpuKind | None = None) -> QuotaCharge:
    """Sum the pods' charges on a kind of GPU. A pod that cannot use it costs its most."""
    usage, need = fair_share.queues.usage, QuotaCharge()
    for pod in pods:
        if kind is not None and pod.shape.can_use(kind):
            add_to(need, usage.charge(pod.shape, kind))
        else:
            add_to(need, usage.max_charge(pod))
    return need


def preemptor_entitlement(
    fair_share: FairShare, path: Sequence[QueueNode], need: QuotaCharge
) -> Entitlement:
    """Return the entitlement of the top of `path`, if the queue at its bottom also had `need`.

    If any queue on the way up would be borrowing, so is the result, whatever the parent is due.
    """
    along = list(_along(fair_share, path, need, lambda _: need, Entitlement.WITHIN_QUOTA))
    return along[-1] if along and Entitlement.BORROWING not in along else Entitlement.BORROWING


def victim_entitlement(
    fair_share: FairShare,
    path: Sequence[QueueNode],
    resources: Collection[int],
    more_in: Callable[[QueueNode], QuotaCharge] = lambda _: {},
) -> Entitlement:
    """Return the entitlement that protects the queue at the bottom of `path`: that of its top.

    Each queue is taken to have `more_in` it than it has.
    """
    along = _along(fair_share, path, resources, more_in, Entitlement.WITHIN_MODEL_QUOTA)
    return [Entitlement.BORROWING, *along][-1]


def is_guaranteed(fair_share: FairShare, pods: Sequence[Pod]) -> bool:
    """Say whether these waiting pods would be within the quota of their queue and its ancestors."""
    if (queue_node := fair_share.queues.queue_node_of(pods[0])) is None:
        return False
    need = quota_request_of(fair_share, pods).need
    along = _along(fair_share, list(queue_node.path()), need, lambda _: need, max(Entitlement))
    return all(each >= Entitlement.WITHIN_QUOTA for each in along)


def _along(
    fair_share: FairShare,
    path: Sequence[QueueNode],
    resources: Collection[int],
    more_in: Callable[[QueueNode], QuotaCharge],
    at_most: Entitlement,
) -> Iterator[Entitlement]:
    """Yield the entitlement of each queue on a path, from the bottom up.

    A queue within its quota does not pay for siblings that borrow. It passes its entitlement, up to
    `at_most`, to a parent that would be within its own quota but for what they borrow.
    """
    child, below, borrowed = None, Entitlement.BORROWING, QuotaCharge()
    for queue_node in path:
        more = more_in(queue_node)
        own = fair_share.entitlement(queue_node, resources, more)
        is_covered = own >= Entitlement.WITHIN_QUOTA
        if child and below >= Entitlement.WITHIN_QUOTA and not is_covered:
            add_to(borrowed, _borrowed_beside(fair_share, queue_node, child, resources))
            less = {each: more.get(each, 0) - borrowed[each] for each in resources}
            is_covered = _covers_children(fair_share, queue_node) or (
                fair_share.entitlement(queue_node, resources, less) >= Entitlement.WITHIN_QUOTA
            )
        else:
            borrowed.clear()
        if is_covered:
            own = max(own, min(below, at_most))
        child, below = queue_node, own
        yield own


def _borrowed_beside(
    fair_share: FairShare, parent: QueueNode, child: QueueNode, resources: Collection[int]
) -> QuotaCharge:
    """Return what a parent has beyond one child's usage and the other children's quotas."""
    matrix, borrowed = fair_share.queues.usage.matrix, QuotaCharge()
    others = [each.row for each in parent.children.members if each is not child]
    for resource in resources:
        retained, quota = matrix[RETAINED, resource], matrix[QUOTA, resource]
        within = np.minimum(retained[others], quota[others]).sum()
        borrowed[resource] = int(retained[parent.row] - retained[child.row] - within)
    return borrowed


def _covers_children(fair_share: FairShare, parent: QueueNode) -> bool:
    quota = fair_share.queues.usage.matrix.item(QUOTA, GPUS, parent.row)
    unlimited = any(each.queue.quota.get(GPU) == UNLIMITED for each in parent.children.members)
    return not unlimited and parent.children.quotas[GPU] <= quota


def precedes(
    fair_share: FairShare, ours: QuotaRequest, theirs: QuotaRequest, *, starving: bool
) -> bool:
    """Say whether our request may take the room that is held for theirs.

    Between two queues, entitlement decides. If one side alone is in a queue, the other borrows:
    it yields to a queue within its fair share, and with a higher priority takes from one beyond it.
    If that side is not preemptible, priority decides, and the quota takes the fair share's place.

    `starving` means that the room is a starvation reservation. That is not in its queue's RETAINED
    figures, and yields to another queue only if that one stays within its quota.
    """
    our_queue = fair_share.queues.queue_node_of(ours.first)
    their_queue = fair_share.queues.queue_node_of(theirs.first)
    higher = ours.lowest_priority > theirs.highest_priority
    reserved = theirs.need if starving else {}
    within_quota = Entitlement.WITHIN_QUOTA
    if our_queue and their_queue and our_queue is not their_queue:
        paths = diverging_paths(our_queue, their_queue)
        to_beat = victim_entitlement(fair_share, paths.victim, theirs.need, lambda _: reserved)
        if starving:
            to_beat = max(to_beat, Entitlement.WITHIN_FAIR_SHARE)
        return preemptor_entitlement(fair_share, paths.preemptor, ours.need) > to_beat
    if our_queue and not their_queue:
        overall = preemptor_entitlement(fair_share, list(our_queue.path()), ours.need)
        to_beat = Entitlement.WITHIN_FAIR_SHARE if starving else Entitlement.BORROWING
        if overall > to_beat and not theirs.first.non_preemptible:
            return True
        return higher and fair_share.entitlement(our_queue, ours.need, ours.need) >= within_quota
    if their_queue and not our_queue:
        entitlement = fair_share.entitlement(their_queue, theirs.need, reserved)
        return higher and entitlement < safe_from_outsider(ours.first)
    if our_queue and any(each.first.traits.priority_class for each in (ours, theirs)):
        return higher and ours.first.preemptor_priority > theirs.first.victim_priority
    return higher


def safe_from_outsider(pod: Pod) -> Entitlement:
    """Return the least entitlement from which a pod with no queue takes nothing.

    One that could be reclaimed in return takes only what is borrowed.
    """
    return Entitlement.WITHIN_QUOTA if pod.non_preemptible else Entitlement.WITHIN_FAIR_SHARE
