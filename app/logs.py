"""Logs on standard error: a server's as one JSON object a line, and a command's as plain text.

Fields are passed as `extra`.
"""

import json
import logging
from datetime import UTC, datetime

from app.terminal import error_text

_BUILT_IN = {*logging.makeLogRecord({}).__dict__, "message", "color_message"}


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **{key: value for key, value in record.__dict__.items() if key not in _BUILT_IN},
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return error_text(super().format(record))


def text_handler() -> logging.Handler:
    """Return a handler for a command's warnings, which may quote the names in a user's file."""
    handler = logging.StreamHandler()
    handler.setLevel(logging.WARNING)
    handler.setFormatter(_TextFormatter())
    return handler


def configure_logs(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    # Libraries stay at warning: at debug the API client prints whole objects.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("app").setLevel(level.upper())
