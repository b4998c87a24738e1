"""Times as the API server writes them: RFC 3339, in UTC, to the second."""

from datetime import UTC, date, datetime, timedelta

_WRITABLE = range(-62_135_596_800, 253_402_300_799)
"""The years 1 to 9999, less the last second, as a start is rounded up."""


def unix_time(written: str | None) -> int:
    """Parse a timestamp. Returns 0 for one that is absent or cannot be used."""
    try:
        seconds = int(datetime.fromisoformat(written).timestamp()) if written else 0
    except (ValueError, OverflowError):
        return 0
    return seconds if seconds in _WRITABLE else 0


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def date_of(day: int) -> date:
    """Return the date of a day that is counted from 1970."""
    return date(1970, 1, 1) + timedelta(days=day)


def day_number(when: date) -> int:
    return (when - date_of(0)).days
