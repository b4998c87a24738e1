"""Why no room could be made for a job within its quota, in words for its owner."""

from collections import Counter

from extender.index.allocations import Allocation, AllocationState
from extender.preemption.policy import VictimPolicy
from extender.preemption.preemptor import Preemptor
from extender.preemption.reach import Reach
from extender.queues.orphans import GRACE_SECONDS

_REASONS_NAMED = 3


def verdict_for(
    policy: VictimPolicy, reach: Reach, preemptor: Preemptor, *, is_cut_short: bool
) -> str:
    """Return how far short the job falls, or "" if no pod is in its way.

    What keeps the pods in its way is added to the policy's `blocking_reasons`.
    """
    if (stayers := reach.stayers(preemptor)) is None:
        return ""
    shortfall, blocking = reach.shortfall(preemptor), policy.blocking_reasons
    counts = Counter(filter(None, (_protection_of(policy, each) for each in stayers)))
    reasons = [words for words, _ in counts.most_common()]
    if not stayers and (shortfall or not blocking):
        reasons = [f"the quota of Queue {name}" for name in reach.limited_queues()]
    # A safeguard that stopped an eviction says more than a quota, so it is never pushed out.
    blocking.update(reasons[: max(_REASONS_NAMED - len(blocking), 0)])
    if not blocking:
        return ""
    if is_cut_short:
        return "the search was cut short before it had tried every way to make room"
    return shortfall or "no reclaim or move makes room for it now"


def _protection_of(policy: VictimPolicy, allocation: Allocation) -> str:
    """Say why a pod is no candidate for the preemptor, to follow "protected by"."""
    pod, queues = allocation.pod, policy.context.fair_share.queues
    if pod.is_holder_pod:
        return ""
    if allocation.state is not AllocationState.BOUND:
        return "being promised that room first"
    if not queues.usage.is_ours(pod):
        return f"belonging to the scheduler {pod.scheduler}"
    queue_node = queues.queue_node_of(pod)
    if queue_node is None or queues.is_suspended(pod):
        if pod.non_preemptible or queues.is_orphan(pod):
            return "not being preemptible, with no Queue that is ready"
        return f"a wait of {GRACE_SECONDS} s for their Queue"
    if pod.non_preemptible:
        return f"not being preemptible in Queue {queue_node.queue.name}"
    if queue_node is policy.queue:
        return "a priority no lower than its own, in the same Queue"
    return f"the quota of Queue {queue_node.queue.name}"
