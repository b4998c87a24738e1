"""Long and odd values in every label and annotation that Berth reads, through to the engine.

The long ones are of a size at which anything slower than linear would not end.
"""

import ast
import json
import pickle
import random
import re
from pathlib import Path
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from app import dialects
from app.dialects import names
from app.dialects.core.conditions import read_scheduler_message
from app.dialects.core.nodes import read_node
from app.dialects.core.pods import PodReader
from app.dialects.decoding.lenient import convert
from app.dialects.decoding.objects import NodeObject, OwnerReference, PodObject, WorkloadObject
from app.dialects.decoding.times import unix_time
from app.dialects.decoding.values import duration_seconds
from app.dialects.workloads import catalog, pod_facts
from app.dialects.workloads.catalog import GroupKind, Workload
from app.dialects.workloads.kinds import BUILT_IN
from app.settings import Settings
from app.simulate.builders import H100, node_manifest, pod_manifest, topo_matrix
from extender.engine import events
from extender.model.node import Node
from extender.model.text import MAX_MESSAGE_CHARS, closest_name
from tests.support.builders import HOST, a_node, a_pod, a_queue, node_with_agent, report
from tests.support.engine import EngineHarness
from tests.support.profiles import scaled
from tests.support.workloads import kai_topology

SIZE = 250_000
"""The API server allows 256 KiB of annotations."""
UID = "-01234567-0123-0123-0123-0123456789ab"
LONG = [
    "1" * SIZE,
    "1" + " " * SIZE + "x",
    "a/" * (SIZE // 2),
    "[" * SIZE,
    "GPU0 " + "a" * SIZE + " GPU0 X",
    "pg-a" + UID * (SIZE // len(UID)) + "\n.",
]
ODD = [
    *("", " ", "0", "1", "2", "-1", "9999", "0,0,9999", "9" * 400, "9" * 400 + "h", "1e400", "nan"),
    *("0.5", "1e-99", "8Ei", "-1s", "true", "²", "٣", "\x00\x1b[2J", "\ud800", "{0}%s", "a/b,/"),
    *("null", '["a"]', '{"version":1}', "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59Z"),
]
KEY = re.compile(r"[-a-z0-9]+(\.[-a-z0-9]+)+/[-\w.]+|[a-z]+(-[a-z]+)+")
SETTINGS = Settings(colocation={"enabled": True})
SPEC = {"replicas": 2, "parallelism": 2, "podManagementPolicy": "Parallel"}
JOB = GroupKind("batch", "Job")
SHARER = {"gpu-fraction": "0.5", names.HOLDER_PODS: "kube-system/holder"}
MEMBER = {names.GANG: "gang", names.GANG_SIZE: "1", names.TOPOLOGY_REQUIRED: HOST}
POD = convert(pod_manifest("odd"), PodObject)
NO_GPUS = convert(pod_manifest("odd", 0), PodObject)
NODE = convert(node_manifest("odd", product=H100), NodeObject)


def with_keys(source, keyed, **metadata):
    """Give an object the same labels and annotations."""
    own = replace(source.metadata, uid="odd", labels=keyed, annotations=keyed, **metadata)
    return replace(source, metadata=own)


class Reader:
    def __init__(self):
        self.reader = PodReader(SETTINGS)
        self.catalog = self.reader.grouper.catalog
        self.catalog.listed |= self.reader.grouper.kinds
        self.put(
            GroupKind("kai.scheduler", "Topology"), convert(kai_topology(HOST), WorkloadObject)
        )

    def put(self, kind, source):
        workload = Workload.read(kind, source)
        self.catalog.objects[kind][workload.ref] = workload

    def pod(self, keyed, owners_keyed, kind=JOB, node=""):
        self.put(kind, with_keys(WorkloadObject(POD.metadata, SPEC), owners_keyed))
        owner = OwnerReference(f"{kind.group}/v1", kind.name, "odd", "odd", True)
        source = NO_GPUS if {"gpu-fraction", "gpu-memory"} & keyed.keys() else POD
        source = replace(source, spec=replace(source.spec, node_name=node))
        return self.reader.read(with_keys(source, keyed, owner_references=(owner,)))

    def records(self, keyed, kind=JOB):
        """Read these keys on a waiting pod, a bound one, an owner and a node."""
        return [
            self.pod(keyed, {}, kind),
            self.pod(keyed, {}, kind, node="shared"),
            self.pod({}, keyed, kind),
            read_node(with_keys(NODE, keyed)),
        ]


def keys_in_the_source():
    for path in Path(dialects.__file__).parent.rglob("*.py"):
        for each in ast.walk(ast.parse(path.read_text())):
            if isinstance(each, ast.Constant) and KEY.fullmatch(str(each.value)):
                yield each.value


@pytest.fixture(scope="module")
def keys():
    """Those in the source, and those that the readers ask for, as some are put together."""
    found, tried, reader = set(keys_in_the_source()), set(), Reader()

    class Spy(dict):
        def __contains__(self, key):
            found.add(key)
            return super().__contains__(key)

        def get(self, key, default=None):
            found.add(key)
            return super().get(key, default)

    def as_they_are(metadata):
        return metadata.annotations

    with (
        patch.object(pod_facts, "slim_annotations", as_they_are),
        patch.object(catalog, "slim_annotations", as_they_are),
    ):
        for rule in BUILT_IN:
            reader.records(Spy(), GroupKind(rule.row.group, rule.row.kind))
        while untried := found - tried - {None}:
            tried |= untried
            for key in untried:
                reader.records(Spy({key: "1"}))
    return sorted(found - {"", None})


def play(records):
    """Each record has its turn in a cluster, which must then still place an ordinary pod."""
    harness = EngineHarness(
        node_with_agent("shared"), a_node("plain", topology=topo_matrix(8)), a_queue("default", 4)
    )
    probe = a_pod("probe", 2)
    for each in records:
        assert len(each.error) <= MAX_MESSAGE_CHARS
        harness.add(each)
        if isinstance(each, Node):
            assert harness.filter(probe).passed
            events.forget_pod(harness.state, probe.uid, harness.now)
            continue
        if each.node:
            assert each.uid in harness.state.index.allocations
        else:
            assert not harness.filter(each).error
            harness.diagnose(each)
        harness.tick(1)
        events.forget_pod(harness.state, each.uid, harness.now)
    assert harness.filter(probe).passed


def distinct(records):
    """Most keys change nothing, and to the engine one error is like another."""
    found = {}
    for each in records:
        found[pickle.dumps(replace(each, labels={}, error=bool(each.error)))] = each
    return found.values()


def test_keys_are_found_however_they_are_spelt_in_the_source(keys):
    assert {
        names.NUMA,
        "gpu-memory",
        "karpenter.sh/do-not-disrupt",
        "gang.scheduling.koordinator.sh/min-available",
        "kai.scheduler/segment-topology-required-placement",
        "leaderworkerset.sigs.k8s.io/size",
        "nvidia.com/gpu.memory",
    } <= set(keys)


def test_every_value_under_every_key(keys):
    reader = Reader()
    cases = ({key: value} for key in keys for value in LONG + ODD)

    play(distinct(each for keyed in cases for each in reader.records(keyed)))


def test_values_together_and_under_every_kind_of_owner(keys):
    reader, rng, records = Reader(), random.Random(0), []
    bases = [{}, SHARER, MEMBER, report(8), {"kai.scheduler/topology": "net"}]
    for _ in range(scaled(400)):
        base, row = rng.choice(bases), rng.choice(BUILT_IN).row
        family = rng.choice([*base, *rng.sample(keys, 2)])[:8]
        near = [key for key in keys if key.startswith(family)]
        chosen = [*rng.choices(near, k=3), rng.choice(keys)]
        keyed = {key: rng.choice([*LONG, *ODD, *["1"] * 20]) for key in chosen}
        records += reader.records(base | keyed, GroupKind(row.group, row.kind))

    play(distinct(records))


@pytest.mark.parametrize("piece", ["1", 'persistentvolumeclaim "'])
def test_a_long_message_from_kube_scheduler(piece):
    condition = {
        "type": "PodScheduled",
        "reason": "Unschedulable",
        "message": piece * (1_000_000 // len(piece)) + "x",
    }

    assert read_scheduler_message(
        convert({"status": {"conditions": [condition]}}, PodObject)
    ).message


def test_an_owner_that_is_nested_deeply_is_still_read():
    deep = json.loads("[" * 600 + "]" * 600)

    workload = Workload.read(JOB, WorkloadObject(POD.metadata, SPEC | {"deep": deep}))

    assert workload.body["spec"]["replicas"] == 2


@pytest.mark.parametrize("written", ["0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00"])
def test_a_time_that_could_not_be_written_again_is_unknown(written):
    assert unix_time(written) == 0


def test_names_that_repeat_themselves_are_not_all_compared():
    known = [f"{'ab' * 95}{number}" for number in range(2000)]

    assert closest_name("aabb" * 48, known) in (None, *known)
    assert closest_name("trian-1999", [f"train-{each}" for each in range(2000)]) == "train-1999"


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *{"0": 0, "1h30m": 5400, " -1.5s ": -1.5, ".5m": 30, "1.s": 1, "1s" * 9: 9}.items(),
        *dict.fromkeys(["", "1", "1d", "h", "1h 1m", "1.2.3s", "2562048h"]).items(),
    ],
)
def test_a_duration_is_read_as_go_reads_it(text, seconds):
    assert duration_seconds(text) == seconds
