"""Berth as a packer: the planner ranks the nodes and holds the best, as it does for `/filter`."""

from collections.abc import Sequence
from itertools import count

from msgspec.structs import replace

from app.dialects import names
from app.dialects.core.pods import PodReader
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import NodeObject, PodObject
from app.dialects.gpus.mig import PRODUCT
from app.dialects.node_assembler import NodeAssembler
from app.settings import Settings
from app.simulate.builders import node_manifest, pod_manifest
from app.simulate.pack.protocol import NodeAndGpus
from app.simulate.pack.trace import WHOLE, TraceNode, TraceRequest
from extender.index.allocations import AllocationState
from extender.index.cluster import Index
from extender.model.gpu_links import indices_of
from extender.model.pod import PlacementStrategy, Pod
from extender.placement.planner import Planner

_ANY_NUMBER_OF_PODS = {"pods": "1000000"}
_RANKED = {names.PLACEMENT: PlacementStrategy.PACK.value}
"""The default. Saying so has Berth rank a pod without GPUs too, as a Queue's label would."""


class BerthPacker:
    """A `Packer` over Berth's own index and planner."""

    def __init__(self, machines: Sequence[TraceNode]) -> None:
        self.index, self._reader = Index(), PodReader()
        self._planner = Planner(self.index)
        self._templates: dict[TraceRequest, Pod] = {}
        self._numbers = count()
        assembler = NodeAssembler(Settings(), assume_agent=True)
        for position, each in enumerate(machines):
            # Berth breaks ties by name, and the protocol by position.
            manifest = node_manifest(
                f"{position:09}",
                each.gpus,
                product=each.model,
                cpu=f"{each.cpu_milli}m",
                memory=f"{each.memory_mib}Mi",
                others=_ANY_NUMBER_OF_PODS,
            )
            if node := assembler.put_node(convert(manifest, NodeObject), ""):
                self.index.put_node(node)

    def place(self, ask: TraceRequest) -> NodeAndGpus | None:
        index, name = self.index, str(next(self._numbers))
        if ask not in self._templates:
            self._templates[ask] = self.read(ask)
        pod = replace(self._templates[ask], uid=name, name=name)
        index.workload_mix.record(pod)
        ranking = self._planner.rank(pod.shape, index.node_names.all_rows)
        for node in index.node_names.names_of(ranking.rows[ranking.best(1)]):
            index.put(hold := index.new_hold(pod, node, AllocationState.PLANNED))
            return int(node), tuple(indices_of(index.devices_of(hold)))
        return None

    def read(self, ask: TraceRequest) -> Pod:
        fraction = {"gpu-fraction": str(ask.gpu_milli / WHOLE)} if ask.shares else {}
        term = {"matchExpressions": [{"key": PRODUCT, "operator": "In", "values": ask.models}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        manifest = pod_manifest(
            "",
            0 if ask.shares else ask.gpus,
            cpu=f"{ask.cpu_milli}m",
            memory=f"{ask.memory_mib}Mi",
            annotations=fraction | _RANKED,
            affinity={"nodeAffinity": required} if ask.models else None,
        )
        return self._reader.read(convert(manifest, PodObject))
