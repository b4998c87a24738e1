"""Decode objects as Go does, and keep what can be read of a damaged one."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

_Object = TypeVar("_Object")
_Normalizer = Callable[[Any], Any]

_PATH = re.compile(r"at `\$(.*)`$")
_STEP = re.compile(r"\.(\w+)|\[(\d+|\.\.\.)\]")
_MAX_REPAIRS = 32
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[][{}]')
_MAX_DEPTH = 128

_normalizers: dict[Any, _Normalizer] = {}


def decode_json(data: bytes | msgspec.Raw, kind: Any = Any) -> Any:
    """Decode what the API server sent, even an object nested deeper than Python can recurse."""
    try:
        return msgspec.json.decode(data, type=kind)
    except RecursionError:
        return msgspec.json.decode(_truncate_nesting(bytes(data)), type=kind)


def _truncate_nesting(data: bytes) -> bytes:
    """Put `null` in place of whatever lies deeper than anything that Berth reads."""
    kept, depth, start = list[bytes](), 0, 0
    for token in _STRING_OR_BRACKET.finditer(data):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _MAX_DEPTH:
                kept += (data[start : token.start()], b"null")
        elif token[0] in (b"]", b"}"):
            start = token.end() if depth == _MAX_DEPTH else start
            depth -= 1
    return b"".join([*kept, data[start:]])


def convert(value: Any, kind: type[_Object]) -> _Object:
    """Convert decoded JSON, taking field names in any letter case and `null` as absent."""
    return msgspec.convert(_normalizer(kind)(value), kind)


def salvage(value: Any, kind: type[_Object]) -> tuple[_Object, str]:
    """Convert an object without the fields of a wrong type. Also return the first error, or "".

    A bound pod with one bad field still occupies its node, so it must still be counted.
    """
    normalized, first_error = _normalizer(kind)(value), ""
    for _ in range(_MAX_REPAIRS):
        try:
            return msgspec.convert(normalized, kind, strict=False), first_error
        except msgspec.ValidationError as error:
            first_error = first_error or str(error)
            if not _drop_field(normalized, str(error)):
                break
    return kind(), first_error


def _drop_field(root: Any, error: str) -> bool:
    """Delete the field that a validation error names, and say whether that was possible."""
    path = _PATH.search(error)
    if path is None:
        return False
    parent, key, value = None, None, root
    for name, position in _STEP.findall(path[1]):
        if position == "...":
            # msgspec does not say which entry of a map is wrong.
            wrong = [each for each, item in value.items() if not isinstance(item, str)]
            parent, key = (value, wrong[0]) if wrong else (parent, key)
            break
        parent, key = value, name or int(position)
        value = value[key]
    if parent is not None:
        del parent[key]
    return parent is not None


def _normalizer(kind: Any) -> _Normalizer:
    """Return a function that corrects the case of a type's field names and drops nulls."""
    if kind not in _normalizers:
        _normalizers[kind] = _normalizer_for(inspect.type_info(kind))
    return _normalizers[kind]


def _normalizer_for(info: inspect.Type) -> _Normalizer:
    match info:
        case inspect.StructType():
            return _struct_normalizer(info)
        case inspect.UnionType():
            return _normalizer_for(info.types[0])
        case inspect.VarTupleType():
            item = _normalizer_for(info.item_type)
            return lambda value: list(map(item, value)) if type(value) is list else value
        case inspect.DictType():
            entry = _normalizer_for(info.value_type)
            return lambda value: (
                {key: entry(each) for key, each in value.items() if each is not None}
                if type(value) is dict
                else value
            )
    return lambda value: value


def _struct_normalizer(info: inspect.StructType) -> _Normalizer:
    fields = {
        each.encode_name.lower(): (each.encode_name, _normalizer_for(each.type))
        for each in info.fields
    }

    def normalize(value: Any) -> Any:
        if type(value) is not dict:
            return value
        return {
            field[0]: field[1](item)
            for key, item in value.items()
            if item is not None and (field := fields.get(str(key).lower()))
        }

    return normalize
