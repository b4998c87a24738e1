"""Finds the node that a Prometheus series is about."""

import re
from collections.abc import Mapping
from functools import cached_property

from msgspec import Struct, field

from extender.model.gpus import GpuId
from extender.model.node import Node

_PORT = re.compile(r"(?:\[(.+)\]|([^:]+)):[0-9]+")


class SeriesLabels(Struct, frozen=True, gc=False):
    """The labels of a series that may name its node, its pod or its GPU."""

    node: str = ""
    old_hostname: str = field(default="", name="Hostname")
    hostname: str = ""
    instance: str = ""
    namespace: str = ""
    pod: str = ""
    exported_namespace: str = ""
    exported_pod: str = ""
    """The exporter's own label, where Prometheus has given `pod` to the exporter's pod."""
    gpu: str = ""
    uuid: str = field(default="", name="UUID")
    xid: str = ""
    """The error code that the series counts."""

    @property
    def pod_key(self) -> str:
        if self.exported_pod:
            return f"{self.exported_namespace or self.namespace}/{self.exported_pod}"
        return f"{self.namespace}/{self.pod}" if self.pod else ""

    @property
    def gpu_id(self) -> GpuId:
        return GpuId(int(self.gpu) if self.gpu.isdecimal() else None, self.uuid)


class NodeLookup:
    """The nodes by name and by address. It caches the addresses, so each poll makes a new one."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._nodes = nodes

    def node_of(self, labels: SeriesLabels) -> str:
        """Return "" for none. `instance` comes last, as it may be only where an exporter runs."""
        # node-exporter numbers NUMA zones in this label.
        if labels.node and (labels.node in self._nodes or not labels.node.isdecimal()):
            return self._named(labels.node)
        return (
            self._named(labels.old_hostname)
            or self._named(labels.hostname)
            or self._named(labels.instance)
        )

    def is_node(self, name: str) -> bool:
        return name in self._nodes

    def _named(self, name: str) -> str:
        if not name or name in self._nodes:
            return name
        host = ((found[1] or found[2]) if (found := _PORT.fullmatch(name)) else name).lower()
        return host if host in self._nodes else self._by_address.get(host, "")

    @cached_property
    def _by_address(self) -> dict[str, str]:
        """An address that two nodes have names neither."""
        names: dict[str, str] = {}
        for node in self._nodes.values():
            for address in node.addresses:
                names[address] = "" if address in names else node.name
        return names
