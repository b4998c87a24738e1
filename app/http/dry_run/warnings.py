"""The parts of a pod template that the API server would reject."""

from collections.abc import Iterator

from app.dialects.decoding.quantity import exact_quantity
from app.dialects.decoding.values import Json, entries, mapping
from app.dialects.names import GPU_RESOURCE

_RESOURCE_FIELDS = ("requests", "limits", "claims")


def rejected_fields(template: Json) -> Iterator[str]:
    """Describe the invalid fields that would make a dry run judge a different pod than was meant.

    This is not a full validation.
    """
    if not all(each.get("topologyKey") for each in _maps(template, "topologySpreadConstraints")):
        yield "has a spread constraint without a topologyKey"
    for container in (*_maps(template, "initContainers"), *_maps(template, "containers")):
        if not isinstance(resources := container.get("resources"), dict):
            continue
        for key in resources.keys() - _RESOURCE_FIELDS:
            yield f"has the unknown field resources.{key[:60]}, which is ignored here"
        asked, most = (mapping(resources, key).get(GPU_RESOURCE) for key in _RESOURCE_FIELDS[:2])
        if asked is not None and not _are_equal(asked, most):
            yield f"requests {GPU_RESOURCE} without an equal limit"


def _are_equal(one: object, other: object) -> bool:
    try:
        return exact_quantity(str(one)) == exact_quantity(str(other))
    except ValueError:
        return False


def _maps(template: Json, field: str) -> list[Json]:
    return [each for each in entries(template, f"spec.{field}") if isinstance(each, dict)]
