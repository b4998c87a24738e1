"""Readers for the kinds whose gangs a `WorkloadKind` cannot describe."""

import math

from app.dialects.decoding.values import dig, entries, is_true, optional_int, text
from app.dialects.schedulers import kai, kueue
from app.dialects.workloads.catalog import Workload
from app.dialects.workloads.conventions import opts_out
from app.dialects.workloads.membership import GangError, MembershipSpec, flat_gang, pod_count
from app.dialects.workloads.pod_facts import PodFacts
from app.dialects.workloads.roles import (
    by_roles,
    leader_first,
    read_row,
    role_of,
    roles_of,
    stated_minimum,
)
from app.settings import WorkloadKind
from extender.model.gang import GroupSpec, TopologyRequest

LWS_PREFIX = "leaderworkerset.sigs.k8s.io/"
_MIN_SCALE = ("autoscaling.knative.dev/min-scale", "autoscaling.knative.dev/minScale")


def read_job(
    row: WorkloadKind, job: Workload, pod: PodFacts, minimum: int | None
) -> MembershipSpec | None:
    """Read a Job's gang.

    Kueue's required topology applies to all of a Job's pods, so with it they start together.
    """
    if job.owner and job.owner.kind == "RayJob":
        # It submits the work to a cluster that runs. What the RayJob says is about that cluster.
        return None
    width = job_width(job.body)
    whole = (
        pod_count(width or 1, f"spec.parallelism of {job}") if kueue.requires_topology(pod) else 1
    )
    gang_spec = flat_gang(minimum or kai.batch_minimum(job.annotations, job) or whole)
    gang_spec.replicas = width
    return gang_spec


def job_width(job: object) -> int:
    """Return how many pods a Job runs at once."""
    parallelism, completions = (
        optional_int(dig(job, f"spec.{key}")) for key in ("parallelism", "completions")
    )
    width = 1 if parallelism is None else parallelism
    return max(width if completions is None else min(width, completions), 0)


def read_stateful_set(
    row: WorkloadKind, owner: Workload, pod: PodFacts, minimum: int | None
) -> MembershipSpec:
    if minimum and minimum > 1 and text(owner.body, "spec.podManagementPolicy") != "Parallel":
        raise GangError(
            f"{owner} creates one pod at a time; remove its gang size, or create it again"
            " with podManagementPolicy: Parallel"
        )
    return read_row(row, owner, pod, minimum)


def read_mpi_job(
    row: WorkloadKind, job: Workload, pod: PodFacts, minimum: int | None
) -> MembershipSpec:
    roles, role = roles_of(row, job), role_of(row, pod)
    minimum = minimum or stated_minimum(row, job)
    if text(job.body, "spec.launcherCreationPolicy") != "WaitForWorkersReady":
        return by_roles(job, roles, role, minimum)
    launchers = roles.pop("launcher", 0)
    minimum = minimum and max(minimum - launchers, 1)
    gang_spec = by_roles(job, roles | {"launcher": 0}, role, minimum)
    if role == "launcher":
        gang_spec.groups = (gang_spec.groups[0], GroupSpec(role, launchers, late=True))
    return gang_spec


def read_leader_worker_set(
    row: WorkloadKind, lws: Workload, pod: PodFacts, minimum: int | None
) -> MembershipSpec:
    """Read the gang of one group of a LeaderWorkerSet.

    During a rollout a pod's own annotation has the size that its group was created with.
    """
    template = dig(lws.body, "spec.leaderWorkerTemplate")
    given = pod.annotations.get(f"{LWS_PREFIX}size", dig(template, "size"))
    size = pod_count(given, f"the size of {lws}", default=1)
    index = optional_int(pod.labels.get(f"{LWS_PREFIX}worker-index"))
    role = "" if index is None else "workers" if index else "leader"
    workers = dig(template, "workerTemplate")
    leaders = 0 if opts_out(dig(template, "leaderTemplate") or workers) else 1
    roles = {"leader": leaders, "workers": 0 if opts_out(workers) else size - 1}
    gang_spec = by_roles(lws, roles, role, minimum)
    gang_spec.revision = pod.labels.get(f"{LWS_PREFIX}template-revision-hash", "")
    if exclusive := lws.annotations.get(f"{LWS_PREFIX}exclusive-topology"):
        gang_spec.topology_requests = (TopologyRequest("", required=exclusive),)
    # In both cases the controller creates the workers only once the leader has a node.
    if role and leaders and (exclusive or text(lws.body, "spec.startupPolicy") == "LeaderReady"):
        gang_spec.groups = leader_first(role, minimum or size, leads=not index)
    stated = dig(template, "subGroupPolicy.subGroupSize") or kai.segment_size(pod)
    if index is not None and stated:
        width = pod_count(stated, f"the subgroup size of {lws}")
        # LeaderWorkerSet's own rule: a leader that is left over joins the first subgroup.
        left_over = 1 if size % width != 0 and (size - 1) % width == 0 else 0
        gang_spec.segment = (max(index - left_over, 0) // width, width)
    return gang_spec


def read_ray_cluster(
    row: WorkloadKind, cluster: Workload, pod: PodFacts, minimum: int | None
) -> MembershipSpec | None:
    node_type = pod.labels.get("ray.io/node-type")
    if node_type not in (None, "head", "worker"):
        # The Job that clears Redis runs when the cluster's pods are gone.
        return None
    needed = {"head": 0 if opts_out(dig(cluster.body, "spec.headGroupSpec.template")) else 1}
    wanted, follows_autoscaler = dict(needed), False
    for spec in entries(cluster.body, "spec.workerGroupSpecs"):
        name = f"group {text(spec, 'groupName')}"
        replicas, least, hosts = (
            pod_count(dig(spec, key), f"{key} of {name} in {cluster}", least=0, default=default)
            for key, default in (("replicas", 0), ("minReplicas", 0), ("numOfHosts", 1))
        )
        if is_true(dig(spec, "suspend") or dig(spec, "suspended")) or opts_out(
            dig(spec, "template")
        ):
            continue
        if (most := optional_int(dig(spec, "maxReplicas"))) is not None:
            replicas = min(replicas, max(most, 0))
        needed[name], wanted[name] = (least or replicas) * hosts, max(least, replicas) * hosts
        follows_autoscaler |= not least
    head = node_type == "head" or pod.labels.get("ray.io/group") == "headgroup"
    role = "head" if head else f"group {pod.labels.get('ray.io/group')}"
    gang_spec = by_roles(cluster, needed, role, minimum)
    gang_spec.replicas, gang_spec.role_replicas = sum(wanted.values()), wanted.get(role, 0)
    if follows_autoscaler and is_true(dig(cluster.body, "spec.enableInTreeAutoscaling")):
        # Asking for more workers than fit must not cost a cluster its head.
        gang_spec.grace_seconds = math.inf
    return gang_spec


def read_spark_application(
    row: WorkloadKind, application: Workload, pod: PodFacts, minimum: int | None
) -> MembershipSpec:
    gang_spec = flat_gang(1)
    gang_spec.replicas = 1 + (optional_int(dig(application.body, "spec.executor.instances")) or 1)
    if minimum and minimum > 1:
        role = pod.labels.get("spark-role", "driver")
        gang_spec.groups = leader_first(role, minimum, leads=role == "driver")
    return gang_spec


def read_revision(
    row: WorkloadKind, revision: Workload, pod: PodFacts, minimum: int | None
) -> MembershipSpec:
    """Read a Knative Revision's gang.

    It is never evicted for too few pods, as the rest still serve.
    """
    key = next((key for key in _MIN_SCALE if key in revision.annotations), _MIN_SCALE[0])
    scale = pod_count(
        revision.annotations.get(key), f"annotation {key} of {revision}", least=0, default=1
    )
    gang_spec = flat_gang(minimum or scale or 1)
    gang_spec.grace_seconds = math.inf
    return gang_spec
