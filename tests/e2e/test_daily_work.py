"""Users, their commands on jobs, budgets and idle GPUs, with the real API server's rights."""

import json

import pytest

from app.errors import UserError
from app.lab.control_plane.api_client import collection_of
from app.lab.fake_nodes.agents import IDLE
from app.settings import Settings
from app.simulate.builders import node_manifest, queue_manifest
from tests.support.e2e.queues import (
    JOBS,
    QUEUE,
    a_job,
    add_queues,
    events,
    install_queues,
    pod_in,
    replicas,
    status,
    until_running,
)
from tests.support.e2e.status_access import account
from tests.support.e2e.waiting import wait_for
from tests.support.e2e.webhook import PODS, register
from tests.support.in_process import run_command
from tests.support.workloads import reference_to

SETTINGS = {"webhook": True}
USER, RBAC = "berth.dev/user", "rbac.authorization.k8s.io"
ROBOT = "system:serviceaccount:kube-system:robot"


@pytest.fixture(scope="module", autouse=True)
def crds(lab):
    install_queues(lab.cluster)


@pytest.fixture
def team(shared_install):
    """Ann, Bo and a service account may edit workloads in the default namespace."""
    head = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": "team"}}
    resources = ["pods", "jobs", "deployments"]
    rules = [{"apiGroups": ["", "batch", "apps"], "resources": resources, "verbs": ["*"]}]
    binding = {"roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "team"}}
    binding["subjects"] = [{"kind": "User", "name": name} for name in ("ann", "bo", ROBOT)]
    shared_install.create_temporary(
        head | {"kind": "Role", "rules": rules}, head | {"kind": "RoleBinding"} | binding
    )
    wait_for(lambda: send(shared_install, "bo", "GET", JOBS).is_success, "the rights")
    return shared_install


def send(install, user, method, path, body=None, **query):
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    headers = {"Impersonate-User": user, "Content-Type": kind}
    return install.cluster.http.request(method, path, json=body, headers=headers, params=query)


def create_as(install, user, item):
    reply = send(install, user, "POST", path := collection_of(item), item)
    assert reply.is_success, reply.text
    own, query = f"{path}/{item['metadata']['name']}", {"propagationPolicy": "Background"}
    install.cleanup.callback(install.cluster.http.delete, own, params=query)
    return reply


def apply_policy(install):
    install.create_temporary(*(e for e in install.chart if e["metadata"]["name"] == "berth-users"))


def listed(install, field, *options):
    jobs = json.loads(run_command("jobs", "--json", f"--url={install.url}", *options))["jobs"]
    return {job["name"]: job[field] for job in jobs if job["running"] or job["waiting"]}


def test_a_job_is_its_creators_whatever_anyone_writes(team):
    register(team, Settings())
    apply_policy(team)
    team.add_nodes(node_manifest("a"))
    forged = {"annotations": {USER: "ann"}}
    web, train, stray = replicas("web", 2), a_job("train", 1), pod_in("", "stray")
    train["metadata"] |= forged
    train["spec"]["template"]["metadata"] |= forged
    anns = create_as(team, "ann", a_job("anns", 1)).json()
    web["spec"]["template"]["spec"]["schedulerName"] = "none"
    assert USER not in create_as(team, "bo", web).text
    moved = {"spec": {"template": {"spec": {"schedulerName": "berth"}}}}
    assert send(team, "ann", "PATCH", f"{collection_of(web)}/web", moved).is_success
    assert "so it is bo" in create_as(team, "bo", train).headers["Warning"]
    stray["metadata"]["ownerReferences"] = [reference_to(anns)[0] | {"controller": False}]
    create_as(team, "bo", stray)
    until_running(team, web=2, train=1, anns=1, stray=1)

    for edit in (forged, {"annotations": {USER: None}}):
        for path in (f"{JOBS}/train", f"{PODS}/stray"):
            edited = send(team, "bo", "PATCH", path, {"metadata": edit}).json()
            assert edited["metadata"]["annotations"][USER] == "bo"

    assert listed(team, "user") == {"web": "ann", "anns": "ann", "train": "bo"}
    options = ("--by=user", "--json", f"--url={team.url}")
    assert {row["key"]["user"] for row in json.loads(run_command("usage", *options))["rows"]} >= {
        "ann",
        "bo",
    }


def test_while_the_webhook_is_away_the_charts_policy_refuses_another_users_name(team):
    def refusal(user, annotated):
        job = a_job("train", 1)
        job["metadata"]["annotations"] = {USER: annotated}
        return send(team, user, "POST", JOBS, job, dryRun="All").json().get("message", "")

    team.add_nodes(node_manifest("a"))
    apply_policy(team)
    wait_for(lambda: "only Berth's webhook writes" in refusal("bo", "ann"), "the policy")

    assert not refusal("bo", "bo")
    web = replicas("web", 1)
    web["metadata"]["annotations"] = {USER: "ann"}
    path = f"{collection_of(web)}/web"
    create_as(team, "ann", web)
    until_running(team, web=1)
    for user in ("bo", None):
        edit = {"metadata": {"annotations": {USER: user}}}
        assert send(team, "bo", "PATCH", path, edit).status_code == 422
    assert send(team, "bo", "PATCH", path, {"spec": {"replicas": 2}}).is_success
    until_running(team, web=2)


def test_jobs_are_paused_promoted_and_resumed_with_the_callers_rights(team):
    register(team, Settings())
    team.add_nodes(node_manifest("a", 1))
    add_queues(team, queue_manifest("q", 1))
    robot, stranger = account(team, "robot"), account(team, "stranger")
    team.create(pod_in("q", "blocker"))
    team.running("blocker")
    for name in ("first", "second", "third"):
        create_as(team, ROBOT, a_job(name, 1, labels={QUEUE: "q"}))
        wait_for(lambda name=name: name in listed(team, "state"), name)

    with pytest.raises(UserError, match="forbidden"):
        run_command("pause", "job/first", stranger)
    acting = {"token": team.lab.token, "as": "eve", "as-groups": ["a", "b"]}
    with pytest.raises(UserError, match='forbidden: User "eve"'):
        run_command("pause", "first", f"--kubeconfig={team.lab.write_kubeconfig('eve', acting)}")
    assert run_command("pause", "job", "first", robot) == "job/first paused\n"
    run_command("set-priority", "job/third", "urgent", robot)
    wait_for(lambda: listed(team, "priority")["third"] == 1000, "the label to be seen")
    assert listed(team, "state", "--mine", robot) == {
        "third": "waiting",
        "second": "waiting",
        "first": "paused",
    }
    team.delete("blocker")
    until_running(team, third=1)
    run_command("resume", "job/first", robot)
    wait_for(lambda: listed(team, "state")["first"] == "waiting", "the job to be resumed")
    team.cluster.call("DELETE", f"{JOBS}/third", propagationPolicy="Background")

    until_running(team, first=1)
    ended = json.loads(run_command("jobs", "job/third", "--json", f"--url={team.url}"))["jobs"]
    assert [(each["state"], each["user"]) for each in ended] == [("deleted", ROBOT)]
    assert not team.evicted()


def test_no_revision_of_a_resumed_deployment_is_left_for_a_rollback_to_pause_it(shared_install):
    def revisions():
        found = cluster.call("GET", "/apis/apps/v1/namespaces/default/replicasets")["items"]
        own = (each["metadata"] for each in found if each["metadata"]["name"].startswith("api-"))
        return [each["annotations"].get("berth.dev/paused") for each in own]

    cluster, admin = shared_install.cluster, f"--kubeconfig={shared_install.lab.kubeconfig}"
    shared_install.create_temporary(api := replicas("api", 0))
    run_command("pause", "deploy/api", admin)
    wait_for(lambda: revisions() == ["true"], "the first revision")
    edit = {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}
    cluster.call("PATCH", f"{collection_of(api)}/api", edit)
    wait_for(lambda: revisions() == ["true", "true"], "the second revision")

    run_command("resume", "deploy/api", admin)

    wait_for(lambda: revisions() == ["false", "false"], "both to be resumed")


def test_a_spent_budget_is_in_the_status_and_holds_new_jobs_until_it_is_raised(shared_install):
    install = shared_install
    install.add_nodes(node_manifest("a"))
    add_queues(install, queue_manifest("capped", 8, budget={"gpuHours": 0.002, "period": "year"}))
    install.create(pod_in("capped", "spender", 7))

    wait_for(lambda: "BudgetSpent" in str(status(install, "capped")), "the condition")
    install.create(pod_in("capped", "late"))

    install.refused("late", "has spent its budget of 0.002 GPU-hours a year")
    raised = {"spec": {"budget": {"gpuHours": 100}}}
    install.cluster.call("PATCH", "/apis/berth.dev/v1alpha1/queues/capped", raised)
    until_running(install, spender=1, late=1)


def test_a_notebook_that_the_agent_sees_idle_yields_and_its_replacement_waits(shared_install):
    install = shared_install
    install.add_nodes(node_manifest("a", 2))
    add_queues(install, queue_manifest("lab", 2, reclaimIdleAfter="1s"), queue_manifest("guest"))
    install.create_temporary(replicas("busy", 1, queue="lab"))
    install.create_temporary(replicas("notebook", 1, queue="lab", annotations={IDLE: "true"}))
    until_running(install, busy=1, notebook=1)
    wait_for(lambda: listed(install, "idle", "--idle").keys() == {"notebook"}, "the idle GPU")
    # The simulated agent reads again when its node changes.
    wait_for(lambda: "idle for 3 s" in run_command("jobs", f"--url={install.url}"), "three seconds")
    install.cluster.call("PATCH", "/api/v1/nodes/a", {"metadata": {"labels": {"read": "again"}}})

    install.create(pod_in("guest", "train"))

    until_running(install, busy=1, train=1)
    [message] = wait_for(lambda: events(install, "Idle"), "the Event")
    assert "its room lets pod default/train of Queue guest start" in message
    question = ("explain", "deployment/notebook", f"--url={install.url}")
    wait_for(lambda: "evicted as idle, so it waits" in run_command(*question), "the answer")
    assert install.evicted() == 1
