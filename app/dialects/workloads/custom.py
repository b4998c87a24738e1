"""Readers for the kinds whose gangs a `WorkloadKind` cannot describe."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice

from app.dialects.decoding.values import dig, entries, is_true, optional_int, text
from app.dialects.schedulers import kai, kueue
from app.dialects.workloads.catalog import Workload
from app.dialects.workloads.conventions import opts_out
from app.dialects.workloads.membership import (
    GangError,
    LaterPods,
    MembershipSpec,
    Stage,
    flat_gang,
    pod_count,
)
from app.dialects.workloads.pod_facts import PodFacts
from app.dialects.workloads.replicas import (
    LWS_PREFIX,
    group_replicas,
    job_width,
    role_replicas,
    role_specs,
)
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

_LWS_GROUP_LABELS = tuple(
    LWS_PREFIX + key for key in ("group-index", "group-key", "template-revision-hash")
)
"""The labels that the workers of a LeaderWorkerSet take from their leader."""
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
    minimum = minimum or kai.batch_minimum(job.annotations, job) or whole
    finished = job.progress.finished if minimum <= width else 0
    gang_spec = flat_gang(max(minimum - finished, 1))
    gang_spec.replicas, gang_spec.finished = width, finished
    gang_spec.may_run_short = finished > 0
    return gang_spec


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
    total, is_finishing = sum(roles.values()), bool(job.finished_jobs)
    launchers = roles.get("launcher", 0)
    is_late = text(job.body, "spec.launcherCreationPolicy") == "WaitForWorkersReady"
    if not (is_late and 0 < launchers < total) or (minimum or 0) > total:
        gang_spec = by_roles(job, roles, role, minimum)
    else:
        minimum = minimum and max(minimum - launchers, 1)
        gang_spec = by_roles(job, roles | {"launcher": 0}, role, minimum)
        gang_spec.replicas, gang_spec.is_staged = total, role in roles
        if role == "launcher":
            gang_spec.groups = (gang_spec.groups[0], GroupSpec(role, launchers, late=True))
        elif role in roles and not is_finishing:
            gang_spec.later = LaterPods(None, partial(_launchers, row, job, launchers))
    gang_spec.may_run_short = is_finishing
    return gang_spec


def _launchers(row: WorkloadKind, job: Workload, number: int) -> Iterator[Stage]:
    specs = {str(name).lower(): spec for name, spec in role_specs(row, job.body).items()}
    replicas = role_replicas(job.ref.name, row, "launcher", specs["launcher"])
    yield Stage(number, replicas, ("batch/v1", "Job"))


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
    is_ordered = exclusive or text(lws.body, "spec.startupPolicy") == "LeaderReady"
    if role and is_ordered and all(roles.values()) and (least := minimum or size) <= size:
        gang_spec.groups, gang_spec.is_staged = leader_first(role, least, leads=not index), True
        if not index:
            marks = {key: pod.labels[key] for key in _LWS_GROUP_LABELS if key in pod.labels}
            expand = partial(_workers, lws, size, least - 1, marks)
            gang_spec.later = LaterPods((size, least, *marks.items()), expand)
    stated = dig(template, "subGroupPolicy.subGroupSize") or kai.segment_size(pod)
    if index is not None and stated:
        width = pod_count(stated, f"the subgroup size of {lws}")
        # LeaderWorkerSet's own rule: a leader that is left over joins the first subgroup.
        left_over = 1 if size % width != 0 and (size - 1) % width == 0 else 0
        gang_spec.segment = (max(index - left_over, 0) // width, width)
    return gang_spec


def _workers(lws: Workload, size: int, number: int, labels: dict[str, str]) -> Iterator[Stage]:
    replicas = islice(group_replicas(lws.ref.name, lws.body, size, labels), 1, None)
    said = {f"{LWS_PREFIX}size": str(size)}
    yield Stage(number, replicas, ("apps/v1", "StatefulSet"), annotations=said)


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
    if is_true(dig(cluster.body, "spec.enableInTreeAutoscaling")) and (
        follows_autoscaler or (minimum or 0) > sum(needed.values())
    ):
        # Asking for more workers than fit must not cost a cluster its head.
        gang_spec.grace_seconds = math.inf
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
