import pytest

from tests.support.builders import a_node, a_pod
from tests.support.engine import EngineHarness

CASES = {
    "above the bound": ("950", "Gt", "900", True),
    "below it": ("850", "Gt", "900", False),
    "equal is not above": ("900", "Gt", "900", False),
    "equal is not below": ("900", "Lt", "900", False),
    "as numbers, and not as text": ("9", "Lt", "10", True),
    "a negative bound": ("0", "Gt", "-1", True),
    "no number": ("gold", "Gt", "1", False),
    "a leading zero": ("0950", "Gt", "900", False),
    "a plus sign": ("950", "Gt", "+900", False),
    "beyond 64 bits": (str(2**63), "Gt", "1", False),
}


@pytest.mark.parametrize(("value", "operator", "bound", "fits"), CASES.values(), ids=CASES.keys())
def test_a_toleration_compares_the_taints_value_with_its_own(value, operator, bound, fits):
    node = a_node(taints=[{"key": "sla", "value": value, "effect": "NoSchedule"}])
    pod = a_pod(tolerations=[{"key": "sla", "operator": operator, "value": bound}])

    assert bool(EngineHarness(node).filter(pod).passed) is fits
