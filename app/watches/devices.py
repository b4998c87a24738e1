"""The watches of ResourceSlices and NodeResourceTopologies, which add to what a Node says."""

import time

from app.dialects.decoding.objects import NodeResourceTopologyObject, WorkloadObject
from app.dialects.gpus import numa, resource_slices
from app.dialects.node_assembler import NodeAssembler
from app.kube.client import KubeClient
from app.runtime.runtime import Runtime
from app.watches.optional import OptionalWatch


class SliceWatch(OptionalWatch[WorkloadObject]):
    def __init__(self, runtime: Runtime, client: KubeClient, assembler: NodeAssembler) -> None:
        super().__init__(runtime, client, resource_slices.APIS, "resourceslices", WorkloadObject)
        self._assembler = assembler

    def _apply(self, source: WorkloadObject, error: str, *, present: bool) -> None:
        self._runtime.put_node(self._assembler.put_slice(source, present=present))
        # Slices are large, and removing one later needs only its node and its identity.
        source.spec.pop("devices", None)


class ZoneWatch(OptionalWatch[NodeResourceTopologyObject]):
    def __init__(self, runtime: Runtime, client: KubeClient, assembler: NodeAssembler) -> None:
        super().__init__(
            runtime, client, [numa.API], "noderesourcetopologies", NodeResourceTopologyObject
        )
        self._assembler = assembler

    def _apply(self, source: NodeResourceTopologyObject, error: str, *, present: bool) -> None:
        name = source.metadata.name
        # After a relist, an object that was replaced is removed only once its successor is put.
        if present or all(each.metadata.name != name for each in self.objects.values()):
            self._runtime.put_node(self._assembler.put_zones(source, time.time(), present=present))
        source.zones = ()
