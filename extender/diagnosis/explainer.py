"""The questions that `app` may ask about a pod, as `Scheduler.explainer`."""

from collections.abc import Iterator

from extender.diagnosis.diagnose import diagnose
from extender.diagnosis.messages.placed import placement_reason
from extender.diagnosis.messages.topology_levels import unknown_level_warnings
from extender.diagnosis.node_verdicts import Explanation, explain
from extender.diagnosis.pod_events import PodEvents
from extender.diagnosis.queue_position import WaitingUnit, waiting_units
from extender.diagnosis.result import Depth, Diagnosis
from extender.diagnosis.shadow import ShadowDecision, shadow_decision
from extender.index.node_names import OfferedNodes
from extender.model.pod import Pod
from extender.state.state import SchedulerState


class Explainer:
    """The explanations of one scheduler's state."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state

    def diagnose(self, pod: Pod, now: float, depth: Depth) -> Diagnosis:
        return diagnose(self._state, pod, now, depth)

    def explain(self, pod: Pod, now: float) -> Explanation:
        everywhere = OfferedNodes(self._state.index.node_names.all_rows)
        return explain(self._state, pod, everywhere, now, 1)

    def waiting_units(self) -> list[WaitingUnit]:
        return waiting_units(self._state)

    def placement_reason(self, pod: Pod, node: str) -> str:
        return placement_reason(self._state, pod, node, recorded_only=True)

    def unknown_level_warnings(self, pod: Pod) -> Iterator[str]:
        return unknown_level_warnings(self._state, pod)

    def shadow_decision(self, uid: str, node: str, now: float) -> ShadowDecision | None:
        return shadow_decision(self._state, uid, node, now)

    def pod_events(self) -> PodEvents:
        return PodEvents(self._state)
