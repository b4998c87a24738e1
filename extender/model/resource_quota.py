"""A namespace's ResourceQuota, which the API server enforces when a pod is created."""

from typing import NamedTuple

from msgspec import Struct

from extender.model.constraints import Requirement, matches_labels

QuotaScopes = tuple[tuple[str, str], ...]
"""The scopes that a pod is in, each with its value: only `PriorityClass` has one."""


class QuotaItem(NamedTuple):
    """One limit of a ResourceQuota that pods count towards."""

    key: str
    """As the quota has it, such as `requests.nvidia.com/gpu`."""
    resource: str
    """As a pod's requests have it."""
    used: int
    left: int
    figures: str
    """How much is used of how much, in the quota's own units."""


class ResourceQuota(Struct, frozen=True, cache_hash=True):
    """A ResourceQuota, by its status."""

    uid: str
    namespace: str
    name: str
    items: tuple[QuotaItem, ...]
    scopes: tuple[Requirement, ...] = ()
    """What a pod's `quota_scopes` must meet for the quota to apply to it."""

    @property
    def has_scopes(self) -> bool:
        return bool(self.scopes)

    @property
    def gpus(self) -> QuotaItem | None:
        """Its limit on whole GPUs, which Berth applies to shares too."""
        return next((each for each in self.items if each.key == "requests.nvidia.com/gpu"), None)

    def applies_to(self, scopes: QuotaScopes) -> bool:
        return matches_labels(self.scopes, dict(scopes))
