"""The queries behind a metric's name. Only the config file brings PromQL of its own."""

import json
from typing import NamedTuple

from app.settings.telemetry import SELECTOR, TelemetrySettings

NODE_LABELS = ("node", "Hostname", "hostname", "instance")


class Query(NamedTuple):
    """The PromQL for a metric's values, and for their ages."""

    values: str
    ages: str = ""
    """A second query, as a reply is stamped with the time of the query and not of the samples."""
    per_gpu: bool = False
    """A series may be about one GPU, which it names as the DCGM exporter does."""


def series_named(metric: str) -> list[Query]:
    """Return the queries for a metric's name, with and without the prefix `node_`.

    TAS's adapter drops that prefix. The name is only ever a quoted string, so it cannot add PromQL.
    """
    names = (metric, f"node_{metric}")
    selectors = (f"{{__name__={json.dumps(name)}}}" for name in names)
    return [Query(each, ages_of(each)) for each in selectors]


def signals_in(settings: TelemetrySettings) -> dict[str, Query]:
    return {
        name: with_ages(each.query.strip(), each.age_of)
        for name, each in settings.signals.items()
        if each.query
    }


def max_by_node(query: str) -> str:
    return f"max by ({', '.join(NODE_LABELS)}) ({query})"


def ages_of(selector: str) -> str:
    return max_by_node(f"time() - timestamp({selector})")


def with_ages(query: str, age_of: str | None) -> Query:
    """Pair a query with one for the ages of `age_of`, or of itself if it is a bare selector."""
    selector = age_of or (query if SELECTOR.fullmatch(query) else "")
    return Query(query, selector and ages_of(selector))
