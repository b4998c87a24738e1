import yaml

from app.lab.builders import node_manifest, pod_manifest
from app.lab.cluster import collection_of
from app.lab.processes import wait_for
from tests.builders import anti_affinity
from tests.commands import ROOT

TWO_NODES = [node_manifest("a", 4), node_manifest("b", 4)]


def gang(name, size, gpus, **details):
    return [pod_manifest(f"{name}-{n}", gpus, gang=(name, size), **details) for n in range(size)]


def stuck_at_the_gate(rig, **details):
    """Leave job-0 waiting in /bind: kube-scheduler never brings job-1, which has no volume."""
    first, second = gang("job", 2, 4, **details)
    second["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}]
    rig.create(first, second)
    rig.explains("job-0", "1 of 2 members have reached /bind")


def refuse_bindings_of(rig, name, *, dry_runs_too=True):
    """Have the API server refuse one pod's Binding. Returns a function that lifts the ban."""
    group = "admissionregistration.k8s.io/v1"
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods/binding"],
    }
    allowed = f"request.name != '{name}'" + ("" if dry_runs_too else " || request.dryRun")
    validation = {"expression": allowed, "message": "not this one"}
    metadata = {"name": f"refuse-{name}"}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}
    policy = {
        "apiVersion": group,
        "kind": "ValidatingAdmissionPolicy",
        "metadata": metadata,
        "spec": spec,
    }
    spec = {"policyName": metadata["name"], "validationActions": ["Deny"]}
    rig.create_for_now(policy, policy | {"kind": "ValidatingAdmissionPolicyBinding", "spec": spec})
    probe = {"metadata": {"name": name}, "target": {"name": "a"}}
    path = f"/api/v1/namespaces/default/pods/{name}/binding"
    wait_for(lambda: "not this one" in rig.cluster.http.post(path, json=probe).text, "the policy")
    lifted = {"spec": {"validations": [{"expression": "true"}]}}
    return lambda: rig.cluster.call("PATCH", f"{collection_of(policy)}/{metadata['name']}", lifted)


def test_a_gang_waits_holding_nothing_and_then_binds_whole(rig):
    rig.start(*TWO_NODES)
    rig.create(pod_manifest("blocker"))
    rig.running("blocker")
    first, second = gang("job", 2, 4)

    rig.create(first)
    rig.refused("job-0", "berth: gang is waiting for more members")
    rig.create(second)
    rig.refused("job-1", "berth: gang does not fit as a whole")
    assert (rig.metric("berth_holds"), rig.metric("berth_gangs", state="waiting")) == (0, 1)
    rig.create(pod_manifest("passer-by", 4))
    assert rig.running("passer-by") == [("b", "0,1,2,3")]
    assert set(rig.bound()) == {"blocker", "passer-by"}

    rig.delete("blocker")
    rig.delete("passer-by")
    assert rig.running("job-0", "job-1") == [("a", "0,1,2,3"), ("b", "0,1,2,3")]


def test_two_interleaved_gangs_do_not_split_the_cluster(rig):
    rig.start(*TWO_NODES)
    one, other = gang("one", 2, 4), gang("other", 2, 4)

    rig.create(one[0], other[0], one[1], other[1])

    rig.running("one-0", "one-1")
    rig.explains("other-0", "does not fit")
    assert set(rig.bound()) == {"one-0", "one-1"}
    rig.delete("one-0")
    rig.delete("one-1")
    rig.running("other-0", "other-1")


def test_the_example_job_runs_to_completion(rig):
    rig.start(*TWO_NODES)
    job = yaml.safe_load((ROOT / "manifests/examples/gang-job.yaml").read_text())
    job["spec"]["template"]["metadata"]["annotations"]["lab.berth.dev/run-seconds"] = "1"

    rig.create_for_now(job)

    path = f"{collection_of(job)}/gang-job"
    wait_for(lambda: rig.cluster.call("GET", path)["status"].get("succeeded") == 4, "the Job")
    assert sorted(rig.bound().values()) == ["a", "a", "b", "b"]


def test_a_jobs_last_retry_starts_alone(rig):
    rig.start(*TWO_NODES)
    rig.create_for_now(yaml.safe_load((ROOT / "manifests/examples/gang-job.yaml").read_text()))
    wait_for(lambda: len(rig.bound()) == 4, "the gang")
    members = list(rig.bound())
    rig.running(*members)

    for name, phase in zip(members, ["Succeeded"] * 3 + ["Failed"], strict=True):
        rig.patch(f"{name}/status", {"status": {"phase": phase}})

    wait_for(lambda: len(rig.bound()) == 5, "the retry to be bound")


def test_a_gang_of_128_binds_whole(rig):
    rig.start(*(node_manifest(f"n{n}") for n in range(16)))

    rig.cluster.create_all(gang("big", 128, 1))

    assert len(set(rig.running(*(f"big-{n}" for n in range(128))))) == 128


def test_members_that_repel_each_other_move_to_the_nodes_on_offer(rig):
    rig.start(*(node_manifest(name) for name in "abc"))
    apart = anti_affinity(app="job")

    rig.create(*gang("job", 3, 1, labels={"app": "job"}, affinity=apart))

    assert {node for node, _ in rig.running("job-0", "job-1", "job-2")} == set("abc")


def test_deleting_a_member_that_waits_in_bind_frees_its_room_at_once(rig):
    rig.start(*TWO_NODES, holdSeconds=600)
    stuck_at_the_gate(rig)

    rig.delete("job-0")
    rig.create(pod_manifest("x", 4), pod_manifest("y", 4))

    assert {node for node, _ in rig.running("x", "y")} == {"a", "b"}


def test_berth_gives_up_on_a_gang_before_kube_scheduler_gives_up_on_berth(rig):
    rig.start(*TWO_NODES, bindTimeoutSeconds=4)
    stuck_at_the_gate(rig)

    rig.refused("job-0", "did not gather within bindTimeoutSeconds")

    assert rig.bound() == {}


def test_a_member_waiting_in_bind_is_displaced_but_never_deleted(rig):
    rig.start(*TWO_NODES, holdSeconds=600)
    stuck_at_the_gate(rig)

    rig.create(
        pod_manifest(
            "urgent", 4, priorityClassName="urgent", nodeSelector={"kubernetes.io/hostname": "a"}
        )
    )

    rig.running("urgent")
    assert set(rig.cluster.pods()) == {"job-0", "job-1", "urgent"}
    assert rig.bound() == {"urgent": "a"}


def test_no_member_is_bound_while_the_api_server_refuses_one(rig):
    rig.start(*TWO_NODES)
    lift_ban = refuse_bindings_of(rig, "job-1")

    rig.create(*gang("job", 2, 4))

    assert "not this one" in rig.event("job-0", "FailedBinding")
    assert rig.bound() == {}
    lift_ban()
    rig.running("job-0", "job-1")


def test_a_member_refused_after_the_dry_run_keeps_its_node_until_it_is_bound(rig):
    rig.start(*TWO_NODES)
    lift_ban = refuse_bindings_of(rig, "job-1", dry_runs_too=False)
    rig.create(*gang("job", 2, 4))
    rig.event("job-1", "FailedBinding")

    rig.create(pod_manifest("bystander"))
    rig.explains("bystander", "held for other pods")
    lift_ban()

    rig.running("job-0", "job-1")
    assert "bystander" not in rig.bound()


def test_a_pod_whose_binding_is_refused_does_not_block_a_lesser_one(rig):
    rig.start(node_manifest("a", 1))
    refuse_bindings_of(rig, "banned")

    rig.create(pod_manifest("banned", priorityClassName="urgent"))
    assert "not this one" in rig.event("banned", "FailedBinding")
    rig.create(pod_manifest("lesser"))

    assert rig.running("lesser") == [("a", "0")]
