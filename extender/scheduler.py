"""`Scheduler`, the one class through which `app` uses the core.

The caller passes in events, verb calls and the time. The scheduler decides, and queues actions for
the caller to carry out; the outcomes of those writes come back as calls too. It does no I/O and
reads no clock, so the server, the simulator and the benchmarks all drive the same code.

What must hold:

- Calls do not overlap. Each leaves the state consistent, and none waits for anything.
- `now` is in seconds on one steady clock. `set_epoch` relates that clock to Unix time.
- After a call that changes the state, the caller collects `take_actions`.
- Nothing is decided before `mark_synced`.

This module also exports the types that cross the boundary, since `app` may not import
`extender.state` or `extender.engine`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager

from extender.accounting.ledger import OpenRecord
from extender.colocation.node_usage import UsagePoll
from extender.diagnosis.explainer import Explainer
from extender.diagnosis.scale_ups import ScaleUps
from extender.diagnosis.start_times import StartTimes
from extender.diagnosis.volume_controller import assuming
from extender.engine import accounting, cycle, events, idle_gpus, metric_events, queue_events
from extender.engine.admission import settle_admissions
from extender.engine.advance_reservations.review import (
    put_advance_reservation,
    review_advance_reservations,
)
from extender.engine.allocate import expected_members
from extender.engine.allocate.allocate import allocate
from extender.engine.allocate.nomination import gang_wait_seconds
from extender.engine.devices.claim_repairs import evict_for_lost_claim
from extender.engine.devices.claims import allocation_failed
from extender.engine.devices.holder_pods import suspend_sharing
from extender.engine.evict import evictor, replacements, start_timeouts
from extender.engine.evict.causes import PREEMPT_VERB
from extender.engine.evict.evictor import DRY_RUN_REASON
from extender.engine.evict.preemption_round import resume_attempt, run_preemption_round
from extender.engine.evict.vouching import note_scheduler_message
from extender.engine.verbs import bind as bind_verb
from extender.engine.verbs.bind import BindRequest
from extender.engine.verbs.filter import filter_nodes
from extender.engine.verbs.filter_result import FilterResult
from extender.engine.verbs.preempt import ProposedVictims, preempt
from extender.engine.verbs.prioritize import prioritize
from extender.index.node_names import OfferedNodes
from extender.memory.evictions import export_evictions, restore_evictions
from extender.memory.export import export_memory
from extender.memory.records import Memory, SavedDecision, SavedRunTimes
from extender.memory.restore import restore_memory
from extender.memory.run_times import export_run_times, restore_run_times
from extender.model.advance_reservation import AdvanceReservation, ReservationStatus, StoredNodes
from extender.model.colocation import BatchResources
from extender.model.gpu_activity import GpuActivity
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.pod_start import StartEvent
from extender.model.preemption import DisruptionBudget
from extender.model.queue import Queue
from extender.model.resource_quota import ResourceQuota
from extender.model.scheduler_message import SchedulerMessage
from extender.model.telemetry import TelemetryPolicy
from extender.model.volumes import PersistentVolume, StorageClass, StorageObject
from extender.queues.past_usage import UsageRecord
from extender.replay.replay import Replay
from extender.state.actions import (
    LIKELY_MISTAKE,
    Action,
    AllocateClaim,
    Bind,
    Binding,
    ClearNomination,
    DeallocateClaim,
    DeleteHolderPod,
    EventSubject,
    Evict,
    Eviction,
    FinishBind,
    InspectClaim,
    InspectStart,
    Owner,
    PatchGpuAnnotation,
    PodAction,
    Reattach,
    RecordEvent,
    RecordMinimums,
    RecordQueueTime,
    SearchOnCopy,
    Wake,
    log_fields,
)
from extender.state.config import Config, EvictionMode
from extender.state.journal import Decision, DecisionKind
from extender.state.large_searches import SearchAnswer
from extender.state.lookahead import MOST_AHEAD
from extender.state.pods import PendingPod
from extender.state.state import NOT_SYNCED, SchedulerState
from extender.telemetry.readings import Floats, Poll
from extender.views.cluster_rules import ClusterRulesView
from extender.views.colocation import ColocationView
from extender.views.counts import SchedulerCounts, count
from extender.views.jobs import JobsView
from extender.views.node_labels import NodeLabelsView
from extender.views.nodes import NodesView
from extender.views.pods import PodsView
from extender.views.queues import QueuesView
from extender.views.telemetry import TelemetryView
from extender.views.usage import UsageView

__all__ = [
    "DRY_RUN_REASON",
    "LIKELY_MISTAKE",
    "MOST_AHEAD",
    "NOT_SYNCED",
    "PREEMPT_VERB",
    "Action",
    "AllocateClaim",
    "Bind",
    "BindRequest",
    "Binding",
    "ClearNomination",
    "Config",
    "DeallocateClaim",
    "Decision",
    "DecisionKind",
    "DeleteHolderPod",
    "EventSubject",
    "Evict",
    "Eviction",
    "EvictionMode",
    "FilterResult",
    "FinishBind",
    "InspectClaim",
    "InspectStart",
    "Owner",
    "PatchGpuAnnotation",
    "PendingPod",
    "PodAction",
    "ProposedVictims",
    "Reattach",
    "RecordEvent",
    "RecordMinimums",
    "RecordQueueTime",
    "Scheduler",
    "SearchOnCopy",
    "Wake",
    "log_fields",
]


class Scheduler:
    """The scheduler's state, behind its events, its verbs, its cycle and read-only views."""

    def __init__(self, config: Config) -> None:
        self._state = state = SchedulerState(config)
        self.config = config
        self.nodes = NodesView(state)
        self.pods = PodsView(state)
        self.cluster_rules = ClusterRulesView(state)
        self.queues = QueuesView(state)
        self.telemetry = TelemetryView(state)
        self.node_labels = NodeLabelsView(state)
        self.colocation = ColocationView(state)
        self.jobs = JobsView(state)
        self.usage = UsageView(state)
        self.explainer = Explainer(state)
        self.scale_ups = ScaleUps(state)
        self.start_times = StartTimes(state)

    # Starting, and the clock

    @property
    def listed(self) -> bool:
        """Whether the cluster is known, which is enough to check a new pod."""
        return self._state.listed

    @property
    def synced(self) -> bool:
        """Whether the cluster is known, and the decisions are this replica's to make."""
        return self._state.synced

    def mark_listed(self, now: float) -> None:
        self._state.listed = True
        accounting.watch_pods(self._state, now)

    def mark_synced(self, now: float) -> None:
        """Begin deciding, and take up the pods that are already waiting."""
        events.mark_synced(self._state, now)

    def mark_from_snapshot(self, now: float) -> None:
        """Begin answering for a saved cluster.

        Unlike `mark_synced`, this plans for no pod until a verb brings it. With no kube-scheduler
        to use them, holds would come and go, and the answers would change with them.
        """
        self._state.listed = self._state.synced = self._state.from_snapshot = True
        queue_events.settle_snapshot(self._state, now)

    def set_epoch(self, unix_time: float) -> None:
        """Set the Unix time at which the steady clock read 0."""
        self._state.epoch = unix_time

    def unix_time(self, now: float) -> float:
        return self._state.unix_time(now)

    # Events: nodes and pods

    def put_node(self, node: Node) -> None:
        events.put_node(self._state, node)

    def remove_node(self, name: str) -> None:
        events.remove_node(self._state, name)

    def keep_only_nodes(self, uids: Set[str]) -> int:
        """Drop the nodes that a full list did not show, and return their number."""
        return events.keep_only_nodes(self._state, uids)

    def put_pod(self, pod: Pod, now: float) -> None:
        events.put_pod(self._state, pod, now)

    def put_scheduler_message(self, uid: str, message: SchedulerMessage) -> None:
        """Record kube-scheduler's last word on a pending pod.

        It is not part of `Pod`, or each change of the counts in it would start new planning.
        """
        note_scheduler_message(self._state, uid, message)

    def remove_pod(self, uid: str, now: float) -> None:
        events.remove_pod(self._state, uid, now)

    def keep_only_pods(self, uids: Set[str], listed_at: float, now: float) -> int:
        """Drop the pods that a list begun at `listed_at` did not show, and return their number."""
        return events.keep_only_pods(self._state, uids, listed_at, now)

    def remove_owner(self, uid: str) -> None:
        """Stop expecting replacements for the pods of a workload that was deleted."""
        replacements.owner_gone(self._state, uid)
        expected_members.workload_gone(self._state, uid)
        self._state.start_failures.forget_workload(uid)

    def set_owner_stopped(self, uid: str, *, is_stopped: bool) -> None:
        """Say that a workload is suspended, scaled to nothing or has failed, or no longer is."""
        if is_stopped:
            expected_members.workload_gone(self._state, uid)
        else:
            self._state.store.stopped_workloads.pop(uid, None)

    def put_start_event(self, uid: str, event: StartEvent | None, now: float) -> None:
        """Answer an `InspectStart`. None means that the pod has no such Event."""
        start_timeouts.note_start_event(self._state, uid, event, now)

    # Events: storage

    def put_storage(self, record: StorageObject, *, present: bool = True) -> None:
        events.put_storage(self._state, record, present=present)

    def set_storage_complete(self, is_complete: bool) -> None:
        """Say whether every kind of storage object is known. Until then, none counts as missing."""
        self._state.index.storage.is_complete = is_complete

    @property
    def is_storage_complete(self) -> bool:
        return self._state.index.storage.is_complete

    def assuming_storage(
        self, records: Iterable[PersistentVolume | StorageClass]
    ) -> AbstractContextManager[None]:
        """Add a dry run's volumes and classes for one block, in which no event or verb may come."""
        return assuming(self._state.index.storage, records)

    # Events: Queues, budgets and policies

    def put_queue(self, name: str, queue: Queue | None) -> None:
        """Add or change a Queue, or with None delete it."""
        queue_events.put_queue(self._state, name, queue)

    def put_reservation(
        self, name: str, reservation: AdvanceReservation | None, nodes: StoredNodes, now: float
    ) -> None:
        """Add or change a Reservation, or with None delete it."""
        put_advance_reservation(self._state, name, reservation, nodes)
        if self.synced:
            review_advance_reservations(self._state, now)

    def reservation_statuses(self) -> list[tuple[AdvanceReservation, ReservationStatus]]:
        known = self._state.advance_reservations.by_name.values()
        return [(each.spec, each.status) for each in known if each.status]

    def put_past_usage(self, queue: str, record: UsageRecord | None) -> None:
        """Set a Queue's past usage to what was stored, or with None clear it."""
        self._state.past_usage.restore(queue, record)

    def put_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        """Set a namespace's labels, or with None delete it."""
        events.put_namespace(self._state, name, labels)

    def put_budget(self, budget: DisruptionBudget, *, present: bool = True) -> None:
        queue_events.put_budget(self._state, budget, present=present)

    def put_resource_quota(self, quota: ResourceQuota, *, present: bool = True) -> None:
        queue_events.put_resource_quota(self._state, quota, present=present)

    def put_policy(self, policy: TelemetryPolicy, evicted_from: Sequence[str] = ()) -> None:
        """Add or change a policy. `evicted_from` are the nodes that its stored status names."""
        metric_events.put_policy(self._state, policy, evicted_from)

    def remove_policy(self, key: str) -> None:
        metric_events.remove_policy(self._state, key)

    # Events: measurements

    def put_poll(self, metric: str, poll: Poll, asked_at: float, now: float) -> None:
        """Take in the readings of one metric that a policy needs."""
        metric_events.put_poll(self._state, metric, poll, asked_at, now)

    def put_usage(self, usage: UsagePoll, asked_at: float, now: float) -> None:
        """Take in what nodes and batch pods use, for co-location."""
        metric_events.put_usage(self._state, usage, asked_at, now)

    def put_gpu_activity(self, node: str, activity: GpuActivity | None, now: float) -> None:
        """Set which of a node's GPUs DCGM shows idle. With None, all are busy."""
        idle_gpus.put_gpu_activity(self._state, node, activity, now, by_agent=False)

    def put_usage_history(
        self, nodes: Sequence[str], slots: Iterable[tuple[float, Floats, Floats]]
    ) -> Iterator[None]:
        """Take in the past use of CPU, yielding after each slot so that verbs can run.

        A slot is a Unix time, each node's total use, and the part of it that batch pods had.
        """
        index, lending = self._state.index, self._state.lending
        if lending is None:
            return
        names = index.node_names
        rows = names.rows_of(nodes)
        for unix_time, total, batch in slots:
            if names is not index.node_names:
                names = index.node_names
                rows = names.rows_of(nodes)
            known = rows >= 0
            lending.record_history(unix_time, rows[known], total[known], batch[known])
            yield

    def refit_forecasts(self, unix_time: float) -> Iterator[None]:
        """Fit the forecasts of the nodes' use afresh, yielding every few milliseconds."""
        if self._state.lending:
            yield from self._state.lending.refit(unix_time)

    # The verbs

    def filter(self, pod: Pod, offered: OfferedNodes, now: float) -> FilterResult:
        """Return the offered nodes that the pod may have, and hold the best one for it."""
        return filter_nodes(self._state, pod, offered, now)

    def gang_wait_seconds(self, pod: Pod, now: float) -> float:
        """Return how long `filter` should wait for the next member of a large gang, or 0."""
        return gang_wait_seconds(self._state, pod, now)

    def prioritize(self, pod: Pod, offered: OfferedNodes) -> list[tuple[str, int]]:
        """Return nodes with their scores from 0 to 10, best first."""
        return prioritize(self._state, pod, offered)

    def preempt(
        self,
        pod: Pod,
        proposals: Mapping[str, ProposedVictims],
        now: float,
        *,
        watches_live: bool = True,
    ) -> dict[str, ProposedVictims]:
        """Return the one node whose victims kube-scheduler may delete, if there is one."""
        return preempt(self._state, pod, proposals, now, watches_live=watches_live)

    def bind(self, request: BindRequest, now: float) -> None:
        """Start a `/bind` call. A `FinishBind` ends it, now or later, unless it is cancelled."""
        settle_admissions(self._state, now)
        bind_verb.bind(self._state, request, now)

    def early_bind_answer(self, request: BindRequest) -> FinishBind | None:
        """Return the answer to a `/bind` call that is not about a pending pod. Changes nothing."""
        return bind_verb.early_answer(self._state, request)

    def cancel_bind(self, uid: str) -> None:
        """Take a pod out of the wait for its gang, as its `/bind` call has ended."""
        bind_verb.cancel_bind(self._state, uid)

    # The background cycle

    def run_cycle(self, now: float, *, watches_live: bool = True) -> None:
        """Do one bounded round of background work. Nothing is evicted unless `watches_live`."""
        cycle.run_cycle(self._state, now, watches_live=watches_live)

    def has_work(self, now: float) -> bool:
        """Say whether `run_cycle` should be called again without a pause."""
        return cycle.has_work(self._state, now)

    def allocate(self, now: float) -> None:
        """Run only the cycle's step that gives holds to the waiting units that fit.

        If a unit's search for victims must come before the rest are tried, that is run too.
        """
        allocate(self._state, now)
        if self._state.scheduling_queue.paused_for:
            run_preemption_round(self._state, now)

    def run_standby_cycle(self, now: float) -> None:
        """Run only the cycle's steps that decide nothing."""
        cycle.run_standby_cycle(self._state, now)

    @property
    def has_units_due(self) -> bool:
        """Whether `allocate` has waiting units left to try."""
        return self._state.scheduling_queue.has_due

    @property
    def is_marking(self) -> bool:
        """Whether a large set of victims needs more cycles before its `Evict` action comes."""
        return bool(self._state.evictions.unmarked)

    def has_preemption_due(self, since: float) -> bool:
        """Say whether a round of preemption is under way, or none has begun after `since`."""
        return (
            self._state.scheduling_queue.has_preemption_due
            or self.is_marking
            or self._state.preemption_budget.round_at <= since
        )

    # Actions, and the outcomes of their writes

    def take_actions(self) -> list[Action]:
        return self._state.take_actions()

    def record_event(self, event: RecordEvent) -> None:
        """Queue an Event of the caller's own, so that it is treated like any other action."""
        self._state.outbox.append(event)

    def bind_succeeded(self, uid: str) -> None:
        bind_verb.bind_succeeded(self._state, uid)

    def bind_failed(self, uid: str, cause: str, now: float, *, back_off: bool) -> None:
        """Release the hold of a pod whose Binding is certain not to exist."""
        bind_verb.bind_failed(self._state, uid, cause, now, penalize=back_off)

    def eviction_failed(self, uid: str, now: float, *, refused: bool) -> None:
        """Take note that a victim stays. `refused` means that its own eviction was turned down."""
        evictor.eviction_failed(self._state, uid, now, refused=refused)

    def search_finished(self, answer: SearchAnswer | None, now: float) -> None:
        """Answer a `SearchOnCopy`. None means that it failed."""
        settle_admissions(self._state, now)
        resume_attempt(self._state, answer, now)

    def preemption_failed(self, victims: Iterable[str], now: float) -> None:
        """Take back victims that `preempt` allowed, as kube-scheduler will not be told of them."""
        for uid in self._state.evictions.left_to_scheduler.keys() & victims:
            self.eviction_failed(uid, now, refused=True)

    def allocation_failed(self, action: AllocateClaim, cause: str, now: float) -> None:
        allocation_failed(self._state, action, cause, now)

    def claim_lost(self, action: InspectClaim, now: float) -> None:
        evict_for_lost_claim(self._state, action, now)

    def holder_pod_timed_out(self, node: str, now: float) -> None:
        """Suspend GPU sharing on a node whose agent did not report a holder pod's GPU in time."""
        suspend_sharing(self._state, node, now)

    def node_resources_written(
        self, update: BatchResources, now: float, *, succeeded: bool
    ) -> None:
        self._state.batch_resources.written(update, now, succeeded=succeeded)

    # Simulated time

    def replay(self, now: float) -> Replay:
        """Return what runs this scheduler on in simulated time, which changes it for good."""
        return Replay(self._state, now)

    # Metrics and snapshots

    def counts(self) -> SchedulerCounts:
        return count(self._state)

    @property
    def run_times_version(self) -> int:
        """Rises whenever `export_run_times` would return something else."""
        return self._state.run_times.version

    def export_run_times(self) -> SavedRunTimes:
        return export_run_times(self._state)

    def put_run_times(self, saved: SavedRunTimes) -> None:
        """Take in what an earlier leader had learnt."""
        restore_run_times(self._state, saved)

    @property
    def evictions_version(self) -> int:
        """Rises whenever `export_evictions` would return something else."""
        return self._state.journal.evictions_version

    def export_evictions(self, at_most: int) -> list[SavedDecision]:
        return export_evictions(self._state, at_most)

    def put_evictions(self, saved: Iterable[SavedDecision]) -> None:
        """Take in the evictions that an earlier leader made."""
        restore_evictions(self._state, saved)

    def set_usage_read(self, *, is_read: bool) -> None:
        """Until the stored usage has been read, a Queue with a budget starts nothing."""
        self._state.accounting.awaits_records = not is_read

    def put_usage_record(self, record: OpenRecord, now: float) -> None:
        """Take in how far a leader has counted GPU time. Raises `ValueError` if it is damaged."""
        accounting.restore_usage(self._state, record, now)

    def put_usage_day(self, day: int, packed: bytes) -> None:
        """Take in an earlier day, after that record. Raises `ValueError` if it is damaged."""
        self._state.accounting.ledger.restore_day(day, packed)

    def count_usage(self, unix_time: float) -> None:
        """Count GPU time right up to a moment: for a question on a copy, or before a last write."""
        accounting.count_until(self._state, unix_time)

    def set_pods_watched(self, now: float, *, is_live: bool) -> None:
        accounting.set_watching(self._state, now, is_live=is_live)

    def export_memory(self, now: float) -> Memory:
        """Return what the scheduler knows beyond the cluster's objects."""
        return export_memory(self._state, now)

    def restore_memory(self, memory: Memory) -> None:
        """Take that back in, after the objects. The clock must stand at `memory.taken_at`."""
        restore_memory(self._state, memory)
