"""Evaluate the CEL selectors of DeviceClasses and claims, with the CEL project's own runtime.

Of Kubernetes' libraries, this adds what compares quantities and versions. Here a quantity is a
double, and a version is a list of numbers.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

from app.dialects.decoding.quantity import signed_quantity
from app.dialects.decoding.values import Json
from extender.model.caches import bounded_cache

_VERSION = re.compile(r"([0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,9})(-[^+]*)?(\+.*)?")
_QUOTED = re.compile(r"""['"]([^'"]*)['"]""")
_UUID_COMPARISON = re.compile(r"""uuid(['"]\])?\s*(==|!=|in\b)""")
_MAX_CHARS = 10 << 10
"""The API server's limit."""
_MAX_COST = 100_000
_REPEATS = re.compile(r"\.\s*(all|bind|exists|exists_one|filter|map|optMap|optFlatMap)\s*\(")
_GROWS_TEXT = re.compile(r"\.\s*(format|join|replace)\s*\(")


def read_version(text: str) -> list[int]:
    """Return a semantic version as numbers that sort like it. Pre-releases of one are equal."""
    if (match := _VERSION.fullmatch(text)) is None:
        raise ValueError(f"{text[:40]!r} is not a semantic version")
    return [*map(int, match.group(1, 2, 3)), int(not match[4])]


def literals_in(expression: str) -> list[str]:
    return _QUOTED.findall(expression)


def selects(expression: str, device: Json) -> bool | None:
    """Evaluate a selector on the value of `device`. Returns None if that cannot be done."""
    if (program := _compile(expression)) is None:
        return None
    # Kubernetes gives an empty map for a domain that the device does not have.
    domains: Json = {each: {} for each in literals_in(expression)}
    padded = device | {part: domains | device[part] for part in ("attributes", "capacity")}
    result = program.eval(data={"device": padded}).value()
    return result if isinstance(result, bool) else None


@bounded_cache(256)
def _compile(expression: str) -> cel.Expression | None:
    """Compile an expression, unless it might take long, or reads part of a UUID.

    Like devices are evaluated as one, apart from those whose whole UUID is in the expression.
    """
    if len(expression) > _MAX_CHARS or _GROWS_TEXT.search(expression):
        return None
    terms = 1 + expression.count(",") + expression.count("+")
    if terms ** len(_REPEATS.findall(expression)) > _MAX_COST:
        return None
    if expression.count("uuid") != len(_UUID_COMPARISON.findall(expression)):
        return None
    try:
        return _environment().compile(expression)
    except (RuntimeError, TypeError):
        return None


@cache
def _environment() -> cel.Env:
    types = cel.Type
    quantity, version = types.DOUBLE, types.LIST

    def function(
        name: str, result: cel.Type, implementation: Callable[..., Any], *signatures: list[cel.Type]
    ) -> cel.FunctionDecl:
        is_member = signatures[0] != [types.STRING]
        overloads = [
            cel.Overload(f"{name}{number}", result, each, is_member, implementation)
            for number, each in enumerate(signatures)
        ]
        return cel.FunctionDecl(name, overloads)

    pairs = ([quantity, quantity], [version, version])
    functions = [
        function("quantity", quantity, lambda text: float(signed_quantity(text)), [types.STRING]),
        function("semver", version, read_version, [types.STRING]),
        function("compareTo", types.INT, lambda a, b: (a > b) - (a < b), *pairs),
        function("isGreaterThan", types.BOOL, lambda a, b: a > b, *pairs),
        function("isLessThan", types.BOOL, lambda a, b: a < b, *pairs),
        function("asInteger", types.INT, int, [quantity]),
        function("major", types.INT, lambda parts: parts[0], [version]),
        function("minor", types.INT, lambda parts: parts[1], [version]),
        function("patch", types.INT, lambda parts: parts[2], [version]),
    ]
    extensions = [ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()]
    return cel.NewEnv(variables={"device": types.DYN}, extensions=extensions, functions=functions)
