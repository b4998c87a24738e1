"""The extender protocol's requests, read as Go reads them: keys in any case, `null` as absent."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from fastapi import Request, Response
from msgspec import Raw, Struct, field
from starlette.requests import ClientDisconnect

from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import ApiObject, Int64, PodObject
from app.http import limits
from extender.index.node_names import OfferedNodes
from extender.kernels.extent import Extent, Gauge
from extender.scheduler import BindRequest, ProposedVictims
from extender.views.nodes import NodesView

_Object = TypeVar("_Object")

Fields = dict[str, Raw]
"""A request's top-level values, still undecoded, by lower-case key."""

_FIELDS = msgspec.json.Decoder(Fields)
_NAMES = msgspec.json.Decoder(list[str])
_ITEMS = msgspec.json.Decoder(list[Raw])
_NULL = Raw(b"null")
_SMALL_BYTES = 1 << 20
"""Up to here a body is cheap to split into fields, whatever it holds."""


class BadRequestError(Exception):
    """A request that is refused with an HTTP status and a message."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class _MetaPod(Struct):
    uid: str = field(name="UID")


class _MetaVictims(Struct):
    pods: tuple[_MetaPod, ...] = field(default=(), name="Pods")
    violations: Int64 = field(default=0, name="NumPDBViolations")


class _WholeVictims(Struct):
    pods: tuple[ApiObject, ...] = field(default=(), name="Pods")
    violations: Int64 = field(default=0, name="NumPDBViolations")


@dataclass(slots=True)
class RequestNodes:
    """The nodes of a request, and what is needed to answer in the form that it used."""

    offer: OfferedNodes
    names: Raw | None = None
    whole: dict[str, Raw] | None = None


async def read_fields(request: Request, limit_bytes: int, setting: str = "maxBodyBytes") -> Fields:
    """Read the body, within the limits. `setting` names where `limit_bytes` comes from."""
    try:
        body = await _read_body(request, limit_bytes, setting)
    except ClientDisconnect:
        raise BadRequestError("the caller hung up before the body was complete") from None
    if not body:
        raise BadRequestError("the body is empty; send a JSON object, as /docs shows")
    with _reading("the body"):
        fields = _fields(body.removeprefix(codecs.BOM_UTF8))
    if len(body) <= _SMALL_BYTES:
        _check_small(fields)
    return fields


async def _read_body(request: Request, limit_bytes: int, setting: str) -> bytes:
    """Read the bytes. A large body is measured as it arrives, so a hostile one is cut short."""
    too_large = f"the body is larger than the limit of {limit_bytes} bytes ({setting})"
    if int(request.headers.get("content-length", 0)) > limit_bytes:
        raise BadRequestError(too_large, 413)
    chunks, size, measured, gauge = [], 0, 0, None
    async for chunk in request.stream():
        chunks.append(chunk)
        size += len(chunk)
        if size > limit_bytes:
            raise BadRequestError(too_large, 413)
        if size > _SMALL_BYTES:
            gauge = gauge or Gauge(limits.MAX_DEPTH)
            for piece in chunks[measured:]:
                _check("the body", gauge.feed(piece), limits.values_allowed(limit_bytes))
            measured = len(chunks)
    return b"".join(chunks)


def _check_small(fields: Fields) -> None:
    """Leave NodeNames to `read_nodes`: measuring thousands of names would slow every /filter."""
    if len(fields) > limits.MAX_NODES:
        raise BadRequestError(f"the body {limits.TOO_WIDE}", 413)
    for key, raw in fields.items():
        # Each level takes two brackets, so a shorter value is within every limit.
        if key != "nodenames" and len(raw) >= 2 * limits.MAX_DEPTH:
            depth, width, values = _extent(raw)
            _check("the body", Extent(depth + 1, width, values))


def _extent(raw: Raw) -> Extent:
    return Gauge(limits.MAX_DEPTH).feed(memoryview(raw))


def _check(where: str, extent: Extent, max_values: int = limits.MAX_VALUES) -> None:
    if excess := limits.excess(extent, max_values):
        raise BadRequestError(f"{where} {excess[0]}", excess[1])


def read_pod(fields: Fields) -> PodObject:
    if "pod" not in fields:
        raise BadRequestError("Pod is missing")
    return _convert("Pod", fields["pod"], PodObject)


def read_bare_pod(fields: Fields) -> PodObject:
    """Read a body that is itself a pod's manifest."""
    kind = _convert("kind", fields["kind"], str) if "kind" in fields else "Pod"
    if kind.lower() != "pod":
        raise BadRequestError(f"the manifest is a {kind[:40]}; send a Pod, or use /dry-run")
    return _convert("the pod", Raw(msgspec.json.encode(fields)), PodObject)


def read_document(fields: Fields) -> dict[str, Any]:
    """Read a body that is an API object, or a list of them."""
    with _reading("the body"):
        document = {key: msgspec.json.decode(raw) for key, raw in fields.items()}
    return {"apiVersion": document.pop("apiversion", ""), **document}


def has_nodes(fields: Fields) -> bool:
    return "nodenames" in fields or "nodes" in fields


def read_nodes(fields: Fields, nodes: NodesView) -> RequestNodes:
    """Read the offered nodes. Of whole nodes only the names are used: Berth has its own watch."""
    if not has_nodes(fields):
        raise BadRequestError("NodeNames or Nodes is missing")
    if names := fields.get("nodenames"):
        offered_nodes = nodes.offer_from_json(memoryview(names))
        if offered_nodes is None:
            _check("NodeNames", _extent(names))
            with _reading("NodeNames"):
                offered_nodes = nodes.offer(_NAMES.decode(names))
        if offered_nodes.size > limits.MAX_NODES:
            raise BadRequestError(f"NodeNames {limits.TOO_WIDE}", 413)
        if offered_nodes.size or "nodes" not in fields:
            return RequestNodes(offered_nodes, names=names)
    with _reading("Nodes"):
        items = _fields(fields["nodes"]).get("items")
    with _reading("Nodes.items"):
        raws = _ITEMS.decode(items) if items else []
    whole = {_name_of(number, raw): raw for number, raw in enumerate(raws)}
    return RequestNodes(nodes.offer(whole), whole=whole)


def read_victims(fields: Fields) -> dict[str, ProposedVictims]:
    """Read the proposed victims by node. Go sends an empty map as `null`, so both may be absent."""
    victims = {}
    if raw := fields.get("nodenametovictims"):
        with _reading("NodeNameToVictims"):
            by_node = {node: each for node, each in _FIELDS.decode(raw).items() if each != _NULL}
        # Whole pods are large, so those of one node at a time are decoded.
        for node, each in by_node.items():
            whole = _convert(f"NodeNameToVictims[{node[:253]}]", each, _WholeVictims)
            victims[node] = ProposedVictims(
                tuple(pod.metadata.uid for pod in whole.pods), whole.violations
            )
    if raw := fields.get("nodenametometavictims"):
        for node, meta in _convert("NodeNameToMetaVictims", raw, dict[str, _MetaVictims]).items():
            victims[node] = ProposedVictims(tuple(pod.uid for pod in meta.pods), meta.violations)
    return victims


def read_bind_request(fields: Fields) -> BindRequest:
    def text(key: str, default: str = "") -> str:
        raw = fields.get(key.lower())
        if value := (_convert(key, raw, str) if raw else "") or default:
            return value
        raise BadRequestError(f"{key} is missing")

    return BindRequest(
        text("PodUID"), text("PodNamespace", "default"), text("PodName"), text("Node")
    )


def read_review(fields: Fields) -> dict[str, Any]:
    """Return the request of an AdmissionReview."""
    with _reading("request"):
        request = msgspec.json.decode(fields.get("request", b"{}"), type=dict[str, Any])
    if not (request.get("uid") and isinstance(request.get("object"), dict)):
        raise BadRequestError("request.uid or request.object is missing; send an AdmissionReview")
    return request


def _fields(data: bytes | Raw) -> Fields:
    return {key.lower(): raw for key, raw in _FIELDS.decode(data).items() if raw != _NULL}


def _convert(where: str, raw: Raw, kind: type[_Object]) -> _Object:
    if len(raw) > _SMALL_BYTES:
        _check(where, _extent(raw))
    with _reading(where):
        value: Any = msgspec.json.decode(raw)
        return convert(value, kind)


def _name_of(number: int, raw: Raw) -> str:
    where = f"Nodes.items[{number}]"
    with _reading(where):
        metadata = _fields(raw).get("metadata")
        name = _fields(metadata).get("name") if metadata else None
    if name is None:
        raise BadRequestError(f"{where} has no metadata.name")
    return _convert(f"{where}.metadata.name", name, str)


@contextmanager
def _reading(where: str) -> Iterator[None]:
    try:
        yield
    except msgspec.ValidationError as error:
        raise BadRequestError(f"wrong type in {where}: {error}") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadRequestError(f"{where} is not valid JSON: {error}") from None
    except RecursionError:
        raise BadRequestError(f"{where} {limits.TOO_DEEP}") from None


def json_response(body: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(body), status, media_type="application/json")
