"""Kueue's Cohort, ClusterQueue, LocalQueue and ResourceFlavor, in v1beta1 and v1beta2."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import field

from app.dialects.queue_import.sources import Fields, Quantity, Source

GROUP = "kueue.x-k8s.io"

StopPolicy = Literal["None", "Hold", "HoldAndDrain"]


class ResourceQuota(Fields):
    name: str = ""
    nominal_quota: Quantity | None = None
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class FlavorQuotas(Fields):
    name: str = ""
    resources: tuple[ResourceQuota, ...] = ()


class ResourceGroup(Fields):
    covered_resources: tuple[str, ...] = ()
    flavors: tuple[FlavorQuotas, ...] = ()


class FairSharing(Fields):
    weight: Quantity = 1


class Preemption(Fields):
    reclaim_within_cohort: str = "Never"
    within_cluster_queue: str = "Never"
    borrow_within_cohort: dict[str, Any] = field(default_factory=dict)


class Cohort(Fields):
    parent_name: str = ""
    resource_groups: tuple[ResourceGroup, ...] = ()
    fair_sharing: FairSharing | None = None


class ClusterQueue(Fields):
    cohort_name: str = ""
    cohort: str = ""
    """The same in v1beta1."""
    resource_groups: tuple[ResourceGroup, ...] = ()
    fair_sharing: FairSharing | None = None
    namespace_selector: dict[str, Any] | None = None
    queueing_strategy: Literal["BestEffortFIFO", "StrictFIFO"] = "BestEffortFIFO"
    stop_policy: StopPolicy = "None"
    preemption: Preemption | None = None
    flavor_fungibility: dict[str, Any] = field(default_factory=dict)
    admission_checks: tuple[Any, ...] = ()
    admission_checks_strategy: dict[str, Any] = field(default_factory=dict)
    admission_scope: dict[str, Any] = field(default_factory=dict)
    concurrent_admission_policy: dict[str, Any] = field(default_factory=dict)


class LocalQueue(Fields):
    cluster_queue: str = ""
    stop_policy: StopPolicy = "None"
    fair_sharing: FairSharing | None = None


class ResourceFlavor(Fields):
    node_labels: dict[str, str] = field(default_factory=dict)
    node_taints: tuple[Any, ...] = ()
    tolerations: tuple[Any, ...] = ()
    topology_name: str = ""


def note_policies(source: Source[ClusterQueue]) -> None:
    """Note the fields of a ClusterQueue that no field of a Queue stands for."""
    for path, message in _policies(source.spec):
        source.note(f"spec.{path}", message)


def _policies(spec: ClusterQueue) -> Iterator[tuple[str, str]]:
    preemption, in_cohort = spec.preemption or Preemption(), spec.cohort_name or spec.cohort
    if spec.queueing_strategy == "StrictFIFO":
        yield "queueingStrategy", "is StrictFIFO, but a job that does not fit blocks no other"
    if in_cohort and (policy := preemption.reclaim_within_cohort) != "Any":
        message = f"is {policy}, but Berth takes back a lent quota, whatever the priorities"
        yield "preemption.reclaimWithinCohort", message
    if (policy := preemption.within_cluster_queue) != "LowerPriority":
        message = f"is {policy}, but a job preempts those of lower priority in its Queue, no others"
        yield "preemption.withinClusterQueue", message
    if preemption.borrow_within_cohort.get("policy", "Never") != "Never":
        message = "is left out: between Queues, shares decide who is evicted, and priorities do not"
        yield "preemption.borrowWithinCohort", message
    if spec.flavor_fungibility or any(len(each.flavors) > 1 for each in spec.resource_groups):
        yield "flavorFungibility", "is left out: Berth picks nodes, and has no order of flavors"
    checks = "is left out: jobs start without these checks"
    for path, value, message in (
        ("admissionChecks", spec.admission_checks, checks),
        ("admissionChecksStrategy", spec.admission_checks_strategy, checks),
        (
            "admissionScope",
            spec.admission_scope,
            "is left out: see the setting usageHalfLifeSeconds",
        ),
        ("concurrentAdmissionPolicy", spec.concurrent_admission_policy, "has no counterpart"),
    ):
        if value:
            yield path, message
