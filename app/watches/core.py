"""The handlers of the two watches that every cluster has: nodes and pods."""

import logging

from app.dialects.decoding.objects import NodeObject, PodObject
from app.dialects.node_assembler import NodeAssembler
from app.runtime.runtime import Runtime

log = logging.getLogger(__name__)


class _CoreHandler:
    resource: str

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._scheduler = runtime.scheduler
        self.first_list_done = False

    def failed(self, cause: str) -> None:
        self._runtime.metrics.watch_failures.labels(self.resource, cause).inc()

    def _finish_list(self, size: int, gone: int) -> None:
        log.info("listed", extra={"resource": self.resource, "objects": size, "gone": gone})
        self._runtime.metrics.lists.labels(self.resource).inc()
        self._runtime.metrics.drift.labels(self.resource).inc(gone)
        self.first_list_done = True
        self._runtime.flush()


class NodeHandler(_CoreHandler):
    """The `EventHandler` for Nodes, and their `ComparableCache`."""

    resource = "nodes"

    def __init__(self, runtime: Runtime, assembler: NodeAssembler) -> None:
        super().__init__(runtime)
        self._assembler = assembler

    def put(self, source: NodeObject, error: str) -> None:
        self._runtime.put_node(self._assembler.put_node(source, error))

    def agrees(self, source: NodeObject, error: str) -> bool:
        name = source.metadata.name
        is_as_read = self._assembler.sources.get(name) == (source, error)
        return is_as_read and name in self._scheduler.nodes.by_name

    def uids(self) -> set[str]:
        return {node.uid for node in self._scheduler.nodes.by_name.values()}

    def remove(self, source: NodeObject) -> None:
        self._assembler.sources.pop(source.metadata.name, None)
        self._scheduler.remove_node(source.metadata.name)
        self._runtime.flush()

    def listed(self, uids: set[str], began_at: float) -> None:
        gone = self._scheduler.keep_only_nodes(uids)
        for name in self._assembler.sources.keys() - self._scheduler.nodes.by_name.keys():
            del self._assembler.sources[name]
        self._finish_list(len(uids), gone)


class PodHandler(_CoreHandler):
    """The `EventHandler` for Pods, and their `ComparableCache`."""

    resource = "pods"

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._grouping = runtime.grouping

    def put(self, source: PodObject, error: str) -> None:
        if self._runtime.settings.shadow and source.spec.node_name:
            self._log_shadow_decision(source)
        if known := self._scheduler.pods.by_uid.get(source.metadata.uid):
            # A list keeps every UID until it ends, and so would double them.
            source.metadata.uid = known.uid
        self._grouping.put(source, error)
        self._runtime.flush()

    def agrees(self, source: PodObject, error: str) -> bool:
        return self._scheduler.pods.is_current(self._runtime.reader.read(source, error))

    def uids(self) -> set[str]:
        return self._scheduler.pods.watched()

    def remove(self, source: PodObject) -> None:
        self._grouping.forget(source.metadata.uid)
        self._scheduler.remove_pod(source.metadata.uid, self._runtime.now())
        self._runtime.flush()

    def listed(self, uids: set[str], began_at: float) -> None:
        self._grouping.keep_only(uids)
        gone = self._scheduler.keep_only_pods(uids, began_at, self._runtime.now())
        self._finish_list(len(uids), gone)

    def _log_shadow_decision(self, source: PodObject) -> None:
        """Log what Berth would have done with a pod that another scheduler has just bound."""
        runtime, metadata = self._runtime, source.metadata
        decision = self._scheduler.explainer.shadow_decision(
            metadata.uid, source.spec.node_name, runtime.now()
        )
        if decision:
            runtime.metrics.shadow_decisions.labels(decision.agreement).inc()
            pod = f"{metadata.namespace}/{metadata.name}"
            fields = {"pod": pod, "node": decision.node, "detail": decision.message}
            log.info("would bind" if decision.node else "would delay", extra=fields)
