"""Read a Reservation into an `AdvanceReservation`, and write its status."""

import math
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from app.dialects.decoding.objects import StatusObject
from app.dialects.decoding.quantity import parse_quantity
from app.dialects.decoding.times import unix_time
from app.dialects.decoding.values import Json, entries, optional_int, text
from app.dialects.names import GPU_RESOURCE
from app.dialects.queue_status import condition_of
from extender.model.advance_reservation import (
    AdvanceReservation,
    ReservationPhase,
    ReservationStatus,
    StoredNodes,
)
from extender.model.resources import MILLI
from extender.queues.tree import QueueCondition

_FIELDS = ("start", "end", "queue", "resources", "nodeSelector")


def read_reservation(source: StatusObject, decode_error: str = "") -> AdvanceReservation:
    """Read a Reservation. One that cannot be used says why in `error`."""
    metadata, spec = source.metadata, source.spec
    created = unix_time(metadata.creation_timestamp)
    bare = AdvanceReservation(metadata.name, created=created, uid=metadata.uid, error=decode_error)
    bare = replace(bare, generation=metadata.generation)
    try:
        if unknown := sorted(map(str, spec.keys() - _FIELDS)):
            raise ValueError(f"spec.{unknown[0]} is unknown; the fields are {', '.join(_FIELDS)}")
        start, end = _time(spec, "start"), _time(spec, "end")
        if end <= start:
            raise ValueError("spec.end must be after spec.start")
        selector = tuple(sorted((str(k), str(v)) for k, v in _map(spec, "nodeSelector").items()))
        queue, gpus = text(spec, "queue"), _gpus(spec)
        if "queue" in spec and not queue:
            raise ValueError("spec.queue is empty; for maintenance, leave it out")
    except ValueError as error:
        return replace(bare, error=str(error))
    return replace(bare, start=start, end=end, queue=queue, gpus=gpus, selector=selector)


def stored_nodes(source: StatusObject) -> StoredNodes:
    nodes = tuple(map(str, entries(source.status, "nodes")))
    return StoredNodes(nodes, optional_int(text(source.status, "observedGeneration")) or 0)


def status_of(status: ReservationStatus, generation: int, observed: Json, now: float) -> Json:
    problem = QueueCondition(status.reason, status.message) if status.reason else None
    if status.phase is ReservationPhase.ENDED:
        problem = QueueCondition("Ended", "")
    return {
        "observedGeneration": generation,
        "phase": status.phase.value,
        "nodes": list(status.nodes),
        "gpus": status.gpus,
        "conditions": [condition_of("Ready", problem, observed, now)],
    }


def _time(spec: Json, field: str) -> int:
    value = text(spec, field)
    if not ((seconds := unix_time(value)) and datetime.fromisoformat(value).tzinfo):
        example = "a time with its zone and before the year 9999, such as 2027-01-12T09:00:00Z"
        raise ValueError(f"spec.{field} is {value[:40]!r}; use {example}")
    return seconds


def _map(spec: Json, field: str) -> dict[Any, Any]:
    if not isinstance(given := spec.get(field) or {}, dict):
        raise ValueError(f"spec.{field} must be a map")
    return given


def _gpus(spec: Json) -> int:
    resources = _map(spec, "resources")
    if others := sorted(map(str, resources.keys() - {GPU_RESOURCE})):
        raise ValueError(f"spec.resources has {others[0][:60]!r}; use only {GPU_RESOURCE}")
    try:
        milli = parse_quantity(str(resources[GPU_RESOURCE]), milli=True) if resources else None
    except ValueError as error:
        raise ValueError(f"spec.resources of {GPU_RESOURCE}: {error}") from None
    if milli == 0:
        raise ValueError("spec.resources asks for no GPUs; leave it out to reserve every node")
    return math.ceil((milli or 0) / MILLI)
