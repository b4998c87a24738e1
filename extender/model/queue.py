"""A queue's terms. GPUs are in thousandths here, since a quota may be a part of one."""

import re
from collections.abc import Mapping

from msgspec import Struct

from extender.model.constraints import Requirement
from extender.model.resources import GPU, MILLI

DEFAULT_QUEUE = "default"
UNLIMITED = 1 << 62

MODEL_PREFIX = f"{GPU}/"
"""Before a GPU model's name, it names the GPUs of that model as a resource."""


class NamespaceRule(Struct, frozen=True):
    """The namespaces that a queue admits: those that it lists, and those that it selects."""

    entries: frozenset[str] = frozenset()
    """Names and patterns, as they were written."""
    pattern: re.Pattern[str] | None = None
    """All entries with a `*`, as one."""
    selector: tuple[Requirement, ...] | None = None

    def admits(self, namespace: str, labels: Mapping[str, str] | None) -> bool:
        """`labels` is None for a namespace that Berth has not seen, which no selector selects."""
        if namespace in self.entries or (self.pattern and self.pattern.match(namespace)):
            return True
        if self.selector is None or labels is None:
            return False
        return all(each.admits(labels.get(each.key)) for each in self.selector)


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
    reclaim_after_applies_to_all: bool = True
    """Whether `reclaim_after_seconds` also holds against queues outside its parent."""
    namespaces: NamespaceRule | None = None
    """None admits any."""
    created: str = ""
    uid: str = ""
    api_version: str = ""
    error: str = ""
