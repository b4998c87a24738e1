"""Kubernetes quantities, as the integers that kube-scheduler compares."""

import math
import re
from fractions import Fraction

from extender.model.caches import bounded_cache

MAX_AMOUNT = (1 << 63) - 1

_QUANTITY = re.compile(
    r"(?P<number>[+-]?(?:[0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40}))"
    r"(?:[eE](?P<exponent>[+-]?[0-9]{1,2})|(?P<suffix>[KMGTPE]i|[numkMGTPE])?)"
)
_SCALES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate("num kMGTPE", start=-3)},
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", start=1)},
}


@bounded_cache(4096, typed=True)
def parse_quantity(quantity: str | int | float, *, milli: bool = False) -> int:
    """Return whole units, or thousandths, rounded up as Kubernetes rounds them."""
    value = exact_quantity(quantity)
    return min(math.ceil(value * 1000 if milli else value), MAX_AMOUNT)


def exact_quantity(quantity: str | int | float) -> Fraction:
    if (value := signed_quantity(quantity)) < 0:
        raise ValueError(f"{quantity!r} is negative")
    return value


def signed_quantity(quantity: str | int | float) -> Fraction:
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if match is None:
        raise ValueError(f"{str(quantity)[:40]!r} is not a quantity such as 2, 500m or 8Gi")
    value = Fraction(match["number"]) * _SCALES[match["suffix"] or " "]
    return value * Fraction(10) ** int(match["exponent"] or 0)
