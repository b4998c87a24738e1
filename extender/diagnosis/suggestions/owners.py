"""Whose a running pod is, as seen by the owner of a job that waits."""

from enum import IntEnum

from extender.index.allocations import Allocation
from extender.model.pod import Pod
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
    return one.namespace == other.namespace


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
