"""A Queue object, as the scheduler reads it. `extender.queues` acts on it.

GPUs are in thousandths here, since a quota may be a part of one.
"""

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from extender.model.constraints import Requirement, matches_labels
from extender.model.resources import BATCH_RESOURCES, CPU, GPU, MEMORY, MILLI

DEFAULT_QUEUE = "default"
UNLIMITED = 1 << 62

QUEUE_RESOURCES = (GPU, CPU, MEMORY, *BATCH_RESOURCES)
"""What Queues count, besides the GPUs of each model."""
MODEL_PREFIX = f"{GPU}/"
"""Followed by a GPU model's name, the resource name for GPUs of that model."""


class JobOrder(StrEnum):
    """The order of waiting jobs of one priority."""

    SIZE = "size"
    """Small and short jobs pass others, for a limited time."""
    AGE = "age"


class BudgetPeriod(StrEnum):
    """A span of the calendar, in UTC. A week begins on Monday."""

    DAY = "day"
    WEEK = "week"
    MONTH = "month"
    QUARTER = "quarter"
    YEAR = "year"


class GpuBudget(NamedTuple):
    """How much GPU time a Queue and those below it may use in each period."""

    gpu_hours: float
    period: BudgetPeriod = BudgetPeriod.MONTH


class NamespaceRule(Struct, frozen=True):
    """The namespaces that a queue admits: those that it lists, and those that it selects."""

    entries: frozenset[str] = frozenset()
    """Names and patterns, as they were written."""
    pattern: re.Pattern[str] | None = None
    """All entries with a `*`, as one expression."""
    selector: tuple[Requirement, ...] | None = None

    def admits(self, namespace: str, labels: Mapping[str, str] | None) -> bool:
        """Say whether a namespace is admitted. `labels` is None if Berth has not seen it."""
        if namespace in self.entries or (self.pattern and self.pattern.match(namespace)):
            return True
        if self.selector is None or labels is None:
            return False
        return matches_labels(self.selector, labels)


class Queue(Struct, frozen=True):
    """One Queue, of Berth's own kind or of another scheduler's."""

    name: str
    parent: str = ""
    quota: dict[str, int] = {}
    """What it is guaranteed, by resource. Also the limit of its non-preemptible pods."""
    limit: dict[str, int] = {}
    """The most that it may have, by resource. A resource that is missing is unlimited."""
    limit_per_user: dict[str, int] = {}
    """As `limit`, for each user's pods here and below."""
    budget: GpuBudget | None = None
    weight: int = MILLI
    """The queue's weight in dividing what quotas leave, in thousandths."""
    weights: dict[str, int] = {}
    """For the resources whose weight differs."""
    priority: int = 100
    preempt_after_seconds: float | None = None
    reclaim_after_seconds: float | None = None
    """How long its pods run before they may be preempted, or reclaimed. None inherits."""
    reclaim_after_applies_to_all: bool = True
    """Whether `reclaim_after_seconds` also holds against queues outside its parent."""
    default_runtime_seconds: int = 0
    """The run time of jobs that state none. 0 inherits."""
    max_runtime_seconds: int = 0
    """The most that a job may state, here or below. 0 is unlimited."""
    reclaim_idle_after_seconds: float = 0
    """For how long a job's GPUs may be idle before a waiting job may have them. 0 inherits."""
    order: JobOrder | None = None
    """None inherits."""
    namespaces: NamespaceRule | None = None
    """None admits any namespace."""
    created: str = ""
    uid: str = ""
    api_version: str = ""
    error: str = ""
    """What is wrong with the object. Such a queue accepts no pods."""
