"""Where each key stands in a YAML or JSON file, for messages that name a row."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import yaml

from app.errors import UserError
from app.files import read_text


class KeyLines:
    """The line of each key in a file. It refuses a key that a mapping has twice."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._rows: dict[tuple[str, ...], int] = {}
        self._visited: set[int] = set()
        # Not all JSON is YAML. Such a file gets messages without rows.
        with suppress(yaml.YAMLError):
            for document in list(yaml.compose_all(read_text(path), yaml.SafeLoader)):
                self._visit(document, ())

    def place_of(self, keys: Iterable[str | int]) -> str:
        """Name the file, and the row of these keys or of the nearest ones above them."""
        place = tuple(str(key).lower() for key in keys)
        while place and place not in self._rows:
            place = place[:-1]
        return f"{self._path}, row {self._rows[place]}" if place else str(self._path)

    def _visit(self, node: yaml.Node, place: tuple[str, ...]) -> None:
        if id(node) in self._visited:
            return
        self._visited.add(id(node))
        if isinstance(node, yaml.SequenceNode):
            for number, item in enumerate(node.value):
                self._rows[*place, str(number)] = item.start_mark.line + 1
                self._visit(item, (*place, str(number)))
        elif isinstance(node, yaml.MappingNode):
            seen: set[str] = set()
            for key, value in node.value:
                name, row = str(key.value), key.start_mark.line + 1
                if name in seen:
                    raise UserError(f"{self._path}, row {row}: the key {name} appears twice")
                seen.add(name)
                self._rows[*place, name.lower()] = row
                self._visit(value, (*place, name.lower()))
