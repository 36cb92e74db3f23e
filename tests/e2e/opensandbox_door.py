"""A server for OpenSandbox's SDKs, which the tests of a file share."""

import contextlib
import tempfile
from datetime import timedelta
from pathlib import Path

import images
import pytest
from harness import Cloche
from opensandbox import SandboxManagerSync, SandboxSync
from opensandbox.config import ConnectionConfig, ConnectionConfigSync
from opensandbox.exceptions import SandboxApiException
from servers import Caller, Server

# The name that OpenSandbox's own tests use. It has no bash, and an entrypoint that must not run.
IMAGE = "opensandbox/code-interpreter:latest"
KEY = "OPEN-SANDBOX-API-KEY"


class Door(Server):
    def __init__(self, cloche):
        self.granted = cloche.make_folder("granted")
        cloche.add_image(images.runnable(Entrypoint=["false"], Env=["DATA=/tmp"]), IMAGE)
        super().__init__(cloche, "--allow-folder", self.granted)
        self.domain = f"127.0.0.1:{self.port}"

    def config(self, kind=ConnectionConfigSync, **settings):
        usual = {"domain": self.domain, "api_key": self.key}
        return kind(**usual | {"request_timeout": timedelta(minutes=2)} | settings)

    def async_config(self, **settings):
        return self.config(ConnectionConfig, **settings)

    def sandbox(self, image="host", **options):
        return SandboxSync.create(image, **{"connection_config": self.config()} | options)

    def manager(self, **settings):
        return SandboxManagerSync.create(self.config(**settings))

    def raw(self, method, path, body=None, /, key=None, headers=None, **query):
        """key="" sends none. A path may also be an endpoint."""
        sent = ({} if key == "" else {KEY: key or self.key}) | (headers or {})
        target = "/" + path.removeprefix(self.domain)
        return Caller(self, None).send(method, target, body, sent, **query)

    def execd(self, box, method, path, body=None, /, **more):
        return self.raw(method, f"/sandboxes/{box.id}/proxy/44772{path}", body, **more)


@contextlib.contextmanager
def open_door(shared, programs):
    folder = Path(tempfile.mkdtemp(dir=shared))
    with (
        contextlib.closing(Cloche(programs, folder)) as cloche,
        contextlib.closing(Door(cloche)) as door,
    ):
        yield door


def refusal(call, *args, **options):
    """The status and the code with which an SDK's call fails."""
    with pytest.raises(SandboxApiException) as caught:
        call(*args, **options)
    return caught.value.status_code, caught.value.error.code


def lines(execution):
    return [message.text for message in execution.logs.stdout]


def out(box, command, **options):
    done = box.commands.run(command, **options)
    assert done.exit_code == 0, done
    return "\n".join(lines(done))
