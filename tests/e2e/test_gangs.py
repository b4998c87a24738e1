"""Gangs bind all or none, behind the real kube-scheduler."""

import yaml

from app.lab.control_plane.api_client import collection_of
from app.simulate.builders import node_manifest, pod_manifest
from tests.support.builders import anti_affinity
from tests.support.commands import ROOT
from tests.support.e2e.gangs import TWO_NODES, gang, leave_waiting_in_bind, refuse_bindings_of
from tests.support.e2e.waiting import wait_for


def test_deleting_a_member_that_waits_in_bind_frees_its_room_at_once(install):
    install.start(*TWO_NODES, holdSeconds=600)
    leave_waiting_in_bind(install)

    install.delete("job-0")
    install.create(pod_manifest("x", 4), pod_manifest("y", 4))

    assert {node for node, _ in install.running("x", "y")} == {"a", "b"}


def test_berth_gives_up_on_a_gang_before_kube_scheduler_gives_up_on_berth(install):
    install.start(*TWO_NODES, bindTimeoutSeconds=4)
    leave_waiting_in_bind(install)

    install.refused("job-0", "did not gather within bindTimeoutSeconds")

    assert install.bound() == {}


def test_a_member_waiting_in_bind_is_displaced_but_never_deleted(install):
    install.start(*TWO_NODES, holdSeconds=600)
    leave_waiting_in_bind(install)

    install.create(
        pod_manifest(
            "urgent", 4, priorityClassName="urgent", nodeSelector={"kubernetes.io/hostname": "a"}
        )
    )

    install.running("urgent")
    assert set(install.cluster.pods()) == {"job-0", "job-1", "urgent"}
    assert install.bound() == {"urgent": "a"}


def test_no_member_is_bound_while_the_api_server_refuses_one(install):
    install.start(*TWO_NODES)
    lift_ban = refuse_bindings_of(install, "job-1")

    install.create(*gang("job", 2, 4))

    assert "not this one" in install.event("job-0", "FailedBinding")
    assert install.bound() == {}
    lift_ban()
    install.running("job-0", "job-1")


def test_a_member_refused_after_the_dry_run_keeps_its_node_until_it_is_bound(install):
    install.start(*TWO_NODES)
    lift_ban = refuse_bindings_of(install, "job-1", dry_runs_too=False)
    install.create(*gang("job", 2, 4))
    install.event("job-1", "FailedBinding")

    install.create(pod_manifest("bystander"))
    install.until_explained("bystander", "held for other pods")
    lift_ban()

    install.running("job-0", "job-1")
    assert "bystander" not in install.bound()


def test_a_pod_whose_binding_is_refused_does_not_block_a_lesser_one(install):
    install.start(node_manifest("a", 1))
    refuse_bindings_of(install, "banned")

    install.create(pod_manifest("banned", priorityClassName="urgent"))
    assert "not this one" in install.event("banned", "FailedBinding")
    install.create(pod_manifest("lesser"))

    assert install.running("lesser") == [("a", "0")]


def test_a_gang_waits_holding_nothing_and_then_binds_whole(shared_install):
    shared_install.add_nodes(*TWO_NODES)
    shared_install.create(pod_manifest("blocker"))
    shared_install.running("blocker")
    first, second = gang("job", 2, 4)

    shared_install.create(first)
    shared_install.refused("job-0", "berth: gang is waiting for more members")
    shared_install.create(second)
    shared_install.refused("job-1", "berth: gang does not fit as a whole")
    assert (
        shared_install.metric("berth_holds"),
        shared_install.metric("berth_gangs", state="waiting"),
    ) == (0, 1)
    shared_install.create(pod_manifest("passer-by", 4))
    assert shared_install.running("passer-by") == [("b", "0,1,2,3")]
    assert set(shared_install.bound()) == {"blocker", "passer-by"}

    shared_install.delete("blocker")
    shared_install.delete("passer-by")
    assert shared_install.running("job-0", "job-1") == [("a", "0,1,2,3"), ("b", "0,1,2,3")]


def test_two_interleaved_gangs_do_not_split_the_cluster(shared_install):
    shared_install.add_nodes(*TWO_NODES)
    one, other = gang("one", 2, 4), gang("other", 2, 4)

    shared_install.create(one[0], other[0], one[1], other[1])

    shared_install.running("one-0", "one-1")
    shared_install.until_explained("other-0", "does not fit")
    assert set(shared_install.bound()) == {"one-0", "one-1"}
    shared_install.delete("one-0")
    shared_install.delete("one-1")
    shared_install.running("other-0", "other-1")


def test_the_example_job_runs_to_completion(shared_install):
    shared_install.add_nodes(*TWO_NODES)
    job = yaml.safe_load((ROOT / "manifests/examples/gang-job.yaml").read_text())
    job["spec"]["template"]["metadata"]["annotations"]["lab.berth.dev/run-seconds"] = "1"

    shared_install.create_temporary(job)

    path = f"{collection_of(job)}/gang-job"
    wait_for(
        lambda: shared_install.cluster.call("GET", path)["status"].get("succeeded") == 4, "the Job"
    )
    assert sorted(shared_install.bound().values()) == ["a", "a", "b", "b"]


def test_a_jobs_last_retry_starts_alone(shared_install):
    shared_install.add_nodes(*TWO_NODES)
    shared_install.create_temporary(
        yaml.safe_load((ROOT / "manifests/examples/gang-job.yaml").read_text())
    )
    wait_for(lambda: len(shared_install.bound()) == 4, "the gang")
    members = list(shared_install.bound())
    shared_install.running(*members)

    for name, phase in zip(members, ["Succeeded"] * 3 + ["Failed"], strict=True):
        shared_install.patch(f"{name}/status", {"status": {"phase": phase}})

    wait_for(lambda: len(shared_install.bound()) == 5, "the retry to be bound")


def test_a_gang_of_128_binds_whole(shared_install):
    shared_install.add_nodes(*(node_manifest(f"n{n}") for n in range(16)))

    shared_install.cluster.create_all(gang("big", 128, 1))

    assert len(set(shared_install.running(*(f"big-{n}" for n in range(128))))) == 128


def test_members_that_repel_each_other_move_to_the_nodes_on_offer(shared_install):
    shared_install.add_nodes(*(node_manifest(name) for name in "abc"))
    apart = anti_affinity(app="job")

    shared_install.create(*gang("job", 3, 1, labels={"app": "job"}, affinity=apart))

    assert {node for node, _ in shared_install.running("job-0", "job-1", "job-2")} == set("abc")


def test_no_member_of_a_large_gang_is_bound_while_a_policy_refuses_one(install):
    install.start(*(node_manifest(name, 16) for name in "ab"))
    refuse_bindings_of(install, "job-7")

    install.create(*gang("job", 32, 1))

    assert "not this one" in install.event("job-0", "FailedBinding")
    assert install.bound() == {}
