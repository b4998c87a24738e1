"""The short form of the fault run."""

import pytest

from tests.support.commands import berth


@pytest.mark.own_lab
def test_one_fault_of_each_kind_breaks_no_rule():
    done = berth("lab", "chaos", "--faults=10")

    assert done.returncode == 0, done.stdout + done.stderr
    assert "10 faults: " in done.stdout
