"""Read the manifests that `-f` names: files, folders, or `-` for standard input."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from app.dialects.manifest_files import items_in
from app.errors import UserError
from app.files import decode_text, parse_documents, read_documents

_SUFFIXES = (".json", ".yaml", ".yml")
_PRIVATE = {"Secret": "Secret", "Configmap": "ConfigMap"}
"""Kinds that say nothing about scheduling, so their content is not even sent."""


def read_manifests(paths: Iterable[Path]) -> list[dict[str, Any]]:
    return [item for each in paths for path in _files(each) for item in _manifests(path)]


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = sorted(each for each in path.glob("*") if each.suffix in _SUFFIXES and each.is_file())
    if not found:
        raise UserError(f"{path} holds no file that ends in {' or '.join(_SUFFIXES)}")
    return found


def _manifests(path: Path) -> list[dict[str, Any]]:
    if path == Path("-"):
        documents = parse_documents(
            path := Path("standard input"), decode_text(path, sys.stdin.buffer.read())
        )
    else:
        documents = read_documents(path)
    items = list(items_in(path, documents, "give Kubernetes manifests, as for kubectl apply"))
    if not items:
        raise UserError(f"{path} holds no manifest")
    return [
        json.loads(json.dumps(item, default=str))
        if kind not in _PRIVATE
        else {"kind": _PRIVATE[kind]}
        for kind, item in items
    ]
