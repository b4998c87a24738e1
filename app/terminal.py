"""Terminal output in which users' text stays text."""

import re
import sys

from rich.console import Console

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
"""Control characters, line separators, and the marks that reverse the direction of text."""


def printable(text: object) -> str:
    """Return the text as one line, with a space for each character that drives a terminal."""
    return _CONTROL.sub(" ", str(text))


def error_text(message: object) -> str:
    """Return an error or a warning. Further lines are indented, so that none passes for another."""
    return "berth: " + "\n  ".join(map(printable, str(message).split("\n")))


def warn(message: object) -> None:
    print(error_text(message), file=sys.stderr, flush=True)


def print_lines(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", flush=True)


def console() -> Console:
    """Return a console that reads no markup or emoji codes. A pipe gets whole lines."""
    plain = Console(highlight=False, markup=False, emoji=False)
    plain.width = plain.width if plain.is_terminal else 10_000
    return plain
