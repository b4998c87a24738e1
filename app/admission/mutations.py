"""The changes that the webhook makes to a new pod, on its JSON."""

from collections.abc import Sequence

from app.dialects import names
from app.dialects.decoding.values import Json, mapping
from app.dialects.gpus.holder_pods import nri_records
from extender.model.pod import DEFAULT_SCHEDULER


def drop_binding_annotations(pod: Json) -> list[str]:
    """Remove the annotations that only a Binding may write, and return their names."""
    annotations = pod.get("metadata", {}).get("annotations") or {}
    dropped = [key for key in names.BINDING_ANNOTATIONS if annotations.pop(key, None) is not None]
    if set(dropped) - {
        names.ADMISSION,
        names.RECORDED_RUNTIME,
        names.RECORDED_PRIORITY,
        names.GPUS,
    }:
        # It is a copy of a bound sharer. Other pods may have these of their own.
        dropped += [key for key in nri_records(annotations) if annotations.pop(key)]
    return dropped


def asks_for_tas(pod: Json) -> bool:
    limits = (mapping(each, "resources.limits") for each in pod["spec"]["containers"])
    return any(names.TAS_RESOURCE in each for each in limits)


def set_scheduler_name(pod: Json, scheduler_names: Sequence[str]) -> None:
    """Give Berth a pod that names no scheduler."""
    astray = pod["spec"].get("schedulerName", DEFAULT_SCHEDULER) == DEFAULT_SCHEDULER
    if astray and DEFAULT_SCHEDULER not in scheduler_names:
        pod["spec"]["schedulerName"] = scheduler_names[0]


def add_marker_resource(pod: Json) -> None:
    resources = pod["spec"]["containers"][0].setdefault("resources", {})
    for field in ("requests", "limits"):
        resources[field] = (resources.get(field) or {}) | {names.MARKER_RESOURCE: "1"}


def add_scheduling_gate(pod: Json) -> None:
    gates = pod["spec"].setdefault("schedulingGates", [])
    if {"name": names.QUEUE_GATE} not in gates:
        gates.append({"name": names.QUEUE_GATE})


def json_patch(old: Json, new: Json) -> list[Json]:
    """Set or remove each field of the metadata and the spec that differs."""
    patch: list[Json] = []
    for part in ("metadata", "spec"):
        before, after = old.get(part, {}), new.get(part, {})
        changed = (field for field in after if before.get(field) != after[field])
        patch += ({"op": "add", "path": f"/{part}/{f}", "value": after[f]} for f in changed)
        patch += ({"op": "remove", "path": f"/{part}/{f}"} for f in before if f not in after)
    return patch
