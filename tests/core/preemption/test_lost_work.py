"""An eviction costs a restart and no more."""

import pytest
from msgspec.structs import replace

from extender.engine.evict.evictor import eviction_failed
from extender.state.actions import Reattach, RecordQueueTime
from tests.support.builders import a_node, a_queue
from tests.support.fake_cluster import FakeCluster, budget, gang, job
from tests.support.preemption import IMMOVABLE, ONE_NODE, TWO_NODES, X, Y

WEB = {"rollout": "web", "min_ready_peers": 1}


def replica(name, on="", *, ready=True, gpus=1, **details):
    return replace(job("", name, gpus, on=on, traits=WEB, **details), ready=ready)


PINNED = job("", "pinned", 4, on="b", **IMMOVABLE)
REPLICAS = {
    "it has a ready peer": ([replica("r", "a"), replica("peer", "b")], {"r"}),
    "it is the only one": ([replica("r", "a")], set()),
    "its peer is not ready": ([replica("r", "a"), replica("peer", "b", ready=False)], set()),
    "both would go at once": ([replica("r", "a"), replica("peer", "a")], set()),
}


@pytest.mark.parametrize(("pods", "moved"), REPLICAS.values(), ids=REPLICAS)
def test_a_replica_moves_only_while_another_serves(pods, moved):
    assert FakeCluster(*TWO_NODES, PINNED, *pods, job("", "new", 8)).run().victims().keys() == moved


@pytest.mark.parametrize(("peers", "moved"), [(1, set()), (2, {"r", "s"})])
def test_moves_together_leave_half_of_the_replicas_ready(peers, moved):
    places = {"r": "a", "s": "a"} | {f"peer-{n}": "b" for n in range(peers)}
    traits = WEB | {"min_ready_peers": 2}
    pods = [replace(job("", n, on=at, traits=traits), ready=True) for n, at in places.items()]

    assert FakeCluster(*TWO_NODES, PINNED, *pods, job("", "new", 8)).run().victims().keys() == moved


QUOTAS = {
    "a Queue without a quota": ([a_queue("x", 16), a_queue("y")], "y", False),
    "no Queue": ([a_queue("x", 16)], "", False),
    "its own Queue, beyond the quota": ([a_queue("x", 8)], "x", False),
    "a cousin, where the parent has the quota": (
        [a_queue("p", 16), a_queue("x", parent="p"), a_queue("y")],
        "y",
        False,
    ),
    "its own Queue, within the quota": ([a_queue("x", 16)], "x", True),
    "another guarantee": ([a_queue("x", 8), a_queue("y", 8)], "y", True),
    "a borrower, as it borrows too": ([a_queue("x"), a_queue("y")], "y", True),
}


@pytest.mark.parametrize(("queues", "queue", "moves"), QUOTAS.values(), ids=QUOTAS)
def test_nothing_within_its_quota_is_moved_for_a_borrower(queues, queue, moves):
    running = [job("x", node, 4, on=node) for node in "ab"]

    cluster = FakeCluster(*TWO_NODES, *queues, *running, job(queue, "new", 8)).run()

    assert list(cluster.victims().values()) == ["Consolidated"] * moves
    assert moves or "moved for a borrower" in cluster.event_messages("EvictionBlocked")["new"]


@pytest.mark.parametrize(("queues", "ours", "theirs"), [([], "", ""), ([X, Y], "y", "x")])
def test_a_pod_that_would_not_come_back_is_the_last_choice(queues, ours, theirs):
    bare = job(theirs, "bare", 4, on="a", age=1, bare=True)
    owned = job(theirs, "owned", 4, on="a", age=9000)

    cluster = FakeCluster(*ONE_NODE, *queues, bare, owned, job(ours, "new", 4, priority=1)).run()

    assert cluster.victims().keys() == {"owned"}


@pytest.mark.parametrize("gpus", [1, 0], ids=["Berth's search", "kube-scheduler's victims"])
def test_the_last_choice_holds_when_kube_scheduler_proposes_the_bare_pod(gpus):
    running = [job("", n, gpus, on="a", cpu="2", bare=n == "bare") for n in ("bare", "owned")]
    cluster = FakeCluster(a_node("a", 2, cpu="4"), *running).run()

    cluster.preempt(job("", "new", gpus, cpu="2", priority=1), a=["bare"])

    assert cluster.state.protections.pending_evictions.keys() == {"owned"}


def test_the_last_choice_holds_across_many_nodes_and_its_event_says_what_is_lost():
    nodes = [a_node(f"n{n}", 1) for n in range(20)]
    pods = [job("", n.name, on=n.name, age=at, bare=at < 19) for at, n in enumerate(nodes)]
    cluster = FakeCluster(*nodes, *pods, job("", "first", priority=1)).run()
    cluster.add(job("", "second", priority=1))

    first, second = cluster.run().log

    assert (first.pod.uid, "come back" in first.message) == ("n19", False)
    assert second.message.endswith("it will not come back, as no controller replaces it")


def test_a_short_gang_of_bare_pods_goes_only_when_another_job_then_starts():
    short = gang("", "bare", ["a", "a"], 2, size=3, bare=True, priority=5)
    cluster = FakeCluster(
        *ONE_NODE, *short, job("", "too-large", 16), job("", "fits-beside", 4)
    ).run(200, step=5)

    assert cluster.log == []
    assert (
        "only if another job can then start" in cluster.event_messages("GangNotEvicted")["bare-0"]
    )
    cluster.add(job("", "new", 2))
    assert cluster.run().victims() == dict.fromkeys(["bare-0", "bare-1"], "GangBelowMinimum")
    assert "lets pod default/new start; it will not come back" in cluster.log[0].message
    assert "new" in cluster.running()


def test_a_short_gang_of_bare_pods_has_its_grace_though_a_job_waits():
    cluster = FakeCluster(
        *ONE_NODE, *gang("", "bare", ["a"], 8, size=2, bare=True), job("", "new", 2)
    )

    assert cluster.run(55, step=5).log == []
    assert cluster.run(20).victims().keys() == {"bare-0"}


@pytest.mark.parametrize("size", [1, 2])
def test_replacements_keep_the_place_in_line_however_often_they_are_evicted(size):
    old = gang("", "old", ["a"] * size, 8 // size)
    cluster = FakeCluster(*ONE_NODE, *old, job("", "later", 8))
    for urgent in ("first", "second"):
        cluster.add(job("", urgent, 8, priority=1))
        cluster.run().delete(urgent)
        cluster.run()

    assert cluster.running().keys() == {f"{pod.uid}''" for pod in old}
    assert {each.pod.queued for each in cluster.take(RecordQueueTime)} == {
        pod.created for pod in old
    }


def test_a_place_in_line_is_read_from_a_pod_only_at_the_start():
    first, forged = job("", "first", 8), replace(job("", "forged", 8), queued=1)

    assert FakeCluster(*ONE_NODE, first, forged).run().running().keys() == {"first"}
    assert FakeCluster(*ONE_NODE, first, forged, synced=False).pods["forged"].queued == 1


def test_a_detached_pod_is_reattached_unless_it_is_being_evicted():
    victim = job("", "victim", 8, on="a")
    cluster = FakeCluster(*ONE_NODE, victim, job("", "new", 8, priority=1))
    cluster.filter(cluster.pods["new"])
    cluster.wait(2)
    cluster.add(replace(victim, detached=True))
    cluster.wait(2)
    assert (cluster.evicted(), cluster.take(Reattach)) == ({"victim"}, [])

    eviction_failed(cluster.state, "victim", cluster.now, refused=True)
    cluster.wait(2)
    assert [each.pod.uid for each in cluster.take(Reattach)] == ["victim"]
    cluster.add(victim)
    cluster.wait(10)
    assert cluster.take(Reattach) == []


def urgent(name, gpus):
    return job("", name, gpus, priority=1)


WEBS = [job("", node, 8, on=node, labels={"app": "web"}) for node in "ab"]
IN_A_ROW = {
    "a budget that allows one": ([budget(1, app="web"), *WEBS], {}),
    "a gang with one spare member": (gang("", "g", ["a", "b", "c"], 8, size=2), {}),
    "a cap of one": (WEBS, {"evictions_per_minute": 1}),
}


@pytest.mark.parametrize("gpus", [8, 0], ids=["for Berth's pods", "for pods that ask nothing"])
@pytest.mark.parametrize(("objects", "config"), IN_A_ROW.values(), ids=IN_A_ROW)
def test_preempt_counts_what_it_allows(objects, config, gpus):
    cluster = FakeCluster(*TWO_NODES, a_node("c"), *objects, **config)
    on = {node: [uid] for uid, node in cluster.running().items()}

    assert cluster.preempt(urgent("first", gpus), a=on["a"]) == {"a": on["a"]}
    assert cluster.preempt(urgent("second", gpus), b=on["b"]) == {}
    assert list(cluster.event_messages("Preempted")) == on["a"]


def test_a_deleted_victim_counts_until_its_budget_shows_it():
    cluster = FakeCluster(*TWO_NODES, budget(1, app="web"), *WEBS)
    cluster.preempt(urgent("first", 8), a=["a"])
    cluster.delete("a")

    assert cluster.preempt(urgent("second", 8), b=["b"]) == {}
    cluster.add(budget(0, app="web"), budget(1, app="web"))
    assert cluster.preempt(urgent("second", 8), b=["b"]) == {"b": ["b"]}


def test_a_victim_that_kube_scheduler_never_deletes_stops_counting():
    cluster = FakeCluster(*TWO_NODES, budget(1, app="web"), *WEBS)
    cluster.preempt(urgent("first", 0), a=["a"])

    cluster.tick(30)

    assert cluster.preempt(urgent("second", 0), b=["b"]) == {"b": ["b"]}


@pytest.mark.parametrize(("ready", "victims"), [(True, 0), (False, 1)])
def test_a_rollout_preempts_none_of_its_own_replicas_that_serve(ready, victims):
    objects = (a_node("a", 2), replica("old", "a", gpus=2, ready=ready))
    new = replica("new", gpus=2, ready=False, priority=1)

    allowed = FakeCluster(*objects).preempt(new, a=["old"])

    assert len(allowed) == len(FakeCluster(*objects, new).run().log) == victims
