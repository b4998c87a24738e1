"""An engine's state as a list of API objects gives it, and what tests ask of that."""

import json

from app.runtime.runtime import Runtime
from app.settings import Settings
from app.snapshot.backend import SnapshotBackend
from extender.diagnosis.node_verdicts import node_verdicts
from extender.index.node_names import OfferedNodes
from extender.queues.status import QueueStatuses


def state_of(folder, *items, **settings):
    """Load the objects. A pod's UID is its name."""
    for pod in (each for each in items if each["kind"] == "Pod"):
        pod["metadata"]["uid"] = pod["metadata"]["name"]
    (folder / "snapshot").write_text(json.dumps(items))
    runtime = Runtime(Settings(**settings))
    SnapshotBackend(runtime, folder / "snapshot")
    return runtime.scheduler._state


def refusal(state, name):
    pod, offer = state.store.named("default", name), OfferedNodes(state.index.node_names.all_rows)
    return node_verdicts(state, pod, offer, 0).nodes[0].refusal


def allocated(state):
    return QueueStatuses(state.fair_share).of("default").allocated["gpu"]
