"""What each kind and convention says about one pod. tests/e2e/test_workloads.py runs them."""

import math

import pytest

from app.dialects.workloads.catalog import GroupKind, ObjectRef
from app.dialects.workloads.membership import grace_seconds
from app.settings import WorkloadKind
from tests.support.grouper_cases import (
    GPU_GROUP,
    GROUPS,
    IN_BASIC,
    IN_KAI,
    IN_VOLCANO,
    KUEUE,
    LWS,
    NET,
    SIZE,
    SLICES,
    TOPOLOGY_REQUESTS,
    annotated,
    basic_group,
    groups_of,
    job,
    kai_level,
    labelled,
    lws,
    ray,
    torch,
    volcano,
)
from tests.support.workloads import KAI, GrouperHarness, an_object, kai_group, kai_topology


@pytest.mark.parametrize(("objects", "details", "expected"), GROUPS.values(), ids=GROUPS.keys())
def test_groups(objects, details, expected):
    pod = GrouperHarness(*objects).pod(**details)

    assert (groups_of(pod), pod.error) == (expected, "")


@pytest.mark.parametrize(
    ("objects", "details", "expected"), TOPOLOGY_REQUESTS.values(), ids=TOPOLOGY_REQUESTS.keys()
)
def test_topology_requests(objects, details, expected):
    topology_requests = GrouperHarness(*objects).pod(**details).gang.topology_requests

    assert [(e.scope, e.required, e.preferred, e.expected) for e in topology_requests] == expected


LOOP = [{"name": "a", "parent": "b"}, {"name": "b", "parent": "a"}]
ERRORS = {
    "spec.elasticPolicy.minReplicas of PyTorchJob job is '0'": (
        [torch(elasticPolicy={"minReplicas": 0})],
        {},
    ),
    "replicas of Worker in PyTorchJob job is 'many'": ([torch(workers="many")], {}),
    "gang-size of Job job is '-2'": ([job({"berth.dev/gang-size": "-2"})], {}),
    "with podManagementPolicy: Parallel": (
        [an_object("apps/v1", "StatefulSet", "s", {}, annotations={"berth.dev/gang-size": "2"})],
        {},
    ),
    "Job job has a minimum of 3 pods, but only runs 2": ([job(SIZE, parallelism=2)], {}),
    "pod-group-total-count is missing": ([], labelled({f"{KUEUE}pod-group-name": "x"})),
    "must be a JSON list": (
        [],
        annotated(
            {
                f"gang.scheduling.koordinator.sh/{key}": "2"
                for key in ("name", "min-available", "groups")
            }
        ),
    ),
    "the parent a is unknown or its own ancestor": ([kai_group(subGroups=LOOP)], IN_KAI),
    "each subgroup needs a name of its own": ([kai_group(subGroups=[{"name": "a"}] * 2)], IN_KAI),
    "PodGroup job has the subgroups a": ([kai_group(subGroups=[{"name": "a"}])], IN_KAI),
    "unknown level row: Topology net has block, rack": ([torch(kai_level("row")), NET], {}),
    "needs the name of a KAI Topology": (
        [torch({f"{KAI}topology-required-placement": "rack"})],
        {},
    ),
    "topology-required is empty": ([], annotated({"berth.dev/topology-required": " "})),
    "needs their size beside it": ([job()], annotated(SLICES)),
    "need pods with an index": ([job()], annotated(SLICES | {f"{KUEUE}podset-slice-size": "2"})),
    "does not read HyperNodes": (
        [volcano(networkTopology={"highestTierAllowed": 1})],
        annotated(IN_VOLCANO),
    ),
}


@pytest.mark.parametrize("message", ERRORS)
def test_errors(message):
    objects, details = ERRORS[message]

    assert message in GrouperHarness(*objects).pod(**details).error


def test_each_replica_of_a_leader_worker_set_is_found_by_its_label():
    seen = GrouperHarness(an_object("v1", "Pod", "leader", {}))
    seen.catalog.objects |= GrouperHarness(lws()).catalog.objects

    gangs = [seen.pod(labels={f"{LWS}name": "job", f"{LWS}group-index": n}).gang for n in "01"]

    assert [each.name for each in gangs] == [f"default/LeaderWorkerSet/job/{n}" for n in "01"]


@pytest.mark.parametrize("annotations", [None, SIZE])
def test_nothing_is_evicted_for_a_pod_group_that_never_preempts(annotations):
    policies = ("Never", "PreemptLowerPriority")
    seen = (GrouperHarness(job(annotations), basic_group(preemptionPolicy=p)) for p in policies)

    assert [each.pod(**IN_BASIC).traits.preemption_delay_seconds for each in seen] == [math.inf, 0]


def test_a_rollouts_new_pods_do_not_join_the_old_ones():
    old, new = (
        GrouperHarness(lws()).pod(labels={f"{LWS}template-revision-hash": each}) for each in "ab"
    )

    assert old.gang.key != new.gang.key


@pytest.mark.parametrize("topologies", [[], [kai_topology("other")]])
def test_a_running_pod_stays_in_its_gang_when_its_topology_goes(topologies):
    seen = GrouperHarness(torch(), *topologies)

    assert seen.pod(on="a", annotations=kai_level("rack")).gang.key == seen.pod(on="a").gang.key


def test_a_row_from_the_config_file_replaces_the_built_in_one():
    whole = WorkloadKind(group="batch", kind="Job", minMember=["spec.absent", "spec.parallelism"])

    assert GrouperHarness(job(), kinds=[whole]).pod().gang.size == 4


def test_a_row_may_have_a_list_of_roles():
    row = WorkloadKind(group="x.io", kind="Run", roles="spec.tasks", roleLabels=["task"])
    run = an_object(
        "x.io/v1", "Run", "run", {"tasks": [{"name": "a"}, {"name": "b", "replicas": 2}]}
    )

    groups = GrouperHarness(run, kinds=[row]).pod(labels={"task": "b"}).gang.groups

    assert [(each.name, each.min_pods) for each in groups] == [("default/Run/run", 3), ("b", 2)]


def test_a_pod_waits_for_its_owner_until_berth_has_given_up_on_the_kind():
    seen, kind = GrouperHarness(torch()), GroupKind("kubeflow.org", "PyTorchJob")
    seen.catalog.objects.clear()
    assert seen.pod(gpus=0).gang.blocked_by.cause == "PyTorchJob job has not been seen yet"
    assert (seen.pod(gpus=0).managed, seen.pod(on="a").gang) == (True, None)

    seen.catalog.listed.clear()
    assert seen.pod(on="a").gang.blocked_by
    seen.catalog.unreadable[kind] = "forbidden"
    assert seen.pod().gang.blocked_by.cause == "PyTorchJob job cannot be read: forbidden"

    seen.catalog.given_up.add(ObjectRef(kind, "default", "job"))
    assert (seen.pod().gang, seen.pod().warning.endswith("forbidden")) == (None, True)


def test_an_older_owner_of_the_same_name_is_not_the_pods():
    seen = GrouperHarness(torch())
    for owner in seen.catalog.objects[GroupKind("kubeflow.org", "PyTorchJob")].values():
        owner.uid = "older"

    assert seen.pod().gang.blocked_by


def test_a_deployments_pod_without_gpus_still_asks_nothing_of_berth():
    owners = [
        an_object("apps/v1", kind, kind, {"replicas": 3}) for kind in ("ReplicaSet", "Deployment")
    ]

    assert not GrouperHarness(*owners).pod(gpus=0).managed


def test_an_autoscaling_ray_cluster_is_not_evicted_for_growing():
    graces = [
        GrouperHarness(ray(GPU_GROUP | {"minReplicas": least}, enableInTreeAutoscaling=True))
        .pod()
        .gang.grace_seconds
        for least in (0, 1)
    ]

    assert graces == [math.inf, None]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("1m30s", 90), ("1.5h", 5400), ("0", 0), ("-1s", math.inf), ("90", None), ("", None)],
)
def test_durations(text, seconds):
    assert grace_seconds(text) == seconds
