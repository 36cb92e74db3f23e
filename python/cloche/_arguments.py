"""From Python's arguments to an operation's JSON. Checking them is left to the library."""

import base64
import json
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from cloche._units import to_bytes, to_milliseconds
from cloche.errors import make_error
from cloche.options import CommandLine

DURATIONS = {
    "default_idle",
    "delay",
    "duration",
    "expires_in",
    "extend",
    "grace",
    "idle",
    "interval",
    "max_age",
    "max_duration",
    "max_idle",
    "min_idle",
    "ready_timeout",
    "sample",
    "timeout",
    "ttl",
}
SIZES = {"disk", "max_memory", "max_output", "memory", "shm", "size"}
# Other objects have keys that are the caller's own, such as env, which must stay as they are.
_NESTED = {"commands", "faults", "main", "mock", "mounts"}


def _convert(name: str, convert: Callable[[object], int], value: object) -> int:
    try:
        return convert(value)
    except ValueError as error:
        raise make_error("invalid_argument", f"{name}: {error}", name) from None


def milliseconds(name: str, value: object) -> int:
    return _convert(name, to_milliseconds, value)


def translate(options: Mapping[str, Any]) -> dict[str, Any]:
    """Gives sizes and durations the names and the units that the operations have."""
    args: dict[str, Any] = {}
    for name, value in options.items():
        if value is None:
            continue
        if name in DURATIONS:
            args[f"{name}_ms"] = milliseconds(name, value)
        # For a snapshot or a fork, memory is a flag.
        elif name in SIZES and not isinstance(value, bool):
            args[f"{name}_bytes"] = _convert(name, to_bytes, value)
        elif name == "network" and isinstance(value, str):
            args[name] = {"mode": value}
        elif name in _NESTED and isinstance(value, Mapping):
            args[name] = translate(value)
        elif name in _NESTED and isinstance(value, list | tuple):
            args[name] = [translate(each) if isinstance(each, Mapping) else each for each in value]
        else:
            args[name] = value
    return args


def command_args(command: CommandLine | None) -> dict[str, Any]:
    if isinstance(command, os.PathLike):
        return {"argv": [command]}
    return {"script" if isinstance(command, str | bytes) else "argv": command}


def spec_args(image: object, options: Mapping[str, Any]) -> dict[str, Any]:
    args = {"image": image, **options}
    if args.get("main") is not None and not isinstance(args["main"], Mapping):
        args["main"] = command_args(args["main"])
    allow, deny = args.pop("allow", None), args.pop("deny", None)
    if allow is None and deny is None:
        return args
    if isinstance(allow, str) or isinstance(deny, str):
        raise make_error("invalid_argument", "allow and deny each take a list of destinations")
    network = translate({"network": args.get("network") or {}})["network"]
    rules = [
        *({"action": "deny", "target": each} for each in deny or ()),
        *({"action": "allow", "target": each} for each in allow or ()),
        *network.get("rules", ()),
    ]
    # An empty list allows nothing, where no rules would allow everything.
    default = {} if allow is None else {"default_action": "deny"}
    return args | {"network": {**default, **network, "rules": rules}}


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            value = value.encode(errors="surrogateescape")
        else:
            return value
    if isinstance(value, bytes | bytearray | memoryview):
        try:
            return bytes(value).decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, datetime):
        return value.astimezone().isoformat()
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, Sequence) else value


def encode(args: Mapping[str, Any]) -> bytes:
    try:
        return json.dumps(_plain(args), ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise make_error("invalid_argument", f"an argument cannot be sent: {error}") from None
