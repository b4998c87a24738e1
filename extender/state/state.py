"""The container of everything that the scheduler remembers.

Every function of the engine takes it as its first argument. `app` never sees it, and calls
`extender.scheduler.Scheduler` instead. Its own methods only read, or add to the outbox.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from extender.colocation.lending import Lending
from extender.colocation.node_status import PublishedResources
from extender.index.cluster import Index
from extender.model.pod import Pod
from extender.placement.gang.pod_sets import Peers
from extender.placement.key import Member, PlacementKey, members_of
from extender.placement.node_set import updated_node_set
from extender.placement.planner import Planner
from extender.placement.ranking import Ranking
from extender.preemption.protections import Protections
from extender.preemption.running_pods import RunningPods
from extender.queues.fair_share import FairShare
from extender.queues.past_usage import PastUsage
from extender.queues.registry import Queues
from extender.state.accounting import Accounting
from extender.state.actions import Action, EventSubject, RecordEvent
from extender.state.admissions import Admissions
from extender.state.advance_reservations import AdvanceReservations
from extender.state.backlog import Backlog
from extender.state.config import Config
from extender.state.devices import DeviceTracker
from extender.state.evictions import EvictionTracker, PreemptionBudget
from extender.state.gpu_activity import GpuActivities
from extender.state.journal import Journal
from extender.state.large_searches import LargeSearches
from extender.state.lookahead import LookaheadQueue
from extender.state.node_pressure import NodePressure
from extender.state.pods import PendingPod
from extender.state.reservations import Reservations
from extender.state.resource_quotas import ResourceQuotas
from extender.state.run_times import RunTimes
from extender.state.scheduling_queue import SchedulingQueue
from extender.state.start_failures import StartFailures
from extender.state.store import PodStore
from extender.state.timers import Timers
from extender.state.units import Plans
from extender.state.waits import RecentWaits
from extender.telemetry.registry import Telemetry

NOT_SYNCED = "Berth has not finished listing the cluster"


class SchedulerState:
    """All mutable state of one Berth."""

    def __init__(self, config: Config) -> None:
        self.config = config
        # The cluster as the watches show it, with Berth's holds.
        self.index = Index(config.rack_labels)
        self.store = PodStore()
        self.queues = Queues(self.index, config.scheduler_names)
        self.queues.completes_a_gang = self.store.completes_a_gang
        self.admissions = Admissions()
        self.fair_share = FairShare(self.queues, config.usage_strength)
        self.past_usage = PastUsage(self.fair_share, config.usage_half_life_seconds)
        self.running_pods = RunningPods(self.index, self.queues.usage)
        self.run_times = RunTimes()
        self.accounting = Accounting()
        self.waits = RecentWaits()
        self.devices = DeviceTracker()
        self.resource_quotas = ResourceQuotas()
        # Live metrics.
        self.telemetry = Telemetry(self.index, config.golden_signals, config.first_poll_seconds)
        self.gpu_activities = GpuActivities(self.index)
        self.lending = Lending(self.index, config.colocation) if config.colocation else None
        self.batch_resources = PublishedResources(self.index, self.lending)
        cooldown_seconds = config.colocation.cooldown_seconds if config.colocation else 0
        self.node_pressure = NodePressure(self.index.table, cooldown_seconds)
        # The units that wait.
        self.planner = Planner(
            self.index, config.topology_levels, self.queues, self.resource_quotas.by_namespace
        )
        self.scheduling_queue = SchedulingQueue(self.fair_share)
        self.backlog = Backlog(config.ungated_backlog, self.index)
        self.lookahead = LookaheadQueue()
        self.plans = Plans()
        self.reservations = Reservations(self.fair_share)
        self.timers = Timers(sweep_seconds=config.verb_memory_seconds / 4)
        # Evictions.
        self.protections = Protections()
        self.advance_reservations = AdvanceReservations(self.queues, self.protections)
        self.evictions = EvictionTracker(config.evictions_per_minute)
        self.preemption_budget = PreemptionBudget()
        self.large_searches = LargeSearches()
        self.start_failures = StartFailures()
        # What was decided, and what is to be done about it.
        self.journal = Journal()
        self.outbox: list[Action] = []

        self.listed = False
        """The cluster has been listed, which is enough to admit a new pod."""
        self.synced = False
        """It has been listed, and this replica leads. Until then nothing is decided."""
        self.watches_live = False
        """All watches were current at the last cycle. If not, nothing is evicted."""
        self.from_snapshot = False
        """The cluster is a saved one. Nothing is evicted, but explanations assume it could be."""
        self.changed = False
        """Something has changed since the last preemption round began."""
        self.queues_reviewed = 0
        """The version of `queues` that the cycle last saw."""
        self.cycle_at = 0.0
        self.epoch = 0.0
        """The Unix time at which the steady clock read 0."""

    def unix_time(self, now: float) -> float:
        return self.epoch + now

    def take_actions(self) -> list[Action]:
        actions, self.outbox = self.outbox, []
        return actions

    def warn(self, subject: EventSubject, reason: str, message: str, series: str = "") -> None:
        """Ask for a Warning Event."""
        self.outbox.append(RecordEvent(subject, reason, message, series))

    def peers_of(self, pods: Sequence[Pod]) -> Peers:
        """Return the other members of the gang that these pods are being placed for."""
        gang, holds = self.store.gang_of(pods[0]), self.index.holds
        if gang is None:
            return Peers()
        apart = {pod.uid for pod in pods}
        placed = [(each, each.node) for uid, each in gang.running.items() if uid not in apart]
        others = [each.pod for uid, each in gang.pending.items() if uid not in apart]
        placed += [(each, holds[each.uid].node) for each in others if each.uid in holds]
        return Peers(placed, [each for each in others if each.uid not in holds])

    def members_of(self, waiting: Sequence[PendingPod]) -> list[Member]:
        """Give their keys to pending pods that are to be placed together."""
        return members_of(self.index, [(each.pod, self._kept_off(each)) for each in waiting])

    def placement_key(self, pending: PendingPod) -> PlacementKey:
        return self.planner.key_of(pending.pod, self._kept_off(pending))

    def _kept_off(self, pending: PendingPod) -> bytes:
        """Return the nodes that are withheld from a pod, and those on which its gang failed."""
        if not ((failure := self.start_failures.of(pending.pod)) and failure.avoided):
            return pending.withheld
        rows = self.index.node_names.offer(sorted(failure.avoided)).rows
        return updated_node_set(pending.withheld, add=rows, remove=rows[:0])

    def rank_nodes(self, pod: Pod, rows: NDArray[np.int32], *, closest: bool = False) -> Ranking:
        """Rank nodes for one pod. With `closest`, only those nearest to its gang pass."""
        return self.planner.rank_pod(pod, self.peers_of([pod]), rows, closest=closest)

    def fits(self, key: PlacementKey) -> bool:
        """Say whether any node would take a pod with this key."""
        return not key.claim_refusal and len(self.planner.fitting_rows(key)) > 0
