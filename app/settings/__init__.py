"""The settings file: its keys, their defaults and limits, and the errors for a bad one.

Each setting is declared once, as a field of a pydantic model. `load_settings` reads the file at the
start, and the result is frozen. `core_config` derives the core's `Config` from it, and
`chart_schema` the chart's schema. docs/design/adding-a-setting.md shows how to add one.
"""

from app.settings.loading import load_settings
from app.settings.top_level import Settings, WorkloadKind

__all__ = ["Settings", "WorkloadKind", "load_settings"]
