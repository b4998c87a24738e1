"""The limits other than bytes, on a Berth that takes bodies of the default size."""

import asyncio
import json

import pytest
from fastapi import Request

from app.http.limits import MAX_DEPTH, MAX_NODES
from app.http.wire import BadRequestError, read_fields
from app.settings import Settings
from app.simulate.builders import pod_manifest
from tests.support.http import NODES, PODS, serving
from tests.support.workloads import an_object

POD = pod_manifest("pod")
BODY_LIMIT = Settings().max_body_bytes
ANY_ROUTE = POD | {"Pod": POD, "NodeNames": ["pcie"], "PodName": "p", "PodUID": "u", "Node": "n"}
ROUTES = ["/filter", "/prioritize", "/preempt", "/bind", "/explain", "/dry-run"]
PADDINGS = {"small": b"", "large": b" " * (1 << 20)}
either_size = pytest.mark.parametrize("padding", PADDINGS.values(), ids=PADDINGS.keys())


@pytest.fixture(scope="module")
def berth(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("limits"), NODES + PODS, BODY_LIMIT) as client:
        yield client


def compact(body):
    return json.dumps(body, separators=(",", ":")).encode()


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


@either_size
@pytest.mark.parametrize("route", ROUTES)
def test_nesting_is_taken_up_to_the_limit_and_no_further(berth, route, padding):
    at, past = (
        berth.post(route, content=padding + compact(ANY_ROUTE | {"more": nested(levels - 1)}))
        for levels in (MAX_DEPTH, MAX_DEPTH + 1)
    )

    assert (at.status_code, past.status_code) == (200, 400)
    assert "the limit is 128 levels" in past.json()["Error"]


def names(count):
    return [f"{number:x}" for number in range(count)]


OFFERS = {
    "NodeNames": ("/filter", names),
    "Nodes": ("/prioritize", lambda count: {"items": [{}] * count}),
    "NodeNameToVictims": ("/preempt", lambda count: dict.fromkeys(names(count), 0)),
    "NodeNameToMetaVictims": ("/preempt", lambda count: dict.fromkeys(names(count), 0)),
}


@either_size
@pytest.mark.parametrize("key", OFFERS)
def test_one_node_too_many_is_refused(berth, key, padding):
    route, offer = OFFERS[key]

    reply = berth.post(route, content=padding + compact({"Pod": POD, key: offer(MAX_NODES + 1)}))

    assert reply.status_code == 413
    assert "more nodes, or other entries of one list or map, than the limit of 100000" in reply.text


@either_size
def test_as_many_nodes_as_the_limit_are_answered(berth, padding):
    body = compact({"Pod": POD, "NodeNames": [*names(MAX_NODES - 1), "pcie"]})

    assert berth.post("/filter", content=padding + body).json()["NodeNames"] == ["pcie"]


def test_brackets_and_commas_in_text_do_not_count(berth):
    pod = pod_manifest("pod", annotations={"note": '\\"[{,' * 2 * MAX_NODES})

    assert berth.post("/explain", json=pod).status_code == 200


@pytest.mark.parametrize(
    ("lists", "cause"),
    [
        (11, "Pod has more JSON values than the limit of 1000000"),
        (56, "the body has more JSON values than the limit of 5592405"),
    ],
)
def test_many_lists_that_are_each_short_enough_are_refused(berth, lists, cause):
    body = b'{"Pod":{"more":[%s]}}' % b",".join([compact([0] * MAX_NODES)] * lists)

    reply = berth.post("/filter", content=body)

    assert (reply.status_code, reply.json()["Error"]) == (413, cause)


def test_the_rest_of_a_refused_body_is_not_read():
    pieces = iter([b'{"NodeNames":[', *[b'"a",' * (1 << 16)] * 255])

    async def receive():
        return {"type": "http.request", "body": next(pieces), "more_body": True}

    with pytest.raises(BadRequestError, match="limit of 100000"):
        asyncio.run(read_fields(Request({"type": "http", "headers": []}, receive), BODY_LIMIT))

    assert len(list(pieces)) > 250


def test_a_caller_that_hangs_up_in_mid_body_is_no_error_of_berths():
    async def receive():
        return {"type": "http.disconnect"}

    with pytest.raises(BadRequestError, match="hung up"):
        asyncio.run(read_fields(Request({"type": "http", "headers": []}, receive), BODY_LIMIT))


def a_job(pods, name="job", **spec):
    template = pod_manifest("", **spec)
    return an_object("batch/v1", "Job", name, {"parallelism": pods, "template": template})


EMPTY_JOBS = {
    "replicatedJobs": [{"replicas": 8192, "template": {"spec": {"parallelism": 0}}}] * 999
}
EMPTY_GROUPS = {"replicas": 8192, "leaderWorkerTemplate": {"size": 0}}
DRY_RUNS = {
    "a billion replicas": ([a_job(10**9)], "a whole number from 0 to 8192"),
    "too many pods": ([a_job(8192)] * 100, "at most 2048 pods"),
    "too many objects": ([{"kind": "Service"}] * 10_001, "at most 10000 objects"),
    "a long name": ([a_job(2048, "n" * 100_000)], "at most 128 MiB"),
    "a long list": ([a_job(2048, tolerations=[{}] * 10_000)], "4000000 JSON values"),
    "millions of empty Jobs": (
        [an_object("jobset.x-k8s.io/v1alpha2", "JobSet", "set", EMPTY_JOBS)],
        "no pod to try",
    ),
    "millions of empty groups": (
        [an_object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "set", EMPTY_GROUPS)] * 999,
        "no pod to try",
    ),
}


@pytest.mark.parametrize(("items", "cause"), DRY_RUNS.values(), ids=DRY_RUNS.keys())
def test_a_dry_run_that_asks_for_too_much_is_refused(berth, items, cause):
    reply = berth.post("/dry-run", json={"kind": "List", "items": items})

    assert reply.status_code == 400
    assert cause in reply.json()["Error"]


def test_a_dry_run_does_not_blame_the_setting_for_its_own_limit(berth):
    reply = berth.post("/dry-run", content=b" " * (5 << 20))

    assert reply.status_code == 413
    assert "4194304 bytes (that of a dry run)" in reply.json()["Error"]
