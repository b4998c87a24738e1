import logging

from app.dialects.decoding.objects import NodeObject, PodObject
from app.dialects.node_assembler import NodeAssembler
from app.runtime.runtime import Runtime
from extender.diagnosis.shadow import shadow_decision
from extender.engine import events

log = logging.getLogger(__name__)


class _CoreHandler:
    resource: str

    def __init__(self, runtime: Runtime, listed: set[str]) -> None:
        self._runtime = runtime
        self._engine = runtime.engine
        self._listed = listed

    def failed(self, cause: str) -> None:
        self._runtime.metrics.watch_failures.labels(self.resource, cause).inc()

    def _finish_list(self, size: int, gone: int) -> None:
        log.info("listed", extra={"resource": self.resource, "objects": size, "gone": gone})
        self._runtime.metrics.lists.labels(self.resource).inc()
        self._runtime.metrics.drift.labels(self.resource).inc(gone)
        self._listed.add(self.resource)
        self._runtime.flush()


class NodeHandler(_CoreHandler):
    resource = "nodes"

    def __init__(self, runtime: Runtime, listed: set[str], assembler: NodeAssembler) -> None:
        super().__init__(runtime, listed)
        self._assembler = assembler

    def put(self, source: NodeObject, error: str) -> None:
        self._runtime.put_node(self._assembler.put_node(source, error))

    def agrees(self, source: NodeObject, error: str) -> bool:
        name = source.metadata.name
        return name in self._engine.index.nodes and self._assembler.sources.get(name) == (
            source,
            error,
        )

    def uids(self) -> set[str]:
        return {node.uid for node in self._engine.index.nodes.values()}

    def remove(self, source: NodeObject) -> None:
        self._assembler.sources.pop(source.metadata.name, None)
        events.remove_node(self._engine, source.metadata.name)
        self._runtime.flush()

    def listed(self, uids: set[str], began_at: float) -> None:
        gone = events.keep_only_nodes(self._engine, uids)
        for name in self._assembler.sources.keys() - self._engine.index.nodes.keys():
            del self._assembler.sources[name]
        self._finish_list(len(uids), gone)


class PodHandler(_CoreHandler):
    resource = "pods"

    def __init__(self, runtime: Runtime, listed: set[str]) -> None:
        super().__init__(runtime, listed)
        self._grouping = runtime.grouping

    def put(self, source: PodObject, error: str) -> None:
        if self._runtime.settings.shadow and source.spec.node_name:
            self._compare(source)
        self._grouping.put(source, error)
        self._runtime.flush()

    def agrees(self, source: PodObject, error: str) -> bool:
        return events.has_pod(self._engine, self._runtime.reader.read(source, error))

    def uids(self) -> set[str]:
        store = self._engine.store
        return (store.pods.keys() | events.counted_pods(self._engine)) - store.unconfirmed.keys()

    def remove(self, source: PodObject) -> None:
        self._grouping.forget(source.metadata.uid)
        events.remove_pod(self._engine, source.metadata.uid, self._runtime.now())
        self._runtime.flush()

    def listed(self, uids: set[str], began_at: float) -> None:
        self._grouping.keep_only(uids)
        gone = events.keep_only_pods(self._engine, uids, began_at, self._runtime.now())
        self._finish_list(len(uids), gone)

    def _compare(self, source: PodObject) -> None:
        runtime, metadata = self._runtime, source.metadata
        opinion = shadow_decision(self._engine, metadata.uid, source.spec.node_name, runtime.now())
        if opinion:
            runtime.metrics.shadow_decisions.labels(opinion.agreement).inc()
            pod = f"{metadata.namespace}/{metadata.name}"
            fields = {"pod": pod, "node": opinion.node, "detail": opinion.message}
            log.info("would bind" if opinion.node else "would delay", extra=fields)
