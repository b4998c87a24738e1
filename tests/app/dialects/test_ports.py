import pytest

from app.simulate.builders import pod_manifest
from extender.model.ports import ports_conflict
from tests.support.builders import read_pod, with_port

PORTS = {
    "the same port": ({}, True),
    "another protocol": ({"protocol": "UDP"}, False),
    "every address": ({"hostIP": "0.0.0.0"}, True),
    "another address": ({"hostIP": "127.0.0.2"}, False),
    "no host port": ({"hostPort": 0}, False),
}


@pytest.mark.parametrize(("fields", "clash"), PORTS.values(), ids=PORTS.keys())
def test_host_ports(fields, clash):
    taken = read_pod(with_port(pod_manifest("a"), hostIP="127.0.0.1")).shape.ports
    wanted = read_pod(with_port(pod_manifest("b"), **fields)).shape.ports

    assert ports_conflict(wanted, taken) == clash


def test_on_the_hosts_network_a_containers_port_is_the_hosts():
    pod = read_pod(with_port(pod_manifest("a", hostNetwork=True), 80, hostPort=0))

    assert [port.number for port in pod.shape.ports] == [80]
