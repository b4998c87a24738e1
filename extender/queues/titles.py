"""Which of two queues has the better title to the same room.

They are compared where their paths part: a queue's dealings with its cousins are its parent's.
"""

from collections.abc import Collection, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from extender.kernels.books import GPUS, QUOTA
from extender.model.gpus import GpuKind
from extender.model.pod import Pod
from extender.model.queue import UNLIMITED
from extender.model.resources import GPU
from extender.queues.books import Charge, add_to
from extender.queues.fairness import Fairness, Standing
from extender.queues.tree import Account


class Sides(NamedTuple):
    """Each from the queue itself up to, but without, the first that they share."""

    claimant: list[Account]
    holder: list[Account]


class Bid(NamedTuple):
    """Pods that want room together."""

    first: Pod
    lowest_priority: int
    highest_priority: int
    need: Charge


def bid_of(fairness: Fairness, pods: Sequence[Pod], node: str = "") -> Bid:
    """The GPUs are taken to be of that node's model, or else of the one that the pods insist on."""
    priorities, models = [pod.priority for pod in pods], pods[0].tenure.gpu_models
    found = fairness.queues.index.nodes.get(node)
    insisted = (kind for kind in fairness.queues.books.kinds if models == (kind.model,))
    kind = found.kind if found else next(insisted, None)
    return Bid(pods[0], min(priorities), max(priorities), need_of(fairness, pods, kind))


def sides_of(claimant: Account, holder: Account) -> Sides:
    shared = set(claimant.path()) & set(holder.path())
    return Sides(
        *(list(takewhile(lambda a: a not in shared, q.path())) for q in (claimant, holder))
    )


def need_of(fairness: Fairness, pods: Sequence[Pod], kind: GpuKind | None = None) -> Charge:
    books, need = fairness.queues.books, Charge()
    for pod in pods:
        usable = kind is not None and pod.demand.can_use(kind)
        add_to(need, books.charge(pod.demand, kind) if kind and usable else books.most(pod))
    return need


def claimants_title(fairness: Fairness, side: Sequence[Account], need: Charge) -> Standing:
    """A queue beyond its own share has no claim, whatever its parent is owed."""
    standings = [fairness.standing(account, need, need) for account in side]
    return standings[-1] if min(standings, default=0) >= Standing.OWED else Standing.BORROWING


def holders_title(
    fairness: Fairness, side: Sequence[Account], resources: Collection[int], more: Charge
) -> Standing:
    """A queue within its quota does not pay for a sibling, as far as its ancestors cover quotas."""
    title = fairness.standing(side[-1], resources, more) if side else Standing.BORROWING
    for parent, child in pairwise(reversed(side)):
        if not _covers_children(fairness, parent):
            break
        if (standing := fairness.standing(child, resources, more)) >= Standing.GUARANTEED:
            title = max(title, standing)
    return title


def _covers_children(fairness: Fairness, parent: Account) -> bool:
    quota = fairness.queues.books.sheet.item(QUOTA, GPUS, parent.row)
    unlimited = any(each.queue.quota.get(GPU) == UNLIMITED for each in parent.children.members)
    return not unlimited and parent.children.quotas[GPU] <= quota


def precedes(fairness: Fairness, ours: Bid, theirs: Bid, *, starving: bool) -> bool:
    """Say whether one bid may take what is held for another.

    What a starving job collects is not in its queue's figures, and yields to no other queue but one
    within its quota.
    """
    claimant, holder = (fairness.queues.account_of(bid.first) for bid in (ours, theirs))
    higher, more = ours.lowest_priority > theirs.highest_priority, theirs.need if starving else {}
    if claimant and not holder:
        return higher and fairness.standing(claimant, ours.need, ours.need) >= Standing.GUARANTEED
    if holder and not claimant:
        return higher and fairness.standing(holder, theirs.need, more) < Standing.GUARANTEED
    if not (claimant and holder) or claimant is holder:
        return higher
    sides = sides_of(claimant, holder)
    title = holders_title(fairness, sides.holder, theirs.need, more)
    least = Standing.OWED if starving else Standing.BORROWING
    return claimants_title(fairness, sides.claimant, ours.need) > max(title, least)
