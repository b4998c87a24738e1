"""Short forms of volumes, affinity and spread, and small random clusters that have them."""

from app.lab import builders
from app.lab.builders import HOST, NO_PROVISIONER, ZONE
from tests.support.builders import a_node, storage
from tests.support.fake_cluster import job
from tests.support.scheduler_reference import Reference

ONE_POD = "ReadWriteOncePod"
STATIC = storage(builders.storage_class_manifest("static", NO_PROVISIONER))
APPS = ("web", "db", "new")


def zonal(name, gpus=4, **details):
    """A node whose zone is the first letter of its name."""
    return a_node(name, gpus, labels={ZONE: name[0]}, **details)


def app(name):
    return {"labels": {"app": name}}


def near(level, name):
    return {"affinity": builders.near(builders.affinity_term(level, {"app": name}))}


def apart(level, name):
    return {"affinity": builders.apart(builders.affinity_term(level, {"app": name}))}


def spread(level, name, skew=1):
    constraint = builders.spread_constraint(level, {"app": name}, maxSkew=skew)
    return {"topologySpreadConstraints": [constraint]}


def using(*claims):
    return {"volumes": builders.claim_volumes(*claims)}


def bound_claim(name, within=None, **details):
    return storage(*builders.bound_claim(name, within, **details))


def static_claim(name, **details):
    return storage(builders.claim_manifest(name, "static", **details))


def static_volume(name, within, **details):
    manifest = builders.volume_manifest(name, "static", within=within, **details)
    return storage(manifest | {"status": {"phase": "Available"}})


def attach_limit(node, limit):
    return storage(builders.csi_node_manifest(node, limit))


class RandomCluster:
    """Up to four nodes in up to three zones, with storage and with pods of the Queue `x`."""

    def __init__(self, rng, pods):
        self.rng = rng
        names = [rng.choice("aabbc") + str(number) for number in range(rng.randint(2, 4))]
        self.nodes = [(a_node if rng.random() < 0.08 else zonal)(name, 4) for name in names]
        self.storage = [*STATIC, *bound_claim("only", mode=ONE_POD)]
        self.storage += bound_claim("shared", self._somewhere(), mode="ReadWriteMany")
        level = rng.choice((HOST, ZONE))
        for number in range(rng.randint(1, 5)):
            self.storage += static_volume(f"free-{number}", self._somewhere(level))
        for name in names if rng.random() < 0.4 else ():
            self.storage += attach_limit(name, rng.randint(1, 2))
        self.running = []
        for number in range(pods):
            self._run(f"old-{number}", rng.choice(names))

    @property
    def objects(self):
        return [*self.nodes, *self.storage, *self.running]

    @property
    def reference(self):
        return Reference(*self.nodes, *self.storage)

    def members(self, count, *, alike):
        """Return the pods of a gang of the Queue `y`, or with a count of 1 a lone pod."""
        role, members = self._role(), []
        for name in (f"new-{number}" for number in range(count)):
            gpus, volume, fields = role = role if alike else self._role()
            fields = fields | app("new" if alike else self.rng.choice(("new", "new", "web")))
            gang = ("new", count) if count > 1 else None
            members.append(job("y", name, gpus, gang=gang, **fields, **self._volume(volume, name)))
        return members

    def _role(self):
        rng, fields = self.rng, {}
        for rule in rng.sample((near, apart, spread), rng.choice((0, 1, 1, 1, 2))):
            added = rule(rng.choice((HOST, ZONE)), rng.choice(("new", *APPS)))
            fields |= {k: v | fields[k] if k in fields else v for k, v in added.items()}
        volume = rng.choice(("", "", "", "", "anywhere", "static", "static", "shared", "only"))
        return rng.choice((1, 1, 2, 3)), volume, fields

    def _volume(self, kind, name):
        if kind == "static":
            self.storage += static_claim(name)
        elif kind == "anywhere":
            self.storage += bound_claim(name)
        else:
            return using(kind) if kind else {}
        return using(name)

    def _run(self, name, node):
        """Start a pod on a node, if kube-scheduler would let it."""
        rng, fields = self.rng, app(self.rng.choice(("web", "web", "db", "db", "new")))
        if rng.random() < 0.4:
            rule = rng.choice((apart, apart, near, spread))
            fields |= rule(rng.choice((HOST, ZONE)), rng.choice(APPS))
        fields |= self._volume(rng.choice(("", "", "", "anywhere", "shared", "only")), name)
        pod = job("x", name, rng.choice((1, 1, 2, 3)), on=node, age=rng.randint(1, 5000), **fields)
        if not self.reference.refusal(pod, self.running):
            self.running.append(pod)

    def _somewhere(self, level=None):
        level, name = level or self.rng.choice((HOST, ZONE)), self.rng.choice(self.nodes).name
        return level, name if level == HOST else name[0]
