"""The short form of the differential test."""

import re

import pytest

from app.lab.differential.report import COMPARED
from tests.support.commands import berth


@pytest.mark.own_lab
def test_berths_rules_pass_the_nodes_that_kube_scheduler_offers():
    # These two clusters give every refusal.
    done = berth("lab", "differential", "--pairs=100", "--seed=15")

    assert done.returncode == 0, done.stdout + done.stderr
    assert "Pairs: 100. Clusters: 2. Disagreements: 0." in done.stdout
    decided = re.findall(r"(\w+) +[1-9]\d* *\n", done.stdout)
    assert {each.label for each in COMPARED} <= set(decided)
