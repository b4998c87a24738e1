"""Start and stop the real control plane, and Berth beside it. Everything listens on loopback."""

import secrets
import tempfile
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from app.certificates import issue
from app.lab import DEFAULT_KUBERNETES
from app.lab.control_plane.api_client import Cluster, Json
from app.lab.control_plane.binaries import control_plane_binaries
from app.lab.control_plane.processes import LOOPBACK, Process, answers, reserve_port
from app.lab.control_plane.tunnel import Tunnel

DEFAULT_SCHEDULER_CONFIG: Json = {
    "apiVersion": "kubescheduler.config.k8s.io/v1",
    "kind": "KubeSchedulerConfiguration",
}

# Without real kubelets nobody renews node leases, so the node life-cycle controller would taint
# every node and evict its pods.
_CONTROLLERS = "*,-node-lifecycle-controller,-taint-eviction-controller"
_CLIENT_QPS = 5000


class Lab:
    """A running control plane, which owns every process that it starts.

    Each `start_` method returns once its process is ready.
    """

    def __init__(
        self, binaries: Path, folder: Path, cleanup: ExitStack, feature_gates: Sequence[str] = ()
    ) -> None:
        self.binaries = binaries
        self._feature_gates = feature_gates
        self.folder = folder
        self.token = secrets.token_hex(16)
        self.certificate = folder / "certs" / "apiserver.crt"
        self.user_certificate = issue([LOOPBACK])
        """A client certificate that the API server accepts. Its user has no rights."""
        self._cleanup = cleanup
        self.port = self.reserve_port()
        self._numbers = count(1)
        self._processes: list[Process] = []
        self.etcd: Process
        self.api_server: Process
        self._launch_api_server: Callable[[], Process]
        self.kubeconfig = self.write_kubeconfig("kubeconfig", {"token": self.token})
        self.etcd_url = self._start_etcd()
        self.cluster = self._start_api_server()

    @classmethod
    @contextmanager
    def running(
        cls, kubernetes: str = DEFAULT_KUBERNETES, feature_gates: Sequence[str] = ()
    ) -> Iterator["Lab"]:
        """Run a control plane. With `feature_gates` to turn on, it also serves the alpha APIs."""
        binaries = control_plane_binaries(kubernetes)
        with ExitStack() as cleanup:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="berth-lab-"))
            yield cls(binaries, Path(folder), cleanup, feature_gates)

    def check(self) -> None:
        """Raise if any process has ended."""
        for process in self._processes:
            process.check()

    def reserve_port(self) -> int:
        return reserve_port(self._cleanup)

    def write_kubeconfig(self, name: str, user: Json, server: str = "") -> Path:
        cluster = {
            "server": server or f"https://{LOOPBACK}:{self.port}",
            "certificate-authority": str(self.certificate),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        }
        return self._write(name, yaml.safe_dump(config))

    def write_certificate_kubeconfig(self) -> Path:
        certificate, key = (b64encode(each).decode() for each in self.user_certificate)
        user = {"client-certificate-data": certificate, "client-key-data": key}
        return self.write_kubeconfig("certificate-user", user)

    def start_default_cluster(self, nodes: list[Json]) -> None:
        """Create nodes, and run what a cluster has before Berth is installed."""
        self.cluster.create_all(nodes)
        self.start_controller_manager()
        self.start_scheduler()
        self.start_kubelets()

    def start_controller_manager(self) -> Process:
        process = self._start(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={_CONTROLLERS}",
            f"--service-account-private-key-file={self.folder / 'accounts.key'}",
            f"--flex-volume-plugin-dir={self.folder / 'volumes'}",
            f"--kube-api-qps={_CLIENT_QPS}",
            f"--kube-api-burst={_CLIENT_QPS}",
            "--leader-elect=false",
            "--secure-port=0",
        )
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        process.wait_until(lambda: answers(self.cluster.http, account), "to be ready")
        return process

    def start_scheduler(
        self,
        config: Json = DEFAULT_SCHEDULER_CONFIG,
        kubeconfig: Path | None = None,
        *,
        elect: bool = False,
        wait: bool = True,
    ) -> Process:
        """Run kube-scheduler with no rate limit to speak of and, by default, no election."""
        connection = config.get("clientConnection", {}) | {"qps": _CLIENT_QPS, "burst": _CLIENT_QPS}
        config = config | {
            "clientConnection": connection | {"kubeconfig": str(kubeconfig or self.kubeconfig)},
            "leaderElection": config.get("leaderElection", {}) | {"leaderElect": elect},
        }
        path = self._write(f"scheduler-{next(self._numbers)}.yaml", yaml.safe_dump(config))
        # Only the wait needs the port, and 0 turns it off.
        port = self.reserve_port() if wait else 0
        process = self._start(
            "kube-scheduler",
            f"--config={path}",
            f"--bind-address={LOOPBACK}",
            f"--secure-port={port}",
            # Without a certificate, it would generate two RSA keys at every start.
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.certificate.with_suffix('.key')}",
        )
        if wait:
            process.wait_until_ready(f"https://{LOOPBACK}:{port}/readyz")
        return process

    def start_berth(
        self,
        port: int,
        settings: Json | None = None,
        kubeconfig: Path | None = None,
        flags: Sequence[str] = (),
        *,
        wait: bool = True,
    ) -> Process:
        config = self._write(f"berth-{next(self._numbers)}.yaml", yaml.safe_dump(settings or {}))
        options = [f"--kubeconfig={kubeconfig or self.kubeconfig}", f"--config={config}"]
        process = self._start_command("berth", ["serve", f"--port={port}", *options, *flags])
        if wait:
            process.wait_until_ready(f"http://{LOOPBACK}:{port}/readyz")
        return process

    def start_kubelets(self) -> Process:
        arguments = ["lab", "kubelets", f"--kubeconfig={self.kubeconfig}"]
        process = self._start_command("kubelets", arguments)
        process.wait_for_log("kubelets are running")
        return process

    def restart_api_server(self) -> None:
        """Kill the API server with SIGKILL, and start it again. etcd runs on."""
        self.api_server.kill()
        self._processes.remove(self.api_server)
        self.api_server = self._launch_api_server()
        self.api_server.wait_until(lambda: answers(self.cluster.http, "/readyz"), "to be ready")

    def _start_etcd(self) -> str:
        clients, peers = (f"http://{LOOPBACK}:{self.reserve_port()}" for _ in range(2))
        process = self.etcd = self._start(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            f"--quota-backend-bytes={8 << 30}",
            "--unsafe-no-fsync",
        )
        process.wait_until_ready(f"{clients}/health")
        return clients

    def _start_api_server(self) -> Cluster:
        key = self._write("accounts.key", _private_key())
        tokens = self._write("tokens.csv", f"{self.token},admin,admin,system:masters\n")
        clients = self._write("clients.crt", self.user_certificate.certificate.decode())
        # A socket's path must be short, and the lab's folder need not be.
        folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        self.tunnel = self._cleanup.enter_context(closing(Tunnel(Path(folder, "tunnel"))))
        egress = self._write("egress.yaml", yaml.safe_dump(self.tunnel.config))
        self._launch_api_server = partial(
            self._start,
            "kube-apiserver",
            f"--egress-selector-config-file={egress}",
            f"--etcd-servers={self.etcd_url}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self.port}",
            f"--cert-dir={self.certificate.parent}",
            f"--token-auth-file={tokens}",
            f"--client-ca-file={clients}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=RBAC",
            "--endpoint-reconciler-type=none",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            f"--runtime-config=api/alpha={str(bool(self._feature_gates)).lower()}",
        )
        process = self.api_server = self._launch_api_server()
        process.wait_until(self.certificate.with_suffix(".key").exists, "to write its certificate")
        cluster = Cluster(f"https://{LOOPBACK}:{self.port}", self.token, self.certificate)
        self._cleanup.callback(cluster.http.close)
        for path in ("/readyz", "/api/v1/namespaces/default"):
            process.wait_until(partial(answers, cluster.http, path), "to be ready")
        return cluster

    def _start(self, program: str, *arguments: str) -> Process:
        if self._feature_gates and program.startswith("kube-"):
            gates = ",".join(f"{each}=true" for each in self._feature_gates)
            arguments += (f"--feature-gates={gates}",)
        return self._own(Process([self.binaries / program, *arguments], self._log(program)))

    def _start_command(self, name: str, arguments: Sequence[str]) -> Process:
        return self._own(Process.python("app", arguments, self._log(name)))

    def _own(self, process: Process) -> Process:
        """Have a process killed with the lab. Nothing is kept, so nothing needs a graceful end."""
        self._processes.append(process)
        self._cleanup.callback(process.kill)
        return process

    def _log(self, name: str) -> Path:
        return self.folder / f"{name}-{next(self._numbers)}.log"

    def _write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.write_text(text)
        return path


def _private_key() -> str:
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    ).decode()
