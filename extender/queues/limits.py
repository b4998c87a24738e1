"""Checks pods against the limits of their queue and of each of its ancestors.

Three limits apply at every level: all pods together stay within the queue's `limit`, the
non-preemptible ones within its `quota`, and each user's within its `limitPerUser`. Placement checks
them before it gives a hold, preemption to see whether evictions would help, and the scheduling gate
before it lets pods through.

A pod that has no node yet is checked at its lowest price, so it is never refused for a cost that it
might not have. Nothing here changes the usage.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from extender.index.allocations import Allocation
from extender.kernels.queue_usage import (
    ADMITTED,
    ALLOCATED,
    BASIC_RESOURCES,
    BYTES,
    FIRST_MODEL,
    GPUS,
    LIMIT,
    MILLICORES,
    NON_PREEMPTIBLE,
    NON_PREEMPTIBLE_ADMITTED,
    NON_PREEMPTIBLE_LIMIT,
)
from extender.model.gpus import GpuKind
from extender.model.pod import Pod, PodShape
from extender.model.queue import MODEL_PREFIX, UNLIMITED
from extender.model.refusal import PodRefusal, Refusal
from extender.model.resources import BATCH_CPU, BATCH_MEMORY, CPU, GPU, MEMORY, MILLI
from extender.queues.registry import Queues
from extender.queues.tree import QueueNode
from extender.queues.usage import QueueUsage, QuotaCharge, add_to

_LIMIT_OF = {
    ALLOCATED: LIMIT,
    NON_PREEMPTIBLE: NON_PREEMPTIBLE_LIMIT,
    ADMITTED: LIMIT,
    NON_PREEMPTIBLE_ADMITTED: NON_PREEMPTIBLE_LIMIT,
}
"""For each measure, the line of the matrix that limits it."""
_ADMITTED = {ALLOCATED: ADMITTED, NON_PREEMPTIBLE: NON_PREEMPTIBLE_ADMITTED}
_NOUNS = {
    GPU: "GPUs",
    CPU: "CPU",
    MEMORY: "memory",
    BATCH_CPU: "batch millicores",
    BATCH_MEMORY: "batch memory",
}


class _Limit(NamedTuple):
    """One measure of one queue, which is limited in each resource."""

    queue_node: QueueNode
    measure: int
    user: str | None = None
    """Set if only this user's pods count."""

    def taken(self, usage: QueueUsage, resource: int) -> int:
        if self.user is None:
            return int(usage.matrix.item(self.measure, resource, self.queue_node.row))
        return usage.of_user(self.user, self.measure, resource, self.queue_node.row)

    def most(self, usage: QueueUsage, resource: int) -> int:
        if self.user is None:
            return int(usage.matrix.item(_LIMIT_OF[self.measure], resource, self.queue_node.row))
        amounts = self.queue_node.queue.limit_per_user.items()
        return next((n for name, n in amounts if usage.resources[name] == resource), UNLIMITED)


class LimitExceeded(NamedTuple):
    """A limit that pods would exceed: they need more of a resource than one queue has left."""

    queue_node: QueueNode
    non_preemptible: bool
    """Whether the limit is the quota, which applies to non-preemptible pods."""
    resource: str
    need: int
    allocated: int
    limit: int
    kind: GpuKind | None = None
    """Set if the pods exceed it only on nodes of this kind."""
    advice: str = ""
    """For a quota: which annotation makes the pods non-preemptible, and what to do about it."""
    user: str | None = None
    """Set if the limit is `limitPerUser`, and so `allocated` is this user's."""
    kept: int = 0
    """The part of that which is only kept for a starving job of theirs."""

    @property
    def model(self) -> str:
        """The GPU model that the limit is on, or ""."""
        return self.resource.partition(MODEL_PREFIX)[2]

    @property
    def left(self) -> int:
        return self.limit - self.allocated

    def is_resolved(self, usage: QueueUsage) -> bool:
        """Say whether the pods would fit under the limit now, as after a trial removed victims."""
        measure = NON_PREEMPTIBLE if self.non_preemptible else ALLOCATED
        limit = _Limit(self.queue_node, measure, self.user)
        taken = limit.taken(usage, usage.resource(self.resource))
        return taken + self.kept + self.need <= self.limit

    @property
    def user_words(self) -> str:
        """The words before what the user has."""
        words = f"{self.user} uses" if self.user else "the jobs with no known user use"
        return f"{words}, with what is kept for a larger job of theirs," if self.kept else words

    def as_refusal(self) -> PodRefusal:
        refusal = Refusal.OVER_QUOTA if self.non_preemptible else Refusal.OVER_LIMIT
        need, taken, limit = (
            format_quantity(self.resource, each) for each in (self.need, self.allocated, self.limit)
        )
        cause = f"{noun_for(self.resource)} of Queue {self.queue_node.queue.name}"
        if self.advice:
            cause += f"; {self.advice}"
        if self.user is not None:
            figures = f"it needs {need}; each user may have {limit}"
            figures += f", and {self.user_words} {taken}" if self.need <= self.limit else ""
            return PodRefusal(Refusal.OVER_USER_LIMIT, cause, figures)
        return PodRefusal(
            refusal, cause, f"it needs {need}; the Queue has {taken} and may have {limit}"
        )


def refusal_of(queues: Queues, pod: Pod) -> PodRefusal | None:
    """Return why its queue keeps a pod with no hold off every node, if it does."""
    if rejection := queues.rejection(pod):
        return rejection
    exceeded = first_exceeded_limit(queues, [pod])
    return exceeded.as_refusal() if exceeded else None


def first_exceeded_limit(queues: Queues, pods: Sequence[Pod]) -> LimitExceeded | None:
    return next(exceeded_limits(queues, pods), None)


def exceeded_limits(queues: Queues, pods: Sequence[Pod]) -> Iterator[LimitExceeded]:
    """Yield each limit that the pods would exceed together. Their own holds count only once."""
    if not queues.by_name:
        return
    index, usage = queues.index, queues.usage
    needs: dict[_Limit, tuple[QuotaCharge, QuotaCharge]] = {}
    for pod in pods:
        hold = index.holds.get(pod.uid)
        # A hold whose Binding is being written outlasts its node.
        if hold and (node := index.nodes.get(hold.node)):
            charge = usage.charge(pod.shape, node.kind)
        else:
            charge = usage.min_charge(pod)
        for limit in _limits_over(queues, pod):
            need, held = needs.setdefault(limit, ({}, {}))
            add_to(need, charge)
            if hold:
                add_to(held, charge)
    for limit, (need, held) in needs.items():
        for resource, amount in need.items():
            if resource >= FIRST_MODEL and resource not in queues.tree.models.values():
                continue
            taken = limit.taken(usage, resource) - held.get(resource, 0)
            kept = 0 if limit.user is None else queues.kept_from(pods, limit.queue_node, resource)
            if taken + kept + amount > limit.most(usage, resource):
                exceeded = _limit_exceeded(usage, limit, resource, amount)
                yield _with_advice(exceeded._replace(allocated=taken + kept, kept=kept), pods)


def exceeded_limits_by_kind(queues: Queues, pods: Sequence[Pod]) -> list[LimitExceeded]:
    """Return the tightest exceeded limit of each kind of GPU that could not take all these pods."""
    usage = queues.usage
    if not (queues.by_name and (queues.tree.models or usage.prices_differ)):
        return []
    limits = dict.fromkeys(each for pod in pods for each in _limits_over(queues, pod))
    shapes, found = Counter(pod.shape for pod in pods), []
    for kind in usage.kinds:
        usable = (each for each in shapes if each.can_use(kind))
        need = sum(each.milli_on(kind) * shapes[each] for each in usable)
        names = [MODEL_PREFIX + kind.model] if kind.model in queues.tree.models else []
        if usage.prices_differ:
            names.append(GPU)
        exceeded = (
            _limit_exceeded(usage, limit, usage.resources[name], need, kind=kind)
            for limit in limits
            for name in names
        )
        tightest = min(exceeded, key=lambda each: each.left, default=None)
        if need and tightest and need > tightest.left:
            found.append(_with_advice(tightest, pods))
    return found


def exceeded_limit_at_gate(queues: Queues, pods: Sequence[Pod]) -> LimitExceeded | None:
    """Return a limit that gated pods would exceed, beside those that run or wait ungated."""
    usage, needs = queues.usage, dict[_Limit, QuotaCharge]()
    for pod in pods:
        charge = least_charge(queues, pod)
        for limit in _limits_over(queues, pod):
            add_to(needs.setdefault(limit._replace(measure=_ADMITTED[limit.measure]), {}), charge)
    exceeded = (
        _limit_exceeded(usage, limit, resource, amount)
        for limit, need in needs.items()
        for resource, amount in need.items()
    )
    return next((_with_advice(each, pods) for each in exceeded if each.need > each.left), None)


def fits_within_quotas(queues: Queues, pod: Pod, more: QuotaCharge) -> bool:
    """Say whether the non-preemptible pods of its queue, and of those above, may have `more`."""
    leaf = queues.queue_node_of(pod)
    limits = [_Limit(each, NON_PREEMPTIBLE) for each in leaf.path()] if leaf else []
    return _first_exceeded_by(queues, limits, more) is None


def exceeded_by_resize(
    queues: Queues, allocation: Allocation, shape: PodShape
) -> LimitExceeded | None:
    """Return a limit that a pod's queues would exceed if it took this shape. Shrinking never does.

    The result's `need` is what the pod would grow by.
    """
    usage, kind = queues.usage, queues.index.node_infos[allocation.node].kind
    if not usage.is_charged(allocation):
        return None
    growth = dict(usage.charge(shape, kind))
    add_to(growth, usage.charge(allocation.pod.shape, kind), -1)
    # A resize changes no GPUs, and `shape` may lack those of the pod's resource claims.
    growth = {resource: growth.get(resource, 0) for resource in (MILLICORES, BYTES)}
    return _first_exceeded_by(queues, _limits_over(queues, allocation.pod), growth)


def least_charge(queues: Queues, pod: Pod) -> QuotaCharge:
    """Return a waiting pod's lowest price, also under its GPU model if it accepts only one."""
    charge, models = queues.usage.min_charge(pod), pod.traits.gpu_models
    if len(models) == 1 and models[0] in queues.tree.models and GPUS in charge:
        return charge | {queues.tree.models[models[0]]: charge[GPUS]}
    return charge


def do_not_disrupt_key_of(pods: Iterable[Pod]) -> str:
    """Return a do-not-disrupt annotation of these waiting pods or of their gang, or ""."""
    keys = (pod.traits.do_not_disrupt_key or pod.traits.peer_do_not_disrupt_key for pod in pods)
    return next(filter(None, keys), "")


def has_limits(queues: Queues, pod: Pod) -> bool:
    """Say whether any limit or budget could ever keep this pod waiting."""
    usage, resources = queues.usage, [*queues.usage.min_charge(pod)]
    if pod.shape.has_gpus:
        resources += queues.tree.models.values()
    return any(
        limit.queue_node.queue.budget
        or any(limit.most(usage, resource) < UNLIMITED for resource in resources)
        for limit in _limits_over(queues, pod)
    )


def noun_for(resource: str) -> str:
    """Name a resource for a message, as in "GPUs" or "memory"."""
    return _NOUNS.get(resource) or f"{resource.removeprefix(MODEL_PREFIX)} GPUs"


def format_quantity(resource: str, amount: int) -> str:
    """Write an amount exactly, as a Kubernetes quantity."""
    if resource == BATCH_CPU:
        return str(amount)
    if resource not in (MEMORY, BATCH_MEMORY):
        return f"{amount // MILLI}.{amount % MILLI:03}".rstrip("0").rstrip(".")
    for power, suffix in ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")):
        if amount and not amount % (1 << power):
            return f"{amount >> power}{suffix}"
    return str(amount)


def _first_exceeded_by(
    queues: Queues, limits: Iterable[_Limit], more: QuotaCharge
) -> LimitExceeded | None:
    usage, models = queues.usage, queues.tree.models.values()
    for limit in limits:
        for resource, amount in more.items():
            if amount > 0 and (resource < BASIC_RESOURCES or resource in models):
                exceeded = _limit_exceeded(usage, limit, resource, amount)
                if amount > exceeded.left:
                    return exceeded
    return None


def _with_advice(exceeded: LimitExceeded, pods: Sequence[Pod]) -> LimitExceeded:
    """Name the do-not-disrupt annotation, if one is why the quota applies to these pods."""
    if not exceeded.non_preemptible or not (key := do_not_disrupt_key_of(pods)):
        return exceeded
    is_own = len(pods) == 1 and pods[0].traits.do_not_disrupt_key
    whose = "its annotation" if is_own else "a gang member's annotation"
    advice = f"{whose} {key} forbids borrowing, so remove that or raise the quota"
    return exceeded._replace(advice=advice)


def _limit_exceeded(
    usage: QueueUsage, limit: _Limit, resource: int, need: int, kind: GpuKind | None = None
) -> LimitExceeded:
    taken, most = limit.taken(usage, resource), limit.most(usage, resource)
    is_quota = _LIMIT_OF[limit.measure] == NON_PREEMPTIBLE_LIMIT
    name = next(name for name, number in usage.resources.items() if number == resource)
    return LimitExceeded(limit.queue_node, is_quota, name, need, taken, most, kind, user=limit.user)


def _limits_over(queues: Queues, pod: Pod) -> Iterator[_Limit]:
    """Yield the limits that apply to a pod, from its own queue upwards.

    Its user's come first: what is freed under a queue's limit is of no use to a pod past those.
    """
    if (leaf := queues.queue_node_of(pod)) is None:
        return
    for queue_node in leaf.path() if queues.usage.by_user else ():
        if queue_node.queue.limit_per_user:
            yield _Limit(queue_node, ALLOCATED, pod.traits.user)
    for queue_node in leaf.path():
        yield _Limit(queue_node, ALLOCATED)
        if pod.non_preemptible:
            yield _Limit(queue_node, NON_PREEMPTIBLE)
