import numpy as np
from numpy.typing import NDArray

from extender.model.conflicts import ports_clash
from extender.model.refusal import Refusal
from extender.placement.candidates import Candidates


def host_ports_free(candidates: Candidates) -> NDArray[np.uint8] | None:
    """Refuse a node where a bound or held pod has one of the pod's host ports."""
    wanted, taken = candidates.demand.ports, candidates.table.ports
    if not wanted:
        return None
    clashes = [ports_clash(wanted, taken.get(row, ())) for row in candidates.rows.tolist()]
    return np.array(clashes, np.uint8) * np.uint8(Refusal.PORT_TAKEN)
