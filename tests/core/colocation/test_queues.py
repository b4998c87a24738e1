"""Queues count what nodes lend. The node here lends 50 cores."""

from collections import Counter

import pytest

from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import StatusObject
from app.dialects.queues import BERTH, read_queue
from app.simulate.builders import queue_manifest
from extender.model.resources import BATCH_CPU, BATCH_MEMORY
from extender.queues.status import QueueStatuses
from tests.support.builders import a_queue
from tests.support.colocation import ColocationCluster, batch, lending_node


def backlog(queue, age=100):
    return [batch(f"{queue}{each}", 5, queue=queue, age=age) for each in range(12)]


def pods_by_queue(cluster):
    return Counter(name[0] for name in cluster.run(120).running())


SHARES = {
    "alike": ({}, {}, {"a": 5, "b": 5}),
    "by weight": ({"weight": 4}, {}, {"a": 8, "b": 2}),
    "a limit": ({"limits": {BATCH_CPU: 10_000}}, {}, {"a": 2, "b": 8}),
    "a limit on memory": ({"limits": {BATCH_MEMORY: "3Gi"}}, {}, {"a": 3, "b": 7}),
    "a quota": ({}, {"quotas": {BATCH_CPU: "40k"}}, {"a": 1, "b": 9}),
}


@pytest.mark.parametrize(("first", "second", "pods"), SHARES.values(), ids=SHARES.keys())
@pytest.mark.parametrize("head_start", [0, 20])
def test_teams_share_what_is_lent_whoever_came_first(first, second, pods, head_start):
    queues = a_queue("a", **first), a_queue("b", **second)
    cluster = ColocationCluster(lending_node(), *queues, *backlog("a", age=1000))
    cluster.run(head_start).add(*backlog("b"))

    assert pods_by_queue(cluster) == pods
    assert len(cluster.log) <= pods["b"] * bool(head_start), "nothing is evicted twice"


def test_a_queues_status_shows_it():
    cluster = ColocationCluster(lending_node(), a_queue("a"), *backlog("a")).run()

    status = QueueStatuses(cluster.state.fair_share).of("a")

    figures = (status.allocated, status.requested, status.fair_share)
    assert [each[BATCH_CPU] for each in figures] == [50_000, 60_000, 50_000]
    assert status.allocated[BATCH_MEMORY] == 10 << 30


def test_a_quota_above_what_is_lent_for_now_is_no_mistake():
    cluster = ColocationCluster(lending_node(), a_queue("a", quotas={BATCH_CPU: "90k"})).run()

    assert QueueStatuses(cluster.state.fair_share).of("a").overcommitted is None


@pytest.mark.parametrize(
    ("limit", "unit"),
    [
        ({BATCH_CPU: "500m"}, "millicores"),
        ({BATCH_CPU: 64}, "millicores"),
        ({BATCH_MEMORY: 64}, "bytes"),
    ],
)
def test_an_amount_in_the_wrong_unit_is_refused(limit, unit):
    manifest = convert(queue_manifest("a", limits=limit), StatusObject)

    assert f"is in {unit}" in read_queue(BERTH, manifest).error
