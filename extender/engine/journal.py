"""What Berth has decided, kept so that it can be asked why. Times are Unix times."""

from collections import deque
from enum import StrEnum
from typing import NamedTuple

from extender.model.pod import Pod

_BINDINGS_KEPT, _EVICTIONS_KEPT = 1000, 10_000


class Choice(NamedTuple):
    """How a node compared with the others at the time, which cannot be worked out later."""

    node: str
    fitting: int
    rival: str = ""
    """The next best."""
    score: str = ""
    """The first on which the rival was worse, if any."""
    victims: int = 0
    """How many pods had to leave first."""


class Deed(StrEnum):
    BOUND = "bound"
    EVICTED = "evicted"
    REHEARSED = "would evict"
    SHADOWED = "would bind"
    DELAYED = "would delay"


class Entry(NamedTuple):
    at: float
    deed: Deed
    pod: str
    """As `namespace/name`."""
    uid: str
    node: str
    owner: str = ""
    """UID of the controller, by which a replacement finds its forerunner."""
    reason: str = ""
    message: str = ""
    gang: str = ""
    """Its name, by which it is asked for once all of its pods have gone."""


class Journal:
    """Evictions are kept apart, so that a burst of bindings does not push them out."""

    def __init__(self) -> None:
        self.choices: dict[str, Choice] = {}
        """By UID, for as long as the pod exists."""
        self.bindings: deque[Entry] = deque(maxlen=_BINDINGS_KEPT)
        self.bound = 0
        """How many there have been in all."""
        self.evictions: dict[str, Entry] = {}
        """By UID, oldest first."""

    def note(self, at: float, deed: Deed, pod: Pod, reason: str = "", message: str = "") -> None:
        owner, gang = pod.tenure.owner, pod.gang.name if pod.gang else ""
        self.add(Entry(at, deed, pod.key, pod.uid, pod.node, owner, reason, message, gang))

    def add(self, entry: Entry) -> None:
        if entry.deed not in (Deed.EVICTED, Deed.REHEARSED):
            self.bindings.append(entry)
            self.bound += 1
            return
        self.evictions.pop(entry.uid, None)
        self.evictions[entry.uid] = entry
        if len(self.evictions) > _EVICTIONS_KEPT:
            del self.evictions[next(iter(self.evictions))]

    def note_victims(self, uid: str, node: str, victims: int) -> None:
        self.choices[uid] = Choice(node, 0, victims=victims)
