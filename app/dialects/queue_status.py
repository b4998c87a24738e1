"""Write a Queue's status, and read and write the record of its past usage."""

import json
from contextlib import suppress
from typing import Any

from app.dialects.decoding.objects import StatusObject
from app.dialects.decoding.times import timestamp, unix_time
from app.dialects.decoding.values import entries, mapping, text
from app.dialects.queues import resource_key, resource_name
from extender.queues.limits import format_quantity
from extender.queues.past_usage import UsageRecord
from extender.queues.status import QueueStatus
from extender.queues.tree import QueueCondition
from extender.scheduler import LIKELY_MISTAKE

USAGE = "berth.dev/usage"
"""The annotation for past usage on KAI's Queue, whose status has no field for it."""

Json = dict[str, Any]

_MAX_PARTS = 256
"""A limit on resources, as each is a column of the usage matrix for every queue."""


def status_of(figures: QueueStatus, mistakes: str, observed: Json, now: float) -> Json:
    amounts = {
        "allocated": figures.allocated,
        "allocatedNonPreemptible": figures.non_preemptible,
        "requested": figures.requested,
        "fairShare": figures.fair_share,
    }
    status: Json = {field: quantities(values) for field, values in amounts.items()}
    problems = {"Ready": figures.not_ready, "QuotaCovered": figures.overcommitted}
    problems["SpecPlausible"] = QueueCondition(LIKELY_MISTAKE, mistakes) if mistakes else None
    problems |= {"WithinLimits": figures.over_limit, "SupplyIntact": figures.short_supply}
    if use := figures.budget:
        status["budget"] = {
            "usedGpuHours": f"{use.gpu_hours:.10g}",
            "renewsAt": timestamp(use.renews_at),
        }
        reason = "BudgetSpent" if use.is_spent else "BudgetLow"
        low = QueueCondition(reason if use.is_known else "UsageUnread", f"it {use.words}")
        problems["BudgetSufficient"] = low if use.is_low else None
    elif "budget" in observed:
        status["budget"] = None
    status["conditions"] = [condition_of(*each, observed, now) for each in problems.items()]
    return status


def quantities(amounts: dict[str, int]) -> dict[str, str]:
    return {resource_name(key): format_quantity(key, amount) for key, amount in amounts.items()}


def merge_patch(observed: Json, wanted: Json) -> Json:
    """Return the merge patch that sets the wanted fields, with nulls for keys that must go."""
    patch = {}
    for field, value in wanted.items():
        if observed.get(field) != value:
            is_map = isinstance(value, dict)
            patch[field] = dict.fromkeys(mapping(observed, field)) | value if is_map else value
    return patch


def usage_of(record: UsageRecord) -> Json:
    parts = {resource_name(key): f"{part:.6f}" for key, part in record.parts.items()}
    return {"at": timestamp(record.at), "parts": parts}


def read_usage(source: StatusObject) -> UsageRecord | None:
    """Return a Queue's past usage. A record that cannot be read gives None, and is no error."""
    stored = source.status.get("usage")
    with suppress(ValueError, RecursionError):
        stored = stored or json.loads(source.metadata.annotations.get(USAGE, "null"))
        parts = {
            key: float(str(part))
            for name, part in mapping(stored, "parts").items()
            if (key := resource_key(name))
        }
        if len(parts) > _MAX_PARTS:
            return None
        if (at := unix_time(text(stored, "at"))) and all(0 <= p <= 1 for p in parts.values()):
            return UsageRecord(parts, at)
    return None


def condition_of(kind: str, problem: QueueCondition | None, observed: Json, now: float) -> Json:
    status, (reason, message) = str(problem is None), problem or (kind, "")
    times = (
        text(each, "lastTransitionTime")
        for each in entries(observed, "conditions")
        if (text(each, "type"), text(each, "status")) == (kind, status)
    )
    since = next(times, "") or timestamp(now)
    fields = {"type": kind, "status": status, "reason": reason, "message": message}
    return fields | {"lastTransitionTime": since}
