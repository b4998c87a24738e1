"""How much a node may lend, and when that is worth a write. Figures are shares of the node."""

import numpy as np

from extender.signals.readings import Floats, Mask

_RELATIVE_STEP, _LEAST_STEP = 0.1, 0.03


def lendable(service: Floats, peak: Floats, lend: Floats | float, evict: Floats | float) -> Floats:
    """What the fixed margin leaves now, and no more than the forecast `peak` leaves, if any."""
    return np.asarray(np.fmin(lend - service, evict - peak).clip(0))


def has_moved(published: Floats, wanted: Floats, may_rise: Mask) -> Mask:
    step = np.maximum(published * _RELATIVE_STEP, _LEAST_STEP)
    return np.asarray((wanted < published - step) | (may_rise & (wanted > published + step)))
