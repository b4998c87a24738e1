"""The two profiles of the generated tests. `--hypothesis-profile=thorough` selects the larger."""

import math

from hypothesis import HealthCheck, Phase, settings

_QUICK_SHARE = 0.25


def register_profiles():
    """Register both, and load `quick`. Both are seeded, so a failure repeats."""
    settings.register_profile(
        "thorough",
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
    # Shrinking a failure of a state machine takes minutes.
    phases = (Phase.explicit, Phase.generate)
    settings.register_profile("quick", settings.get_profile("thorough"), phases=phases)
    settings.load_profile("quick")


def scaled(count):
    """Return how many random inputs to try: `count` under `thorough`, and otherwise a quarter."""
    if settings.get_current_profile_name() == "thorough":
        return count
    return math.ceil(count * _QUICK_SHARE)
