import numpy as np
from numpy.typing import NDArray

from extender.index.table import Table
from extender.model.colocation import LENDING
from extender.model.pod import Demand
from extender.model.telemetry import GPU_HEALTH
from extender.placement.candidates import Candidates


def allowed_by_telemetry(candidates: Candidates) -> NDArray[np.uint8] | None:
    """Refuse a node that GPU health, or the pod's own policy, blocks."""
    return objections(candidates.table, candidates.demand, candidates.rows)


def objections(table: Table, demand: Demand, rows: NDArray[np.int32]) -> NDArray[np.uint8] | None:
    found = None
    for key in policies_of(demand) if table.advice else ():
        if advice := table.advice.get(key):
            verdicts = advice.verdicts.values.take(rows)
            found = verdicts if found is None else np.where(found, found, verdicts)
    return found


def policies_of(demand: Demand) -> list[str]:
    """Return the keys of those that would apply, whether or not they exist."""
    own = [demand.policy] * bool(demand.policy)
    return [GPU_HEALTH] * demand.has_gpus + own + [LENDING] * demand.qos.batch
