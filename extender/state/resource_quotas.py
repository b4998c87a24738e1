"""The namespaces' ResourceQuotas, and which gang is to get the next pods under each."""

from collections.abc import Iterator, Set
from dataclasses import dataclass

from extender.model.pod import Pod
from extender.model.resource_quota import QuotaItem, ResourceQuota


@dataclass(slots=True)
class QuotaTurn:
    """A time for which some gangs create no pods, so that another can create all of its own."""

    gang_key: str
    yielding: Set[str]
    """The names of the others."""
    message: str
    until: float
    wake_at: float = 0


class ResourceQuotas:
    """Every ResourceQuota that limits pods."""

    def __init__(self) -> None:
        self.by_namespace: dict[str, dict[str, ResourceQuota]] = {}
        self.turns: dict[str, QuotaTurn] = {}
        """By namespace."""

    def put(self, quota: ResourceQuota, *, present: bool) -> None:
        by_uid = self.by_namespace.setdefault(quota.namespace, {})
        by_uid[quota.uid] = quota
        if not (present and quota.items):
            del by_uid[quota.uid]
        if not by_uid:
            del self.by_namespace[quota.namespace]

    def items_for(self, pod: Pod) -> Iterator[tuple[ResourceQuota, QuotaItem, int]]:
        """Yield each limit that a pod counts towards, with the amount."""
        requests = dict(pod.shape.requests)
        for quota in self.by_namespace.get(pod.namespace, {}).values():
            for item in quota.items:
                if amount := requests.get(item.resource):
                    yield quota, item, amount

    def refusal_words(self, pod: Pod) -> str:
        """Name a quota that has no room for another pod like this one, or return ""."""
        for quota, item, amount in self.items_for(pod):
            if amount > item.left:
                name = f"ResourceQuota {quota.namespace}/{quota.name}"
                return f"{name} has no room for another pod ({item.key}: {item.figures})"
        return ""

    def denial(self, pod: Pod) -> str:
        """Say why a new pod is not to be created for now, or return ""."""
        turn = self.turns.get(pod.namespace)
        return turn.message if turn and pod.gang and pod.gang.name in turn.yielding else ""
