"""Read the host ports that a pod takes."""

from app.dialects.decoding.objects import PodSpec
from extender.model.ports import ANY_ADDRESS, HostPort


def host_ports(spec: PodSpec) -> tuple[HostPort, ...]:
    """Return the host ports that the running pod uses: those of its containers and sidecars."""
    sidecars = (each for each in spec.init_containers if each.restart_policy == "Always")
    ports = {
        HostPort(number, port.protocol or "TCP", port.host_ip or ANY_ADDRESS)
        for container in (*sidecars, *(spec.containers or ()))
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0)) > 0
    }
    return tuple(sorted(ports))
