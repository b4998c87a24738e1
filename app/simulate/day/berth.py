"""The real engine, and a kube-scheduler that calls its verbs."""

from msgspec.structs import replace

from app.errors import UserError
from app.settings import Settings
from app.settings.core_config import core_config
from app.simulate.day.cluster import MIDNIGHT, SimulatedCluster
from app.simulate.day.preemption import proposals
from app.simulate.day.scenario import JobKind
from app.simulate.day.script import PAST_SECONDS, STEP_SECONDS
from app.simulate.synthetic_load import STEP_SECONDS as TIDE_SECONDS
from extender.colocation.forecast import REFIT_SECONDS
from extender.colocation.lending import Lending
from extender.colocation.node_usage import RESOURCES, UsagePoll
from extender.diagnosis.node_verdicts import explain
from extender.engine import events
from extender.engine.allocate.allocate import allocate
from extender.engine.cycle import run_cycle
from extender.engine.devices.holder_pods import share_assignments
from extender.engine.metric_events import put_usage
from extender.engine.queue_events import put_queue
from extender.engine.verbs import bind as gate
from extender.engine.verbs.filter import filter_nodes
from extender.engine.verbs.preempt import ProposedVictims, preempt
from extender.index.allocations import AllocationState
from extender.index.node_names import OfferedNodes
from extender.model.colocation import BatchResources
from extender.model.pod import HOLDER_POD_SHAPE, Pod, RefusedBy
from extender.model.resources import BATCH_RESOURCES
from extender.state.actions import Action, Bind, Binding, DeleteHolderPod, Evict, FinishBind, Wake
from extender.state.state import SchedulerState
from extender.telemetry.readings import Poll

_FLUSH_SECONDS = 300
"""kube-scheduler tries every refused pod again after so long."""
_HOLDER_PRIORITY = 2_000_000_000


class SimulatedBerth:
    def __init__(self, world: SimulatedCluster, settings: Settings) -> None:
        self._world, self._machines = world, world.machines
        # Its kube-scheduler takes no time for a scan, so there is nothing to plan ahead of.
        self.engine = state = SchedulerState(
            core_config(settings.model_copy(update={"plan_ahead": False}))
        )
        state.epoch = MIDNIGHT
        for node in world.script.nodes:
            events.put_node(state, node)
        for name, queue in world.script.queues.items():
            put_queue(state, name, queue)
        for name, trouble in state.queues.tree.not_ready.items():
            if not world.script.queues[name].uid:
                raise UserError(f"Queue {name}: {trouble.message}")
        events.mark_synced(state, world.now)
        self._rng = world.script.rng("ties")
        self._due: set[str] = set()
        self._without_room: set[str] = set()
        """kube-scheduler's own filters refused these. It tries them again when room is freed."""
        self._binding: set[str] = set()
        self._urgent_at = -1

    def put(self, pod: Pod) -> None:
        events.put_pod(self.engine, pod, self._world.now)
        self._due.add(pod.uid)

    def remove(self, pod: Pod) -> None:
        events.remove_pod(self.engine, pod.uid, self._world.now)
        if pod.node:
            self._room_appeared()

    def measure(self) -> None:
        state, now = self.engine, self._world.now
        if now % _FLUSH_SECONDS == 0:
            self._due |= state.store.pending.keys()
        # The first minute has no readings of the services yet.
        if state.lending and state.lending.config.pools and now:
            if now == STEP_SECONDS:
                self._load_past_week(state.lending)
            put_usage(state, self._usage(), now, now)
            if now % REFIT_SECONDS == STEP_SECONDS:
                list(state.lending.refit(MIDNIGHT + now))
            for batch_resources in state.batch_resources.due(now, len(state.index.nodes)):
                self._publish(batch_resources)

    def act(self) -> None:
        """Freed room is given out at once. The rest of the pass, with its searches for victims,
        would take a tenth of the day if it ran as often as in a cluster.
        """
        state, now = self.engine, self._world.now
        if now % STEP_SECONDS == 0 or self._is_preempting():
            run_cycle(state, now)
        while True:
            allocate(state, now)
            self._perform()
            held = self._without_room & state.index.holds.keys()
            self._due |= {
                uid for uid in held if state.index.holds[uid].state is AllocationState.PLANNED
            }
            due, self._due = (self._due - self._binding) & state.store.pending.keys(), set()
            if not (due or state.scheduling_queue.has_due):
                break
            full: set[object] = set()
            for pod in sorted((state.store.pods[uid] for uid in due), key=_turn):
                if pod.uid in state.store.pending:
                    self._attempt(pod, full)
                    self._perform()
        if self._is_preempting():
            self._world.at(now + 1)

    def why_it_waits(self, pod: Pod) -> str:
        everywhere = OfferedNodes(self.engine.index.node_names.all_rows)
        return explain(self.engine, pod, everywhere, self._world.now, 1).summary

    def _is_preempting(self) -> bool:
        """A round is under way, or an urgent pod has been refused since the last began."""
        return (
            self.engine.scheduling_queue.has_preemption_due
            or self.engine.preemption_budget.round_at <= self._urgent_at
        )

    def _refuse(self, pod: Pod, by: RefusedBy) -> None:
        world = self._world
        kind = world.run_of[pod.uid].job.kind
        if pod.refused_by is RefusedBy.NOBODY and (kind.is_service or kind is JobKind.REALTIME):
            self._urgent_at = world.now
        events.put_pod(self.engine, replace(pod, refused_by=by), world.now)

    def _attempt(self, pod: Pod, full: set[object]) -> None:
        """One scheduling cycle. `full` has the shapes for which no node had room or victims."""
        state, machines, now = self.engine, self._machines, self._world.now
        fit_key = (pod.shape.requests, pod.shape.constraints, pod.priority)
        rows = [] if fit_key in full else machines.fitting(pod).tolist()
        offered = [machines.nodes[row].name for row in rows]
        self._without_room.discard(pod.uid)
        if not offered:
            self._without_room.add(pod.uid)
            if fit_key not in full and not self._preempt(pod):
                full.add(fit_key)
            self._refuse(pod, RefusedBy.SCHEDULER)
            return
        result = filter_nodes(state, pod, state.index.node_names.offer(offered), now)
        if not result.any_passed:
            self._refuse(pod, RefusedBy.BERTH)
            return
        # Berth's profile has no score of its own for a pod that Berth does not rank.
        passed = offered if result.all_passed else result.passed
        node = passed[0 if pod.uid in state.index.holds else self._rng.integers(len(passed))]
        self._binding.add(pod.uid)
        gate.bind(state, gate.BindRequest(pod.uid, pod.namespace, pod.name, node), now)

    def _preempt(self, pod: Pod) -> bool:
        """Say whether kube-scheduler had anything to propose."""
        world, found = self._world, proposals(self._world, pod, self._machines.free)
        victims = {
            self._machines.nodes[row].name: ProposedVictims(tuple(each.uid for each in pods))
            for row, pods in found.items()
        }
        allowed = preempt(self.engine, pod, victims, world.now) if victims else {}
        for node in [node for node in victims if node in allowed][:1]:
            for uid in allowed[node].uids:
                world.evict(uid)
        return bool(victims)

    def _perform(self) -> None:
        while actions := self.engine.take_actions():
            for action in actions:
                self._carry_out(action)

    def _carry_out(self, action: Action) -> None:
        world = self._world
        match action:
            case Bind(bindings):
                for binding in bindings:
                    self._write(binding)
            case FinishBind(uid, error):
                self._binding.discard(uid)
                if error:
                    world.at(world.now + 1, lambda: self._due.add(uid))
            case Wake(pod):
                self._due.add(pod.uid)
            case Evict(evictions):
                for each in evictions:
                    world.evict(each.pod.uid)
            case DeleteHolderPod(holder):
                world.delete(holder.uid)

    def _write(self, binding: Binding) -> None:
        state, world, pod, node = self.engine, self._world, binding.pod, binding.node
        for name in binding.holder_pods:
            if name not in world.pods:
                holder_pod = Pod(
                    name, "kube-system", name, HOLDER_POD_SHAPE, priority=_HOLDER_PRIORITY
                )
                world.bind(replace(holder_pod, node=node, is_holder_pod=True))
        seats = share_assignments(state, state.index.holds[pod.uid]) if binding.holder_pods else []
        gate.bind_succeeded(state, pod.uid)
        self._without_room.discard(pod.uid)
        cards, gpus = tuple(seat.holder_pod for seat in seats), sum(1 << seat.gpu for seat in seats)
        world.bind(
            replace(world.pods[pod.uid], node=node, holder_pod_names=cards, recorded_gpus=gpus)
        )

    def _usage(self) -> UsagePoll:
        world, names = self._world, list(self._machines.rows)
        total, ages = world.usage.total(world.now), [0] * len(names)
        batch = [pod for pod in world.pods.values() if pod.node and pod.shape.qos.batch]
        uses = {pod.key: world.usage.of_job(pod) for pod in batch}
        return UsagePoll(
            [Poll(names, own.tolist(), ages) for own in total.T],
            [{key: use[at] for key, use in uses.items()} for at in range(len(RESOURCES))],
        )

    def _load_past_week(self, lending: Lending) -> None:
        """As Prometheus would have it."""
        rows = self.engine.index.node_names.rows_of(self._machines.rows)
        for past in range(-PAST_SECONDS, 0, TIDE_SECONDS):
            for at, use in enumerate(self._world.usage.services(past).T):
                lending.record_history(at, MIDNIGHT + past, rows, use, 0 * use)

    def _publish(self, batch_resources: BatchResources) -> None:
        state, node = self.engine, self.engine.index.nodes[batch_resources.node]
        kept = {
            name: amount for name, amount in node.allocatable.items() if name not in BATCH_RESOURCES
        }
        lent = dict(zip(BATCH_RESOURCES, batch_resources.amounts or (), strict=False))
        state.batch_resources.written(batch_resources, self._world.now, succeeded=True)
        events.put_node(
            state, replace(node, allocatable=kept | lent, lending_reason=batch_resources.reason)
        )
        self._machines.lend(
            self._machines.rows[batch_resources.node], batch_resources.amounts or (0, 0)
        )
        self._room_appeared()

    def _room_appeared(self) -> None:
        self._due |= self._without_room
        self._without_room = set()


def _turn(pod: Pod) -> tuple[int, str]:
    return -pod.stated_priority, pod.created
