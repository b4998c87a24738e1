"""What keeps two pods apart, by kube-scheduler's rules: host ports and pod anti-affinity."""

from collections.abc import Collection, Mapping

from msgspec import Struct

from extender.model.constraints import Requirement, matches_labels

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


class AntiAffinityTerm(Struct, frozen=True, cache_hash=True):
    """One term of required pod anti-affinity. It binds both its pod and the pods it matches."""

    level: str
    """The term's `topologyKey`."""
    selector: tuple[Requirement, ...]
    namespaces: tuple[str, ...] | None
    """None for all namespaces."""

    def matches(self, namespace: str, labels: Mapping[str, str]) -> bool:
        if self.namespaces is not None and namespace not in self.namespaces:
            return False
        return matches_labels(self.selector, labels)
