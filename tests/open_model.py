#!/usr/bin/env python3
"""Runs one turn of the resident agent against llama.cpp, and prints its journal.

    tests/open_model.py LLAMA_SERVER MODEL [GOAL]

MODEL is a GGUF file, or a folder with SmolLM2's files from its publisher, which is converted first;
that needs the Python package gguf. It fails if the model's server refuses a request or is not
understood. Whether the goal is met is up to the model.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

CLOCHE = Path(__file__).resolve().parent.parent / "build/bin/cloche"
GOAL = "Use the shell tool to run `uname -s`, and tell me what it prints."
CONTEXT = "8192"
# SmolLM2's own template leaves tools out, and llama.cpp then drops them without a word.
TEMPLATE = """{%- for message in messages -%}
{{ '<|im_start|>' + ('user' if message.role == 'tool' else message.role) + '\\n' }}
{%- if message.role == 'tool' %}{{ '<tool_response>' + message.content + '</tool_response>' }}
{%- elif message.content %}{{ message.content }}{% endif -%}
{%- if loop.first and tools -%}
{{ '\\nYou have these tools:\\n<tools>' }}{{ tools | tojson }}{{ '</tools>\\n' }}
{{- 'To call one, reply in exactly this form:\\n' }}
{{- '<tool_call>{"name": "NAME", "arguments": {"ARGUMENT": "VALUE"}}</tool_call>' }}
{%- endif -%}
{%- for call in message.tool_calls or [] -%}
{{ '<tool_call>{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson }}{{ '}</tool_call>' }}
{%- endfor -%}
{{ '<|im_end|>\\n' }}
{%- endfor -%}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif -%}"""
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def describe_smollm(writer, folder, config):
    import gguf

    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if each in special else kinds.NORMAL for each in tokens])
    vocabulary = gguf.SpecialVocab(folder, load_merges=True)
    vocabulary.chat_template = TEMPLATE
    vocabulary.add_to_gguf(writer)


def convert_smollm(folder, path):
    import gguf
    import numpy

    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    describe_smollm(writer, folder, config)
    data = (folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    index = json.loads(data[8:start])
    index.pop("__metadata__", None)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, about in index.items():
        if about["dtype"] != "BF16":
            sys.exit(f"{name} is {about['dtype']}, and only BF16 is read")
        first, last = about["data_offsets"]
        halves = numpy.frombuffer(data[start + first : start + last], "<u2")
        tensor = (halves.astype("<u4") << 16).view("<f4").reshape(about["shape"])
        # llama.cpp rotates neighbouring rows of a head, where the original rotates its two halves.
        if count := heads.get(name.split(".")[-2]):
            shape = tensor.shape
            tensor = tensor.reshape(count, 2, -1, shape[1]).swapaxes(1, 2).reshape(shape)
        kind = gguf.GGMLQuantizationType.Q8_0 if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
        renamed = names.get_name(name, try_suffixes=(".weight",))
        writer.add_tensor(renamed, gguf.quantize(tensor, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@contextlib.contextmanager
def running(*argv, **options):
    with subprocess.Popen([str(word) for word in argv], **options) as child:
        try:
            yield child
        finally:
            child.kill()


@contextlib.contextmanager
def model_server(program, model, log):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} --ctx-size {CONTEXT} --threads 1 --parallel 1 --jinja"
    flags += " --seed 1 --temp 0 --flash-attn off --offline"
    with running(program, "--model", model, *flags.split(), stdout=log, stderr=log) as child:
        while child.poll() is None:
            with contextlib.suppress(OSError), LOOPBACK.open(f"http://127.0.0.1:{port}/health"):
                break
            time.sleep(0.2)
        else:
            sys.exit(Path(log.name).read_text()[-2000:])
        yield f"http://127.0.0.1:{port}"


def run_turn(server, goal):
    def send(method, path, body=None):
        headers = {"Authorization": f"Bearer {server['key']}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        url = f"{server['urls'][0]}/api/v1{path}"
        with LOOPBACK.open(urllib.request.Request(url, data, headers, method=method)) as reply:
            return json.load(reply)

    computer = "/computers/" + send("POST", "/computers", {"network": {"mode": "none"}})["id"]
    try:
        # One thread takes minutes just to read the browser's tools.
        send("POST", f"{computer}/sessions", {"name": "main", "blind": True})
        agent = f"{computer}/sessions/main/agent"
        budgets = {"max_steps": 3, "max_duration_ms": 300000}
        turn = send("POST", f"{agent}/turns", {"goal": goal} | budgets)
        turn = send("GET", f"{agent}/turns/{turn['id']}?wait=true")
        for event in send("GET", f"{agent}/events")["items"]:
            print(json.dumps(event))
        return turn["reason"]
    finally:
        send("DELETE", computer)


def main(program, model, goal=GOAL):
    with tempfile.TemporaryDirectory() as name, open(f"{name}/llama.log", "w") as log:
        folder, model = Path(name), Path(model)
        weights = convert_smollm(model, folder / "model.gguf") if model.is_dir() else model
        env = {"PATH": os.environ["PATH"], "CLOCHE_HOME": str(folder / "home")}
        with model_server(program, weights, log) as url:
            flags = f"serve --json --quiet --listen 127.0.0.1:0 --model-url {url} --model-no-vision"
            flags += f" --model-context {CONTEXT} --model-output 48"
            flags += f" --model-api {os.environ.get('MODEL_API', 'openai')}"
            argv = [CLOCHE, *flags.split(), "--model", model.name]
            with running(*argv, env=env, stdout=subprocess.PIPE) as child:
                reason = run_turn(json.loads(child.stdout.readline()), goal)
        if failed := reason in ("model_error", "context_exceeded", "error"):
            print(Path(log.name).read_text()[-2000:], file=sys.stderr)
    return failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (3, 4) else __doc__)
