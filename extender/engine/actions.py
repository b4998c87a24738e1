"""What the engine asks of the world."""

from typing import NamedTuple

from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.queue import Queue


class Binding(NamedTuple):
    pod: Pod
    node: str
    gpus: int
    """Mask of the devices that the pod is expected to get."""


class Bind(NamedTuple):
    """Write these Bindings, in this order on each node, and report each outcome to the gate."""

    bindings: tuple[Binding, ...]


class Answer(NamedTuple):
    """End the pod's `/bind` call, if one is open. An empty error is success."""

    uid: str
    error: str = ""


class Wake(NamedTuple):
    """Make kube-scheduler try a refused pod again."""

    pod: Pod
    node: str = ""
    """Nominate this node, so that kube-scheduler tries it before it scans the others."""


class Report(NamedTuple):
    """Show a warning on the object."""

    subject: Pod | Node | Queue
    reason: str
    message: str
    series: str = ""
    """Reports of one series replace each other."""


class Eviction(NamedTuple):
    pod: Pod
    reason: str
    message: str


class Evict(NamedTuple):
    """End bound pods, as far as budgets allow, and say why on each. Report those that stay."""

    evictions: tuple[Eviction, ...]
    together: bool


Action = Bind | Answer | Wake | Report | Evict


def about(subject: Pod | Node | Queue) -> dict[str, str]:
    """Name the subject of a report, as a field of the log."""
    return {
        type(subject).__name__.lower(): subject.key if isinstance(subject, Pod) else subject.name
    }
