"""Read the files that users bring, however their tools saved them, and write what they ask for."""

import codecs
import csv
import io
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from app.errors import UserError
from app.terminal import printable

_FORMULA = re.compile(r"(?:^|(?<=;))(?=[ \"]*[=+@-])")
"""The places where a spreadsheet would see a formula begin. In many locales `;` starts a cell."""
_MAX_YAML_DEPTH = 200
_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")
_Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

# Scalars stay text, for the schema to convert: YAML would make a date of a timestamp, and
# a boolean of the label value `no`.
_TextLoader: Any = type("_TextLoader", (_Loader,), {})
_TextLoader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag in _KEPT_TAGS]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


def read_documents(path: Path) -> list[Any]:
    """Return every document of a file: YAML documents, or JSON values one after another."""
    return parse_documents(path, read_text(path))


def parse_documents(path: Path, text: str) -> list[Any]:
    text = text.strip()
    try:
        if text.startswith(("{", "[")):
            return _json_documents(path, text)
        return _yaml_documents(text)
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise UserError(f"{path} is not valid YAML: {cause}") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply") from None


def read_text(path: Path) -> str:
    try:
        return decode_text(path, path.read_bytes())
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


def decode_text(path: Path, data: bytes) -> str:
    # Windows PowerShell writes UTF-16 for `kubectl ... > file`.
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 or UTF-16 text (byte {error.start})") from None


def write_text(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8", newline="")
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Return rows as CSV in which text stays text: an apostrophe goes before any formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [_FORMULA.sub("'", printable(cell)) if isinstance(cell, str) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


def replace_file(path: Path, content: bytes) -> None:
    """Write a file atomically: it keeps its old content unless all of the new is written."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(content)
            return
        draft.write_bytes(content)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def check_output(path: Path | None, *inputs: Path | None) -> None:
    """Refuse an output that cannot be written or is also an input, before a long run starts."""
    if path is None:
        return
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UserError(f"cannot write {path}: give a file in a folder that exists and is writable")
    if path.exists() and any(each and each.exists() and each.samefile(path) for each in inputs):
        raise UserError(f"{path} is also an input, and would be lost")


def _json_documents(path: Path, text: str) -> list[Any]:
    decoder, documents, at = json.JSONDecoder(), [], 0
    try:
        while at < len(text):
            document, at = decoder.raw_decode(text, at)
            documents.append(document)
            while at < len(text) and text[at].isspace():
                at += 1
    except ValueError as error:
        try:
            return _yaml_documents(text)
        except yaml.YAMLError:
            raise UserError(f"{path} is not valid JSON: {error}") from None
    return documents


def _yaml_documents(text: str) -> list[Any]:
    # libyaml builds documents by recursion in C, where too deep a one ends the process.
    depth = 0
    for event in yaml.parse(text, _TextLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_YAML_DEPTH:
            raise RecursionError
    return [document for document in yaml.load_all(text, _TextLoader) if document is not None]
