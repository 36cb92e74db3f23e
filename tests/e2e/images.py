"""Making images for the tests, and describing trees so that they can be compared."""

import gzip
import hashlib
import io
import json
import os
import platform
import stat
import subprocess
import tarfile
from functools import cache
from pathlib import Path

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
OCI = "application/vnd.oci.image"
TIME = 1_600_000_000


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def entry(name, kind, data=b"", *, mode, owner=0, target="", xattrs=None, time=TIME):
    info = tarfile.TarInfo(name)
    info.type, info.mode, info.size, info.linkname = kind, mode, len(data), target
    info.uid, info.gid, info.mtime = owner, owner, time
    info.pax_headers = {f"SCHILY.xattr.{key}": value for key, value in (xattrs or {}).items()}
    return info, data


def file(name, data=b"", mode=0o644, **more):
    return entry(name, tarfile.REGTYPE, data, mode=mode, **more)


def folder(name, mode=0o755, **more):
    return entry(name, tarfile.DIRTYPE, mode=mode, **more)


def symlink(name, target, **more):
    return entry(name, tarfile.SYMTYPE, mode=0o777, target=str(target), **more)


def hardlink(name, target):
    return entry(name, tarfile.LNKTYPE, mode=0o644, target=str(target))


def layer(*entries):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for info, data in entries:
            tar.addfile(info, io.BytesIO(data))
    return out.getvalue()


@cache
def shell_layer():
    applets = set(subprocess.check_output(["/bin/busybox", "--list"], text=True).split())
    return layer(
        folder("bin"),
        file("bin/busybox", Path("/bin/busybox").read_bytes(), 0o755),
        *(symlink(f"bin/{applet}", "busybox") for applet in sorted(applets - {"busybox"})),
    )


@cache
def compress(data, how):
    if how == "zstd":
        return subprocess.check_output(["zstd", "-q"], input=data)
    return gzip.compress(data, 1, mtime=0) if how == "gzip" else data


class Image:
    """blobs has everything by its digest, the manifest too."""

    def __init__(self, *layers, how="gzip", architecture=ARCHITECTURE, diff_ids=None, **settings):
        self.blobs = {}
        suffix = f"+{how}" if how else ""
        self.layers = [self.add(f"{OCI}.layer.v1.tar{suffix}", compress(x, how)) for x in layers]
        rootfs = {"type": "layers", "diff_ids": diff_ids or [digest(each) for each in layers]}
        config = {"os": "linux", "architecture": architecture, "config": settings, "rootfs": rootfs}
        self.config = self.add(f"{OCI}.config.v1+json", json.dumps(config).encode())
        self.id = self.config["digest"].removeprefix("sha256:")
        self.platform = {"os": "linux", "architecture": architecture}
        self.seal()

    def seal(self):
        kind = f"{OCI}.manifest.v1+json"
        manifest = {"schemaVersion": 2, "mediaType": kind, "config": self.config}
        self.manifest = self.add(kind, json.dumps({**manifest, "layers": self.layers}).encode())

    def add(self, kind, data):
        self.blobs[digest(data)] = data
        return {"mediaType": kind, "digest": digest(data), "size": len(data)}

    def join(self, *others):
        """Makes it an index of the others and itself."""
        listed = [{**each.manifest, "platform": each.platform} for each in (*others, self)]
        for other in others:
            self.blobs.update(other.blobs)
        kind = f"{OCI}.index.v1+json"
        index = {"schemaVersion": 2, "mediaType": kind, "manifests": listed}
        self.manifest = self.add(kind, json.dumps(index).encode())
        return self

    def write(self, path, tag="t"):
        """Adds it to an OCI layout, and returns its name there."""
        (path / "blobs/sha256").mkdir(parents=True, exist_ok=True)
        for name, data in self.blobs.items():
            (path / "blobs" / name.replace(":", "/")).write_bytes(data)
        index = path / "index.json"
        listed = json.loads(index.read_text())["manifests"] if index.exists() else []
        listed.append({**self.manifest, "annotations": {"org.opencontainers.image.ref.name": tag}})
        index.write_text(json.dumps({"schemaVersion": 2, "manifests": listed}))
        (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
        return f"oci:{path}:{tag}"


def runnable(*layers, **more):
    return Image(shell_layer(), *layers, **more)


def describe_tree(root, skipped=()):
    """What matters of each file below root, by path. Devices are left out."""
    found, first_link = {}, {}
    for parent, folders, files in os.walk(root):
        folders[:] = sorted(
            x for x in folders if os.path.relpath(f"{parent}/{x}", root) not in skipped
        )
        for name in sorted(folders + files):
            path = Path(parent, name)
            status, relative = path.lstat(), str(path.relative_to(root))
            if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode) or relative in skipped:
                continue
            keys = os.listxattr(path, follow_symlinks=False)
            facts = {
                "mode": oct(status.st_mode),
                "owner": (status.st_uid % 65536, status.st_gid % 65536),
                "xattrs": {key: os.getxattr(path, key, follow_symlinks=False) for key in keys},
            }
            # Seen from outside, a capability also names the root that it holds for.
            if held := facts["xattrs"].get("security.capability"):
                facts["xattrs"]["security.capability"] = held[4:20]
            if stat.S_ISLNK(status.st_mode):
                facts["target"] = os.readlink(path)
            elif stat.S_ISREG(status.st_mode):
                facts["digest"], facts["time"] = digest(path.read_bytes()), status.st_mtime_ns
                facts["same as"] = first_link.setdefault((status.st_dev, status.st_ino), relative)
            found[relative] = facts
    return found
