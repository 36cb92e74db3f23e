"""A scripted model, over real HTTP. It speaks OpenAI's and Anthropic's streams, and refuses any
request that their SDKs' own types would, or that breaks a rule in their references."""

import base64
import collections.abc
import functools
import json
import queue
import re
import sys
import threading
import types
import typing
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import typing_extensions
from anthropic.types import RawMessageStreamEvent
from anthropic.types import message_create_params as anthropic_params
from harness import PATIENCE
from openai.types.chat import ChatCompletionChunk
from openai.types.chat import completion_create_params as openai_params
from pydantic import TypeAdapter

KEY = "sk-stand-in-5e1f0c77"
USAGE = {"input_tokens": 100, "output_tokens": 10}
ANTHROPIC_EVENT = TypeAdapter(RawMessageStreamEvent)


@functools.cache
def members_of(kind):
    return typing_extensions.get_type_hints(kind, include_extras=True)


def conform(value, kind, where="request"):
    """The SDKs' requests are TypedDicts. Pydantic would check their Iterables only lazily."""
    origin, args = typing_extensions.get_origin(kind), typing_extensions.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        conform(value, args[0], where)
    elif origin in (typing.Union, types.UnionType):
        faults = []
        for each in args:
            try:
                return conform(value, each, where)
            except AssertionError as fault:
                faults.append(str(fault))
        raise AssertionError(max(faults, key=lambda fault: len(fault.split(":")[0])))
    elif origin in (typing.Literal, typing_extensions.Literal):
        assert value in args, f"{where}: not one of {args}"
    elif typing_extensions.is_typeddict(kind):
        members = members_of(kind)
        assert isinstance(value, dict), f"{where}: not an object"
        assert value.keys() <= members.keys(), f"{where}: has {value.keys() - members.keys()}"
        for name, member in members.items():
            if name in value:
                conform(value[name], member, f"{where}.{name}")
            else:
                assert typing.get_origin(member) is not typing.Required, f"{where}: lacks {name}"
    elif origin in (dict, collections.abc.Mapping):
        assert isinstance(value, dict), f"{where}: not an object"
        for name, member in value.items():
            conform(member, args[1], f"{where}.{name}")
    elif origin:
        assert isinstance(value, list), f"{where}: not a list"
        for index, item in enumerate(value):
            conform(item, args[0], f"{where}[{index}]")
    else:
        assert kind is object or type(value) is kind, f"{where}: not {kind}"
    return None


@dataclass
class Prompt:
    """A request, whichever API it was for."""

    raw: str
    tools: list
    words: list = field(default_factory=list)  # the user's
    results: list = field(default_factory=list)
    images: list = field(default_factory=list)

    def ref(self, line):
        return re.findall(re.escape(line) + r" \[(e\d+)\]", "".join(self.results))[-1]


@dataclass
class Say:
    """A reply. Each call is a name and its arguments, which as a string are sent as they are."""

    text: str = ""
    calls: tuple = ()
    stop: str = ""  # length or refusal
    cut: str = ""  # half way: by a reset, a close or an error
    streams: bool = True


@dataclass
class Refuse:
    status: int
    type: str
    message: str = "no"
    headers: dict = field(default_factory=dict)


def call(tool, /, **arguments):
    return Say(calls=((tool, arguments),))


def halves(arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]


def check_jpeg(data):
    assert base64.b64decode(data, validate=True).startswith(b"\xff\xd8\xff")
    return data


class OpenAI:
    path = "/v1/chat/completions"

    @staticmethod
    def read(headers, body, raw):
        assert headers["Authorization"] == f"Bearer {KEY}"
        conform(body, openai_params.CompletionCreateParamsStreaming)
        prompt = Prompt(raw, [tool["function"]["name"] for tool in body["tools"]])
        unanswered = []
        for message in body["messages"]:
            content = message["content"]
            if message["role"] == "tool":
                assert unanswered.pop(0) == message["tool_call_id"]
                prompt.results.append(content)
                continue
            assert not unanswered, "each call needs its result next"
            for each in message.get("tool_calls", ()):
                assert re.fullmatch(r"[\w-]{1,64}", each["function"]["name"])
                assert isinstance(json.loads(each["function"]["arguments"]), dict)
                unanswered.append(each["id"])
            if message["role"] == "user" and isinstance(content, str):
                prompt.words.append(content)
            elif message["role"] == "user":
                url = content[-1]["image_url"]["url"]
                prompt.images.append(check_jpeg(url.removeprefix("data:image/jpeg;base64,")))
        assert not unanswered
        return prompt

    @staticmethod
    def error(kind, message):
        return {"error": {"message": message, "type": kind, "param": None, "code": kind}}

    @staticmethod
    def whole(say):
        choice = {"index": 0, "message": {"role": "assistant", "content": say.text}}
        return {"object": "chat.completion", "choices": [choice | {"finish_reason": "stop"}]}

    @staticmethod
    def stream(say):
        def chunk(choices, **more):
            made = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
            made |= {"choices": choices} | more
            ChatCompletionChunk.model_validate(made)
            return f"data: {json.dumps(made)}\n\n"

        def delta(finish=None, **delta):
            return chunk([{"index": 0, "delta": delta, "finish_reason": finish}])

        yield delta(role="assistant", content="")
        for piece in halves(say.text):
            yield delta(**{"refusal" if say.stop == "refusal" else "content": piece})
        for index, (name, arguments) in enumerate(say.calls):
            start = {"index": index, "id": f"call_{index}", "type": "function"}
            yield delta(tool_calls=[start | {"function": {"name": name, "arguments": ""}}])
            for piece in halves(arguments):
                yield delta(tool_calls=[{"index": index, "function": {"arguments": piece}}])
        yield delta("length" if say.stop == "length" else "tool_calls" if say.calls else "stop")
        yield chunk([], usage={"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110})
        yield "data: [DONE]\n\n"


class Anthropic:
    path = "/v1/messages"

    @staticmethod
    def read(headers, body, raw):
        assert (headers["x-api-key"], headers["anthropic-version"]) == (KEY, "2023-06-01")
        conform(body, anthropic_params.MessageCreateParamsStreaming)
        prompt = Prompt(raw, [tool["name"] for tool in body["tools"]])
        unanswered, ids = [], set()
        assert len(body["messages"]) % 2 == 1
        for index, message in enumerate(body["messages"]):
            assert message["role"] == ("user", "assistant")[index % 2]
            assert message["content"]
            for block in message["content"]:
                if block["type"] == "tool_result":
                    assert unanswered.pop(0) == block["tool_use_id"]
                    parts = block["content"]
                    prompt.results.append("\n".join(p["text"] for p in parts if "text" in p))
                    prompt.images += [
                        check_jpeg(p["source"]["data"]) for p in parts if "source" in p
                    ]
                elif block["type"] == "tool_use":
                    assert re.fullmatch(r"[\w-]+", block["id"])
                    assert block["id"] not in ids, "ids must be unique"
                    assert message["content"][0] == THOUGHT, "thinking must come back as it was"
                    ids.add(block["id"])
                    unanswered.append(block["id"])
                elif block["type"] == "text":
                    assert block["text"].strip()
                    assert not unanswered, "results must come first"
                    prompt.words += [block["text"]] * (message["role"] == "user")
            assert message["role"] == "assistant" or not unanswered
        return prompt

    @staticmethod
    def error(kind, message):
        return {"type": "error", "error": {"type": kind, "message": message}}

    @staticmethod
    def whole(say):
        content = [{"type": "text", "text": say.text}]
        return {"type": "message", "content": content, "stop_reason": "end_turn"}

    @staticmethod
    def stream(say):
        def event(kind, **members):
            ANTHROPIC_EVENT.validate_python(made := {"type": kind} | members)
            return f"event: {kind}\r\ndata: {json.dumps(made)}\r\n\r\n"

        def block(index, start, kind, key, pieces):
            yield event("content_block_start", index=index, content_block=start)
            for piece in pieces:
                yield event("content_block_delta", index=index, delta={"type": kind, key: piece})
            if kind == "thinking_delta":
                signed = {"type": "signature_delta", "signature": THOUGHT["signature"]}
                yield event("content_block_delta", index=index, delta=signed)
            yield event("content_block_stop", index=index)

        usage = {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 1}
        message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": []}
        yield event("message_start", message=message | {"usage": usage})
        yield 'event: ping\ndata: {"type": "ping"}\n\n'
        unthought = THOUGHT | {"thinking": "", "signature": ""}
        yield from block(0, unthought, "thinking_delta", "thinking", halves(THOUGHT["thinking"]))
        yield from block(1, {"type": "text", "text": ""}, "text_delta", "text", halves(say.text))
        for index, (name, arguments) in enumerate(say.calls, 2):
            start = {"type": "tool_use", "id": f"toolu_{index}", "name": name, "input": {}}
            yield from block(index, start, "input_json_delta", "partial_json", halves(arguments))
        stops = {"length": "max_tokens", "": "tool_use" if say.calls else "end_turn"}
        stop = {"stop_reason": stops.get(say.stop, say.stop)}
        yield event("message_delta", delta=stop, usage={"output_tokens": 10})
        yield event("message_stop")


THOUGHT = {"type": "thinking", "thinking": "Let me see.", "signature": "c2lnbmVk"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self, status, document, headers=None):
        body = json.dumps(document).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)

    def stream(self, api, say):
        events = list(api.stream(say))
        if say.cut:
            events = events[: len(events) // 2]
        if say.cut == "error":
            events.append(f"data: {json.dumps(api.error('overloaded_error', 'Overloaded'))}\n\n")
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream; charset=utf-8")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        pieces = [piece.encode() for event in events for piece in halves(event)]
        for piece in pieces + [b""] * (say.cut != "reset"):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def do_POST(self):
        model, self.close_connection = self.server, True
        raw = self.rfile.read(int(self.headers["Content-Length"])).decode()
        api = {each.path: each for each in (OpenAI, Anthropic)}[self.path]
        try:
            model.prompts.append(prompt := api.read(self.headers, json.loads(raw), raw))
            reply = model.replies.get(timeout=4 * PATIENCE)
            reply = reply(prompt) if callable(reply) else reply
        except (AssertionError, LookupError, ValueError, queue.Empty) as fault:
            model.faults.append(fault)
            reply = Refuse(400, "invalid_request_error", repr(fault))
        if isinstance(reply, Refuse):
            self.answer(reply.status, api.error(reply.type, reply.message), reply.headers)
        elif reply.streams:
            self.stream(api, reply)
        else:
            self.answer(200, api.whole(reply))


class StandInModel(ThreadingHTTPServer):
    """Each request gets the next reply, and waits for it if need be."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.faults = []
        self.script()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, *_):
        if not isinstance(sys.exception(), ConnectionError):
            self.faults.append(sys.exception())

    def script(self, *replies):
        """A reply may be a function of the Prompt."""
        self.prompts, self.replies = [], queue.Queue()
        self.add(*replies)

    def add(self, *replies):
        for reply in replies:
            self.replies.put(Say(reply) if isinstance(reply, str) else reply)

    def close(self):
        self.shutdown()
        self.server_close()
