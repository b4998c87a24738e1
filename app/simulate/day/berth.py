"""The real `Scheduler` in a simulated day, with a kube-scheduler that calls its verbs."""

import numpy as np
from msgspec.structs import replace

from app.errors import UserError
from app.settings import Settings
from app.settings.core_config import core_config
from app.simulate.day.cluster import MIDNIGHT, SimulatedCluster
from app.simulate.day.preemption import proposals
from app.simulate.day.rules import awaits_other_pods, put_cluster
from app.simulate.day.scenario import JobKind
from app.simulate.day.script import STEP_SECONDS
from app.simulate.synthetic_load import STEP_SECONDS as LOAD_STEP_SECONDS
from extender.colocation.forecast import REFIT_SECONDS
from extender.colocation.node_usage import RESOURCES, UsagePoll
from extender.index.allocations import AllocationState
from extender.model.colocation import BatchResources, Qos
from extender.model.gpu_links import mask_of
from extender.model.pod import HOLDER_POD_SHAPE, Pod, PodShape, RefusedBy
from extender.model.preemption import PreemptionTraits
from extender.model.resources import BATCH_RESOURCES
from extender.model.volumes import PersistentVolume
from extender.scheduler import (
    Action,
    Bind,
    Binding,
    BindRequest,
    DeleteHolderPod,
    Evict,
    FinishBind,
    ProposedVictims,
    Scheduler,
    Wake,
)
from extender.telemetry.readings import Poll

_FLUSH_SECONDS = 300
"""kube-scheduler tries every refused pod again after so long."""
_HOLDER_PRIORITY = 2_000_000_000


class SimulatedBerth:
    """Berth as one of the schedulers that a day compares."""

    def __init__(self, cluster: SimulatedCluster, settings: Settings) -> None:
        self._cluster, self._machines = cluster, cluster.machines
        # Its kube-scheduler takes no time for a scan, so there is nothing to plan ahead of.
        self.scheduler = scheduler = Scheduler(
            core_config(settings.model_copy(update={"plan_ahead": False}))
        )
        scheduler.set_epoch(MIDNIGHT)
        put_cluster(scheduler, cluster.script)
        for name, queue in cluster.script.queues.items():
            scheduler.put_queue(name, queue)
        for name, condition in scheduler.queues.not_ready().items():
            if not cluster.script.queues[name].uid:
                raise UserError(f"Queue {name}: {condition.message}")
        if scheduler.colocation.has_pools and cluster.assumptions.cgroup_agent:
            for node in cluster.script.nodes:
                scheduler.put_pod(_agent_on(node.name), cluster.now)
        scheduler.mark_synced(cluster.now)
        self._rng = cluster.script.rng("ties")
        self._due: set[str] = set()
        self._without_room: set[str] = set()
        """kube-scheduler's own filters refused these. It tries them again when room is freed."""
        self._awaiting_pods: set[str] = set()
        """Those of them that it also tries again when another pod is placed."""
        self._binding: set[str] = set()
        self._urgent_at = -1

    def put(self, pod: Pod) -> None:
        self.scheduler.put_pod(pod, self._cluster.now)
        self._due.add(pod.uid)
        if pod.node:
            self._retry_awaiting_pods()

    def put_volume(self, volume: PersistentVolume) -> None:
        self.scheduler.put_storage(volume)

    def remove(self, pod: Pod) -> None:
        self.scheduler.remove_pod(pod.uid, self._cluster.now)
        if pod.node:
            self._retry_without_room()

    def measure(self) -> None:
        scheduler, now = self.scheduler, self._cluster.now
        if now % _FLUSH_SECONDS == 0:
            self._due |= scheduler.pods.pending
        # The first minute has no readings of the services yet.
        if scheduler.colocation.has_pools and now:
            if now == STEP_SECONDS:
                self._load_past_week()
            ceilings = [scheduler.nodes.by_name[name].cpu_ceiling for name in self._machines.rows]
            self._cluster.throttle(np.array([each or np.inf for each in ceilings]))
            scheduler.put_usage(self._usage(), now, now)
            if now % REFIT_SECONDS == STEP_SECONDS:
                list(scheduler.refit_forecasts(MIDNIGHT + now))
            for update in scheduler.colocation.updates_due(now, len(scheduler.nodes.by_name)):
                self._publish(update)

    def act(self) -> None:
        """Give out freed room, and play kube-scheduler until nothing more can be placed.

        The whole cycle, with its searches for victims, runs less often than in a cluster: at that
        pace it would take a tenth of the day.
        """
        scheduler, now = self.scheduler, self._cluster.now
        if now % STEP_SECONDS == 0 or self._is_preempting():
            scheduler.run_cycle(now)
        while True:
            scheduler.allocate(now)
            self._perform()
            held = (self._without_room - self._awaiting_pods) & scheduler.pods.holds.keys()
            self._due |= {
                uid for uid in held if scheduler.pods.holds[uid].state is AllocationState.PLANNED
            }
            due, self._due = (self._due - self._binding) & scheduler.pods.pending, set()
            if not (due or scheduler.has_units_due):
                break
            full: set[object] = set()
            for pod in sorted((scheduler.pods.by_uid[uid] for uid in due), key=_queue_order):
                if pod.uid in scheduler.pods.pending:
                    self._attempt(pod, full)
                    self._perform()
        if self._is_preempting():
            self._cluster.at(now + 1)

    def why_it_waits(self, pod: Pod) -> str:
        return self.scheduler.explainer.summarize(pod, self._cluster.now)

    def _is_preempting(self) -> bool:
        """Say whether a round is under way, or an urgent pod was refused since the last began."""
        return self.scheduler.has_preemption_due(since=self._urgent_at)

    def _refuse(self, pod: Pod, by: RefusedBy) -> None:
        cluster = self._cluster
        kind = cluster.run_of[pod.uid].job.kind
        if pod.refused_by is RefusedBy.NOBODY and (kind.is_service or kind is JobKind.REALTIME):
            self._urgent_at = cluster.now
        self.scheduler.put_pod(replace(pod, refused_by=by), cluster.now)

    def _attempt(self, pod: Pod, full: set[object]) -> None:
        """Play kube-scheduler for one pod. `full` has the shapes that found no room or victims."""
        scheduler, now = self.scheduler, self._cluster.now
        rule_key = self._cluster.rules.key_of(pod)
        fit_key = (pod.shape.requests, pod.shape.constraints, pod.priority, rule_key)
        offered = [] if fit_key in full else self._offer(pod)
        self._without_room.discard(pod.uid)
        if not offered:
            self._without_room.add(pod.uid)
            if awaits_other_pods(pod) or (rule_key and pod.uid in scheduler.pods.holds):
                self._awaiting_pods.add(pod.uid)
            if fit_key not in full and not self._preempt(pod):
                full.add(fit_key)
            self._refuse(pod, RefusedBy.SCHEDULER)
            return
        result = scheduler.filter(pod, scheduler.nodes.offer(offered), now)
        if not result.any_passed:
            self._refuse(pod, RefusedBy.BERTH)
            return
        # Berth's profile has no score of its own for a pod that Berth does not rank.
        passed = offered if result.all_passed else result.passed
        node = passed[0 if pod.uid in scheduler.pods.holds else self._rng.integers(len(passed))]
        self._binding.add(pod.uid)
        self._cluster.assume(replace(pod, node=node))
        self._retry_awaiting_pods()
        scheduler.bind(BindRequest(pod.uid, pod.namespace, pod.name, node), now)

    def _offer(self, pod: Pod) -> list[str]:
        """Return the nodes that pass kube-scheduler's own filters."""
        if len(rows := self._machines.fitting(pod)):
            rows = rows.compress(self._cluster.rules.passing(pod)[rows])
        return [self._machines.nodes[row].name for row in rows.tolist()]

    def _preempt(self, pod: Pod) -> bool:
        """Say whether kube-scheduler had anything to propose."""
        cluster, found = self._cluster, proposals(self._cluster, pod, self._machines.free)
        victims = {
            self._machines.nodes[row].name: ProposedVictims(tuple(each.uid for each in pods))
            for row, pods in found.items()
        }
        allowed = self.scheduler.preempt(pod, victims, cluster.now) if victims else {}
        for node in [node for node in victims if node in allowed][:1]:
            for uid in allowed[node].uids:
                cluster.evict(uid)
        return bool(victims)

    def _perform(self) -> None:
        while actions := self.scheduler.take_actions():
            for action in actions:
                self._carry_out(action)

    def _carry_out(self, action: Action) -> None:
        cluster = self._cluster
        match action:
            case Bind(bindings):
                for binding in bindings:
                    self._write(binding)
            case FinishBind(uid, error):
                self._binding.discard(uid)
                if error:
                    self._forget(uid)
                    cluster.at(cluster.now + 1, lambda: self._due.add(uid))
            case Wake(pod):
                self._due.add(pod.uid)
            case Evict(evictions):
                for each in evictions:
                    cluster.evict(each.pod.uid)
            case DeleteHolderPod(holder_pod):
                cluster.delete(holder_pod.uid)

    def _forget(self, uid: str) -> None:
        """Stop assuming a pod whose binding has failed. Its claims keep their volumes."""
        if (pod := self._cluster.pods.get(uid)) and not pod.node:
            self._cluster.rules.remove(uid)

    def _write(self, binding: Binding) -> None:
        scheduler, cluster, pod, node = self.scheduler, self._cluster, binding.pod, binding.node
        for name in binding.holder_pods:
            if name not in cluster.pods:
                holder_pod = Pod(
                    name, "kube-system", name, HOLDER_POD_SHAPE, priority=_HOLDER_PRIORITY
                )
                cluster.bind(replace(holder_pod, node=node, is_holder_pod=True))
        shares = scheduler.pods.share_assignments(pod.uid) if binding.holder_pods else []
        scheduler.bind_succeeded(pod.uid)
        self._without_room.discard(pod.uid)
        holder_pods, gpus = (
            tuple(share.holder_pod for share in shares),
            mask_of(share.gpu for share in shares),
        )
        bound = replace(cluster.pods[pod.uid], node=node, recorded_minimums=pod.recorded_minimums)
        cluster.bind(replace(bound, holder_pod_names=holder_pods, recorded_gpus=gpus))

    def _usage(self) -> UsagePoll:
        cluster, names = self._cluster, list(self._machines.rows)
        total, ages = cluster.usage.total(cluster.now), [0] * len(names)
        batch = [pod for pod in cluster.pods.values() if pod.node and pod.shape.qos.batch]
        uses = {p.key: cluster.usage.throttled(p, self._machines.rows[p.node]) for p in batch}
        return UsagePoll(
            [Poll(names, own.tolist(), ages) for own in total.T],
            [{key: use[at] for key, use in uses.items()} for at in range(len(RESOURCES))],
        )

    def _load_past_week(self) -> None:
        """Give the scheduler the history that Prometheus would have."""
        cluster = self._cluster
        times = range(-cluster.script.past_seconds, 0, LOAD_STEP_SECONDS)
        history = {MIDNIGHT + past: cluster.usage.services(past)[:, 0] for past in times}
        slots = ((at, use, 0 * use) for at, use in history.items())
        list(self.scheduler.put_usage_history(list(self._machines.rows), slots))

    def _publish(self, update: BatchResources) -> None:
        scheduler, node = self.scheduler, self.scheduler.nodes.by_name[update.node]
        kept = {
            name: amount for name, amount in node.allocatable.items() if name not in BATCH_RESOURCES
        }
        lent = dict(zip(BATCH_RESOURCES, update.amounts or (), strict=False))
        scheduler.node_resources_written(update, self._cluster.now, succeeded=True)
        node = replace(node, lending_reason=update.reason, cpu_ceiling=update.cpu_ceiling)
        scheduler.put_node(replace(node, allocatable=kept | lent))
        self._machines.lend(self._machines.rows[update.node], update.amounts or (0, 0))
        self._retry_without_room()

    def _retry_awaiting_pods(self) -> None:
        self._due |= self._awaiting_pods
        self._awaiting_pods = set()

    def _retry_without_room(self) -> None:
        self._due |= self._without_room
        self._without_room = set()


def _agent_on(node: str) -> Pod:
    """Return the cgroup agent's pod, which takes no room here."""
    name, shape = f"agent-{node}", PodShape((), qos=Qos(throttles=True))
    return Pod(
        name, "kube-system", name, shape, traits=PreemptionTraits(per_node=True), node=node, since=1
    )


def _queue_order(pod: Pod) -> tuple[int, str]:
    return -pod.stated_priority, pod.uid
