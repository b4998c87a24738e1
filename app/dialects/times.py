"""Times as the API server writes them: RFC 3339, in UTC, to the second."""

from datetime import UTC, datetime


def unix_time(written: str | None) -> int:
    try:
        return int(datetime.fromisoformat(written).timestamp()) if written else 0
    except (ValueError, OverflowError):
        return 0


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
