"""The config file."""

from app.settings.loading import load_settings
from app.settings.top_level import Settings, WorkloadKind

__all__ = ["Settings", "WorkloadKind", "load_settings"]
