"""A fake cluster whose kube-scheduler also applies volumes, affinity and spread."""

from extender.model.volumes import StorageObject
from tests.support.fake_cluster import FakeCluster
from tests.support.scheduler_reference import Reference, on_node


class FilteringCluster(FakeCluster):
    """A `FakeCluster` that offers Berth only the nodes that `Reference` passes."""

    def __init__(self, *objects, **config):
        self.storage = []
        super().__init__(*objects, **config)

    def add(self, *objects):
        self.storage += [each for each in objects if isinstance(each, StorageObject)]
        super().add(*objects)

    def offered_nodes(self, pod):
        reference = Reference(*self.state.index.nodes.values(), *self.storage)
        bound, names = self.pods.values(), super().offered_nodes(pod)
        return [name for name in names if not reference.refusal(on_node(pod, name), bound)]
