"""Read a label selector as kubectl's `-l` takes it."""

import re

from extender.model.constraints import Requirement

_KEY, _VALUE = r"[A-Za-z0-9][\w./-]*+", r"[\w.-]*+"
_TERM = re.compile(
    rf"""\s*+(?: !\s*+(?P<absent>{_KEY})
               | (?P<key>{_KEY})\s*+
                 (?: (?P<sign>==|!=|=|>|<)\s*+(?P<value>{_VALUE})
                   | (?P<word>in|notin)\s*+\((?P<values>[\w.,\s-]*+)\) )? )
        \s*+(?:,(?!\s*+\Z)|\Z)""",
    re.VERBOSE | re.ASCII,
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn"}
_OPERATORS |= {">": "Gt", "<": "Lt"}


def parse_selector(text: str) -> list[Requirement]:
    """Return the requirements, or raise a `ValueError` that says where the text goes wrong."""
    found, rest = [], text.strip()
    while rest:
        if (term := _TERM.match(rest)) is None:
            examples = "app=train, tier!=dev, 'gpu in (a100,h100)' or '!test'"
            raise ValueError(f"the selector cannot be read from {rest[:40]!r} on; write {examples}")
        if operator := _OPERATORS.get(term["sign"] or term["word"]):
            values = (term["value"] or term["values"] or "").split(",")
            found.append(Requirement(term["key"], operator, frozenset(map(str.strip, values))))
        elif term["absent"]:
            found.append(Requirement(term["absent"], "DoesNotExist"))
        else:
            found.append(Requirement(term["key"], "Exists"))
        rest = rest[term.end() :]
    return found
