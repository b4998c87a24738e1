import numpy as np
from numpy.typing import NDArray

from extender.index.table import MESHED
from extender.index.wirings import UNKNOWN
from extender.kernels.links import LINK_CLASS
from extender.model.refusal import Refusal
from extender.model.topology import LinkClass
from extender.placement.candidates import Candidates


def linked_when_required(candidates: Candidates) -> NDArray[np.uint8] | None:
    """Refuse a node where the GPUs that kubelet would pick are not one NVLink-connected set.

    A linked set being free is not enough: Berth does not pick the devices.
    """
    if not candidates.demand.needs_links:
        return None
    unlinked = candidates.forecast[LINK_CLASS] < int(LinkClass.CONNECTED)
    verdicts: NDArray[np.uint8] = unlinked * np.uint8(Refusal.NOT_LINKED)
    verdicts[candidates.table.wiring.take(candidates.rows) == UNKNOWN] = Refusal.LINKS_UNKNOWN
    return verdicts


def meshed_when_required(candidates: Candidates) -> NDArray[np.uint8] | None:
    """Shared and claimed GPUs are sure to be linked only where all of a node's are."""
    if not candidates.demand.needs_mesh:
        return None
    return ~candidates.having(MESHED) * np.uint8(Refusal.NOT_LINKED)
