"""A gang's minimum as its workload is now: scaled, or with pods that have finished."""

import math

import pytest

from app.dialects.workloads.catalog import JOB, ObjectRef
from app.simulate.builders import node_manifest, pod_manifest
from tests.support.grouper_cases import (
    COMPLETION,
    GPU_GROUP,
    IN_KAI,
    IN_VOLCANO,
    JOBSET,
    KUEUE,
    RAY_WORKER,
    ROLE,
    WORKER,
    annotated,
    groups_of,
    job,
    labelled,
    ray,
    torch,
    volcano,
)
from tests.support.in_process import InProcessBerth
from tests.support.operator_workloads import IN_ORDER, jobset, mpi_job, replicated, template
from tests.support.workloads import KAI, GrouperHarness, an_object, kai_group, reference_to

FOUR = {"berth.dev/gang-size": "4"}
NEVER = math.inf
IN_PLUGINS = {"scheduling.x-k8s.io/pod-group": "job"}
NAMED = {"gang": ("named", 4)}


def edited(item):
    return item | {"metadata": item["metadata"] | {"generation": 2}}


def ended(item, **status):
    return item | {"status": status}


def apps(kind, replicas, annotations=FOUR):
    spec = {"replicas": replicas, "podManagementPolicy": "Parallel"}
    return an_object("apps/v1", kind, "job", spec, annotations=annotations)


def plugins(size):
    return an_object("scheduling.x-k8s.io/v1alpha1", "PodGroup", "job", {"minMember": size})


def made_for(pod_group, uid="job"):
    owners = [{"apiVersion": "example.com/v1", "kind": "Any", "name": "job", "uid": uid}]
    return pod_group | {"metadata": pod_group["metadata"] | {"ownerReferences": owners}}


def child(role, **status):
    labels = {f"{JOBSET}replicatedjob-name": role}
    return ended(
        an_object("batch/v1", "Job", f"{role}-0", {"parallelism": 4}, labels=labels), **status
    )


def in_job(role, number=0):
    return labelled({f"{JOBSET}replicatedjob-name": role, f"{JOBSET}job-index": str(number)})


SMALL_RAY = ray(GPU_GROUP | {"replicas": 1, "minReplicas": 1})
SCALING_RAY = ray(GPU_GROUP | {"minReplicas": 1}, enableInTreeAutoscaling=True)
RAY_IN_PLUGINS = labelled(RAY_WORKER["labels"] | IN_PLUGINS)
TWO_ROLES = jobset(replicated("a", 4, 2), replicated("b", 2))
NAMING = template(gang=("named", 4))

# The objects; the pod; its groups, as in `GROUPS`; and its own grace period.
CASES = {
    "a Job with finished pods": ([ended(job(FOUR, completions=4), succeeded=1)], {}, "3/0", NEVER),
    "and with indexes that failed for good": (
        [ended(job(FOUR, completions=4), failedIndexes="0-1")],
        {},
        "2/0",
        NEVER,
    ),
    "a Job's last pod": ([ended(job(FOUR, completions=4), succeeded=3)], {}, None, None),
    "a Job with many completions": (
        [ended(job(FOUR, completions=99), succeeded=50)],
        {},
        None,
        None,
    ),
    "a stated grace does not end a Job that is finishing": (
        [ended(job(FOUR | {f"{KAI}staleness-grace-period": "1s"}), succeeded=1)],
        {},
        "3/0",
        NEVER,
    ),
    "a segment need not be whole then": (
        [ended(job(FOUR), succeeded=1)],
        labelled({COMPLETION: "1"}, {f"{KAI}segment-size": "2"}),
        "3/0",
        NEVER,
    ),
    "a lowered parallelism": ([edited(job(FOUR, parallelism=3))], {}, "3/0", NEVER),
    "with KAI's minimum": (
        [edited(job({f"{KAI}batch-min-member": "4"}, parallelism=2))],
        {},
        "2/0",
        NEVER,
    ),
    "with a finished pod": (
        [ended(edited(job(FOUR, parallelism=3)), succeeded=1)],
        {},
        "2/0",
        NEVER,
    ),
    "a resumed Job": ([edited(job(FOUR, suspend=False))], {}, "4/0", None),
    "a Deployment": ([edited(apps("Deployment", 2))], {}, "2/0", NEVER),
    "a StatefulSet": ([edited(apps("StatefulSet", 3))], {}, "3/0", NEVER),
    "a Deployment of one": ([edited(apps("Deployment", 1))], {}, None, None),
    "a PyTorchJob below its minAvailable": (
        [edited(torch(workers=2, runPolicy={"schedulingPolicy": {"minAvailable": 5}}))],
        WORKER,
        "3/2 2/0",
        NEVER,
    ),
    "an MPIJob below its minAvailable": (
        [edited(mpi_job(runPolicy={"schedulingPolicy": {"minAvailable": 4}}))],
        WORKER,
        "2/1 2/0",
        NEVER,
    ),
    "a JobSet below its size": (
        [edited(jobset(replicated("a", 3), annotations=FOUR))],
        in_job("a"),
        "3/0",
        NEVER,
    ),
    "a JobSet's Job with finished pods": (
        [child("a", succeeded=1), TWO_ROLES],
        in_job("a"),
        "2/1 0/0 3/0",
        NEVER,
    ),
    "an autoscaling RayCluster with a size": (
        [SCALING_RAY | {"metadata": {"name": "job", "annotations": FOUR}}],
        RAY_WORKER,
        "4/2 1/0",
        NEVER,
    ),
    "a RayCluster whose PodGroup keeps its size": (
        [edited(SMALL_RAY), plugins(4)],
        RAY_IN_PLUGINS,
        "2/0",
        NEVER,
    ),
    "and one that may shrink below it": ([SCALING_RAY, plugins(4)], RAY_IN_PLUGINS, "4/0", NEVER),
    "one with a suspended group": (
        [edited(ray(GPU_GROUP | {"suspend": True})), kai_group(minMember=5)],
        IN_KAI | {"labels": {"ray.io/node-type": "head"}},
        "1/0",
        NEVER,
    ),
    "an elastic PyTorchJob in Volcano mode": (
        [torch(elasticPolicy={"minReplicas": 2}), made_for(volcano(minMember=5))],
        WORKER | annotated(IN_VOLCANO),
        "5/0",
        NEVER,
    ),
    "one that needs all its pods": (
        [edited(torch()), made_for(volcano(minMember=5))],
        WORKER | annotated(IN_VOLCANO),
        "5/0",
        None,
    ),
    "a role that names a gang, and has shrunk": (
        [edited(torch(workers=3, template=NAMING))],
        WORKER | NAMED,
        "3/0",
        NEVER,
    ),
    "a new workload may be only part of a gang": ([torch(workers=1)], WORKER | NAMED, "4/0", None),
    "so may a PodGroup's that is another's": (
        [edited(torch(workers=1)), made_for(plugins(4), "other")],
        labelled({ROLE: "worker"} | IN_PLUGINS),
        "4/0",
        NEVER,
    ),
    "and any Deployment": ([edited(apps("Deployment", 2, None))], NAMED, "4/0", NEVER),
    "a Deployment that is large enough": (
        [edited(apps("Deployment", 4, None))],
        NAMED,
        "4/0",
        None,
    ),
    "a finishing Job in a named gang": ([ended(job(), succeeded=1)], NAMED, "4/0", NEVER),
    "a finishing Job with its own PodGroup": (
        [ended(job(), succeeded=1), made_for(plugins(4))],
        labelled(IN_PLUGINS),
        "3/0",
        NEVER,
    ),
    "a StatefulSet that Kueue counted": (
        [edited(apps("StatefulSet", 2, None))],
        labelled({f"{KUEUE}pod-group-name": "g"}, {f"{KUEUE}pod-group-total-count": "4"}),
        "4/0",
        NEVER,
    ),
}


@pytest.mark.parametrize(("objects", "details", "groups", "grace"), CASES.values(), ids=CASES)
def test_the_minimum_and_the_grace(objects, details, groups, grace):
    pod = GrouperHarness(*objects).pod(**details)

    assert (groups_of(pod), pod.gang and pod.gang.grace_seconds, pod.error) == (groups, grace, "")


def test_a_succeeded_pod_is_not_counted_again_once_its_job_has_counted_it():
    before, after = (GrouperHarness(ended(job(FOUR), succeeded=n)) for n in range(2))

    assert before.pod(on="a", phase="Succeeded").gang.size == 4
    assert after.pod(on="a", phase="Succeeded").gang is None


def test_every_pod_of_a_jobset_follows_a_job_that_finishes_and_is_created_again():
    seen = GrouperHarness(TWO_ROLES)
    done = child("a", succeeded=4)
    done["metadata"]["ownerReferences"] = reference_to(TWO_ROLES)

    def others():
        return [groups_of(seen.pod(**each)) for each in (in_job("a", 1), in_job("b"))]

    assert [ref.name for ref in seen.put(done)] == ["run"]
    assert seen.put(done) == []
    assert others() == ["2/1 0/0 4/0", "2/1 2/1 2/0"]
    assert [ref.name for ref in seen.catalog.remove(ObjectRef(JOB, "default", "a-0"))] == ["run"]
    assert others() == ["10/2 8/2 4/0", "10/2 2/1 2/0"]


@pytest.mark.parametrize(
    ("owner", "role", "details"),
    [
        (jobset(replicated("a"), replicated("b"), **IN_ORDER), "b", in_job("a")),
        (mpi_job(), "", WORKER),
    ],
)
def test_no_room_is_held_for_a_later_stage_that_has_finished(owner, role, details):
    seen, done = GrouperHarness(owner), child(role, succeeded=1)
    done["metadata"]["ownerReferences"] = reference_to(owner)
    assert seen.pod(**details).later_stages

    seen.put(done)

    assert (seen.pod(**details).later_stages, seen.pod(**details).gang.grace_seconds) == ((), NEVER)


def test_a_snapshot_keeps_what_has_finished(tmp_path):
    owner = jobset(replicated("a", 4), replicated("b"))
    jobs = [child("a", succeeded=4), child("b")]
    pod = pod_manifest("retry", **in_job("b"))
    for item, above in ((jobs[0], owner), (jobs[1], owner), (pod, jobs[1])):
        above["metadata"]["uid"] = above["metadata"]["name"]
        item["metadata"]["ownerReferences"] = reference_to(above)

    berth = InProcessBerth(tmp_path / "cluster", node_manifest("n"), *jobs, owner, pod)

    for each in (berth, berth.saved()):
        assert groups_of(each.runtime.scheduler.pods.named("default", "retry")) == "1/1 1/1 1/0"
