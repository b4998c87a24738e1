"""Read the Topology Manager's settings as kubelet does: its file, its drop-ins, then its flags."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from app.agent.facts import ReadError, TopologyManager
from app.dialects.decoding.values import Json, text
from app.errors import UserError
from app.files import read_documents
from extender.model.numa import TopologyManagerPolicy

_POLICY, _SCOPE = "topologyManagerPolicy", "topologyManagerScope"
_FLAGS = {"topology-manager-policy": _POLICY, "topology-manager-scope": _SCOPE}
_FLAG = re.compile(r"\0--([\w-]+)(?:=|\0(?!--))([^\0]*)")


class KubeletConfig(NamedTuple):
    """The file and the folder that the agent was given, at their paths on the host under `root`."""

    root: Path
    file: Path
    drop_ins: Path | None = None

    def topology_manager(self, command_lines: Sequence[str]) -> TopologyManager:
        """Return what can be known, given the command line of each kubelet that is running."""
        if len(command_lines) != 1:
            return TopologyManager(
                error=f"it needs the flags of one kubelet, and sees {len(command_lines)} among the"
                " processes; run it with hostPID"
            )
        flags = {name.replace("_", "-"): value for name, value in _FLAG.findall(command_lines[0])}
        settings, error = {_POLICY: "", _SCOPE: ""}, ""
        try:
            for document in self._documents(flags):
                settings |= {key: text(document, key) for key in settings if key in document}
        except ReadError as cause:
            settings, error = {}, str(cause)
        settings |= {key: flags[flag] for flag, key in _FLAGS.items() if flag in flags}
        if _POLICY not in settings:
            return TopologyManager(error=error)
        policy = settings[_POLICY] or TopologyManagerPolicy.NONE
        if policy not in list(TopologyManagerPolicy):
            return TopologyManager(error=f"{policy[:40]!r} is no policy that Berth knows")
        if _SCOPE not in settings:
            return TopologyManager(TopologyManagerPolicy(policy), error=error)
        return TopologyManager(TopologyManagerPolicy(policy), settings[_SCOPE] == "pod")

    def _documents(self, flags: dict[str, str]) -> Iterator[Json]:
        if path := flags.get("config"):
            advice = f"give it {path} as --kubelet-config"
            if not self._is_at(self.file, path):
                raise ReadError(f"kubelet does not read {self.file}; {advice}")
            yield _document(self.file, advice)
        if path := flags.get("config-dir"):
            advice = f"give it {path} as --kubelet-config-dir"
            if self.drop_ins is None:
                raise ReadError(advice)
            if not self._is_at(self.drop_ins, path):
                raise ReadError(f"kubelet does not read {self.drop_ins}; {advice}")
            try:
                yield from (_document(each, advice) for each in _drop_ins(self.drop_ins))
            except OSError as error:
                raise ReadError(f"{error.filename}: {error.strerror}; {advice}") from None

    def _is_at(self, given: Path, host_path: str) -> bool:
        """Say whether kubelet's path names what was given. Its working directory is not known."""
        on_host = self.root / host_path.lstrip("/")
        return host_path.startswith("/") and on_host.resolve() == given.resolve()


def _drop_ins(folder: Path) -> Iterator[Path]:
    """Yield the `.conf` files in the order of Go's WalkDir: by name, and depth first."""
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.is_symlink():
            yield from _drop_ins(path)
        elif path.name.endswith(".conf"):
            yield path


def _document(path: Path, advice: str) -> Json:
    try:
        document = next(iter(read_documents(path)), None)
    except UserError as error:
        raise ReadError(f"{error}; {advice}") from None
    if not isinstance(document, dict):
        raise ReadError(f"{path} has no KubeletConfiguration; {advice}")
    return document
