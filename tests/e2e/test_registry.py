"""Pulling. Every registry and proxy here is on loopback."""

import base64
import json
import os
import pty
import signal
import subprocess
import threading
from urllib.parse import parse_qs, urlparse

import pytest
from harness import PATIENCE, processes, until
from images import Image, digest, file, layer, runnable
from registries import Certificate, MockRegistry, docker_registry, free_port, push

BASIC = "Basic " + base64.b64encode(b"ann:pass:word").decode()


@pytest.fixture(scope="module")
def registry(shared, debian):
    with docker_registry(shared / "registry") as host:
        push(debian, f"{host}/debian:12")
        yield host


@pytest.fixture
def mock():
    with MockRegistry() as server:
        yield server


def marked(mark="m", size=0, **more):
    return runnable(layer(file("mark", mark.encode()), file("fill", os.urandom(size))), **more)


def write_config(cloche, **config):
    (cloche.folder / ".docker").mkdir(exist_ok=True)
    (cloche.folder / ".docker/config.json").write_text(json.dumps(config))


def sign_in(cloche, host):
    write_config(cloche, auths={host: {"auth": BASIC.split()[1]}})


def test_debian_is_pulled_and_works(many_ids, registry):
    script = "dpkg -s apt | grep Status; useradd -m ann; su ann -c 'id -un'; stat -c %G /etc/shadow"
    said = many_ids.sh(script, image=f"{registry}/debian:12")
    assert said.splitlines() == ["Status: install ok installed", "ann", "shadow"]
    assert many_ids.stored("downloads") == []


@pytest.mark.parametrize(
    "flags", [["--format=oci"], ["--format=v2s2"], ["--dest-compress-format=zstd"]], ids=str
)
def test_each_format_by_tag_and_by_digest(anyone, registry, flags):
    index = marked("native", 99).join(marked("foreign", 99, architecture="s390x"))
    name = f"{registry}/{anyone.folder.name.replace('_', '0')}"
    push(index.write(anyone.folder / "layout"), f"{name}:t", "--all", *flags)
    pinned = f"{name}@{anyone.json('image pull', f'{name}:t')['digest']}"
    assert anyone.out("run", "--pull", "never", pinned, "cat", "/mark") == "native"
    anyone.out("image", "prune")
    assert anyone.out("run", pinned, "cat", "/mark") == "native"


def test_ten_pulls_at_once_download_once(cloche, mock):
    image = marked(size=1 << 20)
    name = mock.put(image)
    runs = [cloche.spawn("run", name, "cat", "/mark") for _ in range(10)]
    assert [run.communicate(timeout=PATIENCE) for run in runs] == [(b"m", b"")] * 10
    assert [len(mock.asked_for(blob["digest"])) for blob in (image.config, *image.layers)] == [
        1,
        1,
        1,
    ]


def test_pull_policies(cloche, mock):
    name = mock.put(marked("old"))
    assert "--pull never" in cloche.refusal("run", "--pull", "never", name, "true")
    assert mock.requests == []
    assert cloche.out("run", name, "cat", "/mark") == "old"
    box = cloche.create(image=name)
    new = marked("new")
    mock.put(new)
    mock.requests.clear()
    assert cloche.out("run", name, "cat", "/mark") == "old"
    assert mock.requests == []
    assert cloche.out("run", "--pull", "always", name, "cat", "/mark") == "new"
    assert mock.asked_for(new.layers[0]["digest"]) == []
    cloche.out("stop", box)
    cloche.out("start", box)
    assert cloche.inside(box, "cat /mark") == "old"


def test_basic_auth_and_a_private_ca(cloche):
    tls = Certificate(cloche.folder)
    passwords = cloche.folder / "passwords"
    subprocess.run(
        ["htpasswd", "-Bbc", passwords, "ann", "pass:word"], check=True, capture_output=True
    )
    auth = {"htpasswd": {"realm": "test", "path": str(passwords)}}
    with docker_registry(cloche.folder / "registry", tls=tls, auth=auth) as host:
        name = f"{host}/app"
        push(marked(how="").write(cloche.folder / "layout"), name, "--dest-creds=ann:pass:word")
        assert "private CA" in cloche.refusal("image", "pull", name)
        trusting = {"SSL_CERT_FILE": str(tls.certificate)}
        assert "docker login" in cloche.refusal("image", "pull", name, env=trusting)
        write_config(cloche, auths={host: {"username": "ann", "password": "wrong"}})
        assert "your credentials" in cloche.refusal("image", "pull", name, env=trusting)
        sign_in(cloche, f"https://{host}/v2/")
        (cloche.folder / f".docker/certs.d/{host}").mkdir(parents=True)
        (cloche.folder / f".docker/certs.d/{host}/ca.crt").symlink_to(tls.certificate)
        assert cloche.out("run", name, "cat", "/mark") == "m"


def demand_token(mock, accepts, realm=None):
    """Each token is good for one request."""
    good = []

    def hook(request):
        url = urlparse(request.path)
        if url.path == "/token":
            fields = parse_qs(request.body.decode() or url.query)
            assert fields["service"] == ['a, "b"']
            if not accepts(request.headers["Authorization"], fields):
                return request.answer(401)
            good.append(f"Bearer {(token := os.urandom(8).hex())}")
            return request.answer(200, json.dumps({"access_token": token}).encode())
        if request.headers["Authorization"] in good:
            return good.remove(request.headers["Authorization"])
        where = realm or f"http://{mock.host}/token"
        return request.answer(401, WWW_Authenticate=rf'Bearer realm="{where}",service="a, \"b\""')

    mock.hook = hook


@pytest.mark.parametrize(
    "way", ["anonymous", "auths", "credHelpers", "credsStore", "identitytoken"]
)
def test_bearer_tokens(anyone, mock, way):
    helper = anyone.make_folder("helpers") / "docker-credential-test"
    answer = '{"Username": "ann", "Secret": "pass:word"}'
    asked = f'[ "$1 $(cat) $(id -u)" = "get {mock.host} {anyone.uid}" ]'
    helper.write_text(f"#!/bin/sh\n{asked} && echo '{answer}'\n")
    helper.chmod(0o755)
    anyone.env["PATH"] += f":{helper.parent}"
    configs = {
        "anonymous": {"credsStore": "absent"},
        "auths": {"auths": {mock.host: {"auth": BASIC.split()[1]}}},
        "credHelpers": {"credHelpers": {mock.host: "test"}, "credsStore": "absent"},
        "credsStore": {"credsStore": "test", "auths": {mock.host: {}}},
        "identitytoken": {"auths": {mock.host: {"identitytoken": "long&lived"}}},
    }
    write_config(anyone, **configs[way])

    def accepts(authorization, fields):
        assert fields["scope"] == ["repository:app:pull"]
        if way == "identitytoken":
            return fields["refresh_token"] == ["long&lived"]
        return authorization == (None if way == "anonymous" else BASIC)

    demand_token(mock, accepts)
    assert anyone.out("run", mock.put(marked()), "cat", "/mark") == "m"


def test_a_broken_config_or_helper_is_named(cloche, mock):
    demand_token(mock, lambda *_: False)
    name = mock.put(marked())
    write_config(cloche, credsStore="absent")
    assert "docker-credential-absent" in cloche.refusal("image", "pull", name)
    (cloche.folder / ".docker/config.json").write_text('{"auths": secret')
    said = cloche.refusal("image", "pull", name)
    assert "config.json is not valid JSON" in said
    assert "secret" not in said


def test_a_redirect_does_not_take_credentials_along(cloche, mock):
    with MockRegistry() as storage:
        image = marked()
        storage.put(image)

        def hook(request):
            if request.headers["Authorization"] != BASIC:
                return request.answer(401, WWW_Authenticate='Basic realm="test"')
            if "/blobs/" in request.path:
                return request.answer(302, Location=request.path.replace("/blobs/", "/moved/"))
            return "/moved/" in request.path and request.answer(
                307, Location=f"http://{storage.host}{request.path}"
            )

        mock.hook = hook
        sign_in(cloche, mock.host)
        assert cloche.out("run", mock.put(image), "cat", "/mark") == "m"
        assert ["Authorization" in headers for _, headers in storage.requests] == [False] * 3


def test_short_names_go_to_the_hub_through_a_proxy(cloche):
    tls = Certificate(cloche.folder, "registry-1.docker.io")
    with MockRegistry(tls) as hub, MockRegistry() as proxy:
        hub.put(marked(), "3.12")
        proxy.tunnel_port = hub.port
        cloche.env.update(HTTPS_PROXY=f"http://{proxy.host}", SSL_CERT_FILE=str(tls.certificate))
        assert cloche.out("run", "python:3.12", "cat", "/mark") == "m"
        assert {path for path, _ in proxy.requests} == {"registry-1.docker.io:443"}
        assert hub.requests[0][0] == "/v2/library/python/manifests/3.12"
        cloche.out("run", "--pull", "never", "docker.io/library/python:3.12", "true")
        # Only a registry on loopback may lead to plain HTTP.
        sign_in(cloche, "https://index.docker.io/v1/")
        demand_token(hub, lambda *_: True, realm=f"http://{proxy.host}/token")
        assert "only HTTPS" in cloche.refusal("image", "pull", "python:3.12")
        assert proxy.asked_for("/token") == []


def test_a_busy_registry_is_tried_again(cloche, mock):
    image = marked()
    faults = {"manifests": [503, 429], image.layers[1]["digest"]: [500, 429]}

    def hook(request):
        left = next((codes for part, codes in faults.items() if part in request.path), None)
        return left and request.answer(left.pop(), Retry_After=1 if len(left) == 1 else 0)

    mock.hook = hook
    assert cloche.out("run", mock.put(image), "cat", "/mark") == "m"
    assert len(mock.asked_for("manifests")) == 3
    mock.hook = lambda request: request.answer(429, Retry_After=3600)
    assert "try again in 1h" in cloche.refusal("image", "pull", mock.put(image))


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_goes_on_where_it_stopped(cloche, mock, ranges):
    image = marked(size=1 << 20)
    blob = image.layers[1]["digest"]

    def hook(request):
        if not ranges:
            del request.headers["Range"]
        return (
            blob in request.path and len(mock.asked_for(blob)) < 3 and request.serve(cut_at=300_000)
        )

    mock.hook = hook
    assert cloche.out("run", mock.put(image), "cat", "/mark") == "m"
    expected = [None, "bytes=300000-", "bytes=600000-" if ranges else "bytes=300000-"]
    assert [headers.get("Range") for headers in mock.asked_for(blob)] == expected


def test_a_killed_pull_leaves_nothing_usable_and_is_resumed(anyone, mock):
    image, over = marked(size=1 << 20), threading.Event()
    name, blob = mock.put(image), image.layers[1]["digest"]
    mock.hook = lambda request: (
        blob in request.path and request.serve(cut_at=500_000) and over.wait(PATIENCE)
    )
    partial = anyone.home / f"downloads/{blob[7:]}.partial"
    with anyone.spawn("image", "pull", name) as pull:
        until(lambda: partial.exists() and partial.stat().st_size == 500_000)
        pull.send_signal(signal.SIGKILL)
    until(lambda: [str(anyone.programs / "cloche-image"), "pull"] not in processes().values())
    over.set()
    assert anyone.json("image ls") == []
    assert "no image" in anyone.refusal("run", "--pull", "never", name, "true")
    mock.hook = lambda request: False
    assert anyone.out("run", name, "cat", "/mark") == "m"
    assert mock.asked_for(blob)[-1]["Range"] == "bytes=500000-"


def test_layers_download_in_parallel(cloche, mock):
    image = runnable(layer(file("a")), layer(file("b")))
    together = threading.Barrier(3, timeout=PATIENCE)
    layers = {each["digest"] for each in image.layers}
    mock.hook = lambda request: request.path.rsplit("/", 1)[1] in layers and together.wait() < 0
    cloche.out("image", "pull", mock.put(image))
    assert not together.broken


@pytest.mark.parametrize("fault", ["changed", "longer", "shorter", "manifest"])
def test_what_does_not_match_its_digest_is_refused(cloche, mock, fault):
    image = marked()
    name, blob = mock.put(image), image.layers[1]["digest"]
    data = mock.blobs[blob]
    mock.blobs[blob] = {
        "changed": data[:-1] + b"!",
        "longer": data + b"!",
        "shorter": data[:-1],
    }.get(fault, data)
    if fault == "manifest":
        mock.tags[digest(b"other")] = mock.tags["t"]
        name = f"{mock.host}/app@{digest(b'other')}"
    assert "is corrupt" in cloche.refusal("run", name, "true")
    assert cloche.json("image ls") == cloche.stored("layers") == cloche.stored("downloads") == []


def test_why_a_pull_cannot_work_is_said(cloche, mock):
    assert "check the name and the tag" in cloche.refusal("run", f"{mock.host}/app:absent")
    assert "connect" in cloche.refusal("run", f"127.0.0.1:{free_port()}/app")
    foreign = Image(layer(), architecture="s390x")
    assert "it is for linux/s390x" in cloche.refusal("run", mock.put(foreign))
    assert "only for linux/s390x" in cloche.refusal("run", mock.put(foreign.join()))
    huge = marked()
    huge.layers[1]["size"] = 1 << 40
    huge.seal()
    assert "CLOCHE_MAX_IMAGE_BYTES" in cloche.refusal("run", mock.put(huge))
    assert mock.asked_for(huge.layers[1]["digest"]) == []


def test_a_terminal_gets_progress_bars(cloche, mock):
    ours, theirs = pty.openpty()
    with cloche.spawn("image", "pull", mock.put(marked()), stderr=theirs) as pull:
        assert pull.wait(PATIENCE) == 0
    shown = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)
    assert "[" + "=" * 24 + "]" in shown
    assert "2 of 2 layers" in shown
