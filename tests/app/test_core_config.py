import math
from dataclasses import MISSING, fields

import pytest

from app.settings import Settings
from app.settings.core_config import core_config
from extender.state.config import Config, EvictionMode

CASES = {
    "copied by name": ({"holdSeconds": 7}, "hold_seconds", 7),
    "a negative time is never": ({"starvationSeconds": -1}, "starvation_seconds", math.inf),
    "shadow mode evicts nothing": ({"shadow": True}, "evictions", EvictionMode.DRY_RUN),
    "shadow mode asks for no nodes": ({"shadow": True}, "provisioning_class", ""),
    "derived": ({"bindTimeoutSeconds": 40}, "permit_timeout_seconds", 30),
    "capped": ({"bindTimeoutSeconds": 3600}, "holder_pod_timeout_seconds", 15),
}


@pytest.mark.parametrize(("given", "field", "expected"), CASES.values(), ids=CASES.keys())
def test_a_setting_reaches_the_core(given, field, expected):
    assert getattr(core_config(Settings(**given)), field) == expected


def test_the_core_has_no_defaults_of_its_own():
    assert all(each.default is each.default_factory is MISSING for each in fields(Config))
