"""Print each disagreement as it is found, and at the end what the run has covered."""

import tempfile
from collections import Counter

import yaml
from rich.console import Console
from rich.table import Table

from app.lab.differential.generator import PROBES_PER_CLUSTER, GeneratedCluster
from app.lab.differential.run import Pair
from extender.model.refusal import BLAME_ORDER, Refusal

COMPARED = (
    Refusal.VOLUME_UNREACHABLE,
    Refusal.NO_VOLUME,
    Refusal.NO_STORAGE,
    Refusal.POD_AFFINITY,
    Refusal.NO_SPREAD_LABEL,
    Refusal.CLAIM_IN_USE,
    Refusal.ATTACH_LIMIT,
    Refusal.ANTI_AFFINITY,
    Refusal.EXISTING_ANTI_AFFINITY,
    Refusal.TOPOLOGY_SPREAD,
    Refusal.VOLUME_CLAIM,
)
"""The refusals that a run is meant to cover. They are listed even if they decided nothing."""


class Report:
    """The totals of the clusters so far."""

    def __init__(self, console: Console, kubernetes: str) -> None:
        self.disagreements = 0
        self._console, self._kubernetes = console, kubernetes
        self._clusters = 0
        self._offers = Counter[str]()
        self._refusals = Counter[Refusal]()

    def add(self, cluster: GeneratedCluster, pairs: list[Pair]) -> None:
        self._clusters += 1
        for _, verdicts, offer in pairs:
            share = "all" if len(offer.nodes) == len(verdicts) else "some"
            self._offers[share if offer.nodes else "none"] += 1
            self._refusals.update(filter(None, verdicts.values()))
        if disputed := [pair for pair in pairs if pair.disputed_nodes]:
            self.disagreements += len(disputed)
            self._print_disagreements(cluster, disputed)

    def print_totals(self) -> None:
        table, offers = Table("Berth's first refusal", "Nodes", box=None), self._offers
        for refusal in BLAME_ORDER:
            if refusal in COMPARED or self._refusals[refusal]:
                table.add_row(refusal.label, str(self._refusals[refusal]))
        self._console.print(table)
        self._console.print(
            f"Kubernetes {self._kubernetes} offered all nodes for {offers['all']} pods,"
            f" some for {offers['some']} and none for {offers['none']}.\n"
            f"Pairs: {offers.total()}. Clusters: {self._clusters}."
            f" Disagreements: {self.disagreements}."
        )

    def _print_disagreements(self, cluster: GeneratedCluster, pairs: list[Pair]) -> None:
        say = self._console.print
        for pair in pairs:
            say("Seed {}, pod {namespace}/{name}:".format(cluster.seed, **pair.probe["metadata"]))
            for node in pair.disputed_nodes:
                refusal = pair.verdicts.get(node)
                verdict = f"refuses it ({refusal.label})" if refusal else "passes it"
                say(f"  {node}: only Berth {verdict}")
            say(f"  kube-scheduler: {pair.offer.message}")
        prefix = f"berth-differential-{cluster.seed}-"
        with tempfile.NamedTemporaryFile("w", prefix=prefix, suffix=".yaml", delete=False) as file:
            yaml.safe_dump_all(cluster.objects, file)
        options = f"--seed {cluster.seed} --pairs {PROBES_PER_CLUSTER}"
        say(f"The cluster is in {file.name}. To try it again:")
        say(f"  berth lab differential {options} --kubernetes {self._kubernetes}")
