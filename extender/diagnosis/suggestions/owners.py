"""Whose a running pod is, as seen by the owner of a job that waits."""

from collections import Counter
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.allocations import Allocation
from extender.index.cluster import Index
from extender.model.pod import Pod
from extender.model.resources import MILLI
from extender.preemption.policy import VictimPolicy
from extender.queues.fair_share import Entitlement


class Ownership(IntEnum):
    """Classes of running pods, in the order in which Berth suggests ending them."""

    OWN = 0
    OTHERS = 1
    """Somebody else's, and borrowed or in no Queue."""
    GUARANTEED = 2
    """Somebody else's, and within the quota of its Queue."""


def has_same_owner(one: Pod, other: Pod) -> bool:
    """Go by the namespace, and within one by the user, where both are known."""
    users = one.traits.user, other.traits.user
    return one.namespace == other.namespace and (users[0] == users[1] or not all(users))


class OwnPods(NamedTuple):
    """By node row: whether a job's owner has pods there, and the most GPU their end would free."""

    present: NDArray[np.bool_]
    milli: NDArray[np.int64]


def own_pods_of(index: Index, waiting: Pod) -> OwnPods:
    """Visit every pod, so call this once for a job."""
    rows = len(index.table.capacity)
    found = OwnPods(np.zeros(rows, np.bool_), np.zeros(rows, np.int64))
    own = (each for each in index.allocations.values() if has_same_owner(waiting, each.pod))
    for (node, shape), number in Counter((each.node, each.pod.shape) for each in own).items():
        if node in index.nodes:
            node_info = index.node_infos[node]
            # The end of a sharer may free its GPUs whole.
            milli = max(shape.milli_on(node_info.kind), shape.gpu_count * MILLI)
            found.present[node_info.row] = True
            found.milli[node_info.row] += number * milli
    return found


def ownership_of(allocation: Allocation, policy: VictimPolicy) -> Ownership:
    """Class a pod for the policy's job. Pods that a trial has removed count towards no quota."""
    pod, fair_share = allocation.pod, policy.context.fair_share
    if has_same_owner(policy.pods[0], pod):
        return Ownership.OWN
    if (queue_node := fair_share.queues.queue_node_of(pod)) is None:
        return Ownership.OTHERS
    entitlement = fair_share.entitlement(
        queue_node, policy.rules.contested_resources([allocation]), {}
    )
    is_guaranteed = pod.non_preemptible or entitlement >= Entitlement.WITHIN_QUOTA
    return Ownership.GUARANTEED if is_guaranteed else Ownership.OTHERS
