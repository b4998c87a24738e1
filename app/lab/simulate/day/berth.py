"""The real engine, and a kube-scheduler that calls its verbs."""

from msgspec.structs import replace

from app.errors import UserError
from app.lab.simulate.day.jobs import PAST_SECONDS, STEP_SECONDS
from app.lab.simulate.day.preemption import proposals
from app.lab.simulate.day.scenario import Kind
from app.lab.simulate.day.world import MIDNIGHT, World
from app.lab.tides import STEP_SECONDS as TIDE_SECONDS
from app.runtime import engine_config
from app.settings import Settings
from extender.engine import events, gate
from extender.engine.actions import Action, Answer, Bind, Binding, Evict, Release, Wake
from extender.engine.background import run_pass
from extender.engine.explain import explain
from extender.engine.filter import filter_nodes
from extender.engine.holders import seats_of
from extender.engine.lending import put_usage
from extender.engine.preempt import Victims, preempt
from extender.engine.queueing import put_queue
from extender.engine.state import Engine
from extender.engine.waiters import plan_waiters
from extender.index.claims import State
from extender.index.directory import Offer
from extender.model.colocation import Loan
from extender.model.pod import HOLDER, Pod, RefusedBy
from extender.model.resources import BATCH_RESOURCES
from extender.signals.forecast import REFIT_SECONDS
from extender.signals.gauges import RESOURCES, Usage
from extender.signals.lending import Lending
from extender.signals.readings import Poll

_FLUSH_SECONDS = 300
"""kube-scheduler tries every refused pod again after so long."""
_HOLDER_PRIORITY = 2_000_000_000


class Berth:
    def __init__(self, world: World, settings: Settings) -> None:
        self._world, self._machines = world, world.machines
        # Its kube-scheduler takes no time for a scan, so there is nothing to plan ahead of.
        self.engine = engine = Engine(
            engine_config(settings.model_copy(update={"plan_ahead": False}))
        )
        engine.epoch = MIDNIGHT
        for node in world.script.nodes:
            events.put_node(engine, node)
        for name, queue in world.script.queues.items():
            put_queue(engine, name, queue)
        for name, trouble in engine.queues.tree.troubles.items():
            if not world.script.queues[name].uid:
                raise UserError(f"Queue {name}: {trouble.message}")
        events.mark_synced(engine, world.now)
        self._rng = world.script.rng("ties")
        self._due: set[str] = set()
        self._roomless: set[str] = set()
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
        engine, now = self.engine, self._world.now
        if now % _FLUSH_SECONDS == 0:
            self._due |= engine.roster.pending.keys()
        # The first minute has no readings of the services yet.
        if engine.lending and engine.lending.terms.pools and now:
            if now == STEP_SECONDS:
                self._recall_the_week(engine.lending)
            put_usage(engine, self._usage(), now, now)
            if now % REFIT_SECONDS == STEP_SECONDS:
                list(engine.lending.refit(MIDNIGHT + now))
            for loan in engine.loans.due(now, len(engine.index.nodes)):
                self._publish(loan)

    def act(self) -> None:
        """Freed room is given out at once. The rest of the pass, with its searches for victims,
        would take a tenth of the day if it ran as often as in a cluster.
        """
        engine, now = self.engine, self._world.now
        if now % STEP_SECONDS == 0 or self._is_hearing():
            run_pass(engine, now)
        while True:
            plan_waiters(engine, now)
            self._perform()
            held = self._roomless & engine.index.holds.keys()
            self._due |= {uid for uid in held if engine.index.holds[uid].state is State.PLANNED}
            due, self._due = (self._due - self._binding) & engine.roster.pending.keys(), set()
            if not (due or engine.backlog.has_due):
                break
            full: set[object] = set()
            for pod in sorted((engine.roster.pods[uid] for uid in due), key=_turn):
                if pod.uid in engine.roster.pending:
                    self._attempt(pod, full)
                    self._perform()
        if self._is_hearing():
            self._world.at(now + 1)

    def why_it_waits(self, pod: Pod) -> str:
        everywhere = Offer(self.engine.index.directory.all_rows)
        return explain(self.engine, pod, everywhere, self._world.now, 1).summary

    def _is_hearing(self) -> bool:
        """A round is under way, or an urgent pod has been refused since the last began."""
        return self.engine.backlog.has_unheard or self.engine.round_at <= self._urgent_at

    def _refuse(self, pod: Pod, by: RefusedBy) -> None:
        world = self._world
        kind = world.run_of[pod.uid].job.kind
        if pod.refused_by is RefusedBy.NOBODY and (kind.is_service or kind is Kind.REALTIME):
            self._urgent_at = world.now
        events.put_pod(self.engine, replace(pod, refused_by=by), world.now)

    def _attempt(self, pod: Pod, full: set[object]) -> None:
        """One scheduling cycle. `full` has the shapes for which no node had room or victims."""
        engine, machines, now = self.engine, self._machines, self._world.now
        shape = (pod.demand.requests, pod.demand.constraints, pod.priority)
        rows = [] if shape in full else machines.fitting(pod).tolist()
        offered = [machines.nodes[row].name for row in rows]
        self._roomless.discard(pod.uid)
        if not offered:
            self._roomless.add(pod.uid)
            if shape not in full and not self._preempt(pod):
                full.add(shape)
            self._refuse(pod, RefusedBy.SCHEDULER)
            return
        passed = filter_nodes(engine, pod, engine.index.directory.offer(offered), now).passed
        if passed == []:
            self._refuse(pod, RefusedBy.BERTH)
            return
        # Berth's profile has no score of its own for a pod that Berth does not rank.
        passed = passed or offered
        node = passed[0 if pod.uid in engine.index.holds else self._rng.integers(len(passed))]
        self._binding.add(pod.uid)
        gate.arrive(engine, gate.Arrival(pod.uid, pod.namespace, pod.name, node), now)

    def _preempt(self, pod: Pod) -> bool:
        """Say whether kube-scheduler had anything to propose."""
        world, found = self._world, proposals(self._world, pod, self._machines.free)
        victims = {
            self._machines.nodes[row].name: Victims(tuple(each.uid for each in pods))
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
            case Answer(uid, error):
                self._binding.discard(uid)
                if error:
                    world.at(world.now + 1, lambda: self._due.add(uid))
            case Wake(pod):
                self._due.add(pod.uid)
            case Evict(evictions):
                for each in evictions:
                    world.evict(each.pod.uid)
            case Release(holder):
                world.delete(holder.uid)

    def _write(self, binding: Binding) -> None:
        engine, world, pod, node = self.engine, self._world, binding.pod, binding.node
        for name in binding.holders:
            if name not in world.pods:
                holder = Pod(name, "kube-system", name, HOLDER, priority=_HOLDER_PRIORITY)
                world.bind(replace(holder, node=node, is_holder=True))
        seats = seats_of(engine, engine.index.holds[pod.uid]) if binding.holders else []
        gate.bind_succeeded(engine, pod.uid)
        self._roomless.discard(pod.uid)
        cards, gpus = tuple(seat.holder for seat in seats), sum(1 << seat.gpu for seat in seats)
        world.bind(replace(world.pods[pod.uid], node=node, holders=cards, recorded_gpus=gpus))

    def _usage(self) -> Usage:
        world, names = self._world, list(self._machines.rows)
        total, ages = world.usage.total(world.now), [0] * len(names)
        batch = [pod for pod in world.pods.values() if pod.node and pod.demand.qos.batch]
        uses = {pod.key: world.usage.of_job(pod) for pod in batch}
        return Usage(
            [Poll(names, own.tolist(), ages) for own in total.T],
            [{key: use[at] for key, use in uses.items()} for at in range(len(RESOURCES))],
        )

    def _recall_the_week(self, lending: Lending) -> None:
        """As Prometheus would have it."""
        rows = self.engine.index.directory.rows_of(self._machines.rows)
        for past in range(-PAST_SECONDS, 0, TIDE_SECONDS):
            for at, use in enumerate(self._world.usage.services(past).T):
                lending.remember(at, MIDNIGHT + past, rows, use, 0 * use)

    def _publish(self, loan: Loan) -> None:
        engine, node = self.engine, self.engine.index.nodes[loan.node]
        kept = {
            name: amount for name, amount in node.allocatable.items() if name not in BATCH_RESOURCES
        }
        lent = dict(zip(BATCH_RESOURCES, loan.amounts or (), strict=False))
        engine.loans.written(loan, self._world.now, succeeded=True)
        events.put_node(engine, replace(node, allocatable=kept | lent, footing=loan.footing))
        self._machines.lend(self._machines.rows[loan.node], loan.amounts or (0, 0))
        self._room_appeared()

    def _room_appeared(self) -> None:
        self._due |= self._roomless
        self._roomless = set()


def _turn(pod: Pod) -> tuple[int, str]:
    return -pod.stated_priority, pod.created
