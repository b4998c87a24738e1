"""Reservation objects: their nodes, who runs there before and meanwhile, and their status."""

import pytest
from msgspec.structs import replace

from extender.engine import events
from extender.engine.advance_reservations.review import put_advance_reservation
from extender.engine.queue_events import put_budget, put_queue
from extender.model.advance_reservation import AdvanceReservation, StoredNodes
from extender.model.node import Taint
from extender.state.config import EvictionMode
from tests.support.builders import a_node, a_queue
from tests.support.fake_cluster import START, FakeCluster, budget, gang, job, jobs

DAY = 86400
KEPT = {"labels": {"berth.dev/preemptible": "false"}}
QUEUES = (a_queue("x", 16), a_queue("team"), a_queue("lab", parent="team"))


def reservation(name="demo", start=20, end=60, queue="team", gpus=8, created=0, **selector):
    times = (START + start, START + end)
    return AdvanceReservation(
        name, *times, queue, gpus, tuple(selector.items()), START + created, name
    )


def maintenance(**details):
    return reservation(**{"name": "repair", "queue": "", "gpus": 0} | details)


def cluster_of(nodes, *objects, **config):
    named = (a_node(name, labels={"name": name}) for name in nodes)
    return FakeCluster(*named, *QUEUES, *objects, **config)


def maintenance_of(node, **details):
    return replace(maintenance(**details), selector=(("name", node),))


def status(cluster, name="demo"):
    return cluster.state.advance_reservations.by_name[name].status


def ending_after(seconds, **annotations):
    return KEPT | {"annotations": {"berth.dev/runtime": f"{seconds}s", **annotations}}


BEFORE = {
    "may be evicted": ({}, True),
    "may not": (KEPT, False),
    "ends in time": (ending_after(10), True),
    "ends too late": (ending_after(30), False),
    "has a deadline": (KEPT | {"activeDeadlineSeconds": 10}, True),
    "could not be held to its time": (
        ending_after(10, **{"karpenter.sh/do-not-disrupt": "true"}),
        False,
    ),
    "has a disruption budget": ({"labels": {"app": "web"}}, False),
}


@pytest.mark.parametrize("reserved", [reservation(), maintenance()], ids=["Queue", "maintenance"])
@pytest.mark.parametrize(("details", "starts"), BEFORE.values(), ids=BEFORE)
def test_until_the_start_the_nodes_run_what_will_have_left(reserved, details, starts):
    cluster = cluster_of("a", reserved, budget(1, app="web"), job("x", "new", **details))

    assert ("new" in cluster.run(3).running()) is starts
    cluster.ends["new"] = START + details.get("activeDeadlineSeconds", 999)
    assert cluster.run(22).running() == {}


def test_a_queue_has_its_nodes_from_the_start_to_the_end():
    cluster = cluster_of("ab", reservation(), *jobs("x", "other", 2, 8)).run(18)
    assert (status(cluster)[:3], cluster.victims()) == (("Pending", ("a",), 8), {})

    cluster.run(6)
    assert (status(cluster).phase, list(cluster.running().values())) == ("Active", ["b"])
    assert cluster.log[0][1:] == (
        "Reserved",
        "Reservation demo has node a for Queue team until 1970-01-12 13:47:40 UTC",
    )

    cluster.add(job("lab", "own", 4, age=0))
    assert (cluster.run(30).running()["own"], len(cluster.log)) == ("a", 1)

    cluster.delete("own")
    assert (len(cluster.run(10).running()), status(cluster).phase) == (2, "Ended")


def test_others_avoid_the_nodes_while_there_is_room_and_the_queue_prefers_them():
    cluster = cluster_of("abc", reservation(), job("x", "lone"), *gang("x", "pair", 2, 2)).run(22)
    assert ("a" in cluster.running().values(), cluster.victims()) == (False, {})

    cluster.add(job("lab", "own", age=0), *gang("lab", "owns", 2, 1, age=0))

    assert {node for uid, node in cluster.run(3).running().items() if "own" in uid} == {"a"}


def test_maintenance_evicts_gangs_whole_and_pods_without_gpus_but_no_daemon():
    pods = [*gang("x", "train", "ab", 4), job("x", "cpu", 0, on="a")]
    daemon = job("", "daemon", 0, on="a", traits={"per_node": True})
    cluster = cluster_of("ab", *pods, daemon, maintenance_of("a"))

    cluster.run(30)

    assert cluster.victims() == dict.fromkeys(("train-0", "train-1", "cpu"), "Reserved")
    assert [uid for uid, node in cluster.running().items() if node == "a"] == ["daemon"]


def test_a_pod_that_may_not_be_evicted_is_avoided_or_else_named_and_left():
    kept = job("x", "kept", on="a", **KEPT)
    assert status(_with(kept, "ab")).nodes == ("b",)

    cluster = _with(kept, "a").run(25)

    assert cluster.victims() == {}
    assert status(cluster)[3:] == (
        "PodsInTheWay",
        "Berth cannot evict default/kept, as it is not preemptible",
    )


def _with(pod, nodes):
    cluster = cluster_of(nodes, pod)
    cluster.add(reservation())
    return cluster


@pytest.mark.parametrize("fault", ["down", "cordoned", "gone"])
def test_a_failed_node_is_replaced_and_otherwise_the_rest_are_kept(fault):
    cluster = cluster_of("abc", reservation(gpus=16))

    def fail(name):
        if fault == "gone":
            events.remove_node(cluster.state, name)
        else:
            cluster.add(replace(cluster.state.index.nodes[name], **{fault: True}))
        return status(cluster.run(2))

    assert fail("a")[1:4] == (("b", "c"), 16, "")
    assert fail("b")[:4] == ("Pending", ("c",), 8, "CannotBeMet")
    cluster.add(a_node("d"))
    assert status(cluster.run(6))[1:4] == (("c", "d"), 16, "")


REFUSED = {
    "too many": (
        {"gpus": 17},
        "CannotBeMet",
        "asks for 17 GPUs, and the usable nodes that it selects have 16",
    ),
    "no such nodes": ({"gpus": 0, "pool": "none"}, "CannotBeMet", "no node matches"),
    "overlapping": (
        {"gpus": 16, "start": 59, "end": 90},
        "Overlaps",
        "Reservation first has a at that time",
    ),
    "maintenance over it": ({"gpus": 0, "queue": ""}, "Overlaps", "Reservation first has a"),
    "in the past": ({"start": -60, "end": -1}, "InThePast", "before it was created"),
    "no such Queue": ({"queue": "typo"}, "QueueMissing", "there is no Queue typo"),
}


@pytest.mark.parametrize(("details", "reason", "words"), REFUSED.values(), ids=REFUSED)
def test_one_that_cannot_be_had_says_why_and_takes_nothing(details, reason, words):
    cluster = cluster_of("ab", reservation("first"), reservation(**details))

    found = status(cluster.run(8))

    assert (found[:4], words in found.message) == (("Refused", (), 0, reason), True)
    assert status(cluster, "first").nodes == ("a",)


def test_windows_that_only_touch_share_nodes_and_a_refused_one_gets_what_is_given_up():
    cluster = cluster_of("a", reservation("first"), reservation("next", 60, 90), reservation())
    assert (status(cluster, "next").nodes, status(cluster).phase) == (("a",), "Refused")

    put_advance_reservation(cluster.state, "first", None, StoredNodes())

    assert status(cluster.run(7)).nodes == ("a",)


def test_an_edit_beyond_what_there_is_takes_no_further_node():
    cluster = cluster_of("ab", reservation())

    cluster.add(reservation(gpus=800))

    assert status(cluster)[:4] == ("Refused", (), 0, "CannotBeMet")


def test_a_new_leader_keeps_the_nodes_of_the_status():
    cluster = FakeCluster(a_node("a"), a_node("b"), *QUEUES, synced=False)
    put_advance_reservation(cluster.state, "demo", reservation(), StoredNodes(("b",)))

    events.mark_synced(cluster.state, cluster.now)

    assert status(cluster).nodes == ("b",)


def test_a_starving_job_collects_no_node_that_has_been_closed_to_it():
    pods = job("x", "old", on="a", activeDeadlineSeconds=110), job("x", "big", 8, **KEPT)
    cluster = FakeCluster(a_node("a"), *QUEUES, replace(pods[0], priority=9), pods[1]).run(2)
    assert cluster.holds == {"for/big": "a"}

    cluster.add(maintenance())

    assert cluster.run(2).holds == {}


def test_a_plan_ends_with_the_closing_of_its_node():
    cluster, pod = cluster_of("a"), job("x", "kept", 8, **KEPT)
    cluster.add(pod)
    assert cluster.filter(pod).passed

    cluster.add(maintenance(start=-1))

    assert (cluster.holds, cluster.run(5).running()) == ({}, {})


SERVICE = KEPT | {"traits": {"long_running": True}}
LONG_BEFORE = {
    "a service, before maintenance": ("", 1, SERVICE, True),
    "a service, before a Queue's window": ("team", 1, SERVICE, False),
    "a job with no time, within four weeks": ("", 27, KEPT, False),
    "a job with no time, before that": ("team", 29, KEPT, True),
    "a job that states too long a time": ("team", 29, ending_after(30 * DAY), False),
}


@pytest.mark.parametrize(
    ("queue", "days", "details", "starts"), LONG_BEFORE.values(), ids=LONG_BEFORE
)
def test_what_starts_long_before_although_it_cannot_be_evicted(queue, days, details, starts):
    reserved = reservation(start=days * DAY, end=99 * DAY, queue=queue)

    assert bool(cluster_of("a", reserved, job("x", "new", **details)).run(3).running()) is starts


@pytest.mark.parametrize("mode", [EvictionMode.DISABLED, EvictionMode.DRY_RUN])
def test_without_evictions_only_a_deadline_gets_a_pod_onto_the_nodes(mode):
    pods = job("x", "old", on="a"), job("x", "new"), job("x", "brief", activeDeadlineSeconds=9)

    cluster = cluster_of("a", maintenance(), *pods, evictions=mode).run(3)

    assert set(cluster.running()) == {"old", "brief"}
    assert status(cluster, "repair").message.endswith("default/old, as evictions are not enabled")


@pytest.mark.parametrize(
    ("details", "words"),
    [({"labels": {"app": "web"}}, "disruption budget"), (KEPT, "not preemptible")],
)
def test_the_status_says_if_a_member_elsewhere_keeps_a_gang_on_the_nodes(details, words):
    members = (
        job("x", "g0", on="a", gang=("g", 2)),
        job("x", "g1", on="b", gang=("g", 2), **details),
    )

    cluster = cluster_of("ab", budget(0, app="web"), *members, maintenance_of("a")).run(30)

    found = status(cluster, "repair")
    assert (cluster.victims(), found.reason, words in found.message) == ({}, "PodsInTheWay", True)


@pytest.mark.parametrize("obstacle", ["a spent budget", "another scheduler's pod"])
def test_one_that_has_started_evicts_nothing_elsewhere_for_a_pod_in_its_way(obstacle):
    cluster = cluster_of("ab", job("x", "train", 8, on="b"), reservation(start=-1)).run(3)

    if obstacle == "a spent budget":
        put_budget(cluster.state, budget(0, app="web"))
        cluster.add(job("x", "web", on="a", labels={"app": "web"}))
    else:
        cluster.add(job("", "foreign", on="a", schedulerName="other"))

    assert (cluster.run(12).victims(), status(cluster).nodes) == ({}, ("a",))
    assert status(cluster).reason == "PodsInTheWay"


@pytest.mark.parametrize("fault", ["no GPUs", "gone"])
def test_a_node_under_repair_is_not_replaced(fault):
    cluster = cluster_of("ab", job("x", "train", 8, on="b"), maintenance(gpus=8, start=-1)).run(3)

    if fault == "gone":
        events.remove_node(cluster.state, "a")
    else:
        cluster.add(a_node("a", 0))

    assert (cluster.run(12).victims(), status(cluster, "repair").nodes) == ({}, ("a",))
    cluster.add(a_node("a"), job("x", "new"))
    assert list(cluster.run(3).running()) == ["train"]


def test_a_new_leader_holds_an_edit_that_it_reads_first_to_all_or_nothing():
    cluster = cluster_of("ab", job("x", "train", 8, on="b"), synced=False)
    edited = replace(reservation(start=-5, gpus=800), generation=2)
    put_advance_reservation(cluster.state, "demo", edited, StoredNodes(("a",), 1))

    events.mark_synced(cluster.state, cluster.now)

    assert (cluster.run(8).victims(), status(cluster).phase) == ({}, "Refused")


@pytest.mark.parametrize(
    ("start", "others", "nodes"),
    [(20, [], ("b",)), (-1, [], ("a",)), (20, [job("x", "kept", on="b", **KEPT)], ("a",))],
    ids=["to a clear node", "not once it has started", "not to a node that cannot be cleared"],
)
def test_one_that_goes_by_gpus_moves_aside_for_a_later_one(start, others, nodes):
    cluster = cluster_of("ab", *others, reservation(start=start))

    cluster.add(maintenance_of("a", created=1))

    assert status(cluster).nodes == status(cluster.run(7)).nodes == nodes
    assert status(cluster, "repair").nodes == (("a",) if nodes == ("b",) else ())


@pytest.mark.parametrize("name", ["team", "lab"])
def test_replacing_a_queue_evicts_nothing_and_moves_nothing(name):
    pods = job("lab", "own", 8, on="a"), job("x", "other", 8, on="b")
    cluster = cluster_of("ab", *pods, reservation(start=-1)).run(3)
    queue = cluster.state.queues.by_name[name]

    put_queue(cluster.state, name, None)
    cluster.run(6).add(queue)

    assert (cluster.run(12).victims(), status(cluster).nodes) == ({}, ("a",))


def test_a_queue_gets_untainted_nodes_first():
    tainted = replace(a_node("a"), taints=(Taint("dedicated", "other", "NoSchedule"),))

    cluster = FakeCluster(tainted, a_node("b"), *QUEUES, job("x", "old", on="b"), reservation())

    assert status(cluster).nodes == ("b",)


def test_an_answer_names_the_reservation_on_the_nodes_that_the_job_could_use():
    repairs = (maintenance_of(node, name=f"fix-{node}", start=-1) for node in "abc")
    cluster = cluster_of("abc", *repairs, job("x", "new", nodeSelector={"name": "c"})).run(2)

    sentence = cluster.diagnose(cluster.pods["new"]).sentence

    assert ("fix-c" in sentence, "fix-a" in sentence) == (True, False)
