"""Node names to rows and back, for one set of nodes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.kernels.node_names import build_slots, digests_of, find_rows


class OfferedNodes(NamedTuple):
    """The distinct nodes that a request names. Its rows are good until the next node event."""

    rows: NDArray[np.int32]
    unknown: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return len(self.rows) + len(self.unknown)


class NodeNames:
    def __init__(self, names: list[str]) -> None:
        """`names` has each row's name, or "" for a spare row."""
        self.names = names
        self._rows = {name: row for row, name in enumerate(names) if name}
        self.all_rows = np.array([self._rows[name] for name in sorted(self._rows)], np.int32)
        self.precedence = np.zeros(len(names), np.int64)
        """Breaks ties between nodes: higher for the name that sorts first."""
        self.precedence[self.all_rows] = -np.arange(len(self.all_rows))
        # A name that JSON would escape is left to `offer`. No real node has one.
        plain = [name if '"' not in name and "\\" not in name else "" for name in names]
        self._known = digests_of(('["' + '","'.join(plain) + '"]').encode())
        self._slots = build_slots(
            self._known, np.array([row for row, name in enumerate(plain) if name], np.int32)
        )

    def offer(self, names: Iterable[str]) -> OfferedNodes:
        distinct = dict.fromkeys(names)
        rows = [self._rows[name] for name in distinct if name in self._rows]
        unknown = tuple(name for name in distinct if name not in self._rows)
        return OfferedNodes(np.array(rows, np.int32), unknown)

    def offer_from_json(self, text: memoryview) -> OfferedNodes | None:
        """Read a compact JSON array of known names quickly. Returns None for anything else."""
        rows = find_rows(digests_of(text), self._known, self._slots)
        return OfferedNodes(rows) if len(rows) else None

    def rows_of(self, names: Iterable[str]) -> NDArray[np.int32]:
        """Return -1 for a name that is unknown."""
        return np.array([self._rows.get(name, -1) for name in names], np.int32)

    def names_of(self, rows: NDArray[np.int32]) -> list[str]:
        return [self.names[row] for row in rows.tolist()]
