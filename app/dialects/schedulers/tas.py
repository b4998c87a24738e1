"""Read the TASPolicy of Intel's Telemetry Aware Scheduling, with Berth's added fields."""

import math
import re
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from app.dialects.decoding.objects import StatusObject
from app.dialects.decoding.values import duration_seconds, entries, text
from app.dialects.gpus import dcgm
from app.settings.telemetry import METRIC_NAME, TelemetrySettings
from extender.model.telemetry import (
    Label,
    MetricPreference,
    Operator,
    Strategy,
    TelemetryPolicy,
    Threshold,
)

if TYPE_CHECKING:
    # It loads the kernels, which `berth doctor` has no use for.
    from extender.telemetry.status import PolicyStatus

API = "telemetry.intel.com/v1alpha1"
VIOLATING = "violating"

_Json = dict[str, Any]
_Reader = Callable[[TelemetryPolicy, _Json], TelemetryPolicy]
_Value = TypeVar("_Value")

LABEL_PREFIX = "telemetry.aware.scheduling."
_LABEL_PART = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)
_EMPTIED = "emptiedNodes"
_MAX_DOMAIN = 253
_MAX_RULES = _MAX_LABELS = 32
_EVICTION_HOLD_SECONDS = 30
"""The default `holdTime` of a rule that evicts, so that one spike does not end a pod."""
_STRATEGY_FIELDS = ("policyName", "logicalOperator", "rules")
_RULE_FIELDS = ("metricname", "operator", "target", "labels")
_HYSTERESIS_FIELDS = ("clearTarget", "holdTime", "clearTime")


def read_policy(
    source: StatusObject, settings: TelemetrySettings, decode_error: str = ""
) -> TelemetryPolicy:
    """Read a policy. This never raises: an unusable part is left out, and `error` says why."""
    metadata, spec, errors = source.metadata, source.spec, [decode_error] if decode_error else []
    name, namespace = metadata.name, metadata.namespace or "default"
    policy = TelemetryPolicy(
        name,
        namespace,
        max_age_seconds=settings.max_age_seconds,
        drain_label=(name, VIOLATING),
        trusted=not {namespace, "*"}.isdisjoint(settings.trusted_namespaces),
        created=metadata.creation_timestamp or "",
        uid=metadata.uid,
        generation=metadata.generation,
    )
    if not isinstance(strategies := spec.get("strategies"), dict):
        strategies = {}
        errors.append("spec.strategies must map the names of strategies to their rules")
    parts: list[tuple[str, _Reader, _Json]] = [
        ("spec", read, spec) for read in (_with_known_fields, _with_max_age, _with_on_unknown)
    ]
    parts += [
        (f"strategy {key}", _STRATEGIES.get(key, _unknown), each)
        for key, each in strategies.items()
    ]
    for where, read, given in parts:
        try:
            policy = _check_metrics(read(policy, given), settings)
        except ValueError as error:
            errors.append(f"{where[:60]}: {error}")
    if name := _signal_without_range(policy, settings):
        # In a signal that is scaled to the fleet, some node is always the worst.
        errors.append(
            f"strategy deschedule: to evict, each part of the signal {name} needs a range"
        )
        policy = replace(policy, draining=Strategy(), evicts=False)
    return replace(policy, error="; ".join(errors[:3]))


def status_of(policy: TelemetryPolicy, summary: "PolicyStatus") -> _Json:
    counts = {f"{state}Nodes": count for state, count in summary.nodes.items()}
    words = {"compliance": summary.compliance.value, "message": summary.message}
    emptied = {_EMPTIED: list(summary.evicted_from) or None}
    return words | counts | emptied | {"observedGeneration": policy.generation}


def emptied_nodes(source: StatusObject) -> list[str]:
    """Return the drained nodes in a policy's status, by which `maxNodes` outlasts a restart."""
    return [str(each) for each in entries(source.status, _EMPTIED)]


def _check_metrics(policy: TelemetryPolicy, settings: TelemetrySettings) -> TelemetryPolicy:
    """Refuse a metric that is not open to the policy, so that no rule ever holds its name."""
    if policy.trusted:
        return policy
    signals = {*settings.signals, *dcgm.queries(settings.gpu_health)}
    for metric in policy.metrics:
        is_allowed = any(fnmatchcase(metric, pattern) for pattern in settings.allowed_metrics)
        if not (is_allowed or metric in signals):
            raise ValueError(
                f"the metric {metric} is not open to this namespace;"
                " ask Berth's operator to add it to telemetry.allowedMetrics"
            )
    return policy


def _signal_without_range(policy: TelemetryPolicy, settings: TelemetrySettings) -> str:
    signals = ((each.metric, settings.signals.get(each.metric)) for each in policy.draining.rules)
    relative = (name for name, s in signals if s and any(not p.range for p in s.combine))
    return next(relative, "") if policy.evicts else ""


def _with_known_fields(policy: TelemetryPolicy, spec: _Json) -> TelemetryPolicy:
    _check_fields(spec, ("strategies", "onUnknown", "maxAge"))
    return policy


def _with_max_age(policy: TelemetryPolicy, spec: _Json) -> TelemetryPolicy:
    if (seconds := _seconds(spec, "maxAge", policy.max_age_seconds)) <= 0:
        raise ValueError("maxAge must be above 0")
    return replace(policy, max_age_seconds=seconds)


def _with_on_unknown(policy: TelemetryPolicy, spec: _Json) -> TelemetryPolicy:
    blocks = _choice(spec, "onUnknown", {"Pass": False, "Block": True}, "Pass")
    return replace(policy, unknown_blocks=blocks)


def _dontschedule(policy: TelemetryPolicy, given: _Json) -> TelemetryPolicy:
    return replace(policy, blocking=_strategy(given))


def _scheduleonmetric(policy: TelemetryPolicy, given: _Json) -> TelemetryPolicy:
    """Read the strategy that scores nodes. As in TAS, only the first rule counts."""
    for rule in _rules(given, (), ("podCost",))[:1]:
        if (cost := _number(rule, "podCost")) is not None and cost < 0:
            raise ValueError("podCost must be 0 or more")
        return replace(policy, preference=MetricPreference(*_comparison(rule), cost))
    return policy


def _deschedule(policy: TelemetryPolicy, given: _Json) -> TelemetryPolicy:
    _check_fields(given, (*_STRATEGY_FIELDS, "evict", "maxNodes"))
    evicts = _choice(given, "evict", {"true": True, "false": False}, "false")
    if (most := _number(given, "maxNodes")) is not None and not (most >= 0 and most.is_integer()):
        raise ValueError("maxNodes must be a whole number, 0 or more")
    if policy.trusted and not _LABEL_PART.fullmatch(policy.name):
        raise ValueError("the policy's name becomes a node label, so it may have 63 characters")
    strategy = _strategy(given, ("evict", "maxNodes"), _EVICTION_HOLD_SECONDS if evicts else 0)
    return replace(
        policy, draining=strategy, evicts=evicts, max_nodes=None if most is None else int(most)
    )


def _labeling(policy: TelemetryPolicy, given: _Json) -> TelemetryPolicy:
    if len(domain := LABEL_PREFIX + policy.name) > _MAX_DOMAIN:
        raise ValueError("the policy's name is too long for the keys of labels")
    strategy = _strategy(given)
    rules = tuple(
        replace(rule, labels=_labels(domain, each.get("labels")))
        for rule, each in zip(strategy.rules, given["rules"], strict=True)
    )
    if rules and not 0 < len({key for rule in rules for key, _ in rule.labels}) <= _MAX_LABELS:
        raise ValueError(f"its rules must have from 1 to {_MAX_LABELS} labels in all")
    return replace(policy, labeling=replace(strategy, rules=rules))


def _unknown(policy: TelemetryPolicy, given: _Json) -> TelemetryPolicy:
    raise ValueError(f"there is no such strategy; use {', '.join(_STRATEGIES)}")


_STRATEGIES: dict[str, _Reader] = {
    "dontschedule": _dontschedule,
    "scheduleonmetric": _scheduleonmetric,
    "deschedule": _deschedule,
    "labeling": _labeling,
}


def _strategy(given: _Json, own_fields: Collection[str] = (), hold_seconds: float = 0) -> Strategy:
    rules = _rules(given, own_fields, _HYSTERESIS_FIELDS)
    all_of = _choice(given, "logicalOperator", {"anyOf": False, "allOf": True}, "anyOf")
    return Strategy(tuple(_threshold(rule, hold_seconds) for rule in rules), all_of)


def _rules(given: _Json, own_fields: Collection[str], rule_fields: Collection[str]) -> list[_Json]:
    _check_fields(given, (*_STRATEGY_FIELDS, *own_fields))
    if not isinstance(rules := given.get("rules"), list) or len(rules) > _MAX_RULES:
        raise ValueError(f"rules must be a list of at most {_MAX_RULES}")
    for rule in rules:
        _check_fields(rule, (*_RULE_FIELDS, *rule_fields))
    return rules


def _threshold(rule: _Json, hold_seconds: float) -> Threshold:
    (metric, operator, target), clear = _comparison(rule), _number(rule, "clearTarget")
    if clear is not None and operator is Operator.EQUALS:
        raise ValueError(f"the rule on {metric} is Equals, which has no use for a clearTarget")
    if clear is not None and (clear > target if operator is Operator.GREATER else clear < target):
        side = "below" if operator is Operator.GREATER else "above"
        raise ValueError(f"the clearTarget of {metric} must be at or {side} its target")
    times = _seconds(rule, "holdTime", hold_seconds), _seconds(rule, "clearTime", 0)
    return Threshold(metric, operator, target, clear, *times)


def _comparison(rule: _Json) -> tuple[str, Operator, float]:
    if not re.fullmatch(METRIC_NAME, metric := text(rule, "metricname")):
        raise ValueError(f"metricname is {metric[:40]!r}; use letters, digits, _ and -")
    operator = _choice(rule, "operator", {each.value: each for each in Operator}, "")
    return metric, operator, _number(rule, "target") or 0


def _labels(domain: str, given: object) -> tuple[Label, ...]:
    if not isinstance(given, list | None):
        raise ValueError("labels must be a list")
    labels = []
    for each in given or ():
        key, equals, value = str(each).strip().partition("=")
        if not (equals and all(map(_LABEL_PART.fullmatch, (key, value or "empty")))):
            raise ValueError(f"{str(each)[:80]!r} is not a label such as state=hot")
        labels.append((f"{domain}/{key}", value))
    return tuple(labels)


def _check_fields(given: object, known: Collection[str]) -> None:
    if not isinstance(given, dict):
        raise ValueError(f"{str(given)[:40]!r} must be a mapping with {', '.join(known)}")
    if unknown := sorted(map(str, given.keys() - set(known))):
        raise ValueError(f"{unknown[0][:40]} is no field here; use {', '.join(known)}")


def _choice(given: _Json, field: str, choices: dict[str, _Value], absent: str) -> _Value:
    word = text(given, field) or absent
    for name, value in choices.items():
        if name.lower() == word.lower():
            return value
    raise ValueError(f"{field} is {word[:40]!r}; use {' or '.join(choices)}")


def _number(given: _Json, field: str) -> float | None:
    if not (word := text(given, field)):
        return None
    try:
        if math.isfinite(number := float(word)):
            return number
    except ValueError:
        pass
    raise ValueError(f"{field} is {word[:40]!r}; use a number")


def _seconds(given: _Json, field: str, absent: float) -> float:
    seconds = duration_seconds(word) if (word := text(given, field)) else absent
    if seconds is None or not 0 <= seconds < math.inf:
        raise ValueError(f"{field} is {word[:40]!r}; use a duration such as 30s or 5m")
    return seconds
