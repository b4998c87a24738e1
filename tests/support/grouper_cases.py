"""Workloads of each kind and convention, with the gang and the topology that each gives a pod."""

from tests.support.builders import within
from tests.support.workloads import KAI, an_object, kai_group, kai_topology

ROLE, INDEX = "training.kubeflow.org/replica-type", "training.kubeflow.org/replica-index"
KUEUE, LWS, JOBSET = "kueue.x-k8s.io/", "leaderworkerset.sigs.k8s.io/", "jobset.sigs.k8s.io/"
COMPLETION = "batch.kubernetes.io/job-completion-index"
NET = kai_topology("block", "rack")


def job(annotations=None, **spec):
    return an_object("batch/v1", "Job", "job", {"parallelism": 4} | spec, annotations=annotations)


def torch(annotations=None, workers=4, template=None, **spec):
    spec["pytorchReplicaSpecs"] = {
        "Master": {},
        "Worker": {"replicas": workers, "template": template},
    }
    return an_object("kubeflow.org/v1", "PyTorchJob", "job", spec, annotations=annotations)


def mpi(**spec):
    spec["mpiReplicaSpecs"] = {"Launcher": {"replicas": 1}, "Worker": {"replicas": 4}}
    return an_object("kubeflow.org/v2beta1", "MPIJob", "job", spec)


def jobset(annotations=None, template=None, more=None, **spec):
    workers = {"metadata": {"annotations": template}, "spec": {"parallelism": 4}}
    spec["replicatedJobs"] = [
        {"name": "init"},
        {"name": "w", "replicas": 2, "template": workers, **(more or {})},
    ]
    return an_object("jobset.x-k8s.io/v1alpha2", "JobSet", "job", spec, annotations=annotations)


def lws(size=5, policy=None, **spec):
    spec["leaderWorkerTemplate"] = {"size": size, "subGroupPolicy": policy}
    return an_object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "job", spec)


def ray(*groups, **spec):
    return an_object("ray.io/v1", "RayCluster", "job", spec | {"workerGroupSpecs": list(groups)})


def volcano(**spec):
    return an_object("scheduling.volcano.sh/v1beta1", "PodGroup", "job", spec)


def labelled(labels, annotations=None):
    return {"labels": labels, "annotations": annotations}


def annotated(annotations):
    return {"annotations": annotations}


def groups_of(pod):
    """Write a pod's groups as `GROUPS` has them."""
    groups = pod.gang.groups if pod.gang else ()
    return " ".join(f"{'+' * g.late}{g.min_pods}/{g.min_subgroups}" for g in groups) or None


def basic_group(**spec):
    spec["schedulingPolicy"] = {"basic": {}}
    return an_object("scheduling.k8s.io/v1beta1", "PodGroup", "basic", spec)


IN_BASIC = {"schedulingGroup": {"podGroupName": "basic"}}
GENERATED = "podgroup-0f8fad5b-d9cb-469f-a165-70867728950e"
GENERATED_GROUP = an_object(
    "scheduling.volcano.sh/v1beta1", "PodGroup", GENERATED, {"minMember": 2}
)
IN_GENERATED = annotated({"scheduling.k8s.io/group-name": GENERATED})
IN_KUEUE = {f"{KUEUE}pod-group-name": "group", f"{KUEUE}pod-group-total-count": "5"}
WORKER = labelled({ROLE: "worker", INDEX: "3"})
W1 = labelled({f"{JOBSET}replicatedjob-name": "w", f"{JOBSET}job-index": "1", COMPLETION: "2"})
LWS_WORKER = labelled({f"{LWS}worker-index": "2", f"{LWS}group-index": "0"})
IN_KAI = annotated({"pod-group-name": "job"})
IN_VOLCANO = {"scheduling.k8s.io/group-name": "job"}
SIZE = {"berth.dev/gang-size": "3"}
GPU_GROUP = {"groupName": "gpu", "replicas": 4}
RAY_WORKER = labelled({"ray.io/group": "gpu"})

# Each group from the gang down: its minimum of pods, then of subgroups. "+" marks a late one.
GROUPS = {
    "a Job, whatever its parallelism": ([job()], {}, None),
    "a Job that Kueue confines": (
        [job(completions=3)],
        annotated({f"{KUEUE}podset-required-topology": "rack"}),
        "3/0",
    ),
    "Volcano's minimum on an owner": (
        [job({"scheduling.volcano.sh/group-min-member": "2"})],
        {},
        "2/0",
    ),
    "a size from further up": (
        [
            job(),
            an_object("batch/v1", "CronJob", "c", {}, annotations={"berth.dev/gang-size": "2"}),
        ],
        {},
        "2/0",
    ),
    "an unknown owner above a known one": (
        [torch(), an_object("x.io/v1", "Pipeline", "p", {})],
        WORKER,
        "5/2 4/0",
    ),
    "every role needs its replicas": ([torch()], WORKER, "5/2 4/0"),
    "an elastic job needs its master": (
        [torch(elasticPolicy={"minReplicas": 3})],
        labelled({ROLE: "master"}),
        "3/1 1/0",
    ),
    "minAvailable comes first": (
        [
            torch(
                elasticPolicy={"minReplicas": 3},
                runPolicy={"schedulingPolicy": {"minAvailable": 2}},
            )
        ],
        WORKER,
        "2/1 0/0",
    ),
    "pods without a role": ([torch()], {}, "5/0"),
    "grouping is switched off": ([torch({f"{KAI}skip-podgrouper": "true"})], WORKER, None),
    "a named gang wins": ([torch()], {"gang": ("mine", 2)}, "2/0"),
    "a name that KAI generated does not": (
        [torch()],
        annotated({"pod-group-name": "pg-job-0f8fad5b-d9cb-469f-a165-70867728950e"}),
        "5/0",
    ),
    "workers that name a gang leave their master": (
        [
            torch(
                template={"metadata": {"annotations": {"berth.dev/gang": "x"}}},
                elasticPolicy={"minReplicas": 3},
            )
        ],
        labelled({ROLE: "master"}),
        None,
    ),
    "a job of one pod is no gang": ([torch(workers=0)], labelled({ROLE: "master"}), None),
    "a size for a staged JobSet": (
        [job(), jobset(SIZE, more={"dependsOn": [{"name": "init"}]})],
        labelled({f"{JOBSET}replicatedjob-name": "init"}),
        "0/0 1/0",
    ),
    "and for its later stage": (
        [job(), jobset(SIZE, more={"dependsOn": [{"name": "init"}]})],
        W1,
        "0/0 3/0",
    ),
    "a size for Spark": (
        [an_object("sparkoperator.k8s.io/v1beta2", "SparkApplication", "s", {}, annotations=SIZE)],
        labelled({"spark-role": "executor"}),
        "1/1 +2/0",
    ),
    "Ray above its maximum": ([ray(GPU_GROUP | {"maxReplicas": 2})], RAY_WORKER, "3/2 2/0"),
    "segments start whole": (
        [torch()],
        WORKER | annotated({f"{KAI}segment-size": "3"}),
        "5/2 4/0 1/0",
    ),
    "workers before their launcher": (
        [mpi(launcherCreationPolicy="WaitForWorkersReady")],
        WORKER,
        "4/1 4/0",
    ),
    "the launcher after them": (
        [job(), mpi(launcherCreationPolicy="WaitForWorkersReady")],
        labelled({ROLE: "launcher"}),
        "4/1 +1/0",
    ),
    "a JobSet": ([job(), jobset()], W1, "9/2 8/2 4/0"),
    "a JobSet in order": (
        [job(), jobset(startupPolicy={"startupPolicyOrder": "InOrder"})],
        W1,
        "1/1 +8/2 4/0",
    ),
    "a job that waits for another to be ready": (
        [job(), jobset(more={"dependsOn": [{"name": "init", "status": "Ready"}]})],
        W1,
        "1/1 +8/2 4/0",
    ),
    "a JobSet with dependencies": (
        [job(), jobset(more={"dependsOn": [{"name": "init"}]})],
        W1,
        "0/0 8/2 4/0",
    ),
    "a JobSet's overrides": (
        [job(), jobset({f"{KAI}batch-min-member": "1"}, {f"{KAI}batch-min-member": "3"})],
        W1,
        "1/1 6/2 3/0",
    ),
    "an exclusive JobSet": (
        [job(), jobset({"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"})],
        W1,
        "3/2 2/2 1/0 +3/0",
    ),
    "a LeaderWorkerSet": ([lws()], LWS_WORKER, "5/2 4/0"),
    "workers after their leader": ([lws(startupPolicy="LeaderReady")], LWS_WORKER, "1/1 +4/0"),
    "Kueue's count, for a group that comes at once": (
        [lws()],
        LWS_WORKER | annotated(IN_KUEUE),
        "5/0",
    ),
    "and not for one that comes in stages": (
        [lws(startupPolicy="LeaderReady")],
        LWS_WORKER | annotated(IN_KUEUE),
        "1/1 +4/0",
    ),
    "a PaddleJob": (
        [
            an_object(
                "kubeflow.org/v1",
                "PaddleJob",
                "job",
                {"paddleReplicaSpecs": {"Master": {}, "Worker": {"replicas": 4}}},
            )
        ],
        WORKER,
        "5/2 4/0",
    ),
    "a size on a RayCronJob": (
        [
            ray(GPU_GROUP),
            an_object("ray.io/v1", "RayJob", "r", {}),
            an_object("ray.io/v1", "RayCronJob", "c", {}, annotations=SIZE),
        ],
        RAY_WORKER,
        "3/1 0/0",
    ),
    "a basic PodGroup": ([torch(), basic_group()], WORKER | IN_BASIC, "1/0"),
    "a size wins over it": ([job(SIZE), basic_group()], IN_BASIC, "3/0"),
    "so does KAI's minimum": (
        [job({f"{KAI}batch-min-member": "2"}), basic_group()],
        IN_BASIC,
        "2/0",
    ),
    "and another convention": (
        [job(), basic_group(), volcano(minMember=4)],
        IN_BASIC | annotated(IN_VOLCANO),
        "4/0",
    ),
    "a workload wins over the group that Volcano made": (
        [job(SIZE), GENERATED_GROUP],
        IN_GENERATED,
        "3/0",
    ),
    "a pod without one keeps that group": ([GENERATED_GROUP], IN_GENERATED, "2/0"),
    "a group from before a resize": (
        [lws()],
        LWS_WORKER | annotated({f"{LWS}size": "3"}),
        "3/2 2/0",
    ),
    "Ray counts hosts": (
        [ray(GPU_GROUP | {"minReplicas": 2, "numOfHosts": 4})],
        RAY_WORKER,
        "9/2 8/0",
    ),
    "Ray without a minimum": (
        [ray(GPU_GROUP, {"groupName": "off", "replicas": 2, "suspend": True})],
        RAY_WORKER,
        "5/2 4/0",
    ),
    "Ray's clean-up job": (
        [job(), ray(GPU_GROUP)],
        labelled({"ray.io/node-type": "redis-cleanup"}),
        None,
    ),
    "a RayJob's submitter": (
        [job(), an_object("ray.io/v1", "RayJob", "r", {}, annotations=SIZE)],
        {},
        None,
    ),
    "Knative scaled to zero": (
        [
            an_object(
                "serving.knative.dev/v1",
                "Revision",
                "r",
                {},
                annotations={"autoscaling.knative.dev/min-scale": "0"},
            )
        ],
        {},
        None,
    ),
    "KAI's default": ([kai_group()], IN_KAI, "1/0"),
    "KAI's no gang": ([kai_group(minMember=0)], IN_KAI, "0/0"),
    "KAI's subgroups": (
        [
            kai_group(
                minSubGroup=1,
                subGroups=[
                    {"name": "a", "minMember": 3},
                    {"name": "b"},
                    {"name": "c", "parent": "b", "minMember": 2},
                ],
            )
        ],
        IN_KAI | {"labels": {f"{KAI}subgroup-name": "c"}},
        "2/1 2/1 2/0",
    ),
    "Volcano's roles": (
        [volcano(minMember=4, minTaskMember={"ps": 1, "w": 2})],
        annotated(IN_VOLCANO | {"volcano.sh/task-spec": "w"}),
        "4/2 2/0",
    ),
    "Volcano's subgroups": (
        [
            volcano(
                minMember=4,
                subGroupPolicy=[
                    {
                        "name": "p",
                        "subGroupSize": 2,
                        "minSubGroups": 2,
                        "labelSelector": {"matchLabels": {"a": "b"}},
                        "matchLabelKeys": ["part"],
                    }
                ],
            )
        ],
        labelled({"a": "b", "part": "1"}, IN_VOLCANO),
        "4/1 4/2 2/0",
    ),
    "the old coscheduling labels": (
        [],
        labelled(
            {f"pod-group.scheduling.sigs.k8s.io/{key}": "3" for key in ("name", "min-available")}
        ),
        "3/0",
    ),
}


def kai_level(level, how="required", prefix=""):
    return {f"{KAI}topology": "net", f"{KAI}{prefix}topology-{how}-placement": level}


SLICES = {f"{KUEUE}podset-slice-required-topology": "rack"}

# Scope, required level, preferred level, and the pods that the scope may grow to.
TOPOLOGY_REQUESTS = {
    "on the owner": ([torch(within("block", "rack"))], WORKER, [("", "block", "rack", 5)]),
    "on a basic PodGroup": (
        [job(SIZE), basic_group(schedulingConstraints={"topology": [{"key": "rack"}]})],
        IN_BASIC,
        [("", "rack", "", 4)],
    ),
    "on the pod": ([torch()], WORKER | annotated(within("rack")), [("annotated", "rack", "", 4)]),
    "on a lone pod": ([], annotated(within(preferred="rack")), [("annotated", "", "rack", 0)]),
    "on a Job with no minimum": ([job(within("rack"))], {}, [("", "rack", "", 4)]),
    "KAI's alias": ([torch(kai_level("RACK")), NET], WORKER, [("", "rack", "", 5)]),
    "KAI's segments": (
        [torch(kai_level("block")), NET],
        WORKER
        | annotated(
            {f"{KAI}segment-size": "2", f"{KAI}segment-topology-preferred-placement": "rack"}
        ),
        [("", "block", "", 5), ("segment 1 worker", "", "rack", 2)],
    ),
    "a JobSet's template": (
        [job(), jobset(template=kai_level("rack")), NET],
        W1,
        [("job w-replica-1", "rack", "", 4)],
    ),
    "a Ray group's template": (
        [ray(GPU_GROUP), NET],
        RAY_WORKER | annotated(kai_level("rack")),
        [("role group gpu", "rack", "", 4)],
    ),
    "a leader that is left over": (
        [lws(5, {"subGroupSize": 2}), NET],
        LWS_WORKER | annotated(kai_level("rack", prefix="segment-")),
        [("segment 0 ", "rack", "", 2)],
    ),
    "a leader that is not": (
        [lws(4, {"subGroupSize": 2}), NET],
        LWS_WORKER | annotated(kai_level("rack", prefix="segment-")),
        [("segment 1 ", "rack", "", 2)],
    ),
    "an exclusive JobSet": (
        [job(), jobset({"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"})],
        W1,
        [("job w-replica-1", "rack", "", 4)],
    ),
    "Kueue's pod sets": (
        [torch()],
        WORKER
        | annotated(
            {f"{KUEUE}podset-preferred-topology": "rack", f"{KUEUE}podset-group-name": "all"}
        ),
        [("pod sets all", "", "rack", 4)],
    ),
    "Kueue's slices": (
        [job()],
        labelled({COMPLETION: "3"}, SLICES | {f"{KUEUE}podset-slice-size": "2"}),
        [("segment 1 ", "rack", "", 2)],
    ),
    "a JobSet's slices are its Jobs": (
        [job(), jobset()],
        W1 | annotated(SLICES),
        [("segment 1 w", "rack", "", 4)],
    ),
}
