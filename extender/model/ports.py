"""Host ports, and when two pods cannot both have theirs on one node."""

from collections.abc import Collection

from msgspec import Struct

ANY_ADDRESS = "0.0.0.0"


class HostPort(Struct, frozen=True, order=True):
    """A port that a pod takes on its node."""

    number: int
    protocol: str = "TCP"
    address: str = ANY_ADDRESS


def ports_conflict(wanted: Collection[HostPort], taken: Collection[HostPort]) -> bool:
    if not (wanted and taken):
        return False
    addresses: dict[tuple[int, str], set[str]] = {}
    for port in wanted:
        addresses.setdefault((port.number, port.protocol), set()).add(port.address)
    for port in taken:
        own = addresses.get((port.number, port.protocol))
        if own and (port.address == ANY_ADDRESS or port.address in own or ANY_ADDRESS in own):
            return True
    return False
