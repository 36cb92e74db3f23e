"""Template builds, through E2B's real SDKs."""

import asyncio
import base64
import io
import subprocess
import tarfile
import urllib.parse

import e2b
import pytest
from e2b import AsyncSandbox, AsyncTemplate, BuildException, Sandbox, Template
from e2b_door import control, open_door, out, pointed_at, variables
from harness import until
from images import file, layer, runnable
from registries import MockRegistry
from servers import Caller, run_node_tests

STAMP = "cat /proc/sys/kernel/random/uuid >"


@pytest.fixture(scope="module")
def registry():
    with MockRegistry() as mock:
        yield mock


@pytest.fixture(scope="module")
def door(shared, programs, registry):
    with open_door(shared, programs, "--allow-registry", registry.host) as server:
        yield server


def base(folder=None):
    return Template(file_context_path=folder or "/nonexistent").from_base_image()


def build(template, name, **options):
    """Returns its log."""
    said = []
    Template.build(template, name, on_build_logs=lambda e: said.append(e.message), **options)
    return said


def ended(info, **options):
    def look():
        status = Template.get_build_status(info, **options)
        return status.status in ("ready", "error") and status

    return until(look)


def printed(info, line, **options):
    until(lambda: line in Template.get_build_status(info, **options).logs)


def inside(name, script, **options):
    with Sandbox.create(name, **options) as box:
        return out(box, script)


def by_rest(door, name, script):
    box = door.create(image=f"template:{name}")
    try:
        return door.sh(box, script)
    finally:
        door.ok("DELETE", f"/sandboxes/{box}")


def test_the_javascript_sdk(door):
    run_node_tests("e2b_templates", variables(door))


def test_every_kind_of_step_and_what_a_sandbox_gets(door, tmp_path):
    (tmp_path / "site/deep").mkdir(parents=True)
    for name in ("site/a.txt", "site/.hidden", "site/deep/b.txt", "it's $(here).sh"):
        (tmp_path / name).write_text(f"{name}\n")
    (tmp_path / "site/link").symlink_to("a.txt")
    template = (
        base(tmp_path)
        .copy("site/*.txt", "texts")
        .copy("it's $(here).sh", "/opt/bin/", user="root", mode=0o750, gzip=False)
        .set_envs({"PATH": "/opt/bin:$PATH", "WORD": "a `b` $(c) $UNSET"})
        .run_cmd('echo "$(id -un) $PWD $WORD" >texts/first; sudo touch /code/x /usr/local/y')
        .run_cmd('echo $PATH | grep -q ^/opt/bin:; [ "$PWD" = /root ]', user="root")
        .set_user("app")
        .set_workdir("/srv")
        .set_workdir("www")
        .copy("site", ".")
        .set_start_cmd('sleep 0.3; echo "$(id -un) $PWD $WORD" >up; sleep 999', "test -s up")
    )
    build(template, "whole", cpu_count=1, memory_mb=256)
    with Sandbox.create("whole") as box:
        assert box.files.read("/srv/www/up") == "app /srv/www a `b` $(c) $UNSET\n"
        assert out(box, "echo $(id -un) $PWD [$WORD] $(sudo id -u)") == "app /srv/www [] 0"
        assert out(box, "pgrep -xc sleep; cat link .hidden deep/b.txt; readlink link").split() == [
            *("1", "site/a.txt", "site/.hidden", "site/deep/b.txt", "a.txt")
        ]
        assert out(box, "stat -c '%U %a %n' /opt/bin/*") == "root 750 /opt/bin/it's $(here).sh"
        assert out(box, "stat -c %U deep/b.txt; ls /home/user/texts", user="root").split() == [
            *("app", "a.txt", "first")
        ]
        assert box.files.read("/home/user/texts/first") == "user /home/user a `b` $(c) $UNSET\n"
        assert not box.files.exists("/.cloche-copy")
        info = box.get_info()
        assert (info.template_id, info.cpu_count, info.memory_mb) == ("whole", 1, 256)
    build(Template().from_template("whole").run_cmd("echo $WORD >child"), "child")
    assert inside("child", "cat child; cut -c-3 up") == "a `b` $(c) $UNSET\napp"
    assert by_rest(door, "whole", "cut -c-3 up") == "app"
    assert door.ok("GET", "/snapshots")["items"] == []


def test_the_cache_is_hit_until_something_changes(door, tmp_path):
    def stamps(skips=False, **options):
        template = base(tmp_path).run_cmd(f"{STAMP}1").copy("data", "data")
        template = (template.skip_cache() if skips else template).run_cmd(f"{STAMP}2")
        said = build(template, "cached", **options)
        hits = [line.split()[1] for line in said if line.startswith("CACHED")]
        return hits, inside("cached", "cat 1 2 data").split()

    (tmp_path / "data").write_text("old")
    _, first = stamps()
    assert stamps() == (["[base]", "[1]", "[2]", "[3]"], first)
    hits, forced = stamps(skips=True)
    assert (hits, forced[0], forced[1] != first[1]) == (["[base]", "[1]", "[2]"], first[0], True)
    (tmp_path / "data").write_text("new")
    hits, changed = stamps()
    assert (hits, changed[0], changed[2]) == (["[base]", "[1]"], first[0], "new")
    hits, fresh = stamps(skip_cache=True)
    assert (hits, fresh[0] != first[0]) == ([], True)


def test_a_failure_names_its_step(door):
    cases = {
        ("2", "exit status 3"): base().run_cmd("true").run_cmd("echo oops >&2; exit 3"),
        ("1", "invalid username: 'nobody9'"): base().run_cmd("id", user="nobody9"),
        ("base", "no template 'absent'"): Template().from_template("absent"),
        ("base", "--allow-registry"): Template().from_image("127.0.0.1:1/absent"),
        ("finalize", "exit status 4"): base().set_start_cmd("echo oops; exit 4", "false"),
    }
    begun = [Template.build_in_background(each, "failing") for each in cases.values()]
    for (step, words), info in zip(cases, begun, strict=True):
        status = ended(info)
        assert (status.status, status.reason.step) == ("error", step), status
        assert words in status.reason.message
        assert ("oops" in status.logs) == ("exit" in words)
        rest = Template.get_build_status(info, logs_offset=1)
        assert rest.log_entries == status.log_entries[1:]
    with pytest.raises(e2b.SandboxException, match="404"):
        Sandbox.create("failing")
    with pytest.raises(BuildException, match="letters, digits"):
        Template.build(base(), "no spaces")
    with pytest.raises(BuildException, match="aws and gcp"):
        Template.build(Template().from_aws_registry("127.0.0.1:1/a", "k", "s", "r"), "aws")


def test_a_real_image_gets_its_user_and_keeps_its_path(door, debian, tmp_path):
    door.cli.out("image", "import", debian, "debian:12")
    (tmp_path / "tool").write_text("#!/bin/sh\nsudo id -un\n")
    template = Template(file_context_path=tmp_path).from_image("debian:12")
    template = template.copy("tool", "/opt/bin/tool", mode=0o755, force_upload=True)
    template = template.set_envs({"PATH": "/opt/bin:${PATH}"}).run_cmd("tool >/usr/local/said")
    build(template, "real")
    assert inside("real", "echo $(cat /usr/local/said) $(id -un) $PWD") == "root user /home/user"


def test_a_registry_login_is_used_and_not_stored(door, registry):
    wanted = "Basic " + base64.b64encode(b"ann:open-sesame").decode()
    registry.hook = lambda request: (
        request.headers["Authorization"] != wanted
        and request.answer(401, WWW_Authenticate='Basic realm="r"')
    )
    image = registry.put(runnable(layer(file("mark", b"private"))))
    with pytest.raises(BuildException, match="pull"):
        Template.build(Template().from_image(image, "ann", "wrong"), "private")
    build(Template().from_image(image, "ann", "open-sesame").run_cmd("cp /mark ."), "private")
    asked = len(registry.requests)
    build(Template().from_image(image), "local")
    assert len(registry.requests) == asked
    assert by_rest(door, "private", "cat ~/mark") == "private"
    assert subprocess.call(["grep", "-rqsD", "skip", "open-sesame", door.cloche.folder]) != 0


def test_tags_lists_and_another_owner(door):
    async def life(**key):
        first = await AsyncTemplate.build(base().run_cmd("echo 1 >v"), "app:v1", tags=["a"], **key)
        second = await AsyncTemplate.build(base().run_cmd("echo 2 >v"), "app", **key)
        assert (first.tags, second.tags) == (["v1", "a"], ["default"])
        assert (await AsyncTemplate.assign_tags("app:v1", "prod", **key)).build_id == first.build_id
        await AsyncTemplate.remove_tags("app", ["a", "v1"], **key)
        tags = {each.tag: each.build_id for each in await AsyncTemplate.get_tags("app", **key)}
        assert tags == {"default": second.build_id, "prod": first.build_id}
        async with await AsyncSandbox.create("ann/app:prod", **key) as box:
            assert await box.files.read("v") == "1\n"
        return first, second

    ann, bob = ({"api_key": door.owner(name).key} for name in ("ann", "bob"))
    first, second = asyncio.run(life(**ann))
    assert inside("app", "cat v", **ann) == "2"
    info = Template.get_info("app", **ann)
    assert (info.names, info.build_count) == (["ann/app"], 2)
    assert info.default_build.build_id == second.build_id
    assert [each.template_id for each in Template.list(**ann).next_items()] == ["app"]
    pages = Template.list_builds("app", limit=1, statuses=["ready"], **ann)
    assert [pages.next_items()[0].tags for _ in range(2)] == [["default"], ["prod"]]
    assert not pages.has_next
    assert len(Template.list_builds("app", tags=["prod", "x"], **ann).next_items()) == 1
    assert Template.list_builds("app", statuses=["error"], **ann).next_items() == []

    assert [Template.exists("app", **who) for who in (ann, bob)] == [True, False]
    assert Template.exists("base", **bob)
    assert (Template.list(**bob).next_items(), Template.delete("app", **bob)) == ([], False)
    for attempt in (
        lambda: Template.get_build_status(first, **bob),
        lambda: Template.get_info("ann/app", **bob),
        lambda: Template.get_tags("app", **bob),
        lambda: Template.assign_tags("app", "x", **bob),
        lambda: Template.assign_tags("app:v1", "x", **ann),
        lambda: Template.remove_tags("app", "v1", **ann),
        lambda: Sandbox.create("app", **bob),
    ):
        with pytest.raises(Exception, match=r"404|not found"):
            attempt()
    assert not any("CACHED" in line for line in build(base().run_cmd("echo 2 >v"), "app", **bob))
    with Sandbox.create("app", **ann) as box:
        assert [Template.delete("app", **ann) for _ in range(2)] == [True, False]
        assert out(box, "cat v") == "2"


def test_an_upload_has_its_own_credential_and_stays_in_the_sandbox(door):
    def put(url, body=b""):
        return Caller(door, None).send("PUT", "/" + url.removeprefix(door.url), body).status

    def offer(key=None):
        return control(door, "GET", "/templates/hostile/files/h1", key=key).json

    def copy(source):
        made = control(door, "POST", "/v3/templates", {"name": "hostile"}).json
        step = {"type": "COPY", "args": [source, "/in", "", ""], "filesHash": "h1"}
        body = {"fromTemplate": "base", "steps": [step], "force": True}
        reply = control(door, "POST", f"/v2/templates/hostile/builds/{made['buildID']}", body)
        info = e2b.BuildInfo("hostile", made["buildID"], "", "")
        return ended(info).reason.message if reply.status == 202 else reply.json["message"]

    assert "has not been uploaded" in copy("a")
    assert "outside its archive" in copy("../a")
    url = offer()["url"]
    assert (put(url.replace("/h1", "/h2")), put(url.split("?")[0]), put(url[:-1])) == (
        403,
        401,
        401,
    )
    ticket = urllib.parse.urlsplit(url).query.removeprefix("ticket=")
    assert control(door, "GET", "/templates", key=ticket).status == 403
    assert not offer()["present"]
    assert (put(url, b"no tar at all" * 99), offer()["present"]) == (200, True)
    assert "failed to copy" in copy("a")

    outside, tar = door.cloche.make_folder("outside"), io.BytesIO()
    with tarfile.open(fileobj=tar, mode="w") as archive:
        link = tarfile.TarInfo("a")
        link.type, link.linkname = tarfile.SYMTYPE, str(outside)
        for member in (link, tarfile.TarInfo("a/b"), tarfile.TarInfo(f"../../../..{outside}/c")):
            archive.addfile(member)
    assert put(url, tar.getvalue()) == 200
    assert "failed to copy" in copy("a")
    assert list(outside.iterdir()) == []

    brief = offer(door.ok("POST", "/tokens", {"ttl_ms": 1500})["token"])["url"]
    until(lambda: put(brief) == 401)


def test_a_build_has_its_owners_quota_and_ends_with_its_server_or_template(cloche, server):
    slow = base().run_cmd("echo begun; sleep 999")
    key = {"api_key": server.owner("ann").key}
    server.ok("PUT", "/quota", {"owner": "ann", "max_sandboxes": 1})
    with pointed_at(server):
        info = Template.build_in_background(slow, "slow", **key)
        printed(info, "begun", **key)
        with pytest.raises(BuildException, match="may have 1 sandbox"):
            Template.build(base().run_cmd("true"), "second", **key)
        server.restart()
        assert "cut short" in ended(info, **key).reason.message
        until(lambda: not cloche.keepers())

        printed(Template.build_in_background(slow, "slow", **key), "begun", **key)
        assert Template.delete("slow", **key)
        assert Template.delete("second", **key)
        until(lambda: not cloche.keepers())
        until(lambda: not any(map(cloche.stored, ("layers", "steps", "builds", "work"))))
