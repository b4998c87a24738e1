"""A set of pod selectors, from which those that match a pod are found without trying each."""

from collections import Counter
from collections.abc import Iterator

from extender.model.inter_pod import NamespaceLabels, PodSelector
from extender.model.pod import Pod

_Label = tuple[str, str] | str | None
"""What every pod that a selector matches has: a label with its value, a label, or nothing."""


class SelectorSet:
    """Selectors, filed by their namespace if they have just one, and by a label that they need."""

    def __init__(self, namespaces: NamespaceLabels) -> None:
        self.keys = Counter[str]()
        """The labels that the selectors read."""
        self._namespaces = namespaces
        self._filed: dict[str | None, dict[_Label, set[PodSelector]]] = {}

    def add(self, selector: PodSelector) -> None:
        """Add a selector that is not in the set."""
        self.keys.update(each.key for each in selector.requirements)
        by_label = self._filed.setdefault(_only_namespace(selector), {})
        for label in _needed_labels(selector):
            by_label.setdefault(label, set()).add(selector)

    def remove(self, selector: PodSelector) -> None:
        self.keys -= Counter(each.key for each in selector.requirements)
        by_label = self._filed[namespace := _only_namespace(selector)]
        for label in _needed_labels(selector):
            by_label[label].remove(selector)
            if not by_label[label]:
                del by_label[label]
        if not by_label:
            del self._filed[namespace]

    def matching(self, pod: Pod) -> Iterator[PodSelector]:
        for namespace in (pod.namespace, None):
            if by_label := self._filed.get(namespace):
                for label in (None, *pod.labels, *pod.labels.items()):
                    for selector in by_label.get(label, ()):
                        if selector.matches(pod.namespace, pod.labels, self._namespaces):
                            yield selector


def _only_namespace(selector: PodSelector) -> str | None:
    for scope in selector.scopes:
        if scope.selector is None and len(scope.names) == 1:
            return next(iter(scope.names))
    return None


def _needed_labels(selector: PodSelector) -> list[_Label]:
    """Return labels of which a matching pod has exactly one."""
    for each in selector.requirements:
        if each.operator == "In" and each.values:
            return [(each.key, value) for value in each.values]
    return [next((each.key for each in selector.requirements if each.operator == "Exists"), None)]
