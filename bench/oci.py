"""crun and runc, set up to do the work that Cloche does."""

import json
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .harness import output

# Podman's default filter.
SECCOMP_PROFILE = Path("/usr/share/containers/seccomp.json")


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
    config["linux"].update(
        cgroupsPath=f"/{bundle.parent.name}-{bundle.name}",
        resources={"memory": {"limit": 2 << 30}, "pids": {"limit": 1024}},
        seccomp=seccomp(),
    )
    path.write_text(json.dumps(config))
    return str(bundle)
