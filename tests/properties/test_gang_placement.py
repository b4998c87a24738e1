"""The planner against every possible assignment, on small generated clusters."""

import random
from collections import Counter, defaultdict
from itertools import combinations, product
from typing import NamedTuple

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.builders import HOST, a_node, a_pod, anti_affinity, within
from tests.support.engine import EngineHarness
from tests.support.profiles import scaled

MIXED_CASES = scaled(8000)


class Machine(NamedTuple):
    name: str
    gpus: int
    cpu: int
    labels: dict
    tainted: bool
    port_taken: bool


class Role(NamedTuple):
    name: str
    gpus: int
    cpu: int
    pool: str | None
    tolerant: bool
    port: bool
    anti_affinity: tuple[str, str] | None
    """A level, and the role whose pods it will not share that level with."""
    confined: bool


def machines(rng):
    fleet = []
    for number in range(rng.randint(2, 5)):
        name, rack = f"n{number}", rng.choice(["r1", "r1", "r2", "r2", "r3", None])
        labels = {HOST: name, "pool": rng.choice("aab")} | ({"rack": rack} if rack else {})
        sizes = (rng.choice([0, 2, 3, 4, 4, 6, 8]), rng.choice([4, 8, 16]))
        fleet.append(Machine(name, *sizes, labels, rng.random() < 0.15, rng.random() < 0.15))
    return fleet


def role(rng, name, names):
    return Role(
        name,
        gpus=rng.choice([0, 1, 1, 2, 2, 3, 4]),
        cpu=rng.choice([1, 1, 2, 4, 6]),
        pool=rng.choice([None, None, None, "a", "b"]),
        tolerant=rng.random() < 0.5,
        port=rng.random() < 0.2,
        anti_affinity=rng.choice([None, None, None, (HOST, rng.choice(names)), ("rack", name)]),
        confined=rng.random() < 0.3,
    )


def is_valid(assignment):
    """Kubernetes' rules, written out again for one list of (role, machine)."""
    gpus, cpu = defaultdict(int), defaultdict(int)
    for member, machine in assignment:
        gpus[machine.name] += member.gpus
        cpu[machine.name] += member.cpu
        if gpus[machine.name] > machine.gpus or cpu[machine.name] > machine.cpu:
            return False
        if member.pool not in (None, machine.labels["pool"]):
            return False
        if (machine.tainted and not member.tolerant) or (machine.port_taken and member.port):
            return False
    racks = {machine.labels.get("rack") for member, machine in assignment if member.confined}
    if len(racks) > 1 or None in racks:
        return False
    return not any(clash(*a, *b) or clash(*b, *a) for a, b in combinations(assignment, 2))


def clash(member, machine, other, other_machine):
    if member.port and other.port and machine is other_machine:
        return True
    level, other_role = member.anti_affinity or (None, None)
    domain = machine.labels.get(level)
    return other_role == other.name and domain and domain == other_machine.labels.get(level)


def valid_assignments(fleet, members):
    usable = [[each for each in fleet if is_valid([(member, each)])] for member in members]
    assignments = (list(zip(members, nodes, strict=True)) for nodes in product(*usable))
    return filter(is_valid, assignments)


def planned(fleet, members, preferred=None):
    """Return Berth's assignment, having checked it, or None."""
    taint = {"key": "special", "effect": "NoSchedule"}
    harness = EngineHarness()
    for each in fleet:
        details = {"cpu": str(each.cpu), "labels": each.labels, "taints": [taint] * each.tainted}
        harness.add(a_node(each.name, each.gpus, **details))
        if each.port_taken:
            harness.add(a_pod(f"on-{each.name}", 0, on=each.name, cpu="0", port=80))
    for number, member in enumerate(members):
        pod = a_pod(
            f"m{number}",
            member.gpus,
            gang=("job", len(members)),
            cpu=str(member.cpu),
            port=80 * member.port,
            labels={"role": member.name},
            annotations=within("rack" if member.confined else None, preferred),
            nodeSelector={"pool": member.pool} if member.pool else {},
            tolerations=[taint] * member.tolerant,
            affinity=member.anti_affinity
            and anti_affinity(member.anti_affinity[0], role=member.anti_affinity[1]),
        )
        harness.add(pod)
    harness.tick()
    if not harness.holds:
        return None
    by_name = {each.name: each for each in fleet}
    assignment = [(each, by_name[harness.holds[f"m{n}"]]) for n, each in enumerate(members)]
    assert is_valid(assignment)
    return assignment


@settings(max_examples=scaled(600))
@given(st.integers(0, 1 << 32))
def test_identical_members_are_placed_whenever_they_can_be(seed):
    rng = random.Random(seed)
    fleet, members = machines(rng), [role(rng, "worker", ["worker"])] * rng.randint(2, 5)

    assert bool(planned(fleet, members)) == any(valid_assignments(fleet, members))


@settings(max_examples=scaled(300))
@given(st.integers(0, 1 << 32))
def test_identical_members_span_the_fewest_preferred_domains(seed):
    rng = random.Random(seed)
    fleet = [each._replace(labels={"rack": "r4"} | each.labels) for each in machines(rng)]
    members = [role(rng, "worker", ["worker"])._replace(confined=False)] * rng.randint(2, 5)

    def racks(assignment):
        return len({machine.labels["rack"] for _, machine in assignment})

    fewest = min(map(racks, valid_assignments(fleet, members)), default=0)
    assert racks(planned(fleet, members, preferred="rack") or []) == fewest


def test_few_mixed_gangs_that_could_be_placed_are_missed():
    """docs/benchmarks/ has this figure. `pytest -s --hypothesis-profile=thorough` prints it."""
    rng, possible, missed = random.Random(0), Counter(), Counter()
    for _ in range(MIXED_CASES):
        fleet, names = machines(rng), ["chief", "worker", "server"][: rng.randint(2, 3)]
        roles = [role(rng, name, names) for name in names]
        members = roles + rng.choices(roles, k=rng.randint(0, 6 - len(roles)))
        if any(valid_assignments(fleet, members)):
            share = sum(each.gpus for each in members) / (sum(each.gpus for each in fleet) or 1)
            kinds = ["all"] + ["tight"] * (share >= 0.75)
            possible.update(kinds)
            missed.update(kinds if planned(fleet, members) is None else ())

    print({kind: f"missed {missed[kind]} of {count}" for kind, count in possible.items()})
    assert possible["all"] > MIXED_CASES / 4
    assert missed["all"] / possible["all"] < 0.01
