"""kube-scheduler's filters for resources, volumes, affinity and spread, written out pod by pod.

It reads the fields of Berth's records and calls none of its code. It knows what the tests generate:
one namespace, selectors of `In` alone, and spread that counts every node with the label.
"""

from collections import Counter
from itertools import product

from msgspec.structs import replace


def selects(requirements, labels):
    return all(labels.get(each.key) in each.values for each in requirements)


def reaches(topology, node):
    return all(any(selects(term, node.labels) for term in terms) for terms in topology.clauses)


def on_node(pod, node):
    return replace(pod, node=node)


class Reference:
    """Some nodes and storage objects. Each method takes the `placed` pods, which have a `node`."""

    def __init__(self, *objects):
        def by_name(kind):
            return {each.name: each for each in objects if type(each).__name__ == kind}

        self.nodes, self.csi_nodes = by_name("Node"), by_name("CsiNode")
        self.claims, self.volumes = by_name("VolumeClaim"), by_name("PersistentVolume")

    def refusal(self, pod, placed):
        """Name the first filter that keeps a pod off its `node`, or return ""."""
        placed = [each for each in placed if each.node in self.nodes]
        filters = (self.resources, *self.cluster_filters(), self.free_volumes)
        return next((each.__name__ for each in filters if not each(pod, placed)), "")

    def cluster_filters(self):
        """Return the filters for bound volumes, and those between pods."""
        volumes = (self.volume_zone, self.one_pod_per_claim, self.attach_limit)
        return (*volumes, self.affinity, self.anti_affinity, self.spread)

    def can_start(self, pods, placed):
        """Say whether the pods pass on their nodes, one after the other in some order."""
        return not pods or any(
            not self.refusal(pod, placed)
            and self.can_start([each for each in pods if each is not pod], [*placed, pod])
            for pod in pods
        )

    def can_place(self, pods, placed):
        """Say whether the pods could start on any nodes."""
        tried = set()

        def search(left, chosen):
            for pod, node in product(left, self.nodes):
                step = frozenset((each.uid, each.node) for each in chosen) | {(pod.uid, node)}
                if step in tried or self.refusal(there := on_node(pod, node), [*placed, *chosen]):
                    continue
                tried.add(step)
                if search([each for each in left if each is not pod], [*chosen, there]):
                    return True
            return not left

        return search(pods, [])

    def keeps_neighbours(self, pods, staying, victims):
        """Say whether each affinity term that matches a victim also matches a pod that stays."""

        def is_met(term, others):
            return any(self._matches(term, each) and self._domain(term, each) for each in others)

        terms = (term for pod in pods if pod.inter_pod for term in pod.inter_pod.affinity)
        return all(is_met(term, staying) or not is_met(term, victims) for term in terms)

    def resources(self, pod, placed):
        free = Counter(self.nodes[pod.node].allocatable)
        for each in placed:
            if each.node == pod.node:
                free.subtract(dict(each.shape.requests))
        return all(free[name] >= amount for name, amount in pod.shape.requests)

    def volume_zone(self, pod, _placed):
        if any(ref.name not in self.claims for ref in pod.volume_claims):
            return False
        volumes = [self.volumes.get(each.volume) for each in self.claims_of(pod) if each.volume]
        return all(each and reaches(each.topology, self.nodes[pod.node]) for each in volumes)

    def free_volumes(self, pod, placed):
        """Give each unbound claim the smallest free volume that its first pod can reach."""
        if all(claim.volume for claim in self.claims_of(pod)):
            return True
        free = [each for each in self.volumes.values() if not each.claim]
        free.sort(key=lambda each: (each.offer.size_bytes, each.name))
        given = {}
        for user in (*placed, pod):
            for claim in self.claims_of(user):
                large = (v for v in free if v.offer.size_bytes >= claim.request.size_bytes)
                node = self.nodes[user.node]
                volume = next((each for each in large if reaches(each.topology, node)), None)
                if volume and not (claim.volume or claim.name in given):
                    given[claim.name] = free.pop(free.index(volume))
        volumes = [given.get(claim.name) for claim in self.claims_of(pod) if not claim.volume]
        return all(each and reaches(each.topology, self.nodes[pod.node]) for each in volumes)

    def one_pod_per_claim(self, pod, placed):
        own = {c.name for c in self.claims_of(pod) if "ReadWriteOncePod" in c.request.access_modes}
        return not any(ref.name in own for each in placed for ref in each.volume_claims)

    def attach_limit(self, pod, placed):
        if not (pod.volume_claims and pod.node in self.csi_nodes):
            return True
        [(_, limit)] = self.csi_nodes[pod.node].attach_limits
        there = (each for each in placed if each.node == pod.node)
        attached = {claim.volume for each in there for claim in self.claims_of(each)}
        attached &= self.volumes.keys()
        new = {claim.volume for claim in self.claims_of(pod) if claim.volume} - attached
        return not new or len(attached | new) <= limit

    def affinity(self, pod, placed):
        for term in pod.inter_pod.affinity if pod.inter_pod else ():
            matching = (each for each in placed if self._matches(term, each))
            domains = {self._domain(term, each) for each in matching} - {None}
            is_first = not domains and self._matches(term, pod)
            if not self._domain(term, pod) or not (is_first or self._domain(term, pod) in domains):
                return False
        return True

    def anti_affinity(self, pod, placed):
        return not any(self._bars(pod, each) or self._bars(each, pod) for each in placed)

    def spread(self, pod, placed):
        for rule in pod.inter_pod.spread if pod.inter_pod else ():
            staying = (each for each in placed if not each.terminating)
            counts = Counter(self._domain(rule, p) for p in staying if self._matches(rule, p))
            domains = {node.labels.get(rule.level) for node in self.nodes.values()} - {None}
            if (own := self._domain(rule, pod)) is None:
                return False
            lowest = min(counts[each] for each in domains)
            if counts[own] + self._matches(rule, pod) - lowest > rule.max_skew:
                return False
        return True

    def _bars(self, pod, other):
        return pod.inter_pod and any(
            self._matches(term, other)
            and self._domain(term, pod)
            and self._domain(term, pod) == self._domain(term, other)
            for term in pod.inter_pod.anti_affinity
        )

    def claims_of(self, pod):
        return [self.claims[ref.name] for ref in pod.volume_claims if ref.name in self.claims]

    def _domain(self, term, pod):
        return self.nodes[pod.node].labels.get(term.level)

    def _matches(self, term, pod):
        return selects(term.selector.requirements, pod.labels)
