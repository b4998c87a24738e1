"""What every mapping in the config file has in common."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

Name = Annotated[str, Field(min_length=1)]


class StrictModel(BaseModel):
    """A frozen mapping with camelCase keys, which refuses unknown ones."""

    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _without_empty_keys(cls, given: object) -> object:
        """Drop known keys that have no value, so that they keep their defaults."""
        if not isinstance(given, dict):
            return given
        known = keys_of(cls)
        return {str(k): each for k, each in given.items() if each is not None or k not in known}


def keys_of(model: type[BaseModel]) -> list[str]:
    return [to_camel(name) for name in model.model_fields]


def normalize_keys(model: type[BaseModel], given: dict[Any, Any]) -> dict[str, Any]:
    """Respell a mapping's keys as the model has them, ignoring case and underscores."""
    known, spelled = {key.lower(): key for key in keys_of(model)}, {}
    for key, value in given.items():
        if (own := known.get(str(key).lower().replace("_", ""), str(key))) in spelled:
            raise ValueError(f"the key {own} appears twice")
        spelled[own] = value
    return spelled
