"""`Explainer`, the one object that `app` asks why a pod waits or what would happen to it.

It is `Scheduler.explainer`. `/explain`, `/dry-run`, `/status`, the pod Events, shadow mode and the
simulator all ask it. Every answer is worked out on the real state, in trials that are undone, so a
call must not overlap with a verb. Only `shadow_decision` leaves a trace, in the journal.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from extender.diagnosis.assess import Assessment, assess
from extender.diagnosis.attempts import placements_of
from extender.diagnosis.diagnose import diagnose, diagnosis_of
from extender.diagnosis.dry_run import DryRunResult, copies_of, dry_run
from extender.diagnosis.lookup import NameLookup
from extender.diagnosis.messages.gpu_health import gpus_in_use_notes
from extender.diagnosis.messages.placed import placement_reason
from extender.diagnosis.messages.summary import summary_of
from extender.diagnosis.messages.topology_levels import unknown_level_warnings
from extender.diagnosis.node_verdicts import NodeVerdicts, node_verdicts
from extender.diagnosis.pod_events import PodEvents
from extender.diagnosis.queue_position import (
    QueuePosition,
    WaitingUnit,
    has_position,
    queue_position,
    waiting_units,
    waits_its_turn,
)
from extender.diagnosis.result import THOROUGH, Depth, Diagnosis, PodPlacement
from extender.diagnosis.shadow import ShadowDecision, shadow_decision
from extender.diagnosis.waiting_sharers import sharers_that_need_nodes
from extender.engine.missing_metrics import policy_states_of, policy_warning
from extender.engine.run_times import with_forecast_window
from extender.index.node_names import OfferedNodes
from extender.model.pod import Pod
from extender.state.pods import PendingPod
from extender.state.state import SchedulerState


class Answer(NamedTuple):
    """A pod's diagnosis, with its place among the units that wait."""

    diagnosis: Diagnosis
    position: QueuePosition | None
    gang: str | None = None
    """The name of the gang or subgroup that the pod must start with."""
    scheduler_message: str | None = None
    """kube-scheduler's last message about the pod."""


class Explanation(NamedTuple):
    """All that `/explain` works out about a pod."""

    answer: Answer
    summary: str
    verdicts: NodeVerdicts


class Explainer:
    """Answers questions about pods, whether or not they are in the cluster."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self.lookup = NameLookup(state)

    def explain(
        self,
        pod: Pod,
        offered: OfferedNodes,
        now: float,
        limit: int | None = None,
        *,
        adopted: bool = True,
    ) -> Explanation:
        """Return a pod's answer and summary, and the verdicts of up to `limit` offered nodes.

        The summary and the verdicts are for the pod as given. The answer is for the cluster's pod
        of that UID. If there is none, it is that of a dry run, in which `adopted` says whether the
        pod counts as Berth's whatever scheduler it names.
        """
        state, known = self._state, self._state.store.pods.get(pod.uid)
        pod = with_forecast_window(state, pod)
        verdicts = node_verdicts(state, pod, offered, now, limit)
        with assess(state, pod, now) as assessment:
            summary = summary_of(state, assessment, verdicts, now)
            if known == pod:
                return Explanation(self._answer(assessment, now), summary, verdicts)
        if known:
            with assess(state, known, now) as assessment:
                return Explanation(self._answer(assessment, now), summary, verdicts)
        result = dry_run(state, copies_of(pod, adopted=adopted), now)
        return Explanation(Answer(result.as_diagnosis(), result.position), summary, verdicts)

    def summarize(self, pod: Pod, now: float) -> str:
        """Return only the summary of `explain`, over all nodes."""
        state = self._state
        verdicts = node_verdicts(state, pod, OfferedNodes(state.index.node_names.all_rows), now, 1)
        with assess(state, pod, now) as assessment:
            return summary_of(state, assessment, verdicts, now)

    def verdicts(self, pod: Pod, now: float) -> NodeVerdicts:
        """Return only the verdicts of `explain`, for all nodes."""
        offered = OfferedNodes(self._state.index.node_names.all_rows)
        return node_verdicts(self._state, pod, offered, now)

    def diagnose(self, pod: Pod, now: float, depth: Depth = THOROUGH) -> Diagnosis:
        """Return only the diagnosis of a pod that is in the cluster."""
        return diagnose(self._state, pod, now, depth)

    def waits_its_turn(self, pod: Pod, diagnosis: Diagnosis) -> bool:
        return waits_its_turn(self._state, pod, diagnosis)

    def dry_run(self, pods: Sequence[PendingPod], now: float) -> DryRunResult:
        """Say what would happen if these pods were created. See `DRY_RUN_PREFIX` for their UIDs."""
        return dry_run(self._state, pods, now)

    def shadow_decision(self, uid: str, node: str, now: float) -> ShadowDecision | None:
        return shadow_decision(self._state, uid, node, now)

    def pod_events(self) -> PodEvents:
        """Return a new source of `Waiting` and `Placed` Events."""
        return PodEvents(self._state)

    def waiting_units(self) -> list[WaitingUnit]:
        return waiting_units(self._state)

    def sharers_that_need_nodes(self, units: Sequence[WaitingUnit]) -> dict[str, int]:
        return sharers_that_need_nodes(self._state, units)

    def placement_reason(self, pod: Pod, node: str) -> str:
        """Say why the pod is on this node, or return "" if nothing was recorded."""
        return placement_reason(self._state, pod, node, recorded_only=True)

    def placements(self, pods: Sequence[Pod]) -> list[PodPlacement]:
        return placements_of(self._state, pods)

    def unhealthy_gpu_notes(self, pods: Sequence[Pod], now: float) -> list[str]:
        """Name the unhealthy GPUs that these pods and their gangs run on."""
        return gpus_in_use_notes(self._state, pods, now)

    def gang_counts(self, pod: Pod) -> tuple[int, int]:
        """Return how many members of the pod's whole gang are pending, and how many run."""
        gang = self._state.store.gang_of(pod)
        return (len(gang.pending), len(gang.running)) if gang else (0, 0)

    def policies_for(self, pod: Pod) -> list[str]:
        """Return the keys of the telemetry policies that apply to the pod."""
        return [each.policy.key for each in policy_states_of(self._state, pod.shape)]

    def policy_warning(self, pod: Pod) -> str:
        return policy_warning(self._state, pod)

    def unknown_level_warnings(self, pod: Pod) -> Iterator[str]:
        return unknown_level_warnings(self._state, pod)

    def _answer(self, assessment: Assessment, now: float) -> Answer:
        state, (pending, gang, _) = self._state, assessment
        diagnosis, position = diagnosis_of(state, assessment, now, THOROUGH), None
        if has_position(state, pending.pod, diagnosis):
            pods = [each.pod for each in assessment.members]
            position = queue_position(state, (gang or pending).key, pods or [pending.pod])
        message = pending.scheduler_message.message
        return Answer(diagnosis, position, gang.name if gang else None, message or None)
