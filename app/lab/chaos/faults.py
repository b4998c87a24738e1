"""Each fault begins on entry and is mended on exit. It gives a test of whether it has struck."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import count
from random import Random

from app.lab.chaos import tenants
from app.lab.control_plane.lab import Lab
from app.lab.control_plane.proxy import Proxy
from app.lab.control_plane.replicas import LabReplica

Struck = Callable[[], bool]

RESTART = "API server restart"

_ON_THE_LEADER = 0.8


class Faults:
    def __init__(self, lab: Lab, replicas: Sequence[LabReplica], random: Random) -> None:
        self._lab, self._replicas, self._random = lab, replicas, random
        self._nodes, self._numbers = list(range(tenants.NODES)), count(tenants.NODES)
        self.kinds: dict[str, Callable[[], AbstractContextManager[Struck]]] = {
            "kill -9 of Berth": self._kill_berth,
            "kill -9 of kube-scheduler": self._kill_scheduler,
            RESTART: self._restart_api_server,
            "cut watches": partial(self._tamper, "cut"),
            "silent watches": partial(self._tamper, "silent", silent=True),
            "410": self._expire_the_version,
            "429": partial(self._tamper, "429", statuses={"/": 429}),
            "401": self._rotate_the_token,
            "lost bind reply": partial(self._tamper, "bind", bind_fault="lose the reply"),
            "vanished node": self._take_a_node,
        }

    def _victim(self) -> LabReplica:
        leader, standby = sorted(self._replicas, key=lambda each: not each.holds_the_lease())
        return leader if self._random.random() < _ON_THE_LEADER else standby

    @contextmanager
    def _kill_berth(self) -> Iterator[Struck]:
        (victim := self._victim()).berth.check()
        victim.berth.kill()
        yield lambda: True
        victim.start_berth(wait=False)

    @contextmanager
    def _kill_scheduler(self) -> Iterator[Struck]:
        (victim := self._victim()).scheduler.kill()
        yield lambda: True
        victim.start_scheduler(wait=False)

    @contextmanager
    def _restart_api_server(self) -> Iterator[Struck]:
        self._lab.restart_api_server()
        yield lambda: True

    @contextmanager
    def _tamper(self, fault: str, **settings: object) -> Iterator[Struck]:
        """Change both replicas' proxies, as either may lead by the time that the fault strikes."""
        proxies: list[Proxy] = [each.proxy for each in self._replicas]
        before = [{name: getattr(proxy, name) for name in settings} for proxy in proxies]
        struck = sum(proxy.struck[fault] for proxy in proxies)
        for proxy in proxies:
            vars(proxy).update(settings)
            if fault in ("cut", "410"):
                proxy.cut_watches()
        yield lambda: sum(proxy.struck[fault] for proxy in proxies) > struck
        for proxy, old in zip(proxies, before, strict=True):
            vars(proxy).update(old)

    def _expire_the_version(self) -> AbstractContextManager[Struck]:
        return self._tamper("410", gone=self._random.choice(("status", "stream")))

    @contextmanager
    def _rotate_the_token(self) -> Iterator[Struck]:
        """Change the token, and the file only later, so that every request is refused meanwhile."""
        token = f"token-{self._random.getrandbits(32)}"
        with self._tamper("401", token=token) as struck:
            yield struck
        for replica in self._replicas:
            replica.token_file.write_text(token)
            replica.proxy.token = token

    @contextmanager
    def _take_a_node(self) -> Iterator[Struck]:
        """Delete a node.

        Its pods follow later, as with the garbage collector's, and another node joins.
        """
        cluster, number = self._lab.cluster, self._nodes.pop(self._random.randrange(tenants.NODES))
        cluster.delete(gone := tenants.node(number))
        yield lambda: True
        self._nodes.append(next(self._numbers))
        cluster.create(tenants.node(self._nodes[-1]))
        there = f"spec.nodeName={gone['metadata']['name']}"
        for namespace in ("default", "kube-system"):
            path = f"/api/v1/namespaces/{namespace}/pods"
            cluster.call("DELETE", path, fieldSelector=there, gracePeriodSeconds=0)
