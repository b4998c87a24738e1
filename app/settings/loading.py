"""Read the settings file, and say what is wrong with it."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from app.errors import UserError
from app.files import read_documents
from app.settings.strict import keys_of, normalize_keys
from app.settings.telemetry import (
    METRIC_NAME,
)
from app.settings.top_level import Settings


def load_settings(path: Path | None) -> Settings:
    documents = read_documents(path) if path else []
    if not documents:
        return Settings()
    if len(documents) > 1 or not isinstance(documents[0], dict):
        raise UserError(f"{path} must hold one mapping of settings, such as `shortlist: 16`")
    return parse_settings(documents[0], str(path))


def parse_settings(mapping: object, source: str | Callable[[Iterable[str | int]], str]) -> Settings:
    """Validate a mapping of settings. `source` names the file, or gives the place of keys in it."""
    try:
        return Settings.model_validate(mapping)
    except ValidationError as error:
        causes = (describe_error(each, Settings) for each in error.errors())
        place = source if isinstance(source, str) else source(error.errors()[0]["loc"])
        raise UserError(f"{place}: " + "; ".join(causes)) from None


def normalize_settings_keys(given: Any, place: tuple[str, ...] = ()) -> Any:
    """Put the keys of settings into their proper case. Names and labels stay as they are."""
    if isinstance(given, list):
        return [normalize_settings_keys(each, (*place, str(at))) for at, each in enumerate(given)]
    if not isinstance(given, dict):
        return given
    if model := _model_at(place, Settings):
        given = normalize_keys(model, given)
    return {key: normalize_settings_keys(each, (*place, str(key))) for key, each in given.items()}


def _model_at(keys: Iterable[str], root: type[BaseModel]) -> type[BaseModel] | None:
    """Return the model of the mapping that these keys lead to, or None if it has no model."""
    kind: Any = root
    for key in keys:
        if get_origin(kind) is dict:
            kind = get_args(kind)[1]
        elif get_origin(kind) is tuple:
            kind = get_args(kind)[0]
        elif _is_model(kind):
            kind = {each.alias: each.annotation for each in kind.model_fields.values()}.get(key)
        else:
            return None
    return kind if _is_model(kind) else None


def _is_model(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def describe_error(error: ErrorDetails, root: type[BaseModel]) -> str:
    """Put one of pydantic's errors into the words of the file, with a hint for an unknown key."""
    *above, last = map(str, error["loc"])
    key = ".".join([*above, last]).removesuffix(".[key]")
    if error["type"] == "extra_forbidden":
        keys = keys_of(_model_at(above, root) or root)
        close = get_close_matches(last, keys, n=1)
        hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(keys)}"
        return f"unknown key {key} ({hint})"
    if error["type"] == "missing":
        return f"{key} is missing"
    message = error["msg"].replace("a valid tuple", "a list")
    message = message.removeprefix("Input ").removeprefix("Value error, ")
    if error["type"] == "string_pattern_mismatch":
        is_name = error["ctx"]["pattern"] == METRIC_NAME
        kind = (
            "name of letters, digits, _ and -" if is_name else "path such as spec.workers.replicas"
        )
        message = f"should be a {kind}"
    elif error["type"] in ("model_type", "dict_type"):
        message = "should be a mapping"
    given = error["input"]
    if error["type"] == "value_error" and (isinstance(given, dict) or repr(given) in message):
        return f"{key}: {message}"
    return f"{key}: {message}, not {given!r}"
