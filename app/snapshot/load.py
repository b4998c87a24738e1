"""Puts a snapshot's objects into the scheduler, as the watches would."""

import logging
from collections import Counter
from typing import Any, TypeVar

from msgspec.structs import replace

from app.admission.linting import lint_workload
from app.dialects import dra
from app.dialects.core.budgets import read_budget
from app.dialects.core.resource_quotas import read_resource_quota
from app.dialects.core.storage import STORAGE_KINDS, StorageKind
from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import (
    ApiObject,
    BudgetObject,
    NodeObject,
    NodeResourceTopologyObject,
    PodObject,
    ResourceClaimObject,
    ResourceQuotaObject,
    StatusObject,
    WorkloadObject,
)
from app.dialects.dra.inventory import Change
from app.dialects.gpus import numa
from app.dialects.manifest_files import HINT, made_up_uid
from app.dialects.node_assembler import NodeAssembler
from app.dialects.queue_status import read_usage
from app.dialects.queues import BERTH, KAI, read_queue
from app.dialects.reservations import read_reservation, stored_nodes
from app.dialects.schedulers import tas
from app.dialects.workloads.catalog import GroupKind, Workload, is_namespaced, type_of
from app.dialects.workloads.resource_claims import DEVICE_CLASS
from app.errors import UserError
from app.runtime.runtime import Runtime
from app.snapshot.format import Snapshot
from app.snapshot.holder_pods import add_holder_pods, assign_unrecorded_share
from app.snapshot.storage import LISTED_STORAGE, kinds_left_out
from extender.model.pod import Pod
from extender.model.volumes import StorageObject

log = logging.getLogger(__name__)

_Object = TypeVar("_Object", bound=ApiObject)
_Item = dict[str, Any]

_STORAGE_KINDS = {kind.name.capitalize(): kind for kind in STORAGE_KINDS}


class SnapshotLoader:
    """The loading of one snapshot, which the constructor does. It keeps the decoded objects."""

    def __init__(self, runtime: Runtime, snapshot: Snapshot) -> None:
        self.objects: list[tuple[str, str, ApiObject]] = []
        self.pods: dict[str, PodObject] = {}
        """By UID. The pods are not among the `objects`."""
        self.storage: list[StorageObject] = []
        self._runtime, self._scheduler = runtime, runtime.scheduler
        self._catalog = runtime.reader.grouper.catalog
        self._path, self._memory = snapshot.path, snapshot.memory
        self._seen: set[tuple[str, str]] = set()
        self._number = 0
        self._assumes_agents = snapshot.memory is None or snapshot.memory.assumes_agents
        """The objects come from kubectl or a person, and may lack agents and holder pods."""
        self._devices = runtime.reader.grouper.devices
        self._assembler = NodeAssembler(
            runtime.settings, self._devices, assume_agent=self._assumes_agents
        )
        self._load(snapshot.items)

    def _load(self, items: list[tuple[str, _Item]]) -> None:
        """Load every item. Pods come last, so their owners are known wherever they stand."""
        reader, skipped, pods = self._runtime.reader, Counter[str](), []
        reader.holder_namespace = None if self._assumes_agents else reader.holder_namespace
        kinds = {(kind.group, kind.name.capitalize()): kind for kind in reader.grouper.kinds}
        self._catalog.complete = True
        for self._number, (name, item) in enumerate(items, start=1):
            api = str(item.get("apiVersion") or "").strip()
            if kind := kinds.get(GroupKind.of(api, name)):
                self._put_workload(api, kind, item)
            elif name == "Pod":
                pods.append(self._read_pod(item))
            elif not self._put(api, name, item):
                skipped[name] += 1
        for kind in kinds.values() if self._memory else ():
            self._restore_kind(kind)
        self._put_pods(pods)
        self._scheduler.set_storage_complete(self._has_all_storage())
        self._warn(skipped)
        if not (self._scheduler.nodes.by_name or self._memory):
            raise UserError(f"{self._path} has no nodes; {HINT}")

    def _put(self, api: str, kind: str, item: _Item) -> bool:
        """Load an object that is neither a pod nor a workload, and say whether Berth reads it."""
        scheduler, assembler, node = self._scheduler, self._assembler, None
        plain = {"Poddisruptionbudget": self._put_budget, "Resourcequota": self._put_quota}
        plain |= {"Reservation": self._put_reservation} if api == BERTH else {}
        of_dra = {
            "Resourceslice": ("ResourceSlice", self._devices.put_slice),
            "Devicetaintrule": ("DeviceTaintRule", self._devices.put_taint_rule),
        }
        if kind == "Node":
            node = assembler.put_node(*self._read("v1", kind, item, NodeObject))
        elif kind in of_dra:
            name, put = of_dra[kind]
            self._follow(put(self._read(api or dra.APIS[0], name, item, WorkloadObject)[0]))
        elif kind == "Noderesourcetopology":
            zones, _ = self._read(
                numa.API, "NodeResourceTopology", item, NodeResourceTopologyObject
            )
            node = assembler.put_zones(zones, scheduler.unix_time(self._runtime.now()))
        elif kind == "Queue" and api in ("", BERTH, KAI):
            self._put_queue(api or BERTH, item)
        elif kind == "Namespace":
            metadata = self._read("v1", kind, item, ApiObject)[0].metadata
            scheduler.put_namespace(metadata.name, metadata.labels)
        elif kind == "Taspolicy":
            source, error = self._read(tas.API, "TASPolicy", item, StatusObject, namespaced=True)
            policy = tas.read_policy(source, self._runtime.settings.telemetry, error)
            scheduler.put_policy(policy, tas.emptied_nodes(source))
        elif kind in plain:
            plain[kind](item)
        elif (storage_kind := _STORAGE_KINDS.get(kind)) and api in ("", storage_kind.api):
            self._put_storage(storage_kind, item)
        else:
            return False
        if node:
            scheduler.put_node(node)
        return True

    def _follow(self, change: Change) -> None:
        for node in filter(None, map(self._assembler.node, sorted(change.nodes))):
            self._scheduler.put_node(node)

    def _read(
        self,
        api: str,
        kind: str,
        item: _Item,
        decoded_as: type[_Object],
        *,
        namespaced: bool = False,
    ) -> tuple[_Object, str]:
        source, error = salvage(item, decoded_as)
        key = name = source.metadata.name
        if namespaced:
            key = f"{source.metadata.namespace or 'default'}/{name}"
        self._check_identity(kind, name, f"{key} of {api}" if kind == "Queue" else key)
        if kind != "Pod":
            self.objects.append((api, kind, source))
        return source, error

    def _put_queue(self, api: str, item: _Item) -> None:
        source, error = self._read(api, "Queue", item, StatusObject)
        queue = read_queue(api, source, error)
        if api == BERTH or queue.name not in self._scheduler.queues.by_name:
            self._scheduler.put_queue(queue.name, queue)
            self._scheduler.put_past_usage(queue.name, read_usage(source))

    def _put_reservation(self, item: _Item) -> None:
        source, error = self._read(BERTH, "Reservation", item, StatusObject)
        reservation, nodes = read_reservation(source, error), stored_nodes(source)
        self._scheduler.put_reservation(reservation.name, reservation, nodes, self._runtime.now())

    def _put_budget(self, item: _Item) -> None:
        budget, _ = salvage(item, BudgetObject)
        self.objects.append(("policy/v1", "PodDisruptionBudget", budget))
        self._scheduler.put_budget(read_budget(budget))

    def _put_quota(self, item: _Item) -> None:
        quota, _ = self._read("v1", "ResourceQuota", item, ResourceQuotaObject, namespaced=True)
        self._scheduler.put_resource_quota(read_resource_quota(quota))

    def _put_storage(self, kind: StorageKind, item: _Item) -> None:
        source, error = self._read(
            kind.api, kind.name, item, kind.decoded_as, namespaced=kind.is_namespaced
        )
        self.storage.append(record := kind.read(source))
        self._scheduler.put_storage(record)
        if error:
            log.warning(f"{kind.name} {record.name} is read in part: {error}")

    def _has_all_storage(self) -> bool:
        if self._memory:
            return LISTED_STORAGE.issubset(self._memory.listed)
        pods = self._scheduler.pods.by_uid.values()
        kinds = kinds_left_out(self.storage, pods)
        if kinds and any(pod.volume_claims for pod in pods):
            message = f"pods may lack their volumes: save these kinds too: {','.join(kinds)}"
            log.warning(message, extra={"kinds": kinds})
        return not kinds

    def _put_workload(self, api: str, kind: GroupKind, item: _Item) -> None:
        source, _ = salvage(item, type_of(kind))
        if is_namespaced(kind):
            source.metadata.namespace = source.metadata.namespace or "default"
        workload = Workload.read(kind, source)
        if kind in self._runtime.reader.grouper.workload_kinds and not workload.owner:
            workload.mistakes = lint_workload(self._runtime, kind, source)
        if isinstance(source, ResourceClaimObject):
            self._follow(self._devices.put_claim(source))
        elif kind == DEVICE_CLASS:
            self._follow(self._devices.put_class(source))
        self._catalog.put(workload)
        self._catalog.listed.add(kind)
        self.objects.append((api, kind.name, source))

    def _restore_kind(self, kind: GroupKind) -> None:
        """Restore whether a kind was listed or unreadable, which its objects cannot show."""
        if self._memory and str(kind) in self._memory.listed:
            self._catalog.listed.add(kind)
        elif self._memory and (why := self._memory.unreadable.get(str(kind))):
            self._catalog.unreadable[kind] = why

    def _read_pod(self, item: _Item) -> tuple[PodObject, str]:
        source, error = self._read("v1", "Pod", item, PodObject, namespaced=True)
        metadata = source.metadata
        metadata.uid = metadata.uid or made_up_uid(metadata.namespace or "default", metadata.name)
        self._check_identity("UID", metadata.uid, metadata.uid)
        self.pods[metadata.uid] = source
        return source, error

    def _put_pods(self, pods: list[tuple[PodObject, str]]) -> None:
        unlisted, grouping = set[GroupKind](), self._runtime.grouping
        self._catalog.on_unlisted_kind = unlisted.add
        read = [(source, self._as_pod(source, error)) for source, error in pods]
        # Holder pods first, and last the pods whose shared GPUs have to be guessed.
        read.sort(key=lambda each: (not each[1].is_holder_pod, not each[1].recorded_gpus))
        limitable = set(self._memory.limitable if self._memory else ())
        for source, pod in read:
            if pod.uid in limitable:
                pod = replace(pod, shape=replace(pod.shape, can_be_limited=True))
            if self._memory and pod.gpu_env_error:
                # Without its environment, every pod with a share would seem to have this error.
                pod = replace(pod, gpu_env_error=self._memory.miswired.get(pod.uid, ""))
            put_pod(
                self._runtime,
                assign_unrecorded_share(self._scheduler, source, pod)
                if self._assumes_agents
                else pod,
            )
            grouping.update_message(source)
            if pod.error:
                log.warning(pod.error, extra={"reason": "InvalidPod", "pod": pod.key})
        if unlisted and not self._memory:
            kinds = sorted(map(str, unlisted))
            message = f"pods may lack their gangs: save these kinds too: {', '.join(kinds)}"
            log.warning(message, extra={"kinds": kinds})

    def _as_pod(self, source: PodObject, error: str) -> Pod:
        """Read a pod. Some files of version 1 have only `whenUnsatisfiable` of its spread."""
        read, spread = self._runtime.grouping.read, source.spec.topology_spread_constraints
        whole = tuple(each for each in spread if each.topology_key)
        if whole == spread:
            return read(source, error)
        spec = replace(source.spec, topology_spread_constraints=whole)
        pod = read(replace(source, spec=spec), error)
        if all(each.topology_key or each.when_unsatisfiable == "ScheduleAnyway" for each in spread):
            return pod
        return replace(pod, unevaluated="a spread constraint whose topologyKey the file lacks")

    def _warn(self, skipped: Counter[str]) -> None:
        if skipped:
            message = f"skipped kinds that Berth does not read: {', '.join(sorted(skipped))}"
            log.warning(message, extra={"kinds": skipped})
        for name, condition in self._scheduler.queues.not_ready().items():
            log.warning(condition.message, extra={"reason": condition.reason, "queue": name})
        for policy in self._scheduler.telemetry.policies():
            if policy.error:
                log.warning(policy.error, extra={"reason": "PolicyInvalid", "policy": policy.key})

    def _check_identity(self, kind: str, name: str, key: str) -> None:
        path, number = self._path, self._number
        if not name:
            raise UserError(f"{path}: object {number}, a {kind}, has no metadata.name")
        if (kind, key) in self._seen:
            raise UserError(f"{path}: {kind} {key} appears twice (again as object {number})")
        self._seen.add((kind, key))


def put_pod(runtime: Runtime, pod: Pod) -> None:
    """Put a pod into the scheduler, after any holder pods that no kubelet is there to run."""
    if runtime.reader.holder_namespace is None or pod.uid in runtime.scheduler.pods.holds:
        add_holder_pods(runtime.scheduler, pod, runtime.settings.holder_namespace, runtime.now())
    runtime.scheduler.put_pod(pod, runtime.now())
