"""Read the file, and say what is wrong with it."""

import re
from difflib import get_close_matches
from pathlib import Path

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from app.errors import UserError
from app.files import read_documents
from app.settings.colocation import ColocationSettings, CpuLimits, NodePool, UsageQueries
from app.settings.keys import Settings, WorkloadKind
from app.settings.strict import keys_of
from app.settings.telemetry import METRIC_NAME, GpuHealth, Signal, SignalPart, TelemetrySettings


def load_settings(path: Path | None) -> Settings:
    documents = read_documents(path) if path else []
    if not documents:
        return Settings()
    if len(documents) > 1 or not isinstance(documents[0], dict):
        raise UserError(f"{path} must hold one mapping of settings, such as `shortlist: 16`")
    return settings_in(documents[0], str(path))


def settings_in(mapping: object, source: str) -> Settings:
    try:
        return Settings.model_validate(mapping)
    except ValidationError as error:
        causes = (describe(each, _MODELS) for each in error.errors())
        raise UserError(f"{source}: " + "; ".join(causes)) from None


_MODELS: dict[str, type[BaseModel]] = {
    "": Settings,
    r"workloadKinds\..*": WorkloadKind,
    r"colocation": ColocationSettings,
    r"colocation\.queries": UsageQueries,
    r"colocation\.pools\.[0-9]+": NodePool,
    r"colocation\.pools\..*": CpuLimits,
    r"telemetry": TelemetrySettings,
    r"telemetry\.gpuHealth": GpuHealth,
    r"telemetry\.signals\..*\.combine\.[0-9]+": SignalPart,
    r"telemetry\.signals\..*": Signal,
}
"""By the place of a mapping in the file."""


def describe(error: ErrorDetails, by_place: dict[str, type[BaseModel]]) -> str:
    *above, last = map(str, error["loc"])
    key = ".".join([*above, last]).removesuffix(".[key]")
    if error["type"] == "extra_forbidden":
        models = (each for place, each in by_place.items() if re.fullmatch(place, ".".join(above)))
        keys = keys_of(next(models, by_place[""]))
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
    whole = error["type"] == "value_error" and isinstance(error["input"], dict)
    return f"{key}: {message}" + ("" if whole else f", not {error['input']!r}")
