"""The queries behind a metric's name. Only the config file brings PromQL of its own."""

import json
from typing import NamedTuple

from app.settings.telemetry import SELECTOR, TelemetrySettings
from extender.model.telemetry import Ingredient

NODE_LABELS = ("node", "Hostname", "hostname", "instance")


class Query(NamedTuple):
    values: str
    ages: str = ""
    """A reply is stamped with the time of the query, so the samples' ages need another."""


def series_named(metric: str) -> list[Query]:
    """The name is only ever a quoted string. TAS's adapter drops the prefix `node_`."""
    names = (metric, f"node_{metric}")
    selectors = (f"{{__name__={json.dumps(name)}}}" for name in names)
    return [Query(each, ages_of(each)) for each in selectors]


def signals_in(settings: TelemetrySettings) -> dict[str, Query]:
    return {
        name: dated(each.query.strip(), each.age_of)
        for name, each in settings.signals.items()
        if each.query
    }


def golden_signals_in(settings: TelemetrySettings) -> dict[str, list[Ingredient]]:
    return {
        name: [Ingredient(p.metricname, p.weight, p.range, p.invert) for p in each.combine]
        for name, each in settings.signals.items()
        if each.combine
    }


def most_by_node(query: str) -> str:
    return f"max by ({', '.join(NODE_LABELS)}) ({query})"


def ages_of(selector: str) -> str:
    return most_by_node(f"time() - timestamp({selector})")


def dated(query: str, age_of: str | None) -> Query:
    """A bare selector dates itself."""
    selector = age_of or (query if SELECTOR.fullmatch(query) else "")
    return Query(query, selector and ages_of(selector))
