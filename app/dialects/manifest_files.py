"""Files of API objects, as kubectl or a person writes them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from app.errors import UserError
from app.files import read_documents

HINT = "save one with berth snapshot, or with: kubectl get nodes,pods -A -o json"


def made_up_uid(namespace: str, name: str) -> str:
    """Stand in for the UID that a pod written by hand lacks."""
    return f"{namespace}.{name}"


def read_items(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Give each object of a file with its kind, whether it stands alone or in a list."""
    return items_in(path, read_documents(path))


def items_in(
    path: Path, documents: list[Any], hint: str = HINT
) -> Iterator[tuple[str, dict[str, Any]]]:
    try:
        yield from _items(path, documents, "", hint)
    except RecursionError:
        raise UserError(f"{path} is nested too deeply") from None


def _items(
    path: Path, value: Any, implied_kind: str, hint: str
) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(value, list):
        for item in value:
            yield from _items(path, item, implied_kind, hint)
        return
    if not isinstance(value, dict):
        raise UserError(f"{path} holds {str(value)[:40]!r} where an object should be; {hint}")
    fields = {str(key).strip().lower(): item for key, item in value.items()}
    kind = str(fields.get("kind") or implied_kind).strip().capitalize()
    if "items" in fields:
        yield from _items(path, fields["items"] or [], kind.lower().removesuffix("list"), hint)
    elif kind:
        yield kind, value
    else:
        raise UserError(f"{path} holds an object with no kind; {hint}")
