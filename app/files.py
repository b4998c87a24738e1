"""Read the files that users bring, and write the ones that they ask for."""

import csv
import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import yaml

from app.errors import UserError
from app.terminal import printable

_FORMULA = re.compile(r"(?:^|(?<=;))(?=[ \"]*[=+@-])")
"""The places where a spreadsheet would see a formula begin. In many locales `;` starts a cell."""
_JSON_TOKENS = re.compile(
    r"""(?: "[^"\\\x00-\x1f]*+(?:\\["\\/bfnrtu][^"\\\x00-\x1f]*+)*+(?:"|\Z)
          | [][{}:\s]++ | ,(?!\s*+[]}])
          | (?:-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?
               | true | false | null | NaN | -?Infinity)(?=\s*+[]},])
          | [-+.\w]++\Z )*+""",
    re.VERBOSE,
)
"""JSON, whole or cut off, with none of YAML's additions: comments, bare words and dates, trailing
commas or `---`."""
_NOT_SPACE = re.compile(r"\S")
_MAX_YAML_DEPTH = 200
_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")


class _TextLoader(yaml.CSafeLoader):
    """A YAML loader whose scalars stay text, for the schema to convert.

    YAML would make a date of a timestamp, and a boolean of the label value `no`.
    """

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag in _KEPT_TAGS]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }


def read_documents(path: Path) -> list[Any]:
    """Return every document of a file: YAML documents, or JSON values one after another."""
    return parse_documents(path, read_text(path))


def parse_documents(path: Path, text: str) -> list[Any]:
    """Parse text with one parser. `path` names it in messages.

    Plain JSON does not go to the YAML parser, which is far too slow for a large snapshot, and
    refuses values that follow one another.
    """
    text = text.strip()
    language = "JSON" if text.startswith(("{", "[")) else "YAML"
    try:
        if language == "JSON" and _JSON_TOKENS.fullmatch(text):
            return list(_json_documents(text))
        return _yaml_documents(text)
    except (ValueError, yaml.YAMLError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise UserError(f"{path} is not valid {language}: {cause}") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply") from None


def read_text(path: Path) -> str:
    """Read a text file, or one that ends in `.gz` and has text in it."""
    try:
        data = path.read_bytes()
        return decode_text(path, gzip.decompress(data) if path.suffix == ".gz" else data)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"cannot unpack {path}: {error}") from None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


def decode_text(path: Path, data: bytes) -> str:
    """Decode bytes as `json.loads` does, which covers the UTF-16 that Windows PowerShell writes."""
    try:
        return data.decode(json.detect_encoding(data))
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


def _json_documents(text: str) -> Iterator[Any]:
    decoder, at = json.JSONDecoder(), 0
    while token := _NOT_SPACE.search(text, at):
        document, at = decoder.raw_decode(text, token.start())
        yield document


def _yaml_documents(text: str) -> list[Any]:
    # libyaml builds documents by recursion in C, where too deep a one ends the process.
    depth = 0
    for event in yaml.parse(text, _TextLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > _MAX_YAML_DEPTH:
            raise RecursionError
    return [document for document in yaml.load_all(text, _TextLoader) if document is not None]
