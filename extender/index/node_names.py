"""Node names to table rows and back.

Each verb's request names up to thousands of nodes, and the HTTP layer turns them into rows here. A
`NodeNames` describes one set of nodes: the index makes a new one after a node comes or goes.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.kernels.node_names import build_slots, digests_of, find_rows


class OfferedNodes(NamedTuple):
    """The distinct nodes that a request names. The rows are valid until the next node event."""

    rows: NDArray[np.int32]
    unknown: tuple[str, ...] = ()
    """The names that Berth has no node for."""

    @property
    def size(self) -> int:
        return len(self.rows) + len(self.unknown)


class NodeNames:
    """A two-way map between node names and rows of the node table."""

    def __init__(self, names: list[str]) -> None:
        """`names` has each row's name, or "" for a row that is not in use."""
        self.names = names
        self._rows = {name: row for row, name in enumerate(names) if name}
        self.all_rows = np.array([self._rows[name] for name in sorted(self._rows)], np.int32)
        """The rows of all nodes, in the order of their names."""
        self.precedence = np.zeros(len(names), np.int64)
        """By row, to break ties between nodes: higher for the name that sorts first."""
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
        """Look up a compact JSON array of known names without decoding it.

        Returns None for any other text, which the caller then decodes and passes to `offer`.
        """
        rows = find_rows(digests_of(text), self._known, self._slots)
        return OfferedNodes(rows) if len(rows) else None

    def rows_of(self, names: Iterable[str]) -> NDArray[np.int32]:
        """Return each name's row, or -1 for an unknown name."""
        return np.array([self._rows.get(name, -1) for name in names], np.int32)

    def names_of(self, rows: NDArray[np.int32]) -> list[str]:
        return [self.names[row] for row in rows.tolist()]
