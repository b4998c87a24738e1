"""A Queue that the import is making, and its manifest."""

from dataclasses import dataclass, field
from typing import Any

from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import StatusObject
from app.dialects.decoding.values import Json
from app.dialects.queue_import.sources import BASIC_KEYS, Source
from app.dialects.queues import BERTH, read_queue, resource_name
from extender.model.queue import JobOrder
from extender.queues.limits import format_quantity

Amounts = dict[str, int]
"""Amounts in Berth's units, by its keys for resources."""

EVERY_NAMESPACE = ("*",)


@dataclass
class Draft:
    """One Queue. A field that is None or empty is left out, so that Berth's default applies."""

    source: Source[Any]
    name: str
    parent: str = ""
    quota: Amounts = field(default_factory=dict)
    limit: Amounts = field(default_factory=dict)
    weight: float = 1
    priority: int | None = None
    namespaces: tuple[str, ...] | None = None
    selector: Json | None = None

    def manifest(self) -> Json:
        """Return the manifest, once Berth's own reader has accepted it."""
        spec = {
            "parent": self.parent or None,
            "quota": _quantities({key: each for key, each in self.quota.items() if each}),
            "limit": _quantities(self.limit),
            "weight": None if self.weight == 1 else self.weight,
            "priority": self.priority,
            # Both schedulers start the oldest job of a priority first. Children inherit this.
            "order": None if self.parent else JobOrder.AGE.value,
            "namespaces": None if self.namespaces is None else list(self.namespaces),
            "namespaceSelector": self.selector,
        }
        manifest = {
            "apiVersion": BERTH,
            "kind": "Queue",
            "metadata": {"name": self.source.checked_name("the name of its Queue", self.name)},
            "spec": {key: value for key, value in spec.items() if value is not None},
        }
        if error := read_queue(BERTH, *salvage(manifest, StatusObject)).error:
            raise self.source.error(f"its Queue would not be valid: {error}")
        return manifest


def _quantities(amounts: Amounts) -> dict[str, int | str] | None:
    keys = sorted(amounts, key=lambda key: (BASIC_KEYS.index(key.partition("/")[0]), key))
    texts = {resource_name(key): format_quantity(key, amounts[key]) for key in keys}
    return {name: _small_int(text) for name, text in texts.items()} or None


def _small_int(text: str) -> int | str:
    return int(text) if text.isdecimal() and len(text) < 10 else text
