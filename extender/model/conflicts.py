"""What keeps two pods apart, as kube-scheduler judges it."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from extender.model.constraints import Requirement

ANY_ADDRESS = "0.0.0.0"


class HostPort(Struct, frozen=True, order=True):
    number: int
    protocol: str = "TCP"
    address: str = ANY_ADDRESS

    def clashes(self, other: "HostPort") -> bool:
        return (self.number, self.protocol) == (other.number, other.protocol) and (
            self.address == other.address or ANY_ADDRESS in (self.address, other.address)
        )


def ports_clash(wanted: Iterable[HostPort], taken: Iterable[HostPort]) -> bool:
    return any(one.clashes(other) for one in wanted for other in taken)


class Aversion(Struct, frozen=True, cache_hash=True):
    """One term of required pod anti-affinity. It binds both its holder and the pods it matches."""

    level: str
    selector: tuple[Requirement, ...]
    namespaces: tuple[str, ...] | None
    """None for all."""

    def matches(self, namespace: str, labels: Mapping[str, str]) -> bool:
        if self.namespaces is not None and namespace not in self.namespaces:
            return False
        return all(each.admits(labels.get(each.key)) for each in self.selector)
