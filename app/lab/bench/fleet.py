"""The nodes and pods that the benchmarks use."""

from collections.abc import Sequence

from app.dialects import names
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import NodeObject
from app.lab.control_plane.api_client import Json
from app.lab.fake_nodes.agents import report_of
from app.lab.fake_nodes.machines import Assignment, FakeMachine
from app.simulate.builders import H100, bridged_pairs, cube_mesh, node_manifest, topo_matrix

GPUS_PER_NODE = 8


def mixed_fleet(size: int) -> list[Json]:
    """Return eight-GPU nodes in four equal parts: NVSwitch, cube mesh, bridged pairs and PCIe.

    There are 20 to a leaf switch and 160 to a spine.
    """
    topologies = (None, cube_mesh(), bridged_pairs(8), topo_matrix(8))
    return [
        node_manifest(
            f"gpu-{number // 250}-{number % 250}.pool-a.cluster.example",
            topology=topologies[number % 4],
            product=None if number % 4 else H100,
            labels={
                "network.topology.nvidia.com/spine": f"spine-{number // 160}",
                "network.topology.nvidia.com/leaf": f"leaf-{number // 20}",
            },
        )
        for number in range(size)
    ]


def add_agent_report(node: Json, pods: Sequence[Assignment] = ()) -> None:
    """Give a node the report that its simulated agent would write first, to save that write."""
    machine = FakeMachine(convert(node, NodeObject), {each.key: each for each in pods})
    node["metadata"]["annotations"][names.AGENT_REPORT] = report_of(machine, {})
