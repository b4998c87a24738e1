"""The file that `/snapshot` writes. docs/snapshots.md describes it.

Within a version, fields are only ever added, and each has a default.
"""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from app.dialects.manifest_files import items_in
from app.errors import UserError
from app.files import read_documents
from app.settings import Settings
from app.settings.loading import parse_settings

KIND, VERSION = "BerthSnapshot", 1


class _Record(Struct, rename="camel", omit_defaults=True):
    pass


class SavedHold(_Record):
    pod: str
    """A UID, as is every other mention of a pod."""
    node: str
    state: str = "planned"
    cards: list[str] = []
    gpus: list[int] = []


class SavedPlan(_Record):
    key: str
    holds: list[SavedHold]
    victims: list[str] = []
    arrived: list[str] = []


class SavedReservation(_Record):
    key: str
    holds: list[SavedHold]
    expected_at: int = 0


class SavedQueuedPod(_Record):
    ours: bool = False
    parked: bool = False
    avoided: list[str] = []


class SavedUnit(_Record):
    """Of one gang or lone pod. Times are Unix times, here and below."""

    note: str = ""
    strikes: int = 0
    paused_until: float = 0
    backed_off_until: float = 0
    backed_off_for: str = ""


class SavedPlacementReason(_Record):
    node: str
    fitting: int = 0
    rival: str = ""
    score: str = ""
    victims: int = 0


class SavedDecision(_Record):
    at: float
    deed: str
    pod: str
    uid: str
    node: str = ""
    owner: str = ""
    reason: str = ""
    message: str = ""
    gang: str = ""


class SavedGpuRequest(_Record):
    pods: int
    cpu: int = 0
    memory: int = 0
    cards: int = 1
    millionths: int = 0
    mebibytes: int = 0
    models: list[str] = []


class SavedMetric(_Record):
    nodes: list[str] = []
    values: list[float] = []
    ages: list[float] = []
    cause: str = ""
    trouble: str = ""


class Memory(_Record):
    """What Berth knew that no object in the cluster says."""

    taken_at: float
    assumes_agents: bool = False
    """It was taken of a file that kubectl wrote."""
    listed: list[str] = []
    unreadable: dict[str, str] = {}
    miswired: dict[str, str] = {}
    waiters: dict[str, SavedQueuedPod] = {}
    plans: list[SavedPlan] = []
    binding: list[SavedHold] = []
    reservations: list[SavedReservation] = []
    cases: dict[str, SavedUnit] = {}
    doomed: list[str] = []
    guards: dict[str, dict[str, float]] = {}
    throttled_until: float = 0
    choices: dict[str, SavedPlacementReason] = {}
    journal: list[SavedDecision] = []
    mix: list[SavedGpuRequest] = []
    mix_since: list[SavedGpuRequest] = []
    usage: dict[str, dict[str, float]] = {}
    metrics: dict[str, SavedMetric] = {}
    violations: dict[str, dict[str, list[list[str]]]] = {}
    """By policy and strategy: the nodes that violate each rule."""
    lending: dict[str, dict[str, Any]] = {}


class Snapshot(NamedTuple):
    path: Path
    items: list[tuple[str, dict[str, Any]]]
    settings: Settings | None = None
    memory: Memory | None = None
    """Both are None for a file that Berth did not write."""


def read_snapshot(path: Path) -> Snapshot:
    documents = read_documents(path)
    own = [each for each in documents if isinstance(each, dict) and each.get("kind") == KIND]
    if len(own) > 1:
        raise UserError(f"{path} holds {len(own)} snapshots; give one")
    settings, memory = _opened(path, own[0]) if own else (None, None)
    return Snapshot(path, list(items_in(path, documents)), settings, memory)


def _opened(path: Path, document: dict[str, Any]) -> tuple[Settings, Memory]:
    if (version := str(document.get("version"))) != str(VERSION):
        is_newer = version.isdecimal() and int(version[:20]) > VERSION
        cure = "upgrade Berth" if is_newer else "save it again"
        raise UserError(
            f"{path} has version {version[:20]}, and this Berth reads {VERSION}; {cure}"
        )
    if error := document.get("error"):
        raise UserError(f"{path} is incomplete, as saving it failed: {error}")
    try:
        memory = msgspec.convert(document.get("memory"), Memory, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: its memory cannot be read: {error}") from None
    settings = parse_settings(document.get("settings") or {}, f"the settings in {path}")
    if "allowed_metrics" not in settings.telemetry.model_fields_set:
        # In version 1 the key is optional, and a file without it has every metric open.
        telemetry = settings.telemetry.model_copy(update={"allowed_metrics": ("*",)})
        settings = settings.model_copy(update={"telemetry": telemetry})
    return settings, memory
