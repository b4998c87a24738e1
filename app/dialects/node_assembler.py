"""Put each node together from its Node, its DRA devices and its NodeResourceTopology."""

from app.dialects.core.nodes import NodeExtras, read_node
from app.dialects.decoding.objects import NodeObject, NodeResourceTopologyObject
from app.dialects.dra.inventory import DeviceInventory
from app.dialects.gpus.numa import read_zones
from app.settings import Settings
from extender.model.node import Node
from extender.model.numa import NumaZones, ZoneAvailability

_UPDATE_LAG_SECONDS, _FIRST_LAG_SECONDS = 5, 60
"""How old a NodeResourceTopology's amounts may be: in an update, and when first seen."""


class NodeAssembler:
    """The latest objects that describe each node.

    Each `put_` method returns the node as it then is, or None while its Node has not been seen.
    """

    def __init__(
        self,
        settings: Settings,
        devices: DeviceInventory | None = None,
        *,
        assume_agent: bool = False,
    ) -> None:
        self.sources: dict[str, tuple[NodeObject, str]] = {}
        self._settings = settings
        self._assume_agent = assume_agent
        self._devices = devices
        self._zones: dict[str, tuple[NumaZones, ZoneAvailability]] = {}
        self._zone_errors: dict[str, str] = {}

    def put_node(self, source: NodeObject, error: str) -> Node | None:
        self.sources[source.metadata.name] = (source, error)
        return self.node(source.metadata.name)

    def put_zones(
        self, source: NodeResourceTopologyObject, unix_time: float, *, present: bool = True
    ) -> Node | None:
        name = source.metadata.name
        old = self._zones.pop(name, None)
        self._zone_errors.pop(name, None)
        try:
            if present and (read := read_zones(source)):
                zones, free = read
                if old and (old[0], old[1].free) == (zones, free):
                    self._zones[name] = old
                else:
                    lag_seconds = _UPDATE_LAG_SECONDS if old else _FIRST_LAG_SECONDS
                    self._zones[name] = (zones, ZoneAvailability(free, unix_time - lag_seconds))
        except ValueError as error:
            self._zone_errors[name] = f"its NodeResourceTopology is not used: {error}"
        return self.node(name)

    def node(self, name: str) -> Node | None:
        if name not in self.sources:
            return None
        source, error = self.sources[name]
        extras = NodeExtras(
            self._settings.gpu_resources,
            self._devices,
            self._zones.get(name),
            self._assume_agent,
        )
        return read_node(source, error or self._zone_errors.get(name, ""), extras)
