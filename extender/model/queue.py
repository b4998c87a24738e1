"""A queue's terms. GPUs are in thousandths here, since a quota may be a part of one."""

from msgspec import Struct

from extender.model.resources import GPU, MILLI

DEFAULT_QUEUE = "default"
UNLIMITED = 1 << 62

MODEL_PREFIX = f"{GPU}/"
"""Before a GPU model's name, it names the GPUs of that model as a resource."""


class Queue(Struct, frozen=True):
    name: str
    parent: str = ""
    quota: dict[str, int] = {}
    limit: dict[str, int] = {}
    weight: int = MILLI
    weights: dict[str, int] = {}
    """For the resources whose weight differs."""
    priority: int = 100
    preempt_after_seconds: float | None = None
    reclaim_after_seconds: float | None = None
    """Minimum runtimes. None inherits the parent's."""
    binds_cousins: bool = True
    """Whether `reclaim_after_seconds` also holds against queues outside its parent."""
    namespaces: frozenset[str] | None = None
    created: str = ""
    uid: str = ""
    api_version: str = ""
    fault: str = ""
