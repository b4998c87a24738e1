"""The Topology Manager's settings, from kubelet's file, drop-ins and flags."""

import pytest

from app.agent.kubelet_config import KubeletConfig

SINGLE = "single-numa-node"
FILE, BOTH = "--config=/file", "--config /file --config-dir /d"


def policy(name, more=""):
    return f"kind: KubeletConfiguration\ntopologyManagerPolicy: {name}\n{more}"


def read(folder, flags, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    command_lines = ["\0".join(["kubelet", *each.split(), ""]) for each in flags]
    return KubeletConfig(folder, folder / "file", folder / "d").topology_manager(command_lines)


KNOWN = {
    "the default": (FILE, {"file": "kind: KubeletConfiguration"}, ("none", False)),
    "a file that kubelet does not read": ("--v=2", {"file": policy(SINGLE)}, ("none", False)),
    "drop-ins that it does not read": (
        FILE,
        {"file": policy("restricted"), "d/a.conf": policy(SINGLE)},
        ("restricted", False),
    ),
    "a drop-in, which keeps the other keys": (
        BOTH,
        {"file": policy("none", "topologyManagerScope: pod"), "d/a.conf": policy(SINGLE)},
        (SINGLE, True),
    ),
    "the last by name, and only .conf": (
        BOTH,
        {"file": "{}", "d/9.conf": policy(SINGLE), "d/10.conf": policy("none"), "d/z.bak": "["},
        (SINGLE, False),
    ),
    "a folder goes by its own name": (
        BOTH,
        {"file": "{}", "d/a/z.conf": policy("restricted"), "d/a.conf": policy(SINGLE)},
        (SINGLE, False),
    ),
    "in a folder": (BOTH, {"file": "{}", "d/a/z.conf": policy(SINGLE)}, (SINGLE, False)),
    "null removes": (BOTH, {"file": policy(SINGLE), "d/a.conf": policy("null")}, ("none", False)),
    "the last flag wins": (
        f"{BOTH} --topology-manager-policy=none --fail-swap-on --topology_manager_policy {SINGLE}",
        {"file": "{}", "d/a.conf": policy("restricted")},
        (SINGLE, False),
    ),
    "the same paths, spelt otherwise": (
        "--config=//etc/../file --config-dir=/d/",
        {"file": "{}", "d/a.conf": policy(SINGLE)},
        (SINGLE, False),
    ),
    "flags need no files": (
        f"{BOTH} --topology-manager-policy={SINGLE} --topology-manager-scope=pod",
        {},
        (SINGLE, True),
    ),
}


@pytest.mark.parametrize(("flags", "files", "expected"), KNOWN.values(), ids=KNOWN.keys())
def test_settings_are_merged_as_kubelet_merges_them(tmp_path, flags, files, expected):
    assert read(tmp_path, [flags], files) == (*expected, "")


UNKNOWN = {
    "no kubelet in sight": ([], {"file": policy(SINGLE)}, "hostPID"),
    "two kubelets": ([FILE, BOTH], {"file": policy(SINGLE)}, "sees 2"),
    "another file": (["--config=/etc/file"], {"file": "{}"}, "give it /etc/file as"),
    "another folder": (["--config-dir=/etc/d"], {"d/a.conf": "{}"}, "give it /etc/d as"),
    "a relative path": (["--config=file"], {"file": "{}"}, "kubelet does not read"),
    "an empty file": ([FILE], {"file": ""}, "give it /file as --kubelet-config"),
    "no such folder": ([BOTH], {"file": "{}"}, "give it /d as --kubelet-config-dir"),
    "a damaged drop-in": ([BOTH], {"file": "{}", "d/a.conf": "a: ["}, "a.conf is not valid YAML"),
    "a new policy": ([FILE], {"file": policy("closest")}, "'closest' is no policy"),
}


@pytest.mark.parametrize(("flags", "files", "cause"), UNKNOWN.values(), ids=UNKNOWN.keys())
def test_what_was_not_read_is_unknown(tmp_path, flags, files, cause):
    found = read(tmp_path, flags, files)

    assert (found.policy, found.per_pod) == (None, None)
    assert cause in found.error
