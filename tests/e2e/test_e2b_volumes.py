"""E2B's volumes through its own SDKs, and the core's way to a volume's files."""

import asyncio
import contextlib
import io
import json
import re
import subprocess
from pathlib import Path

import pytest
from e2b import (
    AsyncVolume,
    AuthenticationException,
    Sandbox,
    Volume,
    VolumeFileType,
)
from e2b.exceptions import VolumeException, VolumeNotFoundException, VolumePathNotFoundException
from harness import ROOT, until
from servers import Caller, Server, run_node_tests

from cloche import Client

MIB = 1 << 20


def point_at(server, monkeypatch):
    variables = dict.fromkeys(["E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"], server.url)
    variables |= {"E2B_DOMAIN": f"localhost:{server.port}", "E2B_API_KEY": server.key}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return variables


@pytest.fixture
def variables(server, monkeypatch):
    return point_at(server, monkeypatch)


@pytest.fixture
def volume(variables):
    return Volume.create("data")


def attributes(entry):
    return entry.uid, entry.gid, entry.mode


def test_the_javascript_sdk(variables):
    run_node_tests("e2b_volumes", variables)


def test_they_are_the_cores_volumes(server, volume):
    assert server.ok("GET", "/volumes/data")["id"] == volume.volume_id
    server.ok("POST", "/volumes", {"name": "old"})
    (server.cloche.home / "volumes/old/volume.json").write_text(
        json.dumps({"created_at": "2020-01-01T00:00:00.000Z", "labels": {}})
    )
    data, old = Volume.list()
    assert (data.volume_id, data.name, old.name) == (volume.volume_id, "data", "old")
    assert Volume.connect(old.volume_id).list("/") == []
    assert Volume.get_info(volume.volume_id).token == volume.token
    for name in ["data", "", "a.b", "../a", "a" * 129]:
        with pytest.raises(VolumeException, match="400: name"):
            Volume.create(name)
    assert Volume.destroy(volume.volume_id)
    for gone in [volume.volume_id, "no such"]:
        assert not Volume.destroy(gone)
        with pytest.raises(VolumeNotFoundException):
            Volume.connect(gone)


def test_files(volume):
    for i, data in enumerate(["é", "é".encode(), io.StringIO("é"), io.BytesIO("é".encode())]):
        entry = volume.write_file(f"/{i}", data)
        assert (entry.path, entry.size, attributes(entry)) == (f"/{i}", 2, (1000, 1000, 0o644))
    assert volume.read_file("2") == "é"
    assert volume.read_file("/3", format="bytes") == "é".encode()
    assert attributes(volume.update_metadata("/0", uid=5, mode=0o400)) == (5, 1000, 0o400)
    with pytest.raises(VolumeException, match="already exists"):
        volume.write_file("/0", "new")
    assert attributes(volume.write_file("/0", "new", force=True)) == (5, 1000, 0o400)
    assert attributes(volume.make_dir("/d", uid=0, gid=0, mode=0o700)) == (0, 0, 0o700)
    with pytest.raises(VolumeException, match="409"):
        volume.make_dir("/d")
    volume.write_file("/d/e/f", "", force=True)
    assert [each.path for each in volume.list("/d", depth=2)] == ["/d/e", "/d/e/f"]
    assert volume.get_info("/").path == "/"
    volume.remove("/d")
    assert [volume.exists(path) for path in ["/0", "/d", "/0/below"]] == [True, False, False]
    for method in ["read_file", "get_info", "list", "remove", "update_metadata", "make_dir"]:
        with pytest.raises(VolumePathNotFoundException):
            getattr(volume, method)("/d/e")
    with pytest.raises(VolumePathNotFoundException):
        volume.write_file("/d/e", "")
    for cause, attempt in {
        "is the root": lambda: volume.remove("/"),
        "directory": lambda: volume.read_file("/"),
        "depth: give": lambda: volume.list("/", depth=0),
        "uid: give": lambda: volume.write_file("/u", "", uid=65536),
        "mode: give": lambda: volume.update_metadata("/0", mode=0o10000),
        "not valid": lambda: volume.get_info(""),
    }.items():
        with pytest.raises(VolumeException, match=cause):
            attempt()


def test_the_async_sdk_with_more_at_once_than_there_are_turns(variables):
    async def use():
        made = await AsyncVolume.create("data")
        assert [each.name for each in await AsyncVolume.list()] == ["data"]
        assert (await AsyncVolume.get_info(made.volume_id)).name == "data"
        volume = await AsyncVolume.connect(made.volume_id)
        await volume.make_dir("/d")
        await volume.write_file("/d/f", io.BytesIO(b"abc"))
        assert await asyncio.gather(*(volume.read_file("/d/f") for _ in range(40))) == ["abc"] * 40
        assert [each async for each in await volume.read_file("/d/f", format="stream")] == [b"abc"]
        await volume.update_metadata("/d/f", mode=0o600)
        assert await volume.list("/d") == [await volume.get_info("/d/f")]
        await volume.remove("/d")
        assert not await volume.exists("/d")
        with pytest.raises(VolumePathNotFoundException):
            await volume.read_file("/d/f")
        assert await AsyncVolume.destroy(made.volume_id)

    asyncio.run(use())


def test_the_user_of_a_sandbox_shares_the_files(many_ids, monkeypatch):
    with contextlib.closing(Server(many_ids)) as server:
        point_at(server, monkeypatch)
        volume = Volume.create("data")
        volume.write_file("/d/ours", "out", force=True)
        sandbox = Sandbox.create(volume_mounts={"/data": volume})
        script = "cd /data; printf side >>d/ours; umask 77; echo in >d/theirs; touch top; id -u"
        uid = int(sandbox.commands.run(f"set -e; {script}").stdout)
        assert volume.read_file("/d/ours") == "outside"
        assert volume.read_file("/d/theirs") == "in\n"
        assert volume.write_file("/d/theirs", "again", force=True).uid == uid
        assert sandbox.files.read("/data/d/theirs") == "again"
        sandbox.kill()
        assert Volume.destroy(volume.volume_id)


def test_a_server_with_a_single_id(make_cloche, monkeypatch):
    with contextlib.closing(Server(make_cloche("single-id user"))) as server:
        point_at(server, monkeypatch)
        volume = Volume.create("data")
        assert attributes(volume.write_file("/f", "out")) == (1000, 1000, 0o644)
        server.cloche.sh("printf side >>/data/f", "-v", "data:/data")
        assert volume.read_file("/f") == "outside"
        with pytest.raises(VolumeException):
            volume.update_metadata("/f", uid=5)


def test_no_path_leads_out(server, volume):
    outside = server.cloche.folder / "outside"
    outside.write_text("the host's")
    volume.write_file("/real", "inside")
    script = f"cd /m; ln -s real near; ln -s {outside} far; ln -s .. up; mkfifo pipe"
    Sandbox.create(volume_mounts={"/m": volume}).commands.run(script)
    assert volume.read_file("/near") == "inside"
    far = volume.get_info("/far")
    assert (far.type, far.target) == (VolumeFileType.SYMLINK, str(outside))
    assert volume.get_info("/pipe").type == VolumeFileType.UNKNOWN
    for path in ["/far", "/up/volume.json", "/../volume.json"]:
        for attempt in [
            volume.read_file,
            lambda path: volume.write_file(path, "x", force=True),
            lambda path: volume.update_metadata(path, mode=0o777),
        ]:
            with pytest.raises(VolumeException, match="leads outside"):
                attempt(path)
    with pytest.raises(VolumeException):
        volume.read_file("/pipe")
    volume.remove("/far")
    assert outside.read_text() == "the host's"


def test_a_token_reaches_one_volumes_files(server, variables):
    alice, bob = server.owner("alice"), server.owner("bob")
    hers, other = (Volume.create(name, api_key=alice.key) for name in ["data", "other"])
    his = Volume.create("data", api_key=bob.key)
    hers.write_file("/f", "hers")
    assert not his.exists("/f")
    assert Volume.list() == []
    assert not Volume.destroy(hers.volume_id, api_key=bob.key)
    box = alice.create()
    boxes = alice.ok("POST", "/tokens", {"sandbox": box})["token"]
    for token in [other.token, his.token, boxes, hers.token[:-1], "junk"]:
        with pytest.raises(AuthenticationException):
            hers.read_file("/f", token=token)
    with pytest.raises(VolumePathNotFoundException):
        hers.read_file("/f", token=bob.key)

    holder, files = Caller(server, hers.token), "/sandboxes/volume:data/files"
    assert holder.send("GET", files, path="f").body == b"hers"
    for token in [other.token, boxes]:
        assert Caller(server, token).send("GET", files, path="f").problem[1] == "volume_not_found"
    assert holder.send("GET", f"/sandboxes/{box}/files/list", path="/").status == 404
    assert holder.send("POST", "/sandboxes/volume:data/exec", {"script": "id"}).status == 404
    for route in ["GET /volumes", "DELETE /volumes/data", "POST /tokens", "GET /metrics"]:
        assert holder.send(*route.split()).status == 403

    assert Volume.destroy(hers.volume_id, api_key=alice.key)
    later = Volume.create("data", api_key=alice.key)
    later.write_file("/f", "later")
    assert holder.send("GET", files, path="f").problem == (404, "volume_not_found")
    with pytest.raises(AuthenticationException):
        later.read_file("/f", token=hers.token)
    server.restart()
    assert later.read_file("/f") == "later"
    server.ok("DELETE", f"/keys/{alice.key}")
    with pytest.raises(AuthenticationException):
        later.read_file("/f")


def test_a_large_file_streams_and_no_porter_shows(server, volume):
    def peak():
        status = Path(f"/proc/{server.child.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) << 10

    def pieces():
        for _ in range(128):
            yield bytes(MIB)
        assert server.ok("GET", "/sandboxes")["items"] == []
        assert server.send("DELETE", "/volumes/data").status == 409

    before = peak()
    reply = server.send("PUT", f"//volumecontent/{volume.volume_id}/file", pieces(), path="big")
    assert reply.json["size"] == 128 * MIB
    assert sum(map(len, volume.read_file("/big", format="stream"))) == 128 * MIB
    assert peak() - before < 32 * MIB
    assert Volume.destroy(volume.volume_id)


def test_the_reserve_is_left_alone(cloche):
    home = cloche.make_folder("small")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=100m,mode=700", "none", home], check=True)
    try:
        cloche.env["CLOCHE_HOME"] = str(home)
        cloche.out("volume", "create", "data")
        assert cloche("fs", "write", "volume:data", "a", input=bytes(80 * MIB)).returncode == 0
        assert b"no room" in cloche("fs", "write", "volume:data", "b", input=bytes(15 * MIB)).stderr
        assert cloche.out("fs", "ls", "volume:data").split() == ["a"]
    finally:
        subprocess.run(["umount", "-l", home], check=True)


@pytest.mark.parametrize("remote", [False, True])
def test_the_command_line(server, remote):
    cli = server.owner("alice").cli if remote else server.cloche
    tree = server.cloche.make_folder("tree")
    (tree / "f").write_text("text")
    assert b"no volume 'data'" in cli("fs", "ls", "volume:data").stderr
    cli.out("run", "-v", "data:/data", "host", "touch", "/data/roots")
    cli.out("cp", str(tree), "volume:data:/")
    cli.out("fs", "mv", "volume:data", "/tree/f", "/tree/g")
    assert cli.out("fs", "ls", "--recursive", "volume:data", "/").split() == [
        "/roots",
        "/tree",
        "/tree/g",
    ]
    assert cli.json("fs stat", "volume:data", "tree/g")["uid"] == 0
    assert cli.out("fs", "read", "--root", "/tree", "volume:data", "/tree/g") == "text"
    assert b"leads outside" in cli("fs", "read", "--root", "/tree", "volume:data", "/roots").stderr
    assert b"needs a sandbox" in cli("fs", "watch", "volume:data", "/").stderr
    cli.out("cp", "volume:data:tree", str(tree / "back"))
    assert (tree / "back/g").read_text() == "text"
    if remote:
        assert cli.json("token create", "volume:data")["volume"].startswith("vol_")


def test_the_python_package(server, programs, monkeypatch):
    monkeypatch.setenv("CLOCHE_LIBRARY", str(ROOT / "build/lib/libcloche.so"))
    monkeypatch.setenv("CLOCHE_LIBEXEC", str(programs))
    with Client(server.url, api_key=server.key) as client:
        made = client.volumes.create("data", exclusive=True)
        assert client.tokens.create(volume="data").volume == made.id
        files = client.volumes.files("data")
        files.write("/d/f", "text")
        assert files.read_text("d/f") == "text"
        assert files.batch([{"op": "exists", "path": "/d"}]) == [{"path": "/d", "exists": True}]


@pytest.mark.parametrize("remote", [False, True])
def test_a_writer_that_is_killed_leaves_nothing(server, remote):
    cli = server.cli if remote else server.cloche
    cli.out("volume", "create", "data")
    with cli.spawn("fs", "write", "volume:data", "f", stdin=subprocess.PIPE) as writer:
        writer.stdin.write(bytes(4 * MIB))
        writer.stdin.flush()
        until(server.cloche.keepers)
        writer.kill()
    until(lambda: not server.cloche.keepers())
    assert cli.out("fs", "ls", "volume:data") == ""
    cli.out("volume", "rm", "data")
