"""One node's allocations, their totals, and which pod has which GPU.

Only `Index` changes a `NodeInfo`, and it then copies the result into the node table. Code that
looks closely at a single node, such as the choice of victims or the last check before a Binding,
reads it directly.

What must hold:
- `used` and `held` are always current. `assignment` is current after `refresh`.
- Devices are assigned afresh from the allocations after each change. The result depends on what is
  there, and not on the order of events, so a restarted Berth arrives at the same one.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from extender.index.allocations import Allocation, AllocationState
from extender.index.devices.assignment import (
    DeviceAssignment,
    DeviceConsumer,
    FreeDevices,
    assign_devices,
    assign_with_claims,
)
from extender.index.devices.claims import DraNode, as_kubelet_sees
from extender.index.devices.link_outcomes import is_always_linked
from extender.index.devices.links import UNKNOWN_LINKS, GpuLinkCache
from extender.index.devices.shared_gpus import (
    SharedGpu,
    SharedGpus,
    assign_shares,
    choose_shared_gpus,
)
from extender.index.devices.topology_manager import NumaAdmission
from extender.model.gpu_links import LinkClass
from extender.model.gpus import GpuKind
from extender.model.node import Node
from extender.model.pod import HOLDER_POD_SHAPE, Pod, PodShape, Strictness
from extender.model.ports import HostPort
from extender.model.resources import GPU, MILLI_GPU

NO_ROW = -1
_NO_GPUS = GpuKind()
_NO_SHARED_GPUS = SharedGpus()


class NodeInfo:
    """A node with its bound pods and holds, like kube-scheduler's `NodeInfo`.

    Exists while the node or any allocation on it does, as the node and pod watches are not in step.
    """

    def __init__(self, gpu_links: GpuLinkCache) -> None:
        self.node: Node | None = None
        self.row = NO_ROW
        self.links_id = UNKNOWN_LINKS
        """The number of its link matrix in `GpuLinkCache`."""
        self.dra: DraNode | None = None
        self.kind = _NO_GPUS
        self.capacity: dict[str, int] = {}
        """The node's allocatable resources, and its GPUs of all forms as `MILLI_GPU`."""
        self.allocations: dict[str, Allocation] = {}
        """Bound pods and holds, by pod UID."""
        self.holds: dict[str, Allocation] = {}
        self.removed_in_trial: dict[str, Allocation] = {}
        """Bound pods that a trial has removed, and that kubelet therefore still counts."""
        self.used: dict[str, int] = {}
        """What bound pods request, by resource."""
        self.held: dict[str, int] = {}
        """What holds request, by resource."""
        self.assignment = DeviceAssignment()
        self.shared = _NO_SHARED_GPUS
        self.unsafe = False
        """kubelet might hand out a GPU that is unhealthy, or shared without a holder pod."""
        self.ports: dict[str, tuple[HostPort, ...]] = {}
        """Host ports, by pod UID."""
        self._with_devices: dict[str, Allocation] = {}
        """The allocations that need GPUs, or something that kubelet could pin to a NUMA zone."""
        self._sharing = 0
        """How many allocations are sharers or holder pods."""
        self._stale = False
        self._gpu_links = gpu_links

    def set_node(self, node: Node | None) -> None:
        """Replace the node, and recount its pods, whose size in GPUs depends on its kind."""
        for allocation in self.allocations.values():
            self._count(allocation, -1)
        self.node, self.kind = node, node.kind if node else _NO_GPUS
        self.links_id = self._gpu_links.number(node.gpu_links) if node else UNKNOWN_LINKS
        self.dra = (
            DraNode(node, node.dra, self._gpu_links, self.links_id) if node and node.dra else None
        )
        self.capacity = dict(node.allocatable) if node else {}
        sizes = self.kind.milli_by_resource
        if milli := sum(self.capacity.get(name, 0) * each for name, each in sizes):
            self.capacity[MILLI_GPU] = min(milli, 1 << 45)
        for allocation in self.allocations.values():
            self._count(allocation, +1)
        self._assign_devices()

    def add(self, allocation: Allocation) -> None:
        """Add an allocation. Call `refresh` before reading `assignment`."""
        uid, shape = allocation.pod.uid, allocation.pod.shape
        self._count(allocation, +1)
        self.allocations[uid] = allocation
        self.removed_in_trial.pop(uid, None)
        if allocation.state is not AllocationState.BOUND:
            self.holds[uid] = allocation
        if shape.ports:
            self.ports[uid] = shape.ports
        if shape.containers or shape.gpus_per_container or shape.share or shape.claims:
            self._with_devices[uid] = allocation
            self._on_devices_changed(allocation, +1)

    def remove(self, allocation: Allocation) -> None:
        """Remove an allocation. Call `refresh` before reading `assignment`."""
        self._count(allocation, -1)
        del self.allocations[allocation.pod.uid]
        self.holds.pop(allocation.pod.uid, None)
        self.ports.pop(allocation.pod.uid, None)
        if self._with_devices.pop(allocation.pod.uid, None):
            self._on_devices_changed(allocation, -1)

    def refresh(self) -> None:
        """Assign devices again, if a change calls for it."""
        if self._stale:
            self._assign_devices()

    def devices_of(self, uid: str) -> int:
        """Return the mask of a pod's GPUs, whether it has them whole or shares them."""
        gpus = self.shared.by_sharer.get(uid)
        return sum(gpu.device for gpu in gpus) if gpus else self.assignment.devices.get(uid, 0)

    def holder_pods_needed_by(self, allocation: Allocation) -> int:
        """Count the shared GPUs that have no holder pod and have this as their first sharer."""
        gpus = self.shared.by_sharer.get(allocation.pod.uid, ())
        return sum(gpu.holder_pod is None and gpu.sharers[0] is allocation for gpu in gpus)

    def admission(self, shape: PodShape, free_devices: FreeDevices) -> NumaAdmission:
        """Predict what kubelet would give a pod out of these free devices."""
        if self.dra and self.dra.dra.serves_gpus:
            return self._admission_with_claims(self.dra, shape, free_devices)
        if self.node and self.node.zones:
            return self._gpu_links.admission(self.links_id, self.node.zones, *free_devices, shape)
        gpus = self._gpu_links.choice(self.links_id, free_devices.gpus, shape.gpus_per_container)
        return NumaAdmission(gpus, ())

    def shared_gpus_for(self, pod: Pod, seed: str) -> tuple[str, ...]:
        """Choose a sharer's GPUs, and return the names of their holder pods.

        A hold keeps this choice. One that slid to another GPU would take room that was cleared
        there for another pod.
        """
        if (share := pod.shape.share) is None:
            return ()
        excluded = pod.shape.qos.excluded_classes
        gpus = [
            gpu
            for gpu in self.open_shared_gpus()
            if gpu.admits(pod.shape) and not gpu.class_bits & excluded
        ]
        return choose_shared_gpus(gpus, share.units(self.kind.memory_mib), share.gpu_count, seed)

    def gpus_after_holds(self, pod: Pod) -> int:
        """Predict the mask of GPUs that a pod would get if it were bound after all holds."""
        if pod.shape.share is None:
            return self.admission(pod.shape, self.assignment.free).gpus
        probe = replace(pod, uid="/probe", gpu_uuids=())
        names = self.shared_gpus_for(pod, "")
        last = Allocation(probe, "", AllocationState.COLLECTING, 1 << 62, shared_gpus=names)
        self.add(last)
        self.refresh()
        gpus = self.devices_of(last.pod.uid)
        self.remove(last)
        self.refresh()
        return gpus

    def link_class(self, devices: int) -> LinkClass | None:
        return self._gpu_links.link_class(self.links_id, devices)

    def lacks_links(self, allocation: Allocation) -> bool:
        """Say whether the pod requires NVLink and its GPUs are not known to be connected."""
        if not allocation.pod.shape.needs_links:
            return False
        link_class = self.link_class(self.assignment.devices[allocation.pod.uid])
        return link_class is None or link_class < LinkClass.CONNECTED

    def may_lack_links(self, shape: PodShape, hold: Allocation | None = None) -> bool:
        """Say whether kubelet might give unconnected GPUs to a hold, or else to one more pod."""
        node = self.node
        if node is None or node.all_to_all_nvlink or (node.dra and node.dra.serves_gpus):
            return False
        ahead = sorted(self._with_devices.values(), key=_kubelet_order)
        consumers = self._consumers(node, ahead[: ahead.index(hold)] if hold else ahead)
        return not is_always_linked(node, self._gpu_links, self.links_id, consumers, shape)

    def lacks_zone(self, allocation: Allocation) -> bool:
        """Say whether kubelet would fail the pod, or not give it the one zone that it requires."""
        uid, required = allocation.pod.uid, allocation.pod.shape.numa is Strictness.REQUIRED
        has_devices = uid in self._with_devices
        return uid in self.assignment.rejected or (
            required and has_devices and uid not in self.assignment.aligned
        )

    def free_signed(self, resource: str) -> int:
        """Return what no allocation has. The amount is negative while holds wait for victims."""
        taken = self.used.get(resource, 0) + self.held.get(resource, 0)
        return self.capacity.get(resource, 0) - taken

    def open_shared_gpus(self) -> list[SharedGpu]:
        """Return the shared GPUs that take new sharers.

        None do while a hold waits for a whole GPU, or that GPU might never come free.
        """
        if self.held.get(GPU) and self.free_signed(GPU) < 0:
            return []
        return [gpu for gpu in self.shared.gpus if not gpu.closed]

    def planned_holds(self) -> list[Allocation]:
        """Return the holds in the state `PLANNED`, oldest first."""
        planned = [each for each in self.holds.values() if each.state is AllocationState.PLANNED]
        return sorted(planned, key=_kubelet_order)

    def ahead_of(self, hold: Allocation) -> list[Allocation]:
        """Return the bound pods, and the holds that kubelet would see before this one."""
        order = _kubelet_order(hold)
        return [each for each in self.allocations.values() if _kubelet_order(each) < order]

    def _admission_with_claims(
        self, dra: DraNode, shape: PodShape, free: FreeDevices
    ) -> NumaAdmission:
        """Predict what kubelet would pin, and which cards the claims would get after all holds."""
        pinned = NumaAdmission(0, ())
        if zones := dra.node.zones:
            own = as_kubelet_sees(shape)
            pinned = self._gpu_links.admission(self.links_id, zones, 0, free.zones, own)
        found = dra.predict(shape, dra.claims_of(shape), self.assignment.claims.use, pinned.zones)
        cards = dra.cards_of(found.devices) if found else 0
        aligned = pinned.aligned and dra.is_in_one_zone(cards, pinned.zones)
        return pinned._replace(gpus=cards, aligned=aligned)

    def _count(self, allocation: Allocation, sign: int) -> None:
        pod = allocation.pod
        totals = self.used if allocation.state is AllocationState.BOUND else self.held
        for name, amount in pod.shape.requests:
            _add(totals, name, sign * amount)
        if pod.shape.has_gpus and not pod.is_holder_pod:
            _add(totals, MILLI_GPU, sign * pod.shape.milli_on(self.kind))

    def _count_shared_gpus(self, sign: int) -> None:
        """Correct the totals for shared GPUs whose holder pod is missing or would go.

        A holder pod that exists is counted like any other pod.
        """
        without_holder_pod = [
            gpu.lost_holder_pod for gpu in self.shared.gpus if gpu.holder_pod is None
        ]
        lost = without_holder_pod.count(True)
        to_create = len(without_holder_pod) - lost
        for name, amount in HOLDER_POD_SHAPE.requests:
            _add(self.used, name, sign * amount * (lost - len(self.shared.freed_holder_pods)))
            _add(self.held, name, sign * amount * to_create)

    def _on_devices_changed(self, allocation: Allocation, sign: int) -> None:
        shape = allocation.pod.shape
        if shape.share or allocation.pod.is_holder_pod:
            self._sharing += sign
        if shape.gpus_per_container or shape.share or self.dra or (self.node and self.node.zones):
            self._stale = True
            if self._sharing or self.shared is not _NO_SHARED_GPUS:
                # Shared GPUs count in `used` and `held`, which cannot wait for `refresh`.
                self._assign_devices()

    def _assign_devices(self) -> None:
        self._stale = False
        node, allocations = self.node, sorted(self._with_devices.values(), key=_kubelet_order)
        removed = list(self.removed_in_trial.values())
        if self._sharing or self.shared is not _NO_SHARED_GPUS:
            self._count_shared_gpus(-1)
            self.shared = (
                assign_shares(node, allocations, removed) if self._sharing else _NO_SHARED_GPUS
            )
            self._count_shared_gpus(+1)
        if node is None:
            self.assignment, self.unsafe = DeviceAssignment(), False
            return
        if self._sharing or node.zones or node.observed:
            consumers = list(self._consumers(node, allocations))
        else:
            consumers = [
                DeviceConsumer(each.pod.uid, each.pod.shape, each, each.recorded_gpus)
                for each in allocations
            ]
        removed += self.shared.freed_holder_pods
        self.assignment = (
            assign_with_claims(self.dra, consumers, allocations, removed)
            if self.dra
            else assign_devices(node, self._gpu_links, self.links_id, consumers, removed)
        )
        self.unsafe = bool(
            node.gpu_devices and self.assignment.free_of_bound.gpus & node.unhealthy_gpus
        )
        if self.dra:
            self.unsafe |= self.dra.offers_faulty_card(self.assignment.claims.use_of_bound)
        for gpu in self.shared.gpus:
            gpu.device = self.assignment.devices.get(self._key_of(gpu), 0)
            self.unsafe |= gpu.lost_holder_pod

    def _consumers(self, node: Node, allocations: list[Allocation]) -> Iterator[DeviceConsumer]:
        """Yield the pods that kubelet sees, with a stand-in for each missing holder pod."""
        by_holder_pod = {gpu.holder_pod.pod.uid: gpu for gpu in self.shared.gpus if gpu.holder_pod}
        for allocation in allocations:
            pod, recorded = allocation.pod, allocation.recorded_gpus
            if pod.is_holder_pod:
                if pod.uid not in by_holder_pod:
                    continue
                recorded = by_holder_pod[pod.uid].recorded_device
            for gpu in self.shared.by_sharer.get(pod.uid, ()):
                if gpu.holder_pod is None and gpu.sharers[0] is allocation:
                    yield DeviceConsumer(
                        self._key_of(gpu), HOLDER_POD_SHAPE, allocation, gpu.recorded_device
                    )
            if pod.shape.gpus_per_container or (
                node.zones and (pod.shape.containers or pod.shape.claims)
            ):
                observed = None
                if node.observed and allocation.state is AllocationState.BOUND:
                    observed = node.observed.get(pod.key)
                    if observed == allocation.stale_observation:
                        observed = None
                yield DeviceConsumer(pod.uid, pod.shape, allocation, recorded, observed)

    def _key_of(self, gpu: SharedGpu) -> str:
        return gpu.holder_pod.pod.uid if gpu.holder_pod else f"shared/{gpu.name}"


def _add(totals: dict[str, int], name: str, amount: int) -> None:
    if total := totals.get(name, 0) + amount:
        totals[name] = total
    else:
        totals.pop(name, None)


def _kubelet_order(allocation: Allocation) -> tuple[int, int, int, str]:
    return (allocation.state, allocation.sequence, allocation.pod.created, allocation.pod.uid)
