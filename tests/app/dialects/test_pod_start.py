"""What a pod's status and kubelet's Events say of its start."""

import pytest

from app.dialects.core.pod_start import latest_start_event
from app.dialects.decoding.objects import EventObject
from app.simulate.builders import pod_manifest
from extender.model.pod_start import CREATING, UNREPORTED
from tests.support.builders import read_pod


def waiting(reason):
    return {"state": {"waiting": {"reason": reason}}}


RUNNING = {"state": {"running": {}}}
STATUSES = {
    "kubelet is silent": ({}, UNREPORTED),
    "it is being made": ({"containerStatuses": [waiting(CREATING)]}, CREATING),
    "a bad image": ({"containerStatuses": [RUNNING, waiting("ErrImagePull")]}, "ErrImagePull"),
    "an init container works": (
        {"initContainerStatuses": [RUNNING], "containerStatuses": [waiting("PodInitializing")]},
        "",
    ),
    "it ran, and crashes": ({"phase": "Running", "containerStatuses": [waiting("Crash")]}, ""),
}


@pytest.mark.parametrize(("status", "expected"), STATUSES.values(), ids=STATUSES)
def test_a_bound_pod_says_why_it_does_not_run(status, expected):
    manifest = pod_manifest("pod", nodeName="a") | {"status": {"phase": "Pending"} | status}

    assert read_pod(manifest).not_started == expected


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([("Pulling", 9), ("FailedMount", 1)], ("Pulling", False)),
        ([("Failed", 1), ("Pulling", 1)], ("Failed", True)),
        ([("Pulling", 1), ("DNSConfigForming", 9)], ("Pulling", False)),
        ([("Scheduled", 1)], None),
    ],
)
def test_the_latest_event_of_progress_or_failure_counts(events, expected):
    objects = (
        EventObject(reason=why, last_timestamp=f"2026-01-01T00:00:0{at}Z") for why, at in events
    )

    assert latest_start_event(objects) == expected
