"""Read Berth's Queue, or KAI Scheduler's, into a `Queue`."""

import fnmatch
import math
import re
from fractions import Fraction
from typing import Any

import msgspec
from msgspec.structs import replace

from app.dialects.core.selectors import requirements
from app.dialects.decoding.objects import LabelSelector, StatusObject
from app.dialects.decoding.quantity import parse_quantity
from app.dialects.decoding.values import dig, read_duration, text
from app.dialects.names import GPU_RESOURCE
from app.dialects.schedulers.koordinator import LEAST_BYTES
from extender.model.constraints import Requirement
from extender.model.queue import (
    MODEL_PREFIX,
    UNLIMITED,
    BudgetPeriod,
    GpuBudget,
    JobOrder,
    NamespaceRule,
    Queue,
)
from extender.model.resources import (
    BATCH_CPU,
    BATCH_MEMORY,
    BATCH_RESOURCES,
    CPU,
    GPU,
    MEMORY,
    MILLI,
)
from extender.model.text import closest_name

BERTH, KAI = "berth.dev/v1alpha1", "scheduling.run.ai/v2"
"""The API versions of Queues. Of two with one name, the first wins."""

_MAX_AMOUNT = 1 << 60
_MAX_WEIGHT = 1_000_000
_MAX_RESOURCES = 64
_MAX_PATTERNS = _MAX_SELECTOR_TERMS = 256
_PATTERN = re.compile(r"[a-z0-9*-]{1,63}")
_KAI_UNITS = {GPU: MILLI, CPU: 1, MEMORY: 1_000_000}
_FIELDS = (
    *("parent", "quota", "limit", "weight", "priority", "minRuntime"),
    *("defaultRuntime", "maxRuntime", "order", "namespaces", "namespaceSelector"),
    *("limitPerUser", "budget", "reclaimIdleAfter"),
)
_OPERATORS = {"In": True, "NotIn": True, "Exists": False, "DoesNotExist": False}
"""A selector's operators, with whether each takes values."""

OPEN_TO_ALL = (
    "a top-level Queue must say whom it admits: set spec.namespaces, such as [lab, 'team-*'] or"
    " ['*'] for all, or spec.namespaceSelector"
)


def read_queue(api_version: str, source: StatusObject, decode_error: str = "") -> Queue:
    """Read a Queue. One that cannot be used says why in `error`, and keeps its parent."""
    metadata, spec = source.metadata, source.spec
    queue = Queue(
        metadata.name,
        parent=text(spec, "parent" if api_version == BERTH else "parentQueue"),
        created=metadata.creation_timestamp or "",
        uid=metadata.uid,
        api_version=api_version,
        error=decode_error,
    )
    try:
        if spec.get("priority") is not None:
            queue = replace(queue, priority=_priority(spec["priority"]))
        return (_berth if api_version == BERTH else _kai)(queue, spec)
    except ValueError as error:
        return replace(queue, error=str(error))


def is_open_to_all(queue: Queue) -> bool:
    """Say whether a Queue admits every namespace without saying so. A new one may not."""
    return queue.api_version == BERTH and not (queue.error or queue.parent or queue.namespaces)


def resource_name(key: str) -> str:
    """Turn the scheduler's name for a resource into the API's."""
    return GPU_RESOURCE + key.removeprefix(GPU) if key.startswith(GPU) else key


def resource_key(name: str) -> str | None:
    if name == GPU_RESOURCE or re.fullmatch(re.escape(GPU_RESOURCE) + r"/\S+", name):
        return GPU + name.removeprefix(GPU_RESOURCE)
    return name if name in (CPU, MEMORY, *BATCH_RESOURCES) else None


def _berth(queue: Queue, spec: dict[str, Any]) -> Queue:
    if unknown := sorted(map(str, spec.keys() - _FIELDS)):
        raise ValueError(f"spec.{unknown[0]} is unknown; the fields are {', '.join(_FIELDS)}")
    quota, runtime = _amounts(spec, "quota"), _runtime(spec, "minRuntime")
    earmarked = sum(each for key, each in quota.items() if key.startswith(MODEL_PREFIX))
    if quota.setdefault(GPU, min(earmarked, _MAX_AMOUNT)) < earmarked:
        raise ValueError(f"spec.quota: the models' quotas add up to more than {GPU_RESOURCE}")
    default, most = (
        math.ceil(_runtime(spec, field, may_be_zero=False) or 0)
        for field in ("defaultRuntime", "maxRuntime")
    )
    if 0 < most < default:
        raise ValueError("spec.defaultRuntime is longer than spec.maxRuntime")
    return replace(
        queue,
        quota=quota,
        limit=_amounts(spec, "limit"),
        limit_per_user=_amounts(spec, "limitPerUser"),
        budget=None if spec.get("budget") is None else _budget(spec),
        reclaim_idle_after_seconds=_runtime(spec, "reclaimIdleAfter", may_be_zero=False) or 0,
        weight=_weight(spec, "weight", absent=1),
        preempt_after_seconds=runtime,
        reclaim_after_seconds=runtime,
        default_runtime_seconds=default,
        max_runtime_seconds=most,
        order=_order(spec),
        namespaces=_namespace_rule(spec),
    )


def _budget(spec: dict[str, Any]) -> GpuBudget:
    given = spec["budget"]
    if not isinstance(given, dict) or given.keys() - {"period"} != {"gpuHours"}:
        raise ValueError("spec.budget has gpuHours, and may have a period")
    if (hours := float(_number(spec, "budget.gpuHours", absent=-1))) < 0:
        raise ValueError("spec.budget.gpuHours must be 0 or more")
    if (period := text(given, "period") or BudgetPeriod.MONTH) not in list(BudgetPeriod):
        raise ValueError(f"spec.budget.period is {period[:40]!r}; use {', '.join(BudgetPeriod)}")
    return GpuBudget(hours, BudgetPeriod(period))


def _namespace_rule(spec: dict[str, Any]) -> NamespaceRule | None:
    listed, selector = spec.get("namespaces"), spec.get("namespaceSelector")
    if listed is None and selector is None:
        return None
    if not isinstance(listed, list | None):
        raise ValueError("spec.namespaces must be a list")
    entries = frozenset(str(each).strip() for each in listed or ())
    patterns = sorted(each for each in entries if "*" in each and _PATTERN.fullmatch(each))
    if len(patterns) > _MAX_PATTERNS:
        raise ValueError(
            f"spec.namespaces has {len(patterns)} patterns; the limit is {_MAX_PATTERNS}"
        )
    return NamespaceRule(
        entries,
        re.compile("|".join(map(fnmatch.translate, patterns))) if patterns else None,
        None if selector is None else _selector(selector),
    )


def _selector(given: object) -> tuple[Requirement, ...]:
    """Read a namespace selector strictly, as skipping a field would make it select more."""
    if not isinstance(given, dict) or given.keys() - {"matchLabels", "matchExpressions"}:
        raise ValueError("spec.namespaceSelector has only matchLabels and matchExpressions")
    try:
        terms = requirements(msgspec.convert(given, LabelSelector))
    except msgspec.ValidationError as error:
        raise ValueError(f"spec.namespaceSelector: {error}") from None
    if len(terms) > _MAX_SELECTOR_TERMS:
        raise ValueError(
            f"spec.namespaceSelector has {len(terms)} terms; the limit is {_MAX_SELECTOR_TERMS}"
        )
    if any(not each.key or _OPERATORS.get(each.operator) != bool(each.values) for each in terms):
        raise ValueError(
            "spec.namespaceSelector: an expression needs a key, and In or NotIn with values, or"
            " Exists or DoesNotExist without"
        )
    return terms


def _kai(queue: Queue, spec: dict[str, Any]) -> Queue:
    """Read the spec of KAI's Queue, where whatever is absent is 0, even a limit."""
    quota, limit = (
        {
            key: _kai_amount(spec, f"resources.{key}.{field}", unit)
            for key, unit in _KAI_UNITS.items()
        }
        for field in ("quota", "limit")
    )
    return replace(
        queue,
        quota=quota,
        limit=limit,
        weights={k: _weight(spec, f"resources.{k}.overQuotaWeight", absent=0) for k in _KAI_UNITS},
        preempt_after_seconds=_runtime(spec, "preemptMinRuntime"),
        reclaim_after_seconds=_runtime(spec, "reclaimMinRuntime"),
        reclaim_after_applies_to_all=False,
        order=JobOrder.AGE,
    )


def _amounts(spec: dict[str, Any], field: str) -> dict[str, int]:
    given, amounts = spec.get(field) or {}, {}
    if not isinstance(given, dict):
        raise ValueError(f"spec.{field} must map resources to amounts")
    if len(given) > _MAX_RESOURCES:
        raise ValueError(f"spec.{field} has {len(given)} resources; the limit is {_MAX_RESOURCES}")
    for name, quantity in given.items():
        if (key := resource_key(str(name).strip())) is None:
            known = f"{GPU_RESOURCE}, {GPU_RESOURCE}/MODEL, {CPU}, {MEMORY}"
            known += f", {BATCH_CPU} or {BATCH_MEMORY}"
            meant = closest_name(str(name).lower(), (GPU_RESOURCE, CPU, MEMORY, *BATCH_RESOURCES))
            raise ValueError(f"spec.{field} has {str(name)[:60]!r}; use {meant or known}")
        try:
            in_thousandths = key not in (MEMORY, *BATCH_RESOURCES)
            amounts[key] = min(parse_quantity(str(quantity), milli=in_thousandths), _MAX_AMOUNT)
        except ValueError as error:
            raise ValueError(f"spec.{field} of {name}: {error}") from None
        if key == BATCH_CPU and 0 < amounts[key] < MILLI:
            raise ValueError(f"spec.{field} of {name} is in millicores; write 64k for 64 cores")
        if key == BATCH_MEMORY and 0 < amounts[key] < LEAST_BYTES:
            raise ValueError(f"spec.{field} of {name} is in bytes; write a size such as 64Gi")
    return amounts


def _kai_amount(spec: dict[str, Any], path: str, unit: int) -> int:
    number = _number(spec, path, absent=0)
    if number < 0 and number != -1:
        raise ValueError(f"spec.{path} is {float(number):g}; use 0 or more, or -1 for unlimited")
    return UNLIMITED if number == -1 else min(round(number * unit), _MAX_AMOUNT)


def _weight(spec: dict[str, Any], path: str, *, absent: int) -> int:
    number = _number(spec, path, absent=absent)
    if not 0 <= number <= _MAX_WEIGHT:
        raise ValueError(f"spec.{path} is {float(number):g}; use 0 to {_MAX_WEIGHT}")
    return round(number * MILLI) or math.ceil(number)


def _number(spec: dict[str, Any], path: str, *, absent: int) -> Fraction:
    value = dig(spec, path)
    try:
        return Fraction(absent if value is None else float(str(value)))
    except (ValueError, OverflowError):
        raise ValueError(f"spec.{path} is {str(value)[:40]!r}; use a number") from None


def _priority(value: object) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", str(value).strip()):
        raise ValueError(f"spec.priority is {str(value)[:40]!r}; use a whole number")
    return int(str(value))


def _runtime(spec: dict[str, Any], field: str, *, may_be_zero: bool = True) -> float | None:
    value = text(spec, field)
    return read_duration(value, f"spec.{field}", may_be_zero=may_be_zero) if value else None


def _order(spec: dict[str, Any]) -> JobOrder | None:
    if (value := text(spec, "order")) and value not in list(JobOrder):
        raise ValueError(f"spec.order is {value[:40]!r}; use {' or '.join(JobOrder)}")
    return JobOrder(value) if value else None
