"""Describes a policy's state, for its status, for metrics and for explanations."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from extender.index.cluster import Index
from extender.index.node_table import MILLI_COLUMN
from extender.model.telemetry import GPU_HEALTH, Operator, PollErrorCause, Threshold
from extender.telemetry.policy_state import PolicyState
from extender.telemetry.readings import Reading
from extender.telemetry.registry import Telemetry

_NAMES_SHOWN = 3
_SIGNS = {Operator.LESS: "<", Operator.GREATER: ">", Operator.EQUALS: "="}


class Compliance(StrEnum):
    """A policy's state in one word: the first of these that applies."""

    PENDING = "Pending"
    INVALID = "Invalid"
    DEGRADED = "Degraded"
    RESTRICTED = "Restricted"
    VIOLATING = "Violating"
    COMPLIANT = "Compliant"


class PolicyStatus(NamedTuple):
    """What a policy's status shows."""

    compliance: Compliance
    message: str
    nodes: dict[str, int]
    """How many are blocked, descheduled and unknown."""
    errors: frozenset[tuple[str, PollErrorCause]] = frozenset()
    """Each metric that cannot be relied on, with the cause."""
    evicted_from: tuple[str, ...] = ()
    """The nodes that it has evicted from, and that have not recovered."""


def policy_status(
    telemetry: Telemetry, index: Index, policy_state: PolicyState, now: float
) -> PolicyStatus:
    """Summarise a policy. No reading is given, as its readers may not have access to the source."""
    policy, rows = policy_state.policy, index.node_names.all_rows
    if policy.key == GPU_HEALTH:
        rows = rows[index.table.capacity[rows, MILLI_COLUMN] > 0]
    found = {
        "blocked": rows[policy_state.blocked.values[rows]],
        "descheduled": rows[policy_state.drained[rows]],
        "unknown": rows[policy_state.unknown.values[rows]],
    }
    counts = {state: len(each) for state, each in found.items()}
    if policy_state.evaluated != policy:
        return PolicyStatus(Compliance.PENDING, "waiting for the first readings", counts)
    errors = dict(_errors(telemetry, policy_state, now))
    restriction = _restriction(telemetry, policy_state)
    words = [policy.error, *_describe_errors(errors), restriction, policy_state.why_pods_stay]
    fate = "blocked" if policy.unknown_blocks else "allowed"
    titles = ("blocked", "descheduled", f"with no current reading, and {fate}")
    for title, each in zip(titles, found.values(), strict=True):
        if names := ", ".join(index.node_names.names_of(each[:_NAMES_SHOWN])):
            more = ", ..." if len(each) > _NAMES_SHOWN else ""
            words.append(f"{len(each)} of {len(rows)} nodes {title} ({names}{more})")
    if others := np.count_nonzero(policy_state.violating.values & ~policy_state.drained):
        most = policy_state.drain_limit.max_nodes(policy)
        full = np.count_nonzero(policy_state.drain_limit.taken.values) >= most
        why = f", as the cap of {most} is used up" if full else ""
        words.append(f"{others} node(s) meet deschedule's rules and are left alone{why}")
    states = {
        Compliance.INVALID: policy.error,
        Compliance.DEGRADED: errors,
        Compliance.RESTRICTED: restriction,
        Compliance.VIOLATING: counts["blocked"] or policy_state.violating.values.any(),
    }
    compliance = next((state for state, true in states.items() if true), Compliance.COMPLIANT)
    message = "; ".join(filter(None, words)) or f"none of {len(rows)} nodes is in violation"
    evicted_from = index.node_names.names_of(
        rows[policy_state.drain_limit.evicted_from.values[rows]]
    )
    return PolicyStatus(compliance, message, counts, frozenset(errors), tuple(evicted_from))


def describe_violations(
    policy_state: PolicyState, readings: Mapping[str, Reading], row: int
) -> list[str]:
    """Say which rules a node violates, and with what reading."""
    rules = (rule for rule in policy_state.broken_rules(row) if rule.metric in readings)
    return [_describe_violation(rule, readings[rule.metric], row) for rule in rules]


def _describe_violation(rule: Threshold, reading: Reading, row: int) -> str:
    low, high, sign = reading.low[row], reading.high[row], _SIGNS[rule.operator]
    words = f"{rule.metric} is {low:.10g}" + (f" to {high:.10g}" if high > low else "")
    if worst := [gpu for gpu, value in reading.by_gpu.get(row, ()) if value == high]:
        words += f" on {worst[0]}" if worst[0].is_known else ""
    words += f" (rule: {sign} {rule.target:.10g}"
    if rule.clear_target is not None:
        words += f", and then while {sign} {rule.clear_target:.10g}"
    if rule.clear_seconds:
        words += f", and for {rule.clear_seconds:g} s after"
    return words + ")"


def _describe_errors(errors: Mapping[tuple[str, PollErrorCause], str]) -> Iterator[str]:
    """Yield a few errors of each cause, since an outage affects every metric."""
    by_cause: dict[PollErrorCause, list[str]] = {}
    for (metric, cause), words in errors.items():
        by_cause.setdefault(cause, []).append(f"{metric}: {words}")
    for alike in by_cause.values():
        yield from alike[:_NAMES_SHOWN]
        if more := len(alike[_NAMES_SHOWN:]):
            yield f"likewise {more} more metric(s)"


def _errors(
    telemetry: Telemetry, policy_state: PolicyState, now: float
) -> Iterator[tuple[tuple[str, PollErrorCause], str]]:
    readings, seconds = telemetry.readings, policy_state.policy.max_age_seconds
    for metric in readings.polled_for(policy_state.policy.metrics):
        yield from (((metric, cause), each) for cause, each in readings.errors(metric).items())
        if stale := readings.count_stale(metric, now - seconds):
            yield (
                (metric, PollErrorCause.STALE),
                f"{stale} node(s) have samples older than {seconds:g} s",
            )


def _restriction(telemetry: Telemetry, policy_state: PolicyState) -> str:
    """Say why the policy may not label nodes although it needs to, or return ""."""
    policy = policy_state.policy
    needs_labels = policy.labeling.rules or (policy.draining.rules and not policy.evicts)
    owner = telemetry.label_owners.get(policy.name)
    if policy.trusted and policy.has_labels and owner and owner is not policy_state:
        return f"no node is labelled, as the older policy {owner.policy.key} has the same name"
    if needs_labels and not policy.trusted:
        where = f"telemetry.trustedNamespaces lacks {policy.namespace}"
        return f"no node is labelled, as Berth's setting {where}"
    return ""
