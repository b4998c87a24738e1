"""Stated run times on pods, owners and Queues, and Reservation objects."""

import pytest

from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import StatusObject
from app.dialects.queues import BERTH, read_queue
from app.dialects.reservations import read_reservation
from app.simulate.builders import pod_manifest, queue_manifest, reservation_manifest
from tests.support.builders import read_pod
from tests.support.workloads import GrouperHarness, an_object

RUNTIME, RECORD = "berth.dev/runtime", "berth.dev/recorded-runtime"
KUEUE = "kueue.x-k8s.io/max-exec-time-seconds"


def pod_of_a_job(own=(), **metadata):
    job = an_object("batch/v1", "Job", "job", {}, **metadata)
    return GrouperHarness(job).pod(annotations=dict(own))


@pytest.mark.parametrize(
    ("own", "owners", "seconds"),
    [
        ({RUNTIME: " 1h30m "}, {}, 5400),
        ({}, {"annotations": {RUNTIME: "4h"}}, 14400),
        ({}, {"labels": {KUEUE: "600"}}, 600),
        ({}, {"labels": {KUEUE: "600"}, "annotations": {RUNTIME: "1m"}}, 60),
        ({RUNTIME: "1s"}, {"annotations": {RUNTIME: "4h"}}, 1),
        ({RECORD: "9h"}, {}, 0),
    ],
)
def test_a_pods_own_time_wins_over_its_owners(own, owners, seconds):
    assert pod_of_a_job(own, **owners).traits.runtime_seconds == seconds


@pytest.mark.parametrize(
    ("value", "advice"),
    [("2d", "write 48h"), *((each, "use a duration") for each in ("3600", "0", "-1h", "", "4 h"))],
)
def test_a_time_that_cannot_be_read_stops_a_waiting_pod_and_no_running_one(value, advice):
    said = {"annotations": {RUNTIME: value}}

    assert (
        f"annotation {RUNTIME} is {value!r}; {advice}" in read_pod(pod_manifest("p", **said)).error
    )
    assert f"its owner's annotation {RUNTIME}" in pod_of_a_job(**said).error
    assert not read_pod(pod_manifest("p", nodeName="a", **said)).error


def test_a_running_pod_keeps_the_time_of_its_binding():
    pod = read_pod(pod_manifest("p", nodeName="a", annotations={RECORD: "10m", RUNTIME: "9h"}))

    assert pod.traits.runtime_seconds == 600


def test_a_pod_that_was_bound_with_no_time_gets_none_from_a_later_edit():
    record = {"berth.dev/admission": "preemptible"}
    job = an_object("batch/v1", "Job", "job", {}, annotations={RUNTIME: "1s"})

    for own in (record, record | {RUNTIME: "1s"}):
        assert GrouperHarness(job).pod(annotations=own, on="a").traits.runtime_seconds == 0


@pytest.mark.parametrize("value", ["2h", "0", ""])
def test_kueues_label_must_be_seconds(value):
    error = read_pod(pod_manifest("p", labels={KUEUE: value})).error

    assert f"{KUEUE} is {value!r}; use a number of seconds" in error


def test_a_time_that_is_written_as_a_label_is_pointed_out():
    assert (
        f"use the annotation {RUNTIME}"
        in read_pod(pod_manifest("p", labels={RUNTIME: "1h"})).mistakes
    )


@pytest.mark.parametrize(
    ("spec", "error"),
    [
        ({"defaultRuntime": "3h", "maxRuntime": "2h"}, "spec.defaultRuntime is longer than"),
        ({"maxRuntime": "7d"}, "spec.maxRuntime is '7d'; write 168h"),
        ({"defaultRuntime": "0"}, "spec.defaultRuntime is '0'"),
        ({"order": "fifo"}, "spec.order is 'fifo'; use size or age"),
    ],
)
def test_a_queues_mistake_is_named(spec, error):
    assert read_queue(BERTH, convert(queue_manifest("x", **spec), StatusObject)).error.startswith(
        error
    )


@pytest.mark.parametrize(
    ("spec", "error"),
    [
        ({"start": "2027-01-12T10:00:00+02:00", "resources": {"nvidia.com/gpu": "64"}}, ""),
        ({"start": "2027-01-12T09:00:00"}, "spec.start is '2027-01-12T09:00:00'; use a time with"),
        ({"end": "Tuesday"}, "spec.end is 'Tuesday'"),
        ({"end": "1999-01-01T00:00:00Z"}, "spec.end must be after spec.start"),
        ({"resources": {"gpu": 8}}, "spec.resources has 'gpu'; use only nvidia.com/gpu"),
        ({"resources": {"nvidia.com/gpu": 0}}, "spec.resources asks for no GPUs"),
        ({"queue": ""}, "spec.queue is empty"),
        ({"nodeselector": {}}, "spec.nodeselector is unknown"),
    ],
)
def test_a_reservations_mistake_is_named(spec, error):
    manifest = reservation_manifest("r", 1_700_000_000, 1_900_000_000)
    manifest["spec"] |= spec

    found = read_reservation(convert(manifest, StatusObject)).error

    assert (found.startswith(error), bool(found)) == (True, bool(error))
