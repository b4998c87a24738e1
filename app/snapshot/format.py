"""The file that `/snapshot` writes: objects, settings and the scheduler's `Memory`.

docs/reference/snapshots.md describes it.
"""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from app.dialects.manifest_files import items_in
from app.errors import UserError
from app.files import read_documents
from app.settings import Settings
from app.settings.loading import parse_settings
from extender.memory.records import Memory

KIND, VERSION = "BerthSnapshot", 1


class Snapshot(NamedTuple):
    """A file that has been read: its objects, each with its kind, and what Berth added."""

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
    settings, memory = _settings_and_memory(path, own[0]) if own else (None, None)
    return Snapshot(path, list(items_in(path, documents)), settings, memory)


def _settings_and_memory(path: Path, document: dict[str, Any]) -> tuple[Settings, Memory]:
    if (version := str(document.get("version"))) != str(VERSION):
        is_newer = version.isdecimal() and int(version[:20]) > VERSION
        advice = "upgrade Berth" if is_newer else "save it again"
        raise UserError(
            f"{path} has version {version[:20]}, and this Berth reads {VERSION}; {advice}"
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
