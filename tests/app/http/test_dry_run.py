"""`/dry-run`. tests/e2e compares its predictions with what then happens."""

import pytest

from app.simulate.builders import node_manifest, pod_manifest
from app.simulate.builders import node_manifest as node
from app.simulate.builders import queue_manifest as queue
from tests.support.builders import anti_affinity
from tests.support.e2e.operators import manifests, template_of
from tests.support.e2e.queues import budget, replicas
from tests.support.in_process import InProcessBerth
from tests.support.manifest_cluster import GPU, QUEUE, running
from tests.support.operator_workloads import (
    IN_ORDER,
    JOBSET_EXCLUSIVE,
    RACK,
    jobset,
    kubeflow_job,
    lws,
    mpi_job,
    replicated,
    task,
    volcano_job,
)
from tests.support.workloads import an_object


@pytest.fixture
def serve(tmp_path):
    return lambda *items, **settings: InProcessBerth(tmp_path / "cluster", *items, **settings)


def a_job(pods, gpus=1, *, size=None, queue="", spec=(), **details):
    metadata = {"annotations": {"berth.dev/gang-size": str(size or pods)}}
    metadata["labels"] = {QUEUE: queue} if queue else {}
    spec = {"parallelism": pods, "template": template_of(gpus, **details), **dict(spec)}
    return an_object("batch/v1", "Job", "job", spec, **metadata)


def priority_class(name, value, **fields):
    return an_object("scheduling.k8s.io/v1", "PriorityClass", name, {}) | {"value": value, **fields}


def with_resources(**resources):
    return pod_manifest("p", containers=[{"name": "main", "resources": resources}])


EXAMPLES = {
    "workloads/job": (3, 3),
    "workloads/jobset": (5, 4),
    "workloads/knative-service": (2, 2),
    "workloads/leaderworkerset": (6, 3),
    "workloads/mpijob": (3, 4),
    "workloads/pytorchjob": (3, 3),
    "workloads/pytorchjob-elastic": (4, 2),
    "workloads/raycluster": (4, 2),
    "workloads/statefulset": (3, 2),
    "workloads/volcano-job": (3, 3),
    "conventions/scheduler-plugins": (3, 3),
}


@pytest.mark.parametrize(("name", "figures"), EXAMPLES.items(), ids=EXAMPLES)
def test_each_example_has_its_pods_and_needs_its_minimum_of_gpus(serve, name, figures):
    items, (pods, least) = manifests(f"examples/{name}"), figures

    short, enough = (serve(node("a", gpus)).dry_run(*items) for gpus in (least - 1, least))

    assert (short["pods"], short["starts"], short["where"]) == (pods, "no", [])
    assert sum(len(each["gpus"]) for each in enough["where"]) == least


def in_ray_cron_job():
    [cluster] = manifests("examples/workloads/raycluster")
    spec = {"schedule": "@daily", "jobTemplate": {"rayClusterSpec": cluster["spec"]}}
    return an_object("ray.io/v1", "RayCronJob", "nightly", spec)


NODES, LAUNCHER = replicated("node", 2), replicated("launcher", node="Ready")
WHOLE = {
    "LeaderReady": lws(startupPolicy="LeaderReady"),
    "a late launcher": mpi_job(),
    "a Ready dependency": jobset(NODES, LAUNCHER),
    "a JobSet in order": jobset(NODES, replicated("last"), **IN_ORDER),
    "followers": jobset(replicated("node", 3), annotations=JOBSET_EXCLUSIVE),
    "a Volcano task": volcano_job(task("a", 2), task("b", 1, "a"), schedulerName="berth"),
    "a PaddleJob": kubeflow_job("PaddleJob"),
}


@pytest.mark.parametrize("item", WHOLE.values(), ids=WHOLE)
def test_every_stage_needs_room_and_is_counted_once(serve, item):
    nodes = [node_manifest(name, labels={RACK: "one"}) for name in "abc"]

    short, enough = serve(*nodes[:2]).dry_run(item), serve(*nodes).dry_run(item)

    assert (short["starts"], short["where"]) == ("no", [])
    assert (enough["starts"], enough["pods"], len(enough["where"])) == ("now", 3, 3)


@pytest.mark.parametrize(("scheduler", "warned"), [("berth", False), ("default-scheduler", True)])
def test_a_volcano_jobs_scheduler_is_that_of_its_tasks(serve, scheduler, warned):
    item = volcano_job(schedulerName=scheduler)
    item["metadata"]["annotations"] = {"berth.dev/gang-size": "3"}

    notes = serve(node("a", 8)).dry_run(item)["notes"]

    assert any("and not to Berth" in each for each in notes) is warned


def test_a_ray_cron_job_is_judged_as_its_cluster(serve):
    assert serve(node("a", 8)).dry_run(in_ray_cron_job())["pods"] == 4


def test_it_names_the_victims_and_changes_nothing(serve):
    loans = [running(f"loan-{n}", "a", 2, labels={QUEUE: "borrower"}) for n in range(4)]
    berth = serve(node("a"), queue("owner", 6), queue("borrower"), *loans)
    before = berth.get("/status") | {"at": 0}, dict(berth.state.index.allocations)

    found = berth.dry_run(a_job(2, 2, queue="owner"))

    assert (found["starts"], len(found["where"])) == ("after_evictions", 2)
    assert [each["reason"] for each in found["victims"]] == ["Reclaimed"] * 2
    assert "owed to gang default/Job/job of Queue owner" in found["victims"][0]["message"]
    assert before == (berth.get("/status") | {"at": 0}, berth.state.index.allocations)
    assert (berth.state.outbox, berth.state.protections.pending_evictions) == ([], {})
    assert not any(unit.preemption for unit in berth.state.store.units())


def test_replicas_share_one_disruption_budget_and_the_rest_wait(serve):
    web = [running(f"web-{n}", "a", 2, labels={"app": "web"}) for n in range(4)]
    allowed = budget("web", 2) | {"status": {"disruptionsAllowed": 2}}
    berth = serve(node("a"), allowed, *web, priority_class("urgent", 1000))

    found = berth.dry_run(replicas("api", 3, 2, priorityClassName="urgent"))

    assert (found["starts"], len(found["victims"]), found["waiting"]) == (
        "in_part",
        2,
        ["default/api-2"],
    )
    assert "disruption budget default/web" in found["notes"][0]
    assert found["cause"] == "gpus_busy"
    assert "api" not in found["remedies"][0]["text"]


def test_the_default_priority_class_and_its_policy_apply(serve):
    def starts(**fields):
        default = priority_class("usual", 10, globalDefault=True, **fields)
        return serve(node("a"), running("x", "a", 8), default).dry_run(a_job(1))["starts"]

    assert (starts(), starts(preemptionPolicy="Never")) == ("after_evictions", "no")


def test_replicas_with_anti_affinity_get_a_node_each(serve):
    api = replicas("api", 3, 1, affinity=anti_affinity(app="api"))

    found = serve(node("a"), node("b")).dry_run(api)

    assert (found["starts"], found["cause"]) == ("in_part", "anti_affinity")
    assert sorted(each["node"] for each in found["where"]) == ["a", "b"]


@pytest.mark.parametrize("order", [1, -1], ids=["gang first", "gang last"])
@pytest.mark.parametrize("with_terms", ["gang", "replicas"])
def test_anti_affinity_holds_between_a_gang_and_other_pods_of_the_file(serve, order, with_terms):
    terms = {"gang": {}, "replicas": {}}
    terms[with_terms] = {"affinity": anti_affinity(app="api" if with_terms == "gang" else "job")}
    items = [
        a_job(2, labels={"app": "job"}, **terms["gang"]),
        replicas("api", 2, **terms["replicas"]),
    ][::order]

    apart = serve(node("a"), node("b")).dry_run(*items)
    crowded = serve(node("a")).dry_run(*items)

    nodes = [each["node"] for each in apart["where"]]
    assert nodes[0] == nodes[1] != nodes[2] == nodes[3]
    is_its_own = (with_terms == "replicas") == (order == 1)
    cause = "anti_affinity" if is_its_own else "existing_anti_affinity"
    assert (crowded["starts"], crowded["cause"]) == ("in_part", cause)


def test_one_pod_with_anti_affinity_does_not_make_the_others_costly(serve):
    with_terms = pod_manifest("p", affinity=anti_affinity(app="db"))

    found = serve(*(node(f"n{n}") for n in range(40))).dry_run(with_terms, replicas("api", 300))

    assert (found["starts"], found["untried"]) == ("now", [])


def test_the_default_schedulers_pod_is_judged_by_room_and_evicts_nobody(serve):
    berth = serve(node("a"), running("x", "a", 4))

    small, large = (
        berth.dry_run(pod_manifest("p", gpus, schedulerName="default-scheduler", priority=9))
        for gpus in (4, 8)
    )

    assert (small["starts"], large["cause"], large["victims"]) == ("now", "gpus_busy", [])


@pytest.mark.parametrize(
    ("details", "starts"),
    [
        ({"gpus": 2, "queue": "small"}, "now"),
        ({"gpus": 2, "queue": "absent"}, "now"),
        ({"gpus": 2, "nvlink": "required"}, "now"),
        ({"gpus": 8}, "in_part"),
    ],
)
def test_the_default_scheduler_knows_no_queue_link_or_gang(serve, details, starts):
    job = a_job(2, schedulerName="default-scheduler", **details)

    found = serve(node("a"), queue("small", limit=1)).dry_run(job)

    assert (found["starts"], found["line"]) == (starts, None)
    assert "only kube-scheduler's rules" in found["notes"][0]


def test_a_filter_request_is_berths_whatever_scheduler_it_names(serve):
    pod = pod_manifest("p", schedulerName="another")
    pod["metadata"]["uid"] = "p"

    assert serve(node("a")).get("/explain", body={"Pod": pod})["state"] == "starting"


def test_a_gang_that_is_too_large_to_try_is_not_made_up(serve):
    found = serve(node("a")).get("/explain", body=pod_manifest("p", gang=("g", 5000)))

    assert "1 of 5000 are here" in found["answer"]


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({"nvlink": "yes"}, "pod default/g1 is not counted: the pod is invalid"),
        ({"schedulingGates": [{"name": "example.com/hold"}]}, "scheduling gate example.com/hold"),
    ],
)
def test_the_member_that_holds_its_gang_up_is_named(serve, second, words):
    pods = pod_manifest("g0", gang=("g", 2)), pod_manifest("g1", gang=("g", 2), **second)

    assert words in serve(node("a")).dry_run(*pods)["answer"]


def test_members_that_exist_already_are_noted(serve):
    berth = serve(node("a"), pod_manifest("g0", gang=("g", 2)))

    assert (
        "has 1 pod in the cluster" in berth.dry_run(pod_manifest("g1", gang=("g", 2)))["notes"][0]
    )


def test_names_that_only_the_manifest_has_leave_no_trace(serve):
    berth = serve(node("a"), queue("q"))
    usage = berth.state.queues.usage
    berth.dry_run(a_job(1))
    before = dict(usage.rows), dict(usage.resources)

    berth.dry_run(a_job(1, queue="absent"))
    berth.dry_run(a_job(1, queue="q", nodeSelector={"nvidia.com/gpu.product": "absent"}))

    assert before == (usage.rows, usage.resources)


@pytest.mark.parametrize(
    ("items", "words"),
    [
        ([a_job(1, spec={"suspend": True})], "as if it were resumed"),
        ([pod_manifest("x")], "exists already"),
        ([a_job(1), queue("new")], "the Queue new is left out"),
        ([a_job(1, priorityClassName="high")], "has not seen PriorityClass high"),
        ([pod_manifest("p", nodeName="a")], "would skip the scheduler"),
        ([with_resources(limit={GPU: "1"})], "unknown field resources.limit"),
        ([with_resources(requests={GPU: "1"})], "requests nvidia.com/gpu without an equal limit"),
        ([with_resources(requests={GPU: "2"}, limits={GPU: 1})], "without an equal limit"),
        ([pod_manifest("p", schedulerName="default-scheduler")], "only kube-scheduler's rules"),
    ],
)
def test_what_it_assumes_is_noted(serve, items, words):
    assert words in serve(node("a"), running("x", "a")).dry_run(*items)["notes"][0]


@pytest.mark.parametrize(
    ("items", "words"),
    [
        ([], "no pod to try in nothing"),
        ([an_object("v1", "Service", "s", {})], "no pod to try in Service"),
        ([a_job(3000)], "at most 2048 pods"),
        ([a_job(0)], "no pod to try in Job"),
        ([a_job("many")], "the number of replicas is 'many'"),
        ([a_job(1) | {"apiVersion": None}], "has no apiVersion, such as batch/v1"),
        ([a_job(1) | {"spec": {}}], "Job default/job has no containers in its pod template"),
        ([a_job(1, priorityClassName="absent")], "there is no PriorityClass absent"),
        (manifests("examples/workloads/sparkapplication"), "no pod template that Berth can read"),
        (["text"], "where an object should be"),
    ],
)
def test_what_cannot_be_tried_is_named(serve, items, words):
    reply = serve(node("a"), priority_class("c", 1)).request(
        "/dry-run", {"kind": "List", "items": items}
    )

    assert reply.status_code == 400
    assert words in reply.json()["Error"]
