"""The engine on a fake clock, with the calls that a cluster would make on it."""

import dataclasses
import pickle
from types import SimpleNamespace

from msgspec.structs import replace

from app.settings.core_config import core_config
from extender.diagnosis.diagnose import diagnose
from extender.diagnosis.explainer import Explainer
from extender.diagnosis.node_verdicts import node_verdicts
from extender.engine import events
from extender.engine.admission import settle_admissions
from extender.engine.advance_reservations.review import (
    put_advance_reservation,
    review_advance_reservations,
)
from extender.engine.allocate.allocate import awaits_search
from extender.engine.cycle import run_cycle
from extender.engine.devices.holder_pods import share_assignments
from extender.engine.evict.evictor import eviction_failed
from extender.engine.evict.preemption_round import resume_attempt
from extender.engine.queue_events import put_budget, put_queue
from extender.engine.verbs import bind as bind_verb
from extender.engine.verbs.filter import filter_nodes
from extender.engine.verbs.preempt import ProposedVictims, preempt
from extender.engine.verbs.prioritize import prioritize
from extender.index.allocations import AllocationState
from extender.model.advance_reservation import AdvanceReservation, StoredNodes
from extender.model.gpu_links import indices_of
from extender.model.node import Node
from extender.model.preemption import DisruptionBudget
from extender.model.queue import Queue
from extender.model.volumes import StorageObject
from extender.state.actions import (
    Bind,
    DeleteHolderPod,
    Evict,
    FinishBind,
    RecordEvent,
    SearchOnCopy,
    Wake,
)
from extender.state.state import SchedulerState
from tests.support.builders import DEFAULTS, a_holder_pod


class EngineHarness:
    """An engine that starts with the given nodes, pods, queues, budgets and storage objects.

    Keywords override fields of the default `Config`. Nothing happens by itself: `tick` moves the
    clock and runs the cycle, and actions stay in the outbox until the test takes them.
    """

    def __init__(self, *objects, synced=True, **config):
        self.state = SchedulerState(dataclasses.replace(core_config(DEFAULTS), **config))
        self.now = 1000.0
        self.search_answers, self.answers_late = [], False
        self.state.index.storage.is_complete = True
        self.add(*objects)
        if synced:
            events.mark_synced(self.state, self.now)

    def add(self, *objects):
        for each in objects:
            if isinstance(each, Node):
                events.put_node(self.state, each)
            elif isinstance(each, Queue):
                put_queue(self.state, each.name, each)
            elif isinstance(each, AdvanceReservation):
                put_advance_reservation(self.state, each.name, each, StoredNodes())
                review_advance_reservations(self.state, self.now)
            elif isinstance(each, DisruptionBudget):
                put_budget(self.state, each)
            elif isinstance(each, StorageObject):
                events.put_storage(self.state, each)
            else:
                events.put_pod(self.state, each, self.now)

    def delete(self, *uids):
        for uid in uids:
            events.remove_pod(self.state, uid, self.now)

    def tick(self, seconds=0):
        self.now += seconds
        run_cycle(self.state, self.now)
        while self.state.synced and self._has_work():
            run_cycle(self.state, self.now)

    def _has_work(self):
        while self.begin_searches() and not self.answers_late:
            self.finish_search()
        has_due = self.state.scheduling_queue.has_due and not awaits_search(self.state)
        return has_due or self.state.evictions.unmarked

    def begin_searches(self):
        """Run the searches that are to run on a copy, and return the answers that wait."""
        for action in self.take(SearchOnCopy):
            self.search_answers.append(pickle.loads(pickle.dumps(action.search())))
        return self.search_answers

    def finish_search(self, *, fails=False):
        answer = self.search_answers.pop()
        settle_admissions(self.state, self.now)
        resume_attempt(self.state, None if fails else answer, self.now)

    def wait(self, seconds):
        for _ in range(seconds):
            self.tick(1)

    def offer(self, names=None):
        return self.state.index.node_names.offer(self.state.index.nodes if names is None else names)

    def filter(self, pod, names=None):
        return filter_nodes(self.state, pod, self.offer(names), self.now)

    def prioritize(self, pod, names=None):
        return dict(prioritize(self.state, pod, self.offer(names)))

    def explain(self, pod):
        """Return the `summary` and the `nodes` that /explain would give."""
        summary = Explainer(self.state).summarize(pod, self.now)
        verdicts = node_verdicts(self.state, pod, self.offer(), self.now)
        return SimpleNamespace(summary=summary, nodes=verdicts.nodes)

    def diagnose(self, pod):
        return diagnose(self.state, self.state.store.pods.get(pod.uid, pod), self.now)

    def preempt(self, pod, **victims_by_node):
        proposals = {
            node: victims
            if isinstance(victims, ProposedVictims)
            else ProposedVictims(tuple(victims))
            for node, victims in victims_by_node.items()
        }
        allowed = preempt(self.state, pod, proposals, self.now)
        return {node: list(victims.uids) for node, victims in allowed.items()}

    def bind(self, pod, node=None):
        request = bind_verb.BindRequest(
            pod.uid, pod.namespace, pod.name, node or self.holds[pod.uid]
        )
        bind_verb.bind(self.state, request, self.now)

    def take(self, kind):
        """Remove the actions of one kind from the outbox, and return them."""
        taken = [action for action in self.state.outbox if type(action) is kind]
        self.state.outbox = [action for action in self.state.outbox if type(action) is not kind]
        return taken

    def answers(self):
        """Take the replies to `/bind`: the error, if any, by the pod's UID."""
        return dict(self.take(FinishBind))

    def woken(self):
        return {wake.pod.uid for wake in self.take(Wake)}

    def deleted_holder_pods(self):
        return {each.holder_pod.uid for each in self.take(DeleteHolderPod)}

    def evicted(self):
        return set(self.evictions())

    def evictions(self):
        return {each.pod.uid: each for batch in self.take(Evict) for each in batch.evictions}

    def refuse_evictions(self):
        uids = self.evicted()
        for uid in uids:
            eviction_failed(self.state, uid, self.now, refused=True)
        return uids

    def event_messages(self, reason):
        """Return the messages so far, by the name of their subject."""
        reports = (each for each in self.state.outbox if type(each) is RecordEvent)
        return {each.subject.name: each.message for each in reports if each.reason == reason}

    def bind_holds(self):
        for hold in list(self.state.index.holds.values()):
            if hold.state <= AllocationState.PLANNED:
                self.bind(hold.pod)
        self.write_bindings()
        self.tick()

    def write_bindings(self):
        """Let every Binding succeed and be seen. Returns each pod's node and GPUs."""
        written = {}
        for bind in self.take(Bind):
            for pod, node, gpus, holders, *_ in bind.bindings:
                self.add(*(a_holder_pod(name, node) for name in holders))
                if holders:
                    assignments = share_assignments(self.state, self.state.index.holds[pod.uid])
                    holders = tuple(each.holder_pod for each in assignments)
                bind_verb.bind_succeeded(self.state, pod.uid)
                self.add(replace(pod, node=node, recorded_gpus=gpus, holder_pod_names=holders))
                written[pod.uid] = (node, indices_of(gpus))
        return written

    def schedule(self, pod):
        """Take a lone pod all the way, and return its node and GPUs."""
        self.add(pod)
        self.bind(pod, self.filter(pod).passed[0])
        return self.write_bindings()[pod.uid]

    @property
    def holds(self):
        return {uid: hold.node for uid, hold in self.state.index.holds.items()}

    @property
    def planned(self):
        """The holds of pods that exist, without the reservations' placeholders."""
        holds = self.state.index.holds
        return {uid: hold.node for uid, hold in holds.items() if not hold.is_placeholder}
