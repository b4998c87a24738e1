"""A job within its quota gets its room, keeps borrowers out of it meanwhile, or is told why not."""

import pytest
from msgspec.structs import replace

from app.lab.builders import HOST, ZONE
from extender.state.config import EvictionMode
from tests.support.builders import a_node, a_queue, within
from tests.support.fake_cluster import FakeCluster, budget, gang, job, jobs

IMMOVABLE = {"traits": {"movable": False}}


def nodes(number, gpus=8):
    return [a_node(f"n{each}", gpus) for each in range(number)]


def fixed(queue, name, gpus, on, **details):
    return job(queue, name, gpus, on=on, **IMMOVABLE, **details)


RECLAIMS = {
    "a small pod does not shield a borrowed gang": (
        [*nodes(4), a_queue("lab", 8), a_queue("prod", 24), fixed("lab", "small", 8, "n3", age=5)],
        [*gang("lab", "big", ["n0", "n1", "n2"], 8), *gang("prod", "new", 3, 8)],
        {"big-0", "big-1", "big-2"},
    ),
    "nor does one on the gang's own node": (
        [*nodes(2), a_queue("lab", 2), a_queue("prod", 16), fixed("lab", "small", 1, "n0")],
        [*gang("lab", "big", ["n0", "n1"], 7), *gang("prod", "new", 2, 8)],
        {"small", "big-0", "big-1"},
    ),
    "nor does a department within its quota, whose team borrows": (
        [*nodes(3), a_queue("lab", 2), a_queue("prod", 16), fixed("lab", "small", 1, "n0")],
        [
            *(a_queue("eng", 32), a_queue("team", parent="eng"), fixed("team", "stays", 8, "n2")),
            *(*gang("lab", "big", ["n0", "n1"], 7), *gang("prod", "new", 2, 8)),
        ],
        {"small", "big-0", "big-1"},
    ),
    "a sibling that borrows does not shield a cousin": (
        [*nodes(1), a_queue("eng", 8), a_queue("prod", 8, parent="eng"), a_queue("other")],
        [
            *(a_queue("scratch", parent="eng"), fixed("scratch", "sibling", 4, "n0")),
            *(fixed("other", "cousin", 4, "n0"), job("prod", "new-0", 8)),
        ],
        {"sibling", "cousin"},
    ),
    "even if it runs where the job cannot": (
        [*nodes(1), a_node("small", 4), a_queue("eng", 8), a_queue("prod", 8, parent="eng")],
        [
            *(a_queue("scratch", parent="eng"), fixed("scratch", "sibling", 4, "small")),
            *(a_queue("other"), fixed("other", "cousin", 8, "n0"), job("prod", "new-0", 8)),
        ],
        {"cousin"},
    ),
    "a gang takes its quota of two models": (
        [a_node("a", product="A"), a_node("b", product="B"), a_node("b2", product="B")],
        [
            a_queue("lab"),
            a_queue("prod", quotas={"nvidia.com/gpu/A": "8", "nvidia.com/gpu/B": "8"}),
            *(
                fixed("lab", name, 8, name, age=age)
                for name, age in (("a", 99), ("b", 5), ("b2", 6))
            ),
            *gang("prod", "new", 2, 8),
        ],
        {"a", "b"},
    ),
    "spare members go before a gang of another queue, whatever their priority": (
        [*nodes(2), a_queue("prod", 8), a_queue("one"), a_queue("two"), job("prod", "new-0", 2)],
        [
            *gang("one", "rigid", ["n0"] * 2, 4, **IMMOVABLE),
            *gang("two", "elastic", ["n1"] * 4, 2, size=2, priority=10, age=5, **IMMOVABLE),
        ],
        {"elastic-0"},
    ),
    "a third team's pod moves into the borrower's room": (
        [*nodes(2), a_queue("lab"), a_queue("prod", 8), a_queue("third", 8)],
        [
            *(fixed("lab", "x", 6, "n0"), job("third", "mover", 2, on="n0")),
            *(fixed("lab", "y", 2, "n1"), fixed("third", "stays", 6, "n1")),
            job("prod", "new-0", 8),
        ],
        {"x", "y", "mover"},
    ),
}


@pytest.mark.parametrize(("setting", "work", "victims"), RECLAIMS.values(), ids=RECLAIMS)
def test_the_job_starts_and_no_victim_takes_its_room_back(setting, work, victims):
    cluster = FakeCluster(*setting, *work).run()

    assert set(cluster.victims()) == victims
    assert "new-0" in cluster.run(600, step=30).running()
    assert not any(uid.startswith("new") for uid in cluster.victims())


def test_a_gang_whose_minimum_is_within_its_quota_loses_only_spare_members():
    elastic = gang("lab", "elastic", ["n0"] * 3, size=2, **IMMOVABLE)
    cluster = FakeCluster(*nodes(1, 3), a_queue("lab", 2), a_queue("prod", 2), *elastic)
    cluster.add(job("prod", "new", 2))

    assert cluster.run().log == []


@pytest.mark.parametrize("per_node", [1, 4])
def test_spare_members_of_many_gangs_go_before_any_gang_does(per_node):
    places = [f"n{each // per_node}" for each in range(48)]
    cluster = FakeCluster(*nodes(48 // per_node, per_node), a_queue("team", 48))
    for number in range(3):
        own = places[number * 16 : number * 16 + 16]
        cluster.add(*gang("team", f"old{number}", own, size=12, age=100 + number, **IMMOVABLE))
    cluster.add(*gang("team", "new", 12, priority=90))

    victims = cluster.run().victims()

    assert [sum(uid.startswith(f"old{each}") for uid in victims) for each in range(3)] == [4] * 3


def test_a_gang_is_moved_whole_within_its_domain_and_not_again_soon():
    zones = {"a": "east", "b": "east", "c": "west"}
    cluster = FakeCluster(*(a_node(name, labels={ZONE: zone}) for name, zone in zones.items()))
    cluster.add(*gang("", "pair", ["a", "b"], 2, annotations=within(ZONE)), fixed("", "x", 6, "c"))
    cluster.add(job("", "new", 8))

    running = cluster.run().running()

    assert cluster.victims() == {"pair-0": "Consolidated", "pair-1": "Consolidated"}
    assert running["pair-0'"] == running["pair-1'"] != running["new"]
    assert cluster.holds == {}
    assert cluster.state.protections.move_cooldown_until["default/pair"] > cluster.unix_time


def test_no_pod_is_moved_from_a_node_that_another_was_just_moved_to():
    running = [each for n in range(20) for each in jobs("", f"on{n}", 7, on=f"n{n}")]
    cluster = FakeCluster(*nodes(20), *running, *gang("", "new", 10, 2))

    assert len(cluster.run().log) == 10


def test_a_gang_stays_unless_every_member_may_move():
    pair = gang("", "pair", ["n0", "n1"], 2)
    pair[1] = replace(pair[1], traits=replace(pair[1].traits, movable=False))

    assert FakeCluster(*nodes(2), *pair, job("", "new", 8)).run().log == []


def test_a_placement_of_unlike_members_that_the_planner_misses_is_found():
    members = [
        job("prod", f"m{n}", gpus, gang=("new", 6)) for n, gpus in enumerate([3, 3, 2, 2, 2, 2])
    ]
    cluster = FakeCluster(*nodes(2, 7), a_queue("prod", 14), *members)

    assert len(cluster.run().running()) == 6


def protected_borrowers(number=4):
    """Borrowers that must run for an hour fill the nodes, and more wait."""
    cluster = FakeCluster(*nodes(number), a_queue("lab", minRuntime="1h"), a_queue("prod", 16))
    for node in range(number):
        cluster.add(*jobs("lab", f"on{node}", 2, 4, on=f"n{node}", **IMMOVABLE))
    cluster.add(*jobs("lab", "more", 6, 4), *gang("prod", "new", 2, 8, age=0))
    return cluster.run(2)


@pytest.mark.parametrize("freed", [(0, 1), (2, 3), (3, 0)])
def test_no_borrower_takes_a_node_that_comes_free_wherever_it_is(freed):
    cluster = protected_borrowers()

    for node in freed:
        cluster.delete(f"on{node}-0", f"on{node}-1")
        cluster.run(2)

    assert {cluster.running().get(uid) for uid in ("new-0", "new-1")} == {f"n{n}" for n in freed}
    assert cluster.log == []


def test_nor_the_part_of_a_node_that_it_is_waiting_for():
    cluster = protected_borrowers(2)

    cluster.delete("on0-0")

    assert not any(uid.startswith("more") for uid in cluster.run().running())


def test_another_job_within_its_quota_may_until_the_first_starves():
    cluster = protected_borrowers(2)
    cluster.add(a_queue("third", 8))
    cluster.delete("on0-0", "on1-0")

    cluster.add(job("third", "early", 4, age=0))
    assert "early" in cluster.run(2).running()
    cluster.ends["early"] = cluster.unix_time + 10
    cluster.run(330, step=10).add(job("third", "late", 4, age=-400))
    assert "late" not in cluster.run(2).running()


def test_a_job_that_could_never_start_keeps_nothing_idle():
    cluster = FakeCluster(
        *nodes(1), a_queue("lab"), a_queue("prod", 16), *gang("prod", "new", 2, 8)
    )
    cluster.add(job("lab", "borrower", 4))

    assert "borrower" in cluster.run().running()


@pytest.mark.parametrize("mode", EvictionMode)
def test_nor_does_one_that_waits_for_a_service_which_cannot_be_evicted(mode):
    service = job("lab", "web", on="n0", labels={"app": "x"}, traits={"long_running": True})
    cluster = FakeCluster(*nodes(2), a_queue("lab"), a_queue("prod", 16), service, evictions=mode)
    cluster.add(budget(0, app="x"), *gang("prod", "new", 2, 8))

    cluster.run(2).add(job("lab", "borrower"))

    assert "borrower" in cluster.run(2).running()


def starts_among_small_borrowers(cluster, **details):
    """Let borrowers of 400 s come and go on n0, and say whether `new` starts within 20 minutes."""
    cluster.add(a_queue("lab", minRuntime="10m"), a_queue("prod", 16))
    details |= {"age": 0, "nodeSelector": {HOST: "n0"}} | IMMOVABLE
    cluster.add(*jobs("lab", "early", 8, on="n0", **details), *jobs("lab", "late", 40, **details))
    cluster.ends |= {f"early-{n}": cluster.unix_time + 50 * (n + 1) for n in range(8)}
    for _ in range(120):
        for uid in cluster.run(10, step=10).running():
            if uid.startswith("late"):
                cluster.ends.setdefault(uid, cluster.unix_time + 400)
    return "new" in cluster.running()


def test_a_pod_of_one_gpu_collects_the_cpus_that_it_needs():
    cluster = FakeCluster(*nodes(1), job("prod", "new", cpu="32"))

    assert starts_among_small_borrowers(cluster, cpu="8")


@pytest.mark.parametrize("where", [{HOST: "n1"}, {}], ids=["elsewhere", "anywhere"])
def test_a_queues_second_job_is_not_overtaken_while_its_first_waits(where):
    cluster = FakeCluster(*nodes(2), a_queue("other", 1), fixed("other", "long", 1, "n1"))
    cluster.add(
        job("prod", "first", 8, nodeSelector=where),
        job("prod", "new", 8, nodeSelector={HOST: "n0"}),
    )
    cluster.ends["first"] = cluster.unix_time

    assert starts_among_small_borrowers(cluster)


def test_of_two_jobs_of_the_same_age_one_takes_what_both_have_collected():
    cluster = FakeCluster(
        *nodes(4), a_queue("a", 16), a_queue("b", 16), a_queue("lab", minRuntime="9h")
    )
    cluster.add(*(fixed("lab", f"x{n}", 8, f"n{n}") for n in range(4)))
    cluster.add(*gang("a", "a", 2, 8), *gang("b", "b", 2, 8))
    assert (
        "can be evicted within" in cluster.run(400, step=10).diagnose(cluster.pods["a-0"]).notes[-1]
    )

    cluster.delete(*(f"x{cluster.holds[uid][1]}" for uid in ("for/a-0", "for/b-0")))

    assert "a-0" in cluster.run().running()


WHY_NOT = {
    "another quota": (
        [a_queue("lab", 8), fixed("lab", "x", 4, "n0"), fixed("lab", "y", 4, "n1")],
        "could make room for at most 0 of 2 pods; pods in its way are protected by the quota of"
        " Queue lab",
    ),
    "only a part is borrowed": (
        [a_queue("lab", 4), fixed("lab", "x", 4, "n0"), fixed("lab", "y", 4, "n1")],
        "at most 12 of the 16 GPUs that it needs are free or can be reclaimed; pods in its way are"
        " protected by the quota of Queue lab",
    ),
    "a pod that is not preemptible": (
        [a_queue("lab", 1), fixed("lab", "x", 1, "n0", priority=100)],
        "at most 1 of 2 pods; pods in its way are protected by not being preemptible in Queue lab",
    ),
    "one that has no GPU": (
        [a_queue("lab"), fixed("lab", "x", 0, "n0", cpu="64", priority=100)],
        "protected by not being preemptible in Queue lab",
    ),
    "another scheduler's pod": (
        [fixed("", "x", 1, "n0", schedulerName="other")],
        "protected by belonging to the scheduler other",
    ),
    "a budget": (
        [a_queue("lab"), fixed("lab", "x", 1, "n0", labels={"app": "x"}), budget(0, app="x")],
        "protected by the disruption budget default/web",
    ),
}


@pytest.mark.parametrize(("objects", "words"), WHY_NOT.values(), ids=WHY_NOT)
def test_the_answer_names_what_prevents_the_reclaim(objects, words):
    cluster = FakeCluster(
        *nodes(2), a_queue("prod", 16), *objects, *gang("prod", "new", 2, 8)
    ).run()

    note = cluster.diagnose(cluster.pods["new-0"]).notes[0]

    assert note.startswith("it is within its quota, but ")
    assert note.endswith(words)
    assert list(cluster.event_messages("EvictionBlocked").values()) == [note]


def test_no_pod_is_blamed_for_a_job_that_fits_no_empty_node():
    cluster = FakeCluster(
        *nodes(2), a_queue("prod", 15), a_queue("lab", 1), fixed("lab", "x", 1, "n0")
    )
    cluster.add(job("prod", "new", 12))

    assert cluster.run().diagnose(cluster.pods["new"]).notes == []
