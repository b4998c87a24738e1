"""Labs run side by side, and none may be handed a port that another is about to use."""

import socket
import sys
from contextlib import ExitStack

import pytest

from app.http.servers import listen
from app.lab.control_plane.processes import LOOPBACK, reserve_port

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a port is only checked")


def any_port():
    with listen(LOOPBACK, 0) as server:
        return server.getsockname()[1]


def test_a_reserved_port_is_handed_to_nobody_else_while_its_server_is_down():
    with ExitStack() as cleanup:
        reserved = {reserve_port(cleanup) for _ in range(50)}
        for port in reserved:
            listen(LOOPBACK, port).close()

        assert len(reserved) == 50
        assert reserved.isdisjoint(any_port() for _ in range(2000))


def test_a_reserved_port_refuses_callers_but_while_its_server_listens():
    with ExitStack() as cleanup:
        address = LOOPBACK, reserve_port(cleanup)
        for _ in range(2):
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(address)
            with listen(*address) as server, socket.create_connection(address):
                server.accept()[0].close()
