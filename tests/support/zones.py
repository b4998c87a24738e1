"""A small cluster in two zones, and what the planner says of its nodes."""

from app.lab.builders import ZONE
from tests.support.builders import a_node
from tests.support.engine import EngineHarness

ALL = "a1 a2 b1 bare"


def in_zones(*objects):
    """Return an engine with the nodes `ALL`. Their names give their zones, and `bare` has none."""
    nodes = (a_node(name, labels={ZONE: name[0]}) for name in ("a1", "a2", "b1"))
    return EngineHarness(*nodes, a_node("bare"), *objects)


def refused(harness, pod):
    """Return each refusal that the pod gets, with the names of its nodes in one string."""
    rows, names = harness.offer().rows, harness.state.index.node_names.names
    ranking, found = harness.state.rank_nodes(pod, rows), {}
    for at, row in enumerate(ranking.rows):
        if refusal := ranking.refusal(at):
            found.setdefault(refusal, []).append(names[row])
    return {refusal: " ".join(sorted(nodes)) for refusal, nodes in found.items()}


def only(refusal, nodes):
    """Return what `refused` gives if these nodes have one refusal, and the others none."""
    return {refusal: nodes} if nodes else {}
