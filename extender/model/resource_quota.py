"""A namespace's ResourceQuota, which the API server enforces when a pod is created."""

from typing import NamedTuple

from msgspec import Struct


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
    has_scopes: bool = False
    """It applies only to some pods, and Berth does not work out to which."""
