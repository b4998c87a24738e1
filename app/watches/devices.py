"""The watches of DRA's objects and of NodeResourceTopologies, which add to what a Node says."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

from app.dialects import dra
from app.dialects.decoding.objects import (
    ApiObject,
    NodeResourceTopologyObject,
    ResourceClaimObject,
    WorkloadObject,
)
from app.dialects.dra.inventory import Change
from app.dialects.gpus import numa
from app.dialects.node_assembler import NodeAssembler
from app.dialects.workloads.resource_claims import topic_ref
from app.kube.client import KubeClient
from app.runtime.runtime import Runtime
from app.watches.optional import OptionalWatch

_Object = TypeVar("_Object", bound=ApiObject)
_KEPT_FIELDS = ("driver", "nodeName", "pool")


class _Put(Protocol):
    def __call__(self, source: Any, *, present: bool) -> Change: ...


class _TrimmedWatch(OptionalWatch[_Object]):
    """A watch that keeps of its large objects only what it takes to remove them."""

    def agrees(self, source: _Object, error: str) -> bool:
        kept = self.objects.get(source.metadata.uid)
        return bool(kept and kept.metadata.resource_version == source.metadata.resource_version)


class _DraWatch(_TrimmedWatch[WorkloadObject]):
    def __init__(
        self,
        runtime: Runtime,
        client: KubeClient,
        assembler: NodeAssembler,
        plural: str,
        put: _Put,
        apis: Sequence[str] = dra.APIS,
    ) -> None:
        kind = ResourceClaimObject if plural == "resourceclaims" else WorkloadObject
        super().__init__(runtime, client, apis, plural, kind)
        self._assembler, self._put = assembler, put

    def _apply(self, source: WorkloadObject, error: str, *, present: bool) -> None:
        change = self._put(source, present=present)
        for name in sorted(change.nodes):
            self._runtime.put_node(self._assembler.node(name))
        self._runtime.reader.grouper.catalog.devices_version += bool(change.topics)
        self._runtime.grouping.regroup(map(topic_ref, change.topics))
        self._runtime.flush()
        if present:
            spec = {key: source.spec[key] for key in _KEPT_FIELDS if key in source.spec}
            self.objects[source.metadata.uid] = WorkloadObject(metadata=source.metadata, spec=spec)


def dra_watches(
    runtime: Runtime, client: KubeClient, assembler: NodeAssembler
) -> list[OptionalWatch[WorkloadObject]]:
    devices = runtime.reader.grouper.devices
    watch = partial(_DraWatch, runtime, client, assembler)
    return [
        watch("resourceslices", devices.put_slice),
        watch("deviceclasses", devices.put_class),
        watch("resourceclaims", devices.put_claim),
        watch("devicetaintrules", devices.put_taint_rule, dra.TAINT_RULE_APIS),
    ]


class ZoneWatch(_TrimmedWatch[NodeResourceTopologyObject]):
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
