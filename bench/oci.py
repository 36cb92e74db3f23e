"""An OCI bundle that gives crun and runc the work that Cloche does."""

import json
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .harness import output

# Podman's default filter.
SECCOMP_PROFILE = Path("/usr/share/containers/seccomp.json")
CGROUPS = Path("/sys/fs/cgroup")


def seccomp() -> dict[str, Any]:
    profile = json.loads(SECCOMP_PROFILE.read_text())
    machine = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    rules = [
        {key: rule[key] for key in ("names", "action", "args") if rule.get(key)}
        for rule in profile["syscalls"]
        if not rule["includes"].get("caps") and machine in rule["includes"].get("arches", [machine])
    ]
    return {"defaultAction": profile["defaultAction"], "syscalls": rules}


def write_bundle(bundle: Path, root: Path, argv: Sequence[str]) -> str:
    """Namespaces, masks, a filter, and limits on memory and processes; but no overlay."""
    bundle.mkdir()
    output("runc", "spec", "--bundle", str(bundle))
    path = bundle / "config.json"
    config = json.loads(path.read_text())
    config["root"]["path"] = str(root)
    config["process"].update(terminal=False, args=list(argv))
    config["mounts"] = [mount for mount in config["mounts"] if mount["type"] != "cgroup"]
    config["linux"]["resources"] = {"memory": {"limit": 2 << 30}, "pids": {"limit": 1024}}
    config["linux"]["seccomp"] = seccomp()
    if (CGROUPS / "memory").exists():
        config["linux"]["cgroupsPath"] = own_memory_cgroup() + f"/bench-{bundle.name}"
    path.write_text(json.dumps(config))
    return str(bundle)


def own_memory_cgroup() -> str:
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    return next(path for _, names, path in lines if "memory" in names.split(",")).rstrip("/")


@contextmanager
def without_unified_hierarchy() -> Iterator[None]:
    """crun refuses hybrid cgroups. Only for a process that has a mount namespace of its own."""
    unified = CGROUPS / "unified"
    before = {folder for folder in CGROUPS.glob("*/*") if folder.is_dir()}
    if unified.is_mount():
        output("umount", str(unified))
    try:
        yield
    finally:
        # The runtimes make the parents of their cgroup in every hierarchy, and leave them.
        parents = [Path(own_memory_cgroup())] if (CGROUPS / "memory").exists() else []
        for hierarchy in CGROUPS.iterdir():
            for path in (part for parent in parents for part in (parent, *parent.parents)):
                made = hierarchy / path.relative_to("/")
                top = hierarchy.joinpath(*path.parts[1:2])
                if top != hierarchy and top not in before and made.is_dir():
                    made.rmdir()
