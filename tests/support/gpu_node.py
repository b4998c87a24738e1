"""A GPU node as the agent meets it: kubelet's socket, nvidia-smi, and the host's files.

The replies are encoded here by the field numbers of kubelet's api.proto, without the agent's own
declarations.
"""

import shlex
from concurrent.futures import ThreadPoolExecutor

import grpc

GPU = "nvidia.com/gpu"
POD_UID = "5d1c0e0a-7c5b-4b6e-9d58-0f3a1c2b4d6e"


def uuid_of(index):
    return f"GPU-{index:08x}-1111-2222-3333-444455556666"


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def field(number, *values):
    def one(value):
        if isinstance(value, int):
            return _varint(number << 3) + _varint(value)
        data = value.encode() if isinstance(value, str) else value
        return _varint(number << 3 | 2) + _varint(len(data)) + data

    return b"".join(map(one, values))


def topology(zone):
    """Encode a TopologyInfo. As in Go, a field that is zero is left out."""
    return field(1, field(1, zone) if zone else b"")


def device(identity, zone=None, resource=GPU):
    return (
        field(1, resource)
        + field(2, identity)
        + (b"" if zone is None else field(3, topology(zone)))
    )


def memory(size, zone):
    return field(1, "memory") + field(2, size) + field(3, topology(zone))


def pod(key, *devices, cpus=(), blocks=()):
    namespace, name = key.split("/")
    packed = field(3, b"".join(map(_varint, cpus)))
    container = field(1, "main") + field(2, *devices) + packed + field(4, *blocks) + field(5, b"")
    return field(1, name) + field(2, namespace) + field(3, container)


class GpuNode:
    """A gRPC server for kubelet, and a folder with the host's files and a fake nvidia-smi."""

    def __init__(self, folder, socket, matrix, gpus):
        self.root, self.socket, self.count = folder, socket, gpus
        self.devices = [self.gpu(index) for index in range(gpus)]
        self.cpus, self.blocks, self.pods = [], [], []
        self.calls = 0
        self.rows = [
            f"{n}, {uuid_of(n)}, 00000000:{n + 16:02X}:00.0, 24576, [N/A]" for n in range(gpus)
        ]
        self.write("topo", matrix)
        self.write("gpu", "\n".join(self.rows))
        self.write("sys/devices/system/node/node0/cpulist", "0-3,8-11\n")
        self.write("sys/devices/system/node/node1/cpulist", "4-7,12-15\n")
        self.write("sys/devices/system/node/node2/cpulist", "\n")
        self.write("proc/7/comm", "kubelet\n")
        self.write("proc/7/cmdline", "kubelet\0--kubeconfig=/k\0--config=/kubelet.yaml\0")
        slice_name = f"kubepods-burstable-pod{POD_UID.replace('-', '_')}.slice"
        self.write("proc/4242/cgroup", f"0::/../../{slice_name}/cri-containerd-0a1b.scope\n")
        # Like the real one, it fails for a query that it does not know, and for a lost GPU.
        self.write(
            "bin/nvidia-smi",
            f'#!/bin/sh\nname=${{1#--query-}}; [ "$2" = -mp ] && name=paths\n'
            f"file={shlex.quote(str(folder))}/${{name%%=*}}\n"
            '[ -f "$file" ] || { echo "Invalid combination of input arguments."; exit 2; }\n'
            'cat "$file"; if grep -q Unable "$file"; then exit 15; fi\n',
        ).chmod(0o755)
        self.start()

    def gpu(self, index):
        return device(uuid_of(index), index * 2 // self.count)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def start(self):
        def listed(*_):
            self.calls += 1
            return field(1, *self.pods)

        def allocatable(*_):
            return field(1, *self.devices) + field(2, *self.cpus) + field(3, *self.blocks)

        methods = {"List": listed, "GetAllocatableResources": allocatable}
        handlers = {name: grpc.unary_unary_rpc_method_handler(f) for name, f in methods.items()}
        service = grpc.method_handlers_generic_handler("v1.PodResourcesLister", handlers)
        self.server = grpc.server(ThreadPoolExecutor(1), [service])
        self.server.add_insecure_port(f"unix:{self.socket}")
        self.server.start()

    def stop(self):
        self.server.stop(0).wait()

    @property
    def options(self):
        config = f"--kubelet-config={self.root}/kubelet.yaml"
        hami_core = f"--hami-core-dir={self.root}/vgpu"
        return [f"--pod-resources={self.socket}", f"--host-root={self.root}", config, hami_core]
