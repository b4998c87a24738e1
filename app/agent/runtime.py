"""Find out how a container gets a shared GPU on this node, and what can limit its memory."""

import os
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from app.agent.facts import ContainerRuntime
from app.dialects.gpus.agent_report import CDI_KIND
from app.dialects.gpus.wiring import VISIBLE_DEVICES

_CDI_SPEC = f"var/run/cdi/{CDI_KIND.replace('/', '-')}.json"
_LIMIT_HOOK = "apply-cuda-memory-limits"
_HAMI_CORE_FILES = ("libvgpu.so", "ld.so.preload")


class _Hook(Struct):
    args: tuple[str, ...] = ()


class _Edits(Struct, frozen=True):
    hooks: tuple[_Hook, ...] = ()


class _Device(Struct, rename="camel"):
    name: str
    container_edits: _Edits = _Edits()


class _Spec(Struct):
    devices: tuple[_Device, ...] = ()


class RuntimeFiles(NamedTuple):
    """The plugin's CDI spec, the cgroup tree and /dev under `root`, and HAMi-core's folder."""

    root: Path
    hami_core: Path
    nri: bool = False

    def read(self) -> ContainerRuntime:
        devices = self._cdi_devices()
        has_cgroup_v2 = os.access(self.root / "sys/fs/cgroup/cgroup.controllers", os.F_OK)
        return ContainerRuntime(
            cdi_devices=None if devices is None else {each.name for each in devices},
            limited_devices={
                each.name for each in devices or () if has_cgroup_v2 and _hooked(each)
            },
            has_hami_core=all(
                os.access(self.hami_core / name, os.F_OK) for name in _HAMI_CORE_FILES
            ),
            nri=self.nri,
            ignores_variable=not self.nri
            and os.environ.get(VISIBLE_DEVICES) == "all"
            and not os.access(self.root / "dev/nvidiactl", os.F_OK),
        )

    def _cdi_devices(self) -> tuple[_Device, ...] | None:
        try:
            return msgspec.json.decode((self.root / _CDI_SPEC).read_bytes(), type=_Spec).devices
        except FileNotFoundError:
            return None
        except (OSError, ValueError):
            return ()


def _hooked(device: _Device) -> bool:
    return any(_LIMIT_HOOK in hook.args for hook in device.container_edits.hooks)
