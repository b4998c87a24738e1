"""The stages that a pod says will come after it, against the pods that then come."""

import json

import pytest
from msgspec.structs import replace

from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import WorkloadObject
from app.dialects.workloads.later_stages import MAX_EXAMPLES
from app.snapshot.redaction import redacted
from tests.support.grouper_cases import (
    COMPLETION,
    IN_VOLCANO,
    JOBSET,
    KUEUE,
    LWS,
    NET,
    ROLE,
    kai_level,
    volcano,
)
from tests.support.operator_workloads import (
    IN_ORDER,
    JOBSET_EXCLUSIVE,
    LWS_EXCLUSIVE,
    jobset,
    lws,
    mpi_job,
    replicated,
    task,
    template,
    volcano_job,
)
from tests.support.workloads import GrouperHarness, an_object

GPU = "nvidia.com/gpu"
SECRET = "hunter2"
READY = {"startupPolicy": "LeaderReady"}


def sized(size):
    return {"berth.dev/gang-size": str(size)}


def in_lws(index, annotations=None, **labels):
    own = {"name": "run", "group-index": "1", "worker-index": str(index), "group-key": "k"}
    own["template-revision-hash"] = "abc"
    labels |= {LWS + key: value for key, value in own.items()}
    return {"labels": labels, "annotations": annotations}


def in_job(name, job=0, index=0):
    own = {"replicatedjob-name": name, "job-index": str(job), "restart-attempt": "2"}
    return {"labels": {JOBSET + k: v for k, v in own.items()} | {COMPLETION: str(index)}}


def in_kueue(index):
    marks = {f"{KUEUE}pod-group-name": "group"}
    return in_lws(index, {f"{KUEUE}pod-group-total-count": "3"}, **marks)


def in_task(name):
    return {"labels": {"volcano.sh/task-spec": name}, "annotations": IN_VOLCANO}


def as_role(role, **details):
    return {"labels": {ROLE: role}, **details}


def spark(size=3, executor=(), **spec):
    spec["executor"] = {"instances": 4, "gpu": {"name": GPU, "quantity": 2}, **dict(executor)}
    kind = ("sparkoperator.k8s.io/v1beta2", "SparkApplication")
    return an_object(*kind, "run", spec, annotations=sized(size))


DRIVER, EXECUTOR = ({"labels": {"spark-role": role}} for role in ("driver", "executor"))
NODES, LAUNCHER = replicated("node", 2), replicated("launcher", node="Ready")
CHAIN = jobset(replicated("a"), replicated("b", 2), replicated("c", 3), **IN_ORDER)
INITIALIZED = jobset(
    replicated("init"),
    replicated("node", 2, init="Complete"),
    replicated("launcher", node="Ready", init="Complete"),
)
SEGMENTED = template(annotations=kai_level("rack", prefix="segment-"))
IN_SEGMENTS = lws(6, workers=SEGMENTED, group={"subGroupPolicy": {"subGroupSize": 3}}, **READY)

# The objects; the pod that asks; then for each later stage its number, and one of its real pods.
STAGES = {
    "LeaderReady": ([lws(**READY)], in_lws(0), [(2, in_lws(2))]),
    "an exclusive LeaderWorkerSet": ([lws(annotations=LWS_EXCLUSIVE)], in_lws(0), [(2, in_lws(1))]),
    "a leader under Kueue": ([lws(**READY)], in_kueue(0), [(2, in_kueue(1))]),
    "a leader with a minimum": ([lws(5, 1, sized(3), **READY)], in_lws(0), [(2, in_lws(1))]),
    "a leader that needs no worker": ([lws(5, 1, sized(1), **READY)], in_lws(0), []),
    "workers in segments": (
        [IN_SEGMENTS, NET],
        in_lws(0),
        [(n, in_lws(i, SEGMENTED["metadata"]["annotations"])) for n, i in ((2, 1), (3, 4))],
    ),
    "the workers themselves": ([lws(**READY)], in_lws(1), []),
    "workers that come with their leader": ([lws()], in_lws(0), []),
    "workers of another gang": (
        [lws(workers=template(gang=("own", 2)), group={"leaderTemplate": template()}, **READY)],
        in_lws(0),
        [],
    ),
    "an MPIJob's launcher": ([mpi_job()], as_role("worker"), [(1, as_role("launcher"))]),
    "after a single worker": ([mpi_job(1)], as_role("worker"), [(1, as_role("launcher"))]),
    "an MPIJob in Volcano mode": (
        [mpi_job(), volcano(minMember=3)],
        as_role("worker", annotations=IN_VOLCANO),
        [(1, as_role("launcher", annotations=IN_VOLCANO))],
    ),
    "a launcher at the start": (
        [mpi_job(launcherCreationPolicy="AtStartup")],
        as_role("worker"),
        [],
    ),
    "a Ready dependency": ([jobset(NODES, LAUNCHER)], in_job("node"), [(1, in_job("launcher"))]),
    "a Complete dependency": (
        [jobset(NODES, replicated("launcher", node="Complete"))],
        in_job("node"),
        [],
    ),
    "nothing idles behind an initializer": ([INITIALIZED], in_job("init"), []),
    "a launcher after one": ([INITIALIZED], in_job("node"), [(1, in_job("launcher"))]),
    "a job that also waits for an end": (
        [jobset(replicated("init"), NODES, replicated("last", node="Ready", init="Complete"))],
        in_job("node"),
        [],
    ),
    "a job after two that follow an end": (
        [
            jobset(
                replicated("init"),
                *(replicated(name, init="Complete") for name in "ab"),
                replicated("c", a="Ready", b="Ready"),
            )
        ],
        in_job("b"),
        [(1, in_job("c"))],
    ),
    "the first in order": ([CHAIN], in_job("a"), [(2, in_job("b")), (3, in_job("c", index=2))]),
    "the second in order": ([CHAIN], in_job("b"), [(3, in_job("c"))]),
    "the last in order": ([CHAIN], in_job("c"), []),
    "each Job of a later job": (
        [jobset(replicated("a"), replicated("b", 3, 2), **IN_ORDER)],
        in_job("a"),
        [(3, in_job("b", 0)), (3, in_job("b", 1))],
    ),
    "a size for each stage": (
        [jobset(replicated("a"), replicated("b", 3, 3), annotations=sized(4), **IN_ORDER)],
        in_job("a"),
        [(3, in_job("b", 0)), (1, in_job("b", 1))],
    ),
    "followers": (
        [jobset(replicated("a", 3, 2), annotations=JOBSET_EXCLUSIVE)],
        in_job("a", 1),
        [(2, in_job("a", 0, 1)), (2, in_job("a", 1, 2))],
    ),
    "a follower": ([jobset(NODES, annotations=JOBSET_EXCLUSIVE)], in_job("node", 0, 1), []),
    "a later job with followers": (
        [jobset(replicated("a"), replicated("b", 3), annotations=JOBSET_EXCLUSIVE, **IN_ORDER)],
        in_job("a"),
        [(1, in_job("b")), (2, in_job("b", 0, 1))],
    ),
    "a Volcano task": (
        [volcano_job(task("a", 2), task("b", 3, "a")), volcano(minMember=5)],
        in_task("a"),
        [(3, in_task("b"))],
    ),
    "Spark's executors": ([spark()], DRIVER, [(2, EXECUTOR)]),
    "executors of no stated size": ([spark(executor={"gpu": None})], DRIVER, []),
    "executors that come and go": (
        [spark(4, dynamicAllocation={"enabled": True, "minExecutors": 1})],
        DRIVER,
        [(1, EXECUTOR)],
    ),
}
every_case = pytest.mark.parametrize(("objects", "first", "later"), STAGES.values(), ids=STAGES)


def place_of(pod):
    return pod.gang.key, pod.gang.groups, pod.gang.topology_requests, pod.controller


@every_case
def test_each_example_has_the_place_of_the_real_pods(objects, first, later):
    seen = GrouperHarness(*objects)
    pod = seen.pod(**first)

    found = [(each.number, place_of(each.example)) for each in pod.later_stages]

    assert (found, pod.error) == ([(n, place_of(seen.pod(**real))) for n, real in later], "")
    for stage in pod.later_stages:
        example, depth = stage.example, len(stage.example.gang.groups)
        assert example.gang.key == pod.gang.key
        assert example.gang.groups != pod.gang.groups[:depth]
        assert any(group.late for group in example.gang.groups)
        assert (example.later_stages, example.node, example.shape.has_gpus) == ((), "", True)


@every_case
def test_a_snapshot_gives_the_same_stages(objects, first, later):
    assert GrouperHarness(*map(saved, objects)).pod(**first) == GrouperHarness(*objects).pod(
        **first
    )


def saved(item):
    rows = GrouperHarness().reader.grouper.workload_kinds
    found = redacted(item["apiVersion"], item["kind"], convert(item, WorkloadObject), rows)
    return json.loads(json.dumps(found))


def test_a_snapshot_has_no_secret_of_a_template():
    pod = template(volumes=[{"name": SECRET, "secret": {"secretName": SECRET}}])
    pod["metadata"]["annotations"] = {"example.com/token": SECRET}
    pod["spec"]["containers"][0] |= {"env": [{"name": "A", "value": SECRET}], "args": [SECRET]}
    items = [
        lws(workers=pod),
        jobset(replicated("a", pod=pod)),
        volcano_job(task("a", 1) | {"template": pod}, plugins={"ssh": [SECRET]}),
        an_object(
            "kubeflow.org/v2beta1", "MPIJob", "m", {"mpiReplicaSpecs": {"W": {"template": pod}}}
        ),
        spark(executor={"env": [SECRET], "annotations": {"a": SECRET}}, sparkConf={"a": SECRET}),
    ]

    assert [item["kind"] for item in items if SECRET in json.dumps(saved(item))] == []


def example_after(seen, **details):
    [stage] = seen.pod(**in_lws(0), **details).later_stages
    return stage.example


def test_an_example_asks_for_what_its_template_does():
    term = {"topologyKey": "zone", "labelSelector": {}, "matchLabelKeys": [f"{LWS}group-key"]}
    spec = {
        "nodeSelector": {"pool": "a"},
        "tolerations": [{"key": "own", "operator": "Exists"}],
        "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "shared"}}],
        "priorityClassName": "high",
    }
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {}}}
    gated = {"schedulingGates": [{"name": "other"}], "volumes": [*spec["volumes"], scratch]}
    item = lws(workers=template(4, **spec | gated), **READY)
    item["metadata"]["labels"] = {"berth.dev/queue": "team"}
    seen = GrouperHarness(item)
    seen.add_class("high", 500)

    example, real = example_after(seen), seen.pod(gpus=4, **in_lws(1), **spec, priority=500)

    same = {key: getattr(real, key) for key in ("uid", "name", "created", "since", "traits")}
    assert replace(example, **same) == real
    assert (example.traits.queue, example.priority) == ("team", 500)


def test_an_example_inherits_from_the_template_of_its_job():
    launcher = replicated("last", metadata={"labels": {"berth.dev/queue": "team"}}, node="Ready")

    [stage] = GrouperHarness(jobset(NODES, launcher)).pod(**in_job("node")).later_stages

    assert stage.example.traits.queue == "team"


FLAVOR, OWN = ({"key": key, "operator": "Exists"} for key in ("flavor", "leader"))
ADMITTED = {
    "what admission gave the leader": ({"tolerations": [FLAVOR, OWN]}, ["flavor"]),
    "no taint of a GPU where the leader shows none": ({}, []),
    "that taint where the leader cannot show it": ({"gpus": 0}, [GPU]),
}


@pytest.mark.parametrize(("leader", "keys"), ADMITTED.values(), ids=ADMITTED)
def test_an_example_tolerates(leader, keys):
    seen = GrouperHarness(lws(group={"leaderTemplate": template(tolerations=[OWN])}, **READY))

    tolerations = example_after(seen, **leader).shape.constraints.tolerations

    assert [each.key for each in tolerations] == keys


EXECUTORS = {
    "the defaults": ({}, {}, (1000, 1024 + 384)),
    "a tenth on top": ({"cores": 4, "memory": "20g"}, {}, (4000, 22528)),
    "more for Python": ({"memory": "10g"}, {"type": "Python"}, (1000, 14336)),
    "a stated factor": ({"memory": "10g"}, {"memoryOverheadFactor": "0.5"}, (1000, 15360)),
    "a stated overhead": ({"coreRequest": "500m", "memoryOverhead": "1g"}, {}, (500, 2048)),
}


@pytest.mark.parametrize(("executor", "spec", "size"), EXECUTORS.values(), ids=EXECUTORS)
def test_an_executors_size(executor, spec, size):
    [stage] = GrouperHarness(spark(executor=executor, **spec)).pod(**DRIVER).later_stages

    requests = dict(stage.example.shape.requests)
    assert (requests["cpu"], requests["memory"] >> 20, requests["gpu"]) == (*size, 2)


def test_the_stages_are_read_once_and_again_when_what_they_rest_on_changes():
    last = replicated("last", pod=template(priorityClassName="high"), node="Ready")
    seen = GrouperHarness(jobset(NODES, last))
    one, other = (seen.pod(f"p{n}", **in_job("node", index=n)).later_stages for n in range(2))

    seen.add_class("high", 500)

    assert one is other
    assert [s[0].example.priority for s in (one, seen.pod(**in_job("node")).later_stages)] == [
        0,
        500,
    ]


def test_a_pending_pod_waits_for_a_later_stages_class_unless_that_is_its_own():
    seen = GrouperHarness(lws(workers=template(priorityClassName="high"), **READY))
    seen.catalog.listed = {kind for kind in seen.catalog.listed if kind.name != "PriorityClass"}

    pending, bound = (seen.pod(on=node, **in_lws(0)) for node in ("", "a"))

    assert pending.gang.blocked_by.cause.endswith("has not been listed")
    assert (bound.gang.name, bound.later_stages) == ("default/LeaderWorkerSet/run/1", ())
    assert example_after(seen, priorityClassName="high", priority=7).priority == 7


@pytest.mark.parametrize(
    "workers",
    [
        {"spec": {}},
        template(nodeName="a"),
        template(annotations={"berth.dev/nvlink": "maybe"}),
        template(annotations={"berth.dev/topology-required": " "}),
    ],
)
def test_no_room_is_held_for_pods_that_berth_will_not_place(workers):
    pod = GrouperHarness(lws(workers=workers, **READY)).pod(**in_lws(0))

    assert (pod.later_stages, pod.error, pod.gang.size) == ((), "", 1)


def test_the_work_for_one_gang_is_bounded():
    many = jobset(replicated("a"), replicated("b", 1, 8000), **IN_ORDER)
    long = jobset(*(replicated(f"j{n}") for n in range(1025)), **IN_ORDER)

    assert len(GrouperHarness(many).pod(**in_job("a")).later_stages) == MAX_EXAMPLES
    assert "orders 1025 jobs; the limit is 1024" in GrouperHarness(long).pod(**in_job("j0")).error
