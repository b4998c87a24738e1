"""Evictions, moves and reservations for pods with volumes, pod affinity or spread."""

from functools import partial

import pytest
from msgspec.structs import replace

from app.lab.builders import HOST, ZONE
from extender.engine import events
from extender.model.pod import RefusedBy
from extender.model.refusal import Refusal
from extender.preemption.domain_limits import MAX_BLOCKERS
from tests.support.builders import a_queue
from tests.support.constraints import (
    ONE_POD,
    STATIC,
    apart,
    app,
    attach_limit,
    bound_claim,
    near,
    spread,
    static_claim,
    static_volume,
    using,
    zonal,
)
from tests.support.fake_cluster import START, gang, job
from tests.support.filtering_cluster import FilteringCluster
from tests.support.preemption import IMMOVABLE, on

NODES = [zonal(name) for name in ("a1", "a2", "b1", "b2")]
QUEUES = [a_queue("x"), a_queue("y", 16)]
IN_B = bound_claim("data", (ZONE, "b"))
TOGETHER = app("new") | near(ZONE, "new")


def old(name, node, gpus=1, age=100, **details):
    return job("x", name, gpus, on=node, age=age, **IMMOVABLE | details)


def full(**ages):
    """A pod that fills each of these nodes, and has its name."""
    return [old(node, node, 4, age) for node, age in ages.items()]


def kept(node, gpus=4, **details):
    """A pod of another scheduler, which Berth may not evict."""
    return job("", f"kept-{node}", gpus, on=node, schedulerName="other", **details)


def new(gpus=1, **details):
    return job("y", "new-0", gpus, **details)


def with_a_claim_each(count, gpus):
    names = [f"new-{number}" for number in range(count)]
    return [job("y", name, gpus, gang=("new", count), **using(name)) for name in names]


def nodes_of_new_pods(cluster):
    return " ".join(sorted(node for uid, node in cluster.running().items() if uid[:3] == "new"))


EVICTIONS = {
    "in the volume's zone, though another costs less": (
        [*IN_B, *full(a1=1, a2=2, b1=900, b2=800), new(4, **using("data"))],
        ("b2", "b2"),
    ),
    "in the volume's zone, though another is idle": (
        [*IN_B, *full(b1=900, b2=800), new(4, **using("data"))],
        ("b2", "b2"),
    ),
    "none if the volume's zone has no victim": (
        [*IN_B, *full(a1=1, a2=2), kept("b1"), kept("b2"), new(4, **using("data"))],
        ("", ""),
    ),
    "none for a claim that does not exist": (
        [*full(a1=1, a2=2, b1=3, b2=4), new(4, **using("data"))],
        ("", ""),
    ),
    "in one zone for members with affinity to each other": (
        [*full(a1=1, a2=900, b1=2, b2=300), *gang("y", "new", 2, 4, **TOGETHER)],
        ("b1 b2", "b1 b2"),
    ),
    "none if no zone is large enough for them": (
        [*full(a1=1, a2=2, b1=3, b2=4), *gang("y", "new", 3, 4, **TOGETHER)],
        ("", ""),
    ),
    "where each member has its local volume": (
        [
            *bound_claim("new-0", (HOST, "a2")),
            *bound_claim("new-1", (HOST, "b1")),
            *full(a1=1, a2=900, b1=800, b2=2),
            *with_a_claim_each(2, 4),
        ],
        ("a2 b1", "a2 b1"),
    ),
    "none if one member's local volume is out of reach": (
        [
            *bound_claim("new-0", (HOST, "a2")),
            *bound_claim("new-1", (HOST, "b1")),
            *full(a1=1, a2=2, b2=3),
            kept("b1"),
            *with_a_claim_each(2, 4),
        ],
        ("", ""),
    ),
    "where the free local volumes are": (
        [
            *STATIC,
            *static_claim("new-0"),
            *static_claim("new-1"),
            *static_volume("one", (HOST, "a2")),
            *static_volume("other", (HOST, "b1")),
            *full(a1=1, a2=900, b1=800, b2=2),
            *with_a_claim_each(2, 2),
        ],
        ("a2 b1", "a2 b1"),
    ),
    "a pod that it avoids, beside the free volume that it takes": (
        [
            *STATIC,
            *static_claim("data"),
            *static_volume("one", (HOST, "a1")),
            old("web", "a1", **app("web")),
            new(**using("data"), **apart(HOST, "web")),
        ],
        ("web", "a1"),
    ),
    "a pod that it avoids, on another node": (
        [old("web", "a2", **app("web")), new(**on("a1"), **apart(ZONE, "web"))],
        ("web", "a1"),
    ),
    "a pod that avoids it, on another node": (
        [old("web", "a2", **apart(ZONE, "new")), new(**on("a1"), **app("new"))],
        ("web", "a1"),
    ),
    "none if another pod that it avoids must stay": (
        [
            old("web", "a1", **app("web")),
            kept("a2", 1, **app("web")),
            new(**on("a1"), **apart(ZONE, "web")),
        ],
        ("", ""),
    ),
    "a pod that skews its spread": (
        [
            *(kept(node) for node in ("a2", "b1", "b2")),
            old("twin", "a1", age=900, **app("new"), **spread(ZONE, "new")),
            old("other", "a1"),
            new(**app("new"), **spread(ZONE, "new")),
        ],
        ("twin", "a1"),
    ),
    "the user of its ReadWriteOncePod claim, on another node": (
        [
            *bound_claim("data", mode=ONE_POD),
            old("user", "b2", **using("data")),
            new(**on("a1"), **using("data")),
        ],
        ("user", "a1"),
    ),
    "a pod with a volume, at the attach limit": (
        [
            *(*bound_claim("data"), *bound_claim("theirs"), *attach_limit("a1", 1)),
            old("user", "a1", age=900, **using("theirs")),
            old("other", "a1"),
            new(**on("a1"), **using("data")),
        ],
        ("user", "a1"),
    ),
    "not the pod that it must be near": (
        [old("db", "a1", 2, 1, **app("db")), old("other", "a1", 2), new(2, **near(HOST, "db"))],
        ("other", "a1"),
    ),
    "none if only that one would make room": (
        [old("db", "a1", 4, **app("db")), new(**near(HOST, "db"))],
        ("", ""),
    ),
    "not the last of its own kind, which its members must be near": (
        [
            old("twin", "a1", 1, 1, **app("new")),
            old("other", "a1", 3),
            *(kept(node, 2) for node in ("a2", "b1", "b2")),
            *gang("y", "new", 3, **app("new"), **near(HOST, "new")),
        ],
        ("other", "a1 a1 a1"),
    ),
    "the neighbour that has its claim, and not the other one": (
        [
            *bound_claim("data", mode=ONE_POD),
            old("spare", "a1", 1, 1, **app("db")),
            old("user", "a1", **app("db"), **using("data")),
            old("other", "a1"),
            old("oldest", "a1", age=900),
            new(2, **near(HOST, "db"), **using("data")),
        ],
        ("other user", "a1"),
    ),
    "one large neighbour for two members, and not the small one first": (
        [
            old("small", "a1", 1, 200, **app("db")),
            old("large", "a1", 3, 100, **app("db")),
            *gang("y", "new", 2, **near(HOST, "db"), **spread(ZONE, "db", 2)),
        ],
        ("large", "a1 a1"),
    ),
}


@pytest.mark.parametrize(("objects", "expected"), EVICTIONS.values(), ids=EVICTIONS.keys())
def test_the_victims_are_those_that_let_the_waiter_start(objects, expected):
    cluster = FilteringCluster(*NODES, *QUEUES, *objects).run()

    assert (" ".join(sorted(cluster.victims())), nodes_of_new_pods(cluster)) == expected


@pytest.mark.parametrize(("blockers", "victims"), [(MAX_BLOCKERS,) * 2, (MAX_BLOCKERS + 1, 0)])
def test_a_domain_is_opened_only_if_few_enough_pods_are_in_the_way(blockers, victims):
    details = {"cpu": "10m", "memory": "1Mi", **app("db")}
    pods = [job("", f"db-{n}", 0, on=f"a{n % 2 + 1}", **details) for n in range(blockers)]
    urgent = job("", "new", priority=1, **apart(ZONE, "db"))

    cluster = FilteringCluster(*NODES[:2], *pods, urgent, consolidation=False).run(2)

    assert len(cluster.victims()) == victims


def test_members_that_start_afresh_wait_for_the_last_of_their_kind_to_leave():
    leaving = replace(old("twin", "b1", **app("new")), terminating=True, gone_by=START + 30)
    members = gang("y", "new", 2, 4, **TOGETHER)
    others = [*full(a1=1, a2=2), kept("b1", 3), kept("b2")]

    cluster = FilteringCluster(*NODES, *QUEUES, *others, leaving, *members).run(5)
    assert (cluster.holds, nodes_of_new_pods(cluster)) == ({"new-0": "a1", "new-1": "a2"}, "")
    assert [plan.victims for plan in cluster.state.plans] == [{"twin"}]

    assert (nodes_of_new_pods(cluster.run(35)), len(cluster.log)) == ("a1 a2", 2)


def test_a_pod_with_a_free_volume_takes_the_hold_of_a_lesser_one_that_it_avoids():
    lesser = job("", "web", **app("web"), **on("a1"))
    volume = [*STATIC, *static_claim("data"), *static_volume("one", (HOST, "a1"))]
    cluster = FilteringCluster(*NODES, *volume, lesser)
    cluster.filter(lesser)

    urgent = job("", "new", priority=9, **using("data"), **apart(HOST, "web"))
    cluster.add(replace(urgent, refused_by=RefusedBy.BERTH))
    cluster.tick()

    assert cluster.holds == {"new": "a1"}


def test_a_victims_replacement_does_not_upset_the_spread_that_it_was_evicted_for():
    counted = old("counted", "a1", **app("new"))
    waiter = new(**app("new"), **spread(ZONE, "new"))
    cluster = FilteringCluster(*NODES, *QUEUES, counted, kept("b1"), kept("b2"), waiter)
    cluster.run(1)
    assert set(cluster.victims()) == {"counted"}

    assert cluster.filter(cluster.pods["counted'"], ["a1", "a2"]).counts == {Refusal.HELD_SPREAD: 2}

    cluster.run()
    assert set(cluster.victims()) == {"counted"}
    assert {"new-0", "counted'"} <= cluster.running().keys()


def test_nobody_is_evicted_for_a_pod_that_only_a_held_spread_keeps_out():
    held = job("", "held", **app("new"), **spread(ZONE, "new"))
    cluster = FilteringCluster(*NODES, *QUEUES, *full(b1=1, b2=2), held)
    cluster.filter(held, ["a1"])
    cluster.state.plans.by_member["held"].protected = True
    cluster.add(newcomer := new(**app("new")))
    assert not cluster.filter(newcomer, ["a1", "a2"]).any_passed

    cluster.wait(2)

    assert cluster.preempt(newcomer, b1=["b1"]) == {}
    assert cluster.evicted() == set()
    assert nodes_of_new_pods(cluster.run()) == "a1"


def test_a_held_spread_with_one_domain_keeps_no_gang_out():
    held = job("", "held", **app("new"), **spread(ZONE, "new"), nodeSelector={ZONE: "a"})
    cluster = FilteringCluster(*NODES[:2], held)
    cluster.filter(held, ["a1"])

    cluster.add(*gang("", "new", 3, **app("new")))
    cluster.tick()

    assert len(cluster.holds) == 4


NEWCOMERS = {
    "one that the spread counts": (app("new"), "b1 b2"),
    "one that asks for no GPU": (app("new") | {"gpus": 0}, "b1 b2"),
    "one with other labels": (app("other"), "a1 a2 b1 b2"),
}


@pytest.mark.parametrize(("details", "nodes"), NEWCOMERS.values(), ids=NEWCOMERS)
def test_a_hold_keeps_its_place_in_its_spread_until_it_is_bound(details, nodes):
    held, newcomer = job("", "held", **app("new"), **spread(ZONE, "new")), job("", "n", **details)
    cluster = FilteringCluster(*NODES, held)
    cluster.filter(held, ["a1"])

    def passed():
        question = replace(newcomer, uid="")
        return " ".join(n.name for n in NODES if cluster.filter(question, [n.name]).any_passed)

    assert passed() == nodes
    cluster.bind_holds()
    assert passed() == "a1 a2 b1 b2"


def test_a_pod_that_waits_for_a_held_spread_is_woken_when_that_pod_is_bound():
    held = job("", "held", **app("new"), **spread(ZONE, "new"))
    newcomer = job("", "newcomer", **app("new"), **on("a1"))
    cluster = FilteringCluster(*NODES, held, newcomer)
    cluster.filter(held, ["a1"])
    assert not cluster.filter(newcomer, ["a1"]).any_passed
    cluster.tick()

    cluster.bind_holds()

    assert cluster.woken() == {"newcomer"}


def test_a_review_keeps_a_plan_whose_last_member_skews_the_spread_of_the_first():
    member = partial(job, "", gang=("new", 2), **app("new"))
    members = [member("worker", 3, **spread(HOST, "new")), member("launcher", 1, **on("a1"))]
    cluster = FilteringCluster(*NODES[:2], *members)
    cluster.tick()
    [plan] = cluster.state.plans

    cluster.wait(2)

    assert list(cluster.state.plans) == [plan]
    assert cluster.holds == {"worker": "a1", "launcher": "a1"}


@pytest.mark.parametrize("deleted", IN_B, ids=["volume", "claim"])
def test_a_review_drops_a_plan_whose_storage_is_deleted(deleted):
    cluster = FilteringCluster(*NODES, *IN_B, *gang("", "new", 2, **using("data")))
    cluster.tick()
    assert len(cluster.holds) == 2

    events.put_storage(cluster.state, deleted, present=False)
    cluster.tick(1)

    assert cluster.holds == {}


def small(**details):
    return job("", "small", 1, on="a1", **details)


MOVES = {
    "within its volume's zone": (
        [*bound_claim("data", (ZONE, "a")), small(**using("data")), kept("a2", 1), kept("b1", 3)],
        "a2",
    ),
    "not away from its local volume": (
        [*bound_claim("data", (HOST, "a1")), small(**using("data"))],
        None,
    ),
    "not while its ReadWriteOnce claim stays attached for another pod": (
        [*bound_claim("data"), small(**using("data")), kept("a1", 0, **using("data"))],
        None,
    ),
    "with a claim that many nodes can have": (
        [
            *bound_claim("data", mode="ReadWriteMany"),
            small(**using("data")),
            kept("b1", 3, **using("data")),
        ],
        "b1",
    ),
    "with its ReadWriteOncePod claim": (
        [*bound_claim("data", mode=ONE_POD), small(**using("data")), kept("b1", 3)],
        "b1",
    ),
    "to the pod that it must be near": (
        [
            small(**near(HOST, "db")),
            kept("a1", 0, **app("db")),
            kept("a2", 3),
            kept("b2", 1, **app("db")),
        ],
        "b2",
    ),
    "away from a pod that avoids it": (
        [small(**app("web")), kept("b1", 3, **apart(ZONE, "web")), kept("a2", 1)],
        "a2",
    ),
    "out of the zone of a waiter that it avoids": (
        [small(**apart(ZONE, "new")), kept("a2", 3), kept("b1", 1), kept("b2")],
        "b1",
    ),
    "within its spread, once the waiter counts": (
        [
            small(**spread(ZONE, "new")),
            kept("a2", 3, **app("new")),
            kept("b1", 1),
            kept("b2"),
        ],
        "b1",
    ),
}


@pytest.mark.parametrize(("objects", "node"), MOVES.values(), ids=MOVES.keys())
def test_a_pod_is_moved_only_where_its_own_rules_let_it_start(objects, node):
    cluster = FilteringCluster(*NODES, *objects, job("", "new", 4, **on("a1"), **app("new")))

    held = cluster.run(1).holds.get("for/small")
    running = cluster.run().running()

    assert cluster.victims() == ({"small": "Consolidated"} if node else {})
    assert (held, running.get("small'"), "new" in running) == (node, node, bool(node))


def test_no_pod_is_moved_if_a_member_would_depend_on_its_replacement():
    member = partial(job, "", gang=("new", 2))
    members = [member("large", 4, **on("a1")), member("follower", **near(HOST, "db"))]

    cluster = FilteringCluster(*NODES, small(**app("db")), *members).run()

    assert cluster.victims() == {}


def with_deadlines(**seconds):
    return [
        job("", node, 4, on=node, traits={"deadline_seconds": left})
        for node, left in seconds.items()
    ]


STARVING = {
    "in its volume's zone": ([*IN_B, job("", "new", 4, age=9000, **using("data"))], {"b1"}),
    "in one zone for members with affinity": (
        gang("", "new", 2, 4, age=9000, **TOGETHER),
        {"b1", "b2"},
    ),
    "not beside a pod that it avoids and that will stay": (
        [kept("a2", 0, **app("web")), job("", "new", 4, age=9000, **apart(ZONE, "web"))],
        {"b1"},
    ),
    "none for a claim that does not exist": ([job("", "new", 4, age=9000, **using("no"))], set()),
}


@pytest.mark.parametrize(("objects", "nodes"), STARVING.values(), ids=STARVING.keys())
def test_a_starving_job_reserves_only_nodes_that_it_could_use(objects, nodes):
    running = with_deadlines(a1=500, a2=9000, b1=600, b2=700)

    cluster = FilteringCluster(*NODES, *running, *objects, starvation_seconds=300).run(3)

    assert (set(cluster.holds.values()), cluster.victims()) == (nodes, {})


def unevaluated(pod):
    return replace(pod, unevaluated="a disk of its own", refused_by=RefusedBy.SCHEDULER)


def all_full(*more):
    return FilteringCluster(*NODES, *QUEUES, *full(a1=1, a2=2, b1=900, b2=800), *more)


def test_nothing_is_evicted_on_a_guess_and_the_pod_is_told_why():
    cluster = all_full(unevaluated(new(4))).run()

    assert cluster.victims() == {}
    assert "cannot evaluate a disk of its own" in cluster.event_messages("EvictionBlocked")["new-0"]


def test_a_volume_is_unevaluated_while_a_kind_of_storage_cannot_be_read():
    cluster = all_full(*IN_B, new(4, **using("data")))
    cluster.state.index.storage.is_complete = False
    assert cluster.run().victims() == {}

    cluster.state.index.storage.is_complete = True
    assert cluster.run().victims() == {"b2": "Reclaimed"}


@pytest.mark.parametrize("is_known", [True, False], ids=["watched first", "proposed first"])
def test_such_a_pod_reclaims_on_a_node_that_kube_scheduler_proposes(is_known):
    pod = unevaluated(new(4))
    cluster = all_full(*[pod] * is_known).run(1)

    cluster.preempt(pod, b1=["b1"], b2=["b2"])
    cluster.run()

    assert (cluster.victims(), nodes_of_new_pods(cluster)) == ({"b2": "Reclaimed"}, "b2")


def test_such_a_gang_reclaims_on_the_nodes_that_kube_scheduler_proposes():
    members = [unevaluated(pod) for pod in gang("y", "new", 2, 4)]
    cluster = all_full(*members)

    for pod in members:
        assert cluster.preempt(pod, b1=["b1"], b2=["b2"]) == {}

    assert nodes_of_new_pods(cluster.run()) == "b1 b2"


def test_such_a_pod_reclaims_on_a_node_that_kube_scheduler_offers():
    pod = unevaluated(new(**app("new")))
    avoiding = [
        old(node, node, age=age, **apart(HOST, "new")) for node, age in (("a1", 1), ("b1", 9))
    ]
    cluster = FilteringCluster(NODES[0], NODES[2], *QUEUES, *avoiding, pod)

    cluster.filter(pod, ["b1"])

    assert cluster.run().victims() == {"b1": "Reclaimed"}


def test_a_new_node_does_not_inherit_the_word_given_for_a_deleted_one():
    pod = unevaluated(new(4))
    cluster = FilteringCluster(NODES[0], *QUEUES, kept("a1"), pod)
    cluster.preempt(pod, a1=["kept-a1"])

    cluster.delete("kept-a1")
    events.remove_node(cluster.state, "a1")
    cluster.add(NODES[2], *full(b1=1))

    assert cluster.run().victims() == {}
