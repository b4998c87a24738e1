"""Bring a Node's labels in line with the policies, touching only those that are theirs."""

from collections.abc import Collection, Mapping

from app.dialects.decoding.objects import Metadata
from app.dialects.names import TELEMETRY_LABELS
from app.dialects.schedulers.tas import LABEL_PREFIX, VIOLATING
from extender.model.telemetry import TelemetryPolicy

_REPLACEABLE = (None, VIOLATING, "null")
"""Values that may be overwritten. A policy's bare name may also be somebody else's label.

Early versions of TAS left `null` behind.
"""


def label_patch(
    node: Metadata,
    wanted: Mapping[str, str],
    judged: Mapping[str, TelemetryPolicy],
    undecided: Collection[str],
) -> dict[str, object] | None:
    """Return the patch that gives a node its wanted labels, or None if it has them.

    `judged` and `undecided` are the policies that may label, by name. An annotation lists what
    Berth wrote, so a policy that is deleted while Berth is down leaves no label behind.
    """
    recorded = set(filter(None, node.annotations.get(TELEMETRY_LABELS, "").split(",")))
    ours: dict[str, str] = {}
    kept = {k: v for k, v in wanted.items() if "/" in k or node.labels.get(k) in _REPLACEABLE}
    for key, value in node.labels.items():
        is_mark = value == VIOLATING and "/" not in key
        if is_mark or key.startswith(LABEL_PREFIX):
            name = key if is_mark else key.removeprefix(LABEL_PREFIX).partition("/")[0]
            policy = judged.get(name)
            if key in recorded or (
                policy and (policy.draining if is_mark else policy.labeling).rules
            ):
                ours[key] = value
                kept |= {key: value} if name in undecided else {}
    if kept == ours and kept.keys() == recorded:
        return None
    metadata = {
        "resourceVersion": node.resource_version,
        "labels": dict.fromkeys(ours) | kept,
        "annotations": {TELEMETRY_LABELS: ",".join(sorted(kept)) or None},
    }
    return {"metadata": metadata}
