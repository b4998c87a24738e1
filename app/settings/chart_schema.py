"""Write the settings' part of the chart's schema, by which Helm checks the values under `config`.

After changing a setting, run: python -m app.settings.chart_schema manifests/values.schema.json
"""

import json
import sys
from pathlib import Path
from typing import Any

from app.settings.top_level import Settings

_LEFT_OUT = ("title", "default", "description")


def with_settings(schema_text: str) -> str:
    """Return the chart's schema with `$defs` and the properties of `config` generated afresh."""
    schema, generated = json.loads(schema_text), Settings.model_json_schema()
    schema["properties"]["config"]["properties"] = _rules_only(generated)["properties"]
    schema["$defs"] = {name: _rules_only(model) for name, model in generated["$defs"].items()}
    return json.dumps(schema, indent=2) + "\n"


def _rules_only(schema: dict[str, Any]) -> dict[str, Any]:
    """Drop the keywords that check nothing, from a model and from each of its properties."""
    rules = {keyword: value for keyword, value in schema.items() if keyword not in _LEFT_OUT}
    if "properties" in rules:
        rules["properties"] = {key: _rules_only(each) for key, each in rules["properties"].items()}
    return rules


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_settings(path.read_text()))
