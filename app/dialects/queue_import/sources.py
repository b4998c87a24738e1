"""The objects that are imported, and the notes on what the import leaves out or changes."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from app.dialects.decoding.lenient import salvage
from app.dialects.decoding.objects import Metadata
from app.dialects.decoding.quantity import parse_quantity
from app.dialects.decoding.values import Json
from app.dialects.names import GPU_RESOURCE
from app.dialects.queues import resource_key
from app.errors import UserError
from extender.model.resources import CPU, GPU, MEMORY

Quantity = str | int | float
BASIC_KEYS = (GPU, CPU, MEMORY)

_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_Spec = TypeVar("_Spec")


class Fields(Struct, rename="camel"):
    """The base of the structs that list the fields which the import knows."""


class Note(NamedTuple):
    """What has no counterpart in Berth, or means something else there."""

    object: str
    field: str
    message: str


class _Envelope(Fields, Generic[_Spec]):
    api_version: Any = None
    kind: Any = None
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    spec: _Spec | None = None
    status: dict[str, Any] = {}


@dataclass
class Source(Generic[_Spec]):
    """One object of Kueue's or Volcano's, with the notes on it."""

    kind: str
    name: str
    namespace: str
    spec: _Spec
    status: Json = field(default_factory=dict, compare=False)
    annotations: Mapping[str, str] = field(default_factory=dict, compare=False)
    notes: list[Note] = field(default_factory=list, compare=False)

    def __str__(self) -> str:
        return f"{self.kind} {'/'.join(filter(None, (self.namespace, self.name)))}".strip()

    def note(self, path: str, message: str) -> None:
        self.notes.append(Note(str(self), path, message))

    def error(self, message: str) -> UserError:
        return UserError(f"{self}: {message}")

    def checked_name(self, path: str, name: str) -> str:
        if not _NAME.fullmatch(name):
            raise self.error(f"{path} is {name[:60]!r}; use a name of a-z, 0-9, - and .")
        return name

    def amount(self, path: str, resource: str, quantity: Quantity) -> int:
        """Read a quantity in Berth's units: bytes of memory, and else thousandths."""
        try:
            return parse_quantity(quantity, milli=resource != MEMORY)
        except ValueError as error:
            raise self.error(f"{path} of {resource}: {error}") from None

    def resource(self, path: str, name: str) -> str | None:
        """Return Berth's key for a resource, or else note that Queues do not ration it."""
        if (key := resource_key(name)) in BASIC_KEYS:
            return key
        if name.startswith(("nvidia.com/mig-", f"{GPU_RESOURCE}.")):
            what = f"Berth charges it as a part of an {GPU_RESOURCE}; add it to that by hand"
        else:
            what = f"a Queue rations only {GPU_RESOURCE}, cpu and memory; use a ResourceQuota"
        self.note(path, f"has {name}, which is left out: {what}")
        return None


def read_source(
    kind: str, item: Json, spec: type[_Spec], *, namespaced: bool = False
) -> Source[_Spec]:
    """Read an object, and note each field that `spec` does not have."""
    read: _Envelope[_Spec]
    read, error = salvage(item, _Envelope[spec])  # type: ignore[valid-type]
    metadata = read.metadata
    namespace = (metadata.namespace or "default") if namespaced else ""
    source = Source(
        kind, metadata.name, namespace, read.spec or spec(), read.status, metadata.annotations
    )
    if error:
        raise source.error(error.replace("$.", ""))
    source.checked_name("metadata.name", metadata.name)
    if namespaced:
        source.checked_name("metadata.namespace", namespace)
    if namespaced and not metadata.namespace:
        source.note("metadata.namespace", "is absent, and taken to be default")
    if metadata.labels or metadata.annotations.keys() - {_LAST_APPLIED}:
        source.note("metadata", "has labels or annotations, which are not copied")
    for path in _unknown_fields(item, read, ""):
        source.note(path, "is left out: the import knows no such field; check its spelling")
    return source


def by_name(sources: list[Source[_Spec]]) -> dict[str, Source[_Spec]]:
    """Sort objects of one kind by `namespace/name` or name. One may come twice if it is equal."""
    found: dict[str, Source[_Spec]] = {}
    for each in sources:
        if found.setdefault(str(each).partition(" ")[2], each) != each:
            raise each.error("it is given twice, with different specs")
    return dict(sorted(found.items()))


def _unknown_fields(given: Any, read: Any, path: str) -> Iterator[str]:
    if isinstance(read, tuple):
        for at, (each, item) in enumerate(zip(given, read, strict=True)):
            yield from _unknown_fields(each, item, f"{path}[{at}]")
    elif isinstance(read, Fields):
        known = {each.encode_name.lower(): each.name for each in msgspec.structs.fields(read)}
        for key, value in given.items():
            inner = f"{path}.{key}".removeprefix(".")
            if (name := known.get(key.lower())) is None:
                yield inner
            elif value is not None:
                yield from _unknown_fields(value, getattr(read, name), inner)
