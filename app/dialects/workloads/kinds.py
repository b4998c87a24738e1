"""The kinds of workload that Berth knows. The setting `workloadKinds` adds or replaces rows."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from app.dialects.schedulers import volcano
from app.dialects.workloads import custom, spark
from app.dialects.workloads.catalog import GroupKind, Workload
from app.dialects.workloads.jobset import read_jobset
from app.dialects.workloads.membership import MembershipSpec
from app.dialects.workloads.pod_facts import PodFacts
from app.dialects.workloads.roles import read_row
from app.dialects.workloads.volcano_job import read_volcano_job
from app.settings import WorkloadKind

ReadMembership = Callable[[WorkloadKind, Workload, PodFacts, int | None], MembershipSpec | None]
"""A function that reads a pod's place in a workload's gang, or returns None for no member.

Its last argument is the minimum that an annotation gives, if any.
"""


class KindReader(NamedTuple):
    """A kind's description, and the function that reads its gangs."""

    row: WorkloadKind
    read: ReadMembership = read_row


def _row(group: str, kind: str, read: ReadMembership = read_row, **fields: object) -> KindReader:
    return KindReader(WorkloadKind.model_validate({"group": group, "kind": kind, **fields}), read)


def _kubeflow(kind: str, roles: str, *minimums: str, read: ReadMembership = read_row) -> KindReader:
    return _row(
        "kubeflow.org",
        kind,
        read,
        roles=f"spec.{roles}",
        roleLabels=["training.kubeflow.org/replica-type", "training.kubeflow.org/job-role"],
        minMember=["spec.runPolicy.schedulingPolicy.minAvailable", *minimums],
    )


BUILT_IN = (
    _row("batch", "Job", custom.read_job),
    _row("batch", "CronJob", gangPer="child"),
    _row("apps", "Deployment", gangPer="pod", replicas="spec.replicas"),
    _row("apps", "ReplicaSet", replicas="spec.replicas"),
    _row("apps", "StatefulSet", custom.read_stateful_set, replicas="spec.replicas"),
    _row(
        "batch.volcano.sh",
        "Job",
        read_volcano_job,
        roles="spec.tasks",
        roleLabels=[volcano.TASK],
        minMember=["spec.minAvailable"],
    ),
    _row("jobset.x-k8s.io", "JobSet", read_jobset),
    _row(
        "leaderworkerset.x-k8s.io",
        "LeaderWorkerSet",
        custom.read_leader_worker_set,
        nameLabel="leaderworkerset.sigs.k8s.io/name",
        splitLabel="leaderworkerset.sigs.k8s.io/group-index",
    ),
    _kubeflow("PyTorchJob", "pytorchReplicaSpecs", "spec.elasticPolicy.minReplicas"),
    _kubeflow("TFJob", "tfReplicaSpecs"),
    _kubeflow("XGBoostJob", "xgbReplicaSpecs"),
    _kubeflow("JAXJob", "jaxReplicaSpecs"),
    _kubeflow("PaddleJob", "paddleReplicaSpecs", "spec.elasticPolicy.minReplicas"),
    _kubeflow("MPIJob", "mpiReplicaSpecs", read=custom.read_mpi_job),
    _row("kubeflow.org", "Notebook"),
    _row("trainer.kubeflow.org", "TrainJob", gangPer="child"),
    _row("ray.io", "RayCluster", custom.read_ray_cluster),
    _row("ray.io", "RayJob", gangPer="child"),
    _row("ray.io", "RayCronJob", gangPer="child"),
    _row("ray.io", "RayService", gangPer="child"),
    _row("argoproj.io", "Workflow", gangPer="child"),
    _row(
        "sparkoperator.k8s.io",
        "SparkApplication",
        spark.read_spark_application,
        nameLabel=spark.APP_NAME,
    ),
    _row("serving.knative.dev", "Revision", custom.read_revision),
    _row("serving.knative.dev", "Configuration", gangPer="child"),
    _row("serving.knative.dev", "Service", gangPer="child"),
)


def kind_readers(rows: Iterable[WorkloadKind]) -> dict[GroupKind, KindReader]:
    """Return the built-in readers by kind, with these rows added or put in their place."""
    return {
        GroupKind(reader.row.group, reader.row.kind): reader
        for reader in (*BUILT_IN, *map(KindReader, rows))
    }
