"""Berth's prediction, and the lab's device plugin, against what NVIDIA's own allocator picked."""

import numpy as np
import pytest
import yaml

from app.simulate.builders import bridged_pairs, cube_mesh, topo_matrix
from app.simulate.device_plugin import preferred_allocation
from extender.kernels.links import plugin_choice
from extender.model.gpu_links import indices_of, mask_of
from tests.support.builders import a_node, report
from tests.support.commands import ROOT

PICKS = yaml.safe_load((ROOT / "tests/data/plugin-picks.yaml").read_text())
PAIRS_ON_PCIE_SWITCHES = topo_matrix(8, lambda one, other: "PXB" if one ^ other == 1 else None)
ONE_WITHOUT_LINKS = topo_matrix(8, lambda *pair: None if 1 in pair else "NV18")
MACHINES = {
    "nvswitch": topo_matrix(8, lambda *_: "NV18"),
    "nvswitch, GPU 1 without links": ONE_WITHOUT_LINKS.replace("NODE", "PXB", 2),
    "cube mesh": cube_mesh(),
    "bridged pairs": bridged_pairs(8),
    "pcie": PAIRS_ON_PCIE_SWITCHES,
}
ASKS = [(free, size) for free in range(256) for size in range(2, free.bit_count())]


@pytest.mark.parametrize("machine", MACHINES)
def test_every_pick_is_that_of_go_gpuallocator(machine):
    links = a_node(topology=MACHINES[machine] + PAIRS_ON_PCIE_SWITCHES).gpu_links
    scores, picked = np.array(links.pair_scores, np.int16), list(bytes.fromhex(PICKS[machine]))

    assert [plugin_choice(scores, free, np.array([size])) for free, size in ASKS] == picked
    assert [mask_of(preferred_allocation(links, indices_of(f), n)) for f, n in ASKS] == picked


def test_an_nvswitch_is_not_counted_on_while_the_plugin_may_pick_a_gpu_without_links():
    offered = a_node(topology=ONE_WITHOUT_LINKS, annotations=report(8))
    withdrawn = a_node(topology=ONE_WITHOUT_LINKS, annotations=report(8, dead=[1]))

    assert offered.gpu_links.pair_scores[0][2] == 20
    assert "NVLinks are not counted: GPU 1 has none" in offered.error
    assert (withdrawn.gpu_links.pair_scores[0][2], withdrawn.error) == (1820, "")


def test_the_plugin_does_not_avoid_a_gpu_that_has_lost_some_links_to_an_nvswitch():
    node = a_node(topology=topo_matrix(8, lambda *pair: "NV16" if 0 in pair else "NV18"))

    assert node.gpu_links == a_node(topology=topo_matrix(8, lambda *_: "NV16")).gpu_links
    assert (node.all_to_all_nvlink, node.error) == (True, "")
