"""Read why a bound pod does not run yet, from its status and from kubelet's Events."""

from collections.abc import Iterable

from app.dialects.decoding.objects import EventObject, PodObject
from extender.model.pod_start import CREATING, UNREPORTED, StartEvent

_UNDER_WAY = ("", CREATING, "PodInitializing")
_PROGRESS = frozenset({"Pulling", "Pulled", "Created", "Started", "SuccessfulAttachVolume"})
_FAILURES = frozenset(
    {
        *("Failed", "BackOff", "InspectFailed", "ErrImageNeverPull", "NetworkNotReady"),
        *("FailedMount", "FailedAttachVolume", "FailedMapVolume", "FailedPrepareDynamicResources"),
        *("FailedCreatePodSandBox", "FailedCreatePodContainer"),
    }
)


def why_not_started(source: PodObject) -> str:
    """Return "" unless the pod is bound and pending, and no container of it is at work."""
    status = source.status
    if status.phase != "Pending" or not source.spec.node_name:
        return ""
    states = [each.state for each in (*status.init_container_statuses, *status.container_statuses)]
    if not states:
        return CREATING if status.start_time else UNREPORTED
    reasons = (each.waiting.reason for each in states if each and each.waiting)
    if failure := next((each for each in reasons if each not in _UNDER_WAY), ""):
        return failure
    return "" if any(each and each.running is not None for each in states) else CREATING


def latest_start_event(events: Iterable[EventObject]) -> StartEvent | None:
    """Return the last Event that shows progress or failure. Within one second, failure follows."""
    known = (
        (each.last_timestamp or "", StartEvent(each.reason, each.reason in _FAILURES))
        for each in events
        if each.reason in _FAILURES or each.reason in _PROGRESS
    )
    latest = max(known, key=lambda each: (each[0], each[1].is_failure), default=None)
    return latest[1] if latest else None
