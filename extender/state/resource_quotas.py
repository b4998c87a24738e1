"""The namespaces' ResourceQuotas, and which gang is to get the next pods under each."""

from collections import Counter
from collections.abc import Iterable, Set
from dataclasses import dataclass

from extender.model.pod import Pod
from extender.model.resource_quota import QuotaItem, ResourceQuota

QuotaAmounts = Counter[tuple[ResourceQuota, QuotaItem]]


@dataclass(slots=True)
class QuotaTurn:
    """A time for which some jobs create no pods, so that a gang can create all of its own."""

    gang_key: str
    yielding: Set[str]
    """The `replacement_keys` of the pods that were evicted."""
    message: str
    until: float
    wake_at: float = 0


@dataclass(slots=True)
class QuotaWait:
    """A gang's wait for room under a ResourceQuota. Times are on the steady clock."""

    turn_at: float
    """The earliest time for its next turn."""
    turns: int = 0


class ResourceQuotas:
    """Every ResourceQuota that limits pods."""

    def __init__(self) -> None:
        self.by_namespace: dict[str, dict[str, ResourceQuota]] = {}
        self.turns: dict[str, QuotaTurn] = {}
        """By namespace."""
        self.waits: dict[str, QuotaWait] = {}
        """By the gang's key."""

    def put(self, quota: ResourceQuota, *, present: bool) -> bool:
        """Add, update or delete a quota, and say whether that may leave room for more GPUs."""
        by_uid = self.by_namespace.setdefault(quota.namespace, {})
        old = by_uid[quota.uid].gpus if quota.uid in by_uid else None
        by_uid[quota.uid] = quota
        if not (present and quota.items):
            del by_uid[quota.uid]
        if not by_uid:
            del self.by_namespace[quota.namespace]
        return old is not None and (not present or old != quota.gpus)

    def charge(self, pods: Iterable[Pod]) -> QuotaAmounts:
        """Sum what pods count for. A quota with scopes may apply only if it has as much in use."""
        amounts = QuotaAmounts()
        for (namespace, requests), number in Counter(
            (p.namespace, p.shape.requests) for p in pods
        ).items():
            for quota in self.by_namespace.get(namespace, {}).values():
                for item in quota.items:
                    amount = dict(requests).get(item.resource, 0)
                    if amount and not (quota.has_scopes and item.used < amount):
                        amounts[quota, item] += amount * number
        return amounts

    def lacking(self, pods: Iterable[Pod]) -> QuotaAmounts:
        """Return by how much the quotas fall short of these further pods."""
        return +QuotaAmounts({key: n - key[1].left for key, n in self.charge(pods).items()})

    def denial(self, pod: Pod) -> str:
        """Say why a new pod is not to be created for now, or return ""."""
        turn = self.turns.get(pod.namespace)
        return turn.message if turn and turn.yielding & replacement_keys(pod) else ""


def replacement_keys(pod: Pod) -> set[str]:
    """Return what a pod may have in common with its replacement: its name, and its job.

    The job alone would not do, as a later webhook may add the label that says which gang it is.
    """
    return {pod.name, pod.gang.name if pod.gang else pod.traits.owner} - {""}


def shortage_words(lacking: Iterable[tuple[ResourceQuota, QuotaItem]]) -> str:
    """Name the first of the quotas that fall short, or return ""."""
    for quota, item in lacking:
        name = f"ResourceQuota {quota.namespace}/{quota.name}"
        return f"{name} has no room for its other pods ({item.key}: {item.figures})"
    return ""
