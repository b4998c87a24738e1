"""Suggestions start with what the job's owner can do, and say whom to ask for the rest."""

import pytest
from msgspec.structs import replace

from app.simulate.builders import node_manifest as node
from app.simulate.builders import pod_manifest
from app.simulate.builders import queue_manifest as queue
from extender.diagnosis.result import Actor
from extender.state.config import EvictionMode
from tests.support import fake_cluster as t
from tests.support.builders import a_node
from tests.support.fake_cluster import FakeCluster
from tests.support.manifest_cluster import QUEUE, ManifestCluster, job, running

ADD = "ask an operator to add nodes"
IN_Q = {"labels": {QUEUE: "q"}}


def theirs(name, on, gpus=8, **details):
    pod = running(name, on, gpus, **details)
    pod["metadata"]["namespace"] = "other"
    return pod


def quota(gpus, **spec):
    return queue("q", gpus, namespaces=["default", "other"], **spec)


def diagnosed(manifests):
    cluster = ManifestCluster(*manifests, evictions=EvictionMode.DISABLED)
    return cluster, cluster.diagnose(cluster.pod()).suggestions


ORDERS = {
    "a smaller job, then a repair, then another's pod": (
        [node("a"), node("b"), node("c", unschedulable=True), theirs("x", "a"), *job(5, 2)],
        ["run it with 1 pod", "request 4 GPUs", "ask an operator to uncordon node c"],
    ),
    "own pods, though another's would be fewer": (
        [
            *(node("a"), node("b"), theirs("x", "a")),
            *(running("m", "b", 4), running("n", "b", 4), *job(8)),
        ],
        ["end 2 pods on b", "ask other users to end 1 pod on a: other/x", ADD],
    ),
    "nobody is asked where one own pod will do": (
        [node("a"), node("b"), theirs("x", "a"), running("m", "b", 8), *job(8)],
        ["end 1 pod on b: default/m", ADD],
    ),
    "the pods of both": (
        [node("a"), theirs("x", "a", 4, cpu="60"), running("m", "a", 4), *job(8, cpu="32")],
        ["end 1 pod on a: default/m; and ask other users to end 1 pod on a: other/x", ADD],
    ),
    "what is guaranteed comes last": (
        [node("a"), quota(8), theirs("x", "a", **IN_Q), *job(8)],
        [ADD, "ask other users to end 1 pod on a: other/x, though a quota guarantees"],
    ),
    "a borrower, and nothing that is guaranteed": (
        [
            *(node("a"), node("b"), quota(8), theirs("x", "a", **IN_Q)),
            *(theirs("y", "b", 4), theirs("z", "b", 4), *job(8)),
        ],
        ["ask other users to end 2 pods on b", ADD],
    ),
    "a Queue is not taken below its quota first": (
        [node("a"), quota(4), theirs("x", "a", 4, **IN_Q), theirs("y", "a", 4, **IN_Q), *job(8)],
        [ADD, "ask other users to end 2 pods on a: other/x and other/y, though a quota"],
    ),
    "nothing that is guaranteed, where the owner can act": (
        [node("a"), quota(8), theirs("x", "a", 4, **IN_Q), *job(8)],
        ["request 4 GPUs in place of 8", ADD],
    ),
    "a limit that another's pod uses up": (
        [node("a"), quota(0, limit=4), theirs("x", "a", 4, **IN_Q), *job(4, **IN_Q)],
        ["ask an operator to raise the limit", "ask other users to end 1 pod on a: other/x"],
    ),
    "a Queue that takes it, before one is opened to it": (
        [node("a"), queue("q", namespaces=["lab"]), queue("open"), *job(**IN_Q)],
        ["label it berth.dev/queue: open", "ask an operator to add default to the namespaces"],
    ),
    "no cut of a gang to a small part": ([node("a"), *job(8, 32)], [ADD]),
    "no cut of a request to a small part": ([node("a", 4), *job(4, 4)], [ADD]),
    "no size for the few pods that exist": ([node("a"), *job(8, 32)[:1]], ["create the 31 pods"]),
}


@pytest.mark.parametrize(("manifests", "starts"), ORDERS.values(), ids=ORDERS)
def test_the_order_of_suggestions_and_that_each_works(manifests, starts):
    _, found = diagnosed(manifests)

    assert [each.text[: len(start)] for each, start in zip(found, starts, strict=True)] == starts
    for suggestion in (each for each in found if each.checked):
        cluster, _ = diagnosed(manifests)
        for change in suggestion.changes:
            cluster.apply_suggestion(change)
        assert cluster.run(4).has_started(), suggestion


def test_each_change_says_who_can_make_it():
    _, found = diagnosed(ORDERS["the pods of both"][0])

    actors = [[change.by for change in each.changes] for each in found]
    assert actors == [[Actor.OWNER, Actor.OTHERS], [Actor.OPERATOR]]


@pytest.mark.parametrize("own", [True, False])
def test_the_one_pod_that_may_end_is_found_among_many_that_are_guaranteed(own):
    nodes = [node(f"n{n:03}") for n in range(400)]
    full = [theirs(f"x{n}", f"n{n:03}", **IN_Q) for n in range(399)]
    halves = [(running if own else theirs)(name, "n399", 4) for name in "yz"]

    _, found = diagnosed([*nodes, quota(3200), *full, *halves, *job(8)])

    assert "end 2 pods on n399" in found[0].text


def test_no_size_is_suggested_while_the_pods_are_being_created():
    cluster = ManifestCluster(node("a"), *job(1, 4)[:3])
    cluster.add(replace(cluster.pod(), since=int(cluster.state.unix_time(cluster.now))))

    def actions():
        return [each.changes[0].action for each in cluster.diagnose(cluster.pod()).suggestions]

    assert actions() == ["wait", "create_pods"]
    cluster.now += 60
    assert actions() == ["create_pods", "fewer_pods"]


def test_a_pending_pod_is_not_to_be_ended_for_its_hold():
    cluster = ManifestCluster(node("a"), pod_manifest("other", 8))
    cluster.filter(cluster.pod("other"))
    cluster.apply(*job(4, 2))

    found = cluster.diagnose(cluster.pod()).suggestions

    assert [each.changes[0].action for each in found] == ["add_nodes"]


def test_a_starving_pod_is_not_to_be_ended_for_its_reservation():
    pods = [t.job("", "blocker", 4, on="a"), t.job("", "big", 8, age=200)]
    cluster = FakeCluster(a_node("a"), *pods, starvation_seconds=100).run(5)
    cluster.add(t.job("", "small", 4, age=0))

    found = cluster.diagnose(cluster.run(1).pods["small"])

    assert cluster.holds == {"for/big": "a"}
    assert "big" not in " ".join(each.text for each in found.suggestions)
