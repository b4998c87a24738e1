"""Read a SparkApplication's gang, and the pod that its driver will create for an executor."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from app.dialects.decoding.values import Json, dig, is_true, mapping, optional_int, text
from app.dialects.workloads.catalog import Workload
from app.dialects.workloads.membership import LaterPods, MembershipSpec, Replica, Stage, flat_gang
from app.dialects.workloads.pod_facts import PodFacts
from app.dialects.workloads.roles import leader_first
from app.settings import WorkloadKind

APP_NAME = "sparkoperator.k8s.io/app-name"

_SIZE_FIELDS = ("cores", "coreRequest", "memory", "gpu")
_POD_FIELDS = ("affinity", "tolerations", "schedulerName", "priorityClassName")
EXECUTOR_FIELDS = (*_SIZE_FIELDS, *_POD_FIELDS, "instances", "memoryOverhead", "nodeSelector")
"""What is read of `spec.executor`, beside its labels and annotations."""

_JVM_SIZE = re.compile(r"([0-9]{1,12})([kmgt]?)b?")
_MEBIBYTES = {"k": 1 / 1024, "": 1, "m": 1, "g": 1 << 10, "t": 1 << 20}
_DEFAULT_MIB, _LEAST_OVERHEAD_MIB = 1024, 384


def read_spark_application(
    row: WorkloadKind, application: Workload, pod: PodFacts, minimum: int | None
) -> MembershipSpec:
    spec, gang_spec = application.body["spec"], flat_gang(1)
    gang_spec.replicas = 1 + (optional_int(dig(spec, "executor.instances")) or 1)
    if not minimum or minimum == 1:
        return gang_spec
    role = pod.labels.get("spark-role", "driver")
    gang_spec.groups = leader_first(role, minimum, leads=role == "driver")
    gang_spec.is_staged, needed = True, minimum - 1
    if is_true(dig(spec, "dynamicAllocation.enabled")):
        # The driver lets idle executors go, and is not waiting for them.
        gang_spec.may_run_short = True
        needed = min(needed, optional_int(dig(spec, "dynamicAllocation.minExecutors")) or 0)
    if role == "driver" and any(dig(spec, f"executor.{key}") for key in _SIZE_FIELDS):
        gang_spec.later = LaterPods(needed, partial(_executors, application, needed))
    return gang_spec


def _executors(application: Workload, number: int) -> Iterator[Stage]:
    name, template = application.ref.name, _executor_template(application.body["spec"])
    labels = {APP_NAME: name, "spark-role": "executor"}
    replicas = (Replica(f"{name}-exec-{n}", template, labels) for n in range(1, number + 1))
    yield Stage(number, replicas, ("v1", "Pod"))


def _executor_template(spec: Json) -> Json:
    executor = mapping(spec, "executor")
    cores = executor.get("coreRequest") or executor.get("cores") or 1
    requests = {"cpu": cores, "memory": f"{_memory_mib(spec)}Mi"}
    if gpus := optional_int(dig(executor, "gpu.quantity")):
        requests[text(executor, "gpu.name")] = gpus
    pod = {key: executor[key] for key in _POD_FIELDS if key in executor}
    pod["nodeSelector"] = mapping(spec, "nodeSelector") | mapping(executor, "nodeSelector")
    pod["containers"] = [{"name": "executor", "resources": {"requests": requests}}]
    metadata = {key: mapping(executor, key) for key in ("labels", "annotations")}
    return {"metadata": metadata, "spec": pod}


def _memory_mib(spec: Json) -> int:
    """Return an executor's heap with its overhead, which Spark sets higher for Python and R."""
    heap = _mebibytes(text(spec, "executor.memory")) or _DEFAULT_MIB
    factor = 0.4 if text(spec, "type") in ("Python", "R") else 0.1
    with suppress(ValueError):
        stated = float(text(spec, "memoryOverheadFactor"))
        factor = stated if 0 <= stated < 1000 else factor
    overhead = _mebibytes(text(spec, "executor.memoryOverhead"))
    return heap + (overhead or max(int(heap * factor), _LEAST_OVERHEAD_MIB))


def _mebibytes(size: str) -> int:
    """Read a size as the JVM writes it, such as `512m`. Returns 0 for anything else."""
    match = _JVM_SIZE.fullmatch(size.lower())
    return math.ceil(int(match[1]) * _MEBIBYTES[match[2]]) if match else 0
