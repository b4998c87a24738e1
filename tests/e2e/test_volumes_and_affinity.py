"""Volumes, pod affinity and spread behind the real kube-scheduler and volume controller."""

from collections import Counter

import pytest

from app.lab.builders import (
    HOST,
    NO_PROVISIONER,
    ZONE,
    affinity_term,
    apart,
    claim_manifest,
    claim_volumes,
    near,
    spread_constraint,
    storage_class_manifest,
    volume_manifest,
)
from app.simulate.builders import node_manifest, pod_manifest, queue_manifest
from tests.support.e2e.gangs import gang
from tests.support.e2e.queues import (
    add_queues,
    budget,
    install_queues,
    replicas,
    until_running,
)
from tests.support.e2e.waiting import wait_for

SETTINGS = {"holdSeconds": 120}
"""Longer than any test waits, so that a wrong plan is not put right by its expiry."""
URGENT = {"priorityClassName": "urgent"}
JOB = {"app": "job"}


@pytest.fixture(scope="module", autouse=True)
def crds(lab):
    install_queues(lab.cluster)


@pytest.fixture
def install(shared_install):
    return shared_install


def zones(gpus=8, **sizes):
    """Return so many nodes in each zone. A node's name is its zone's letter and a number."""
    return [
        node_manifest(f"{zone}{number}", gpus, labels={ZONE: zone})
        for zone, size in sizes.items()
        for number in range(size)
    ]


def pinned(name, node, gpus=8, **details):
    return pod_manifest(name, gpus, labels={"app": name}, nodeSelector={HOST: node}, **details)


def add_claims(install, places):
    """Create a volume within each place, and a claim to it of the same name.

    The volume controller takes 15 s over a claim that it sees before the volume.
    """
    install.create_temporary(*(volume_manifest(name, within=at) for name, at in places.items()))

    def are_available():
        volumes = install.cluster.call("GET", "/api/v1/persistentvolumes")["items"]
        return places.keys() <= {
            each["metadata"]["name"] for each in volumes if each["status"]["phase"] == "Available"
        }

    wait_for(are_available, "the volumes")
    install.create_temporary(*(claim_manifest(name, volumeName=name) for name in places))


def nodes_of(app, running):
    return [node for name, node in running if name == app]


@pytest.mark.parametrize("borrowed", ["ab", "a"], ids=["all is borrowed", "the other zone is idle"])
def test_a_guarantee_is_reclaimed_only_where_its_volume_is(install, borrowed):
    install.add_nodes(*zones(a=1, b=1))
    add_queues(install, queue_manifest("owner", 8), queue_manifest("guest", 0))
    for count, zone in enumerate(borrowed, 1):
        # The later one has lost less work, and so is the cheaper victim.
        guest = replicas(f"guest-{zone}", 1, 8, queue="guest", nodeSelector={ZONE: zone})
        install.create_temporary(guest)
        until_running(install, **{f"guest-{each}": 1 for each in borrowed[:count]})
    claim = f"data-{borrowed}"
    add_claims(install, {claim: (ZONE, "a")})

    install.create_temporary(replicas("owner", 1, 8, queue="owner", volumes=claim_volumes(claim)))

    others = {"guest-b": 1} if "b" in borrowed else {}
    assert nodes_of("owner", until_running(install, owner=1, **others)) == ["a0"]
    assert install.evicted() == 1


def test_a_gang_with_a_local_volume_on_each_node_starts(install):
    install.add_nodes(*zones(a=12))
    add_claims(install, {f"disk-{number}": (HOST, f"a{11 - number}") for number in range(12)})
    members = gang("job", 12, 8, labels=JOB)
    for number, member in enumerate(members):
        member["spec"]["volumes"] = claim_volumes(f"disk-{number}")

    install.create(*members)

    until_running(install, job=12)
    assert install.bound() == {f"job-{number}": f"a{11 - number}" for number in range(12)}


def test_a_stateful_gang_goes_where_each_member_finds_a_free_local_volume(install):
    install.add_nodes(*zones(a=5))
    with_disks = ["a1", "a3", "a4"]
    disks = [volume_manifest(f"free-{at}", "local", within=(HOST, at)) for at in with_disks]
    install.create_temporary(storage_class_manifest("local", NO_PROVISIONER), *disks)
    job = replicas("job", 3, 2, kind="StatefulSet")
    job["metadata"]["annotations"] = {"berth.dev/gang-size": "3"}
    job["spec"]["volumeClaimTemplates"] = [claim_manifest("scratch", "local")]
    job["spec"]["persistentVolumeClaimRetentionPolicy"] = {"whenDeleted": "Delete"}

    install.create_temporary(job)

    assert nodes_of("job", until_running(install, job=3)) == with_disks


def test_a_gang_that_shares_a_new_volume_has_it_made_in_a_zone_where_all_fit(install):
    install.add_nodes(*zones(a=1, b=2))
    install.create_temporary(storage_class_manifest("fast", zones=("a", "b")))
    install.create_temporary(claim_manifest("new", "fast", mode="ReadWriteMany"))
    install.create(*gang("job", 2, 8, labels=JOB, volumes=claim_volumes("new")))

    def explained():
        sentence = install.http.get("/explain/default/job-1").text
        return "the volume of claim new is being made for node b" in sentence

    wait_for(explained, "kube-scheduler to ask for the volume")
    claim = install.cluster.call("GET", "/api/v1/namespaces/default/persistentvolumeclaims/new")
    reference = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
    install.create_temporary(
        volume_manifest(
            "made", "fast", within=(ZONE, "b"), mode="ReadWriteMany", claimRef=reference
        )
    )

    assert nodes_of("job", until_running(install, job=2)) == ["b0", "b1"]


def test_a_gang_waits_for_a_missing_claim_and_holds_nothing_meanwhile(install):
    install.add_nodes(*zones(a=2))
    members = gang("job", 2, 8, labels=JOB)
    members[1]["spec"]["volumes"] = claim_volumes("late")
    install.create(*members)
    install.until_explained("job-0", "late does not exist")
    install.create(pinned("lone", "a0"))
    install.running("lone")
    install.delete("lone")

    add_claims(install, {"late": (HOST, "a0")})

    assert until_running(install, job=2)
    assert install.bound() == {"job-0": "a1", "job-1": "a0"}


@pytest.mark.parametrize(
    ("sizes", "taken", "victims"),
    [({"a": 2, "b": 4}, 0, 0), ({"a": 4, "b": 4}, 2, 2)],
    ids=["idle nodes", "half of each zone is taken"],
)
def test_a_gang_with_affinity_to_itself_gets_one_whole_zone(install, sizes, taken, victims):
    install.add_nodes(*zones(**sizes))
    old = {f"old-{zone}{n}": f"{zone}{n}" for zone in sizes for n in range(taken)}
    install.create(*(pinned(name, node) for name, node in old.items()))
    wait_for(lambda: install.bound() == old, "the old pods")

    install.create(
        *gang("job", 4, 8, labels=JOB, affinity=near(affinity_term(ZONE, JOB)), **URGENT)
    )

    placed = install.running(*(f"job-{number}" for number in range(4)))
    assert len({node[0] for node, _ in placed}) == 1
    assert install.evicted() == victims


def test_nothing_is_evicted_for_a_gang_that_no_zone_is_large_enough_for(install):
    install.add_nodes(*zones(a=3, b=3))
    install.create_temporary(replicas("old", 6, 8))
    until_running(install, old=6)

    install.create(
        *gang("job", 4, 8, labels=JOB, affinity=near(affinity_term(ZONE, JOB)), **URGENT)
    )

    for number in range(4):
        install.refused(f"job-{number}", "Insufficient")
    # This one is decided after the gang, which is older.
    install.create(pinned("later", "a0", **URGENT))
    until_running(install, old=5, later=1)
    assert install.evicted() == 1


@pytest.mark.parametrize("order", [1, -1], ids=["the leader comes first", "it comes last"])
def test_workers_with_affinity_to_their_leader_start_with_it(install, order):
    install.add_nodes(*zones(a=2, b=3))
    leader, *workers = gang("job", 3, 8, labels=JOB)
    leader["metadata"]["labels"] = {"app": "leader"}
    for worker in workers:
        worker["spec"]["affinity"] = near(affinity_term(ZONE, {"app": "leader"}))

    install.create(*[leader, *workers][::order])

    assert sorted(node for _, node in until_running(install, leader=1, job=2)) == ["b0", "b1", "b2"]


def test_a_gang_with_a_hard_spread_starts_in_whatever_order_its_members_come(install):
    install.add_nodes(*zones(a=3, b=3, c=3))
    spread = [spread_constraint(ZONE, JOB)]

    install.create(*gang("job", 6, 8, labels=JOB, topologySpreadConstraints=spread)[::-1])

    by_zone = Counter(node[0] for _, node in until_running(install, job=6))
    assert by_zone == {"a": 2, "b": 2, "c": 2}


def test_a_service_with_a_hard_spread_grows_on_a_full_cluster_with_no_needless_victim(install):
    install.add_nodes(*zones(a=2, b=2, c=2))
    add_queues(install, queue_manifest("serving", 32), queue_manifest("sweeps", 0))
    spread = [spread_constraint(ZONE, {"app": "llm"})]
    service = replicas("llm", 3, 4, queue="serving", topologySpreadConstraints=spread, **URGENT)
    install.create_temporary(service, budget("llm", 2))
    until_running(install, llm=3)
    install.create_temporary(replicas("sweep", 36, queue="sweeps"))
    until_running(install, llm=3, sweep=36)

    path = "/apis/apps/v1/namespaces/default/deployments/llm"
    install.cluster.call("PATCH", path, {"spec": {"replicas": 7}})

    running = until_running(install, llm=7, sweep=20)
    assert sorted(Counter(node[0] for node in nodes_of("llm", running)).values()) == [2, 2, 3]
    assert install.evicted() == 16


def test_a_pod_on_another_node_goes_if_only_its_anti_affinity_keeps_a_guarantee_out(install):
    install.add_nodes(*zones(a=2))
    add_queues(install, queue_manifest("owner", 8), queue_manifest("guest", 0))
    shy = apart(affinity_term(ZONE, {"app": "owner"}))
    install.create_temporary(
        replicas("shy", 1, queue="guest", affinity=shy, nodeSelector={HOST: "a0"})
    )
    install.create_temporary(replicas("bystander", 1, queue="guest", nodeSelector={HOST: "a0"}))
    until_running(install, shy=1, bystander=1)

    install.create_temporary(replicas("owner", 1, 8, queue="owner"))

    assert nodes_of("owner", until_running(install, owner=1, bystander=1)) == ["a1"]
    wait_for(lambda: install.evicted() == 1, "the eviction to be counted")
