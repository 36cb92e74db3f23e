"""The code interpreter, through Python."""

import base64
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import ROOT, Cloche, until

import cloche as sdk

SET = {"python": "import asyncio; x = 42", "javascript": "let x = 42", "bash": "declare x=42"}
SHOW = {"python": "print(x)", "javascript": "console.log(x)", "bash": "echo $x"}
SPIN = {
    "python": "print('on')\nwhile True: pass",
    "javascript": "console.log('on'); for (;;);",
    "bash": "f() { while :; do :; done; }; echo on; while :; do f; done; echo never",
}
SLEEP = {
    "python": "print('on'); await asyncio.sleep(500)",
    "javascript": "console.log('on'); await new Promise(() => {})",
    "bash": "echo on; sleep 500; echo never",
}
BRIEF = {
    "python": "import time; print('on'); time.sleep(0.002)",
    "javascript": "console.log('on'); for (const end = Date.now() + 2; Date.now() < end; );",
    "bash": "echo on; sleep 0.002",
}
PRINT_ON = {
    "python": "while True: print('on')",
    "javascript": "for (;;) console.log('on');",
    "bash": "while :; do echo on; done",
}
LANGUAGES = list(SET)


@pytest.fixture(scope="module")
def client(shared, programs):
    home = Cloche(programs, Path(tempfile.mkdtemp(dir=shared)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLOCHE_LIBRARY", str(ROOT / "build/lib/libcloche.so"))
        patch.setenv("CLOCHE_LIBEXEC", str(programs))
        with sdk.Client(home=home.home) as opened:
            yield opened
    home.remove_all()


@pytest.fixture(scope="module")
def sandbox(client):
    with client.sandboxes.create("host", env={"KEPT": "outer"}) as made:
        yield made


def ok(sandbox, code, **options):
    execution = sandbox.run_code(code, **options)
    assert execution.ok, execution
    return execution


def test_python_gives_output_values_and_errors(sandbox):
    first = ok(
        sandbox, "import os, sys\nprint('é'); os.system('echo child >&2'); 6 * 7", context="a"
    )
    assert (first.stdout, first.stderr, first.text) == ("é\n", "child\n", "42")
    assert (first.execution_count, first.reason, first.language) == (1, "finished", "python")
    failed = sandbox.run_code("def f():\n    return 1 / 0\nf()", context="a")
    assert (failed.reason, failed.execution_count) == ("error", 2)
    assert (failed.error.name, failed.error.value) == ("ZeroDivisionError", "division by zero")
    assert 'File "<cell 2>", line 2, in f\n    return 1 / 0' in failed.error.traceback
    assert "cloche" not in failed.error.traceback
    for code, name in ("1 +", "SyntaxError"), ("input()", "EOFError"), ("exit(3)", "SystemExit"):
        assert sandbox.run_code(code, context="a").error.name == name
    for code, text, stdout in (
        ("", None, ""),
        ("_ + 1;", None, ""),
        ("_ + 1", "43", ""),
        ("\n    y = 'a'\n    y\n    ", "a", ""),
        ("import asyncio\nawait asyncio.sleep(0, 5)", "5", ""),
        ("asyncio.run(asyncio.sleep(0, 6))", "6", ""),
        ("if 1:\n    !echo \"it's\" $KEPT\n'''\n!kept\n'''", "\n!kept\n", "it's outer\n"),
        ("%matplotlib inline\n%cd /tmp\n!pwd", None, "/tmp\n"),
        ("import pickle\npickle.loads(pickle.dumps(f)) is f", "True", ""),
        ("(os.fork() or sys.exit(7)) and os.wait()[1] >> 8", "7", ""),
        ("'\\ud800\\0'", "?\0", ""),
        ("[name for name in os.environ if 'CLOCHE' in name]", "[]", ""),
        (f"len('{'a' * (3 << 20)}')", str(3 << 20), ""),
    ):
        execution = ok(sandbox, code, context="a")
        assert (execution.text, execution.stdout) == (text, stdout), code[:80]
    assert ok(sandbox, "os.write(1, b'\\xff\\x1e');", context="a").stdout_bytes == b"\xff\x1e"


def test_values_come_in_each_form_that_they_have(sandbox):
    code = """
        from IPython.display import HTML, display
        class Rich:
            def __repr__(self): return 'rich'
            def _repr_markdown_(self): return '*rich*'
            def _repr_png_(self): return b'png' * 5000
            def _repr_html_(self): raise ValueError
        display(Rich(), HTML('<b>'))
        display({'text/latex': 'x', 'text/other': 'y'}, raw=True)
        {'a': [1, float('nan'), 2 ** 70]}
    """
    rich, html, raw, main = ok(sandbox, code).results
    assert (rich.text, rich.markdown, rich.html, rich.main) == ("rich", "*rich*", None, False)
    assert base64.b64decode(rich.png) == b"png" * 5000
    assert html.html == "<b>"
    assert raw.raw == {"main": False, "latex": "x", "extra": {"text/other": "y"}}
    assert (main.main, main.json) == (True, {"a": [1, None, str(2**70)]})


CHARTS = {
    "plt.plot(['a', 'b'], [1, 2], label='up'); plt.axhline(1); plt.ylabel('Mass (kg)')": {
        "type": "line",
        "x_scale": "categorical",
        "y_unit": "kg",
        "elements": [{"label": "up", "points": [["a", 1], ["b", 2]]}],
    },
    "plt.scatter([datetime.date(2020, 1, 2)], [10]); plt.yscale('log')": {
        "type": "scatter",
        "x_scale": "datetime",
        "y_scale": "log",
        "elements": [{"label": "Group 0", "points": [["2020-01-02T00:00:00+00:00", 10]]}],
    },
    "plt.barh(['a'], [3], label='g'); plt.xlabel('n')": {
        "type": "bar",
        "y_label": "n",
        "elements": [{"label": "a", "group": "g", "value": 3}],
    },
    "plt.pie([90, 10], labels=['a', 'b'], startangle=90); plt.title('t')": {
        "title": "t",
        "elements": [
            {"label": "a", "angle": 324, "radius": 1},
            {"label": "b", "angle": 36, "radius": 1},
        ],
    },
    **{
        f"plt.boxplot([[1, 2, 3, 4, 50]], {flags}); plt.xticks([1], ['a'])": {
            "type": "box_and_whisker",
            "elements": [
                {"label": "a", "min": 1, "first_quartile": 2, "median": 3}
                | {"third_quartile": 4, "max": 4, "outliers": [50]}
            ],
        }
        for flags in ("", "patch_artist=True")
    },
    "plt.gca().add_artist(plt.Circle((0, 0), 1))": {"type": "unknown", "elements": []},
    "plt.subplots(1, 2)[0].suptitle('all')": {"type": "superchart", "title": "all"},
}


def test_figures_come_as_images_with_their_data(sandbox):
    ok(sandbox, "import datetime, matplotlib.pyplot as plt; plt.rc('figure', figsize=(2, 2))")
    for code, expected in CHARTS.items():
        (figure,) = ok(sandbox, f"{code};").results
        assert base64.b64decode(figure.png).startswith(b"\x89PNG")
        assert {key: figure.chart[key] for key in expected} == expected
    shown = ok(sandbox, "plt.plot([1]); plt.show(); plt.plot([2]); plt.savefig('f.png'); plt.gcf()")
    assert [(each.main, bool(each.png)) for each in shown.results] == [(False, True), (True, True)]
    code = "from PIL import Image; it = Image.new('L', (1, 1)); it.show(); it.save('i.png'); it"
    assert [bool(each.png) for each in ok(sandbox, code).results] == [True] * 3


def test_javascript_gives_output_values_and_errors(sandbox):
    sandbox.files.write("/workspace/own.mjs", "export default 1; export const two = 2")
    for code, text, stdout in (
        ("const a = {b: [1n]}; console.log('é'); a", "{ b: [ 1n ] }", "é\n"),
        ("const a = await Promise.resolve('again'); a", "again", ""),
        ("class C {}; function f() { return NaN }", None, ""),
        ("f(new C())", "NaN", ""),
        ("Promise.resolve(null)", "null", ""),
        ("import one, {two as b} from './own.mjs'\nimport * as os from 'os'; one + b", "3", ""),
        ("(await import('./own.mjs')).two + os.EOL", "2\n", ""),
        ("`\nimport x from 'y'; import('z')`", "\nimport x from 'y'; import('z')", ""),
        ("void require('child_process').execSync('cat; echo c', {stdio: 'inherit'})", None, "c\n"),
        ("console.log('x'.repeat(300000))", None, "x" * 300000 + "\n"),
    ):
        execution = ok(sandbox, code, language="js")
        assert (execution.text, execution.stdout) == (text, stdout), code
    error = sandbox.run_code("await 1;\nthrow new RangeError('far')", language="js").error
    assert (error.name, error.value) == ("RangeError", "far")
    assert error.traceback.startswith("RangeError: far\n    at cell-11:2:7")
    assert "node:" not in error.traceback
    for code, name in ("1 +", "SyntaxError"), ("throw 1", "Error"), ("nope", "ReferenceError"):
        assert sandbox.run_code(code, language="js").error.name == name
    assert "late" in ok(sandbox, "void Promise.reject(new Error('late'))", language="js").stderr
    assert (
        ok(sandbox, "display({_repr_html_: () => '<b>'})", language="js").results[0].html == "<b>"
    )


def test_typescript_runs_where_node_strips_types(sandbox):
    code = "const n: number = 6; n * 7"
    if (
        ok(sandbox, "typeof require('module').stripTypeScriptTypes", language="js").text
        == "function"
    ):
        assert ok(sandbox, code, language="ts").text == "42"
        return
    with pytest.raises(sdk.ClocheError, match=r"cannot run typescript: its node is v.*22\.13"):
        sandbox.run_code(code, language="ts")
    assert "typescript" not in [each.name for each in sandbox.code_contexts.list()]


def test_bash_keeps_its_folder_functions_and_jobs(sandbox):
    ok(sandbox, "cd /tmp; f() { echo $1 >&2; }; sleep 500 & cat; set -u", language="bash")
    execution = ok(sandbox, "pwd; f é; kill $!; printf end", language="bash")
    assert (execution.stdout, execution.stderr) == ("/tmp\nend", "é\n")
    failed = sandbox.run_code("(exit 3)", language="bash")
    assert (failed.error.name, failed.error.value) == ("ExitStatus", "3")
    assert "syntax error" in sandbox.run_code("if", language="bash").stderr
    for stray in "break", "continue", "return":
        ok(sandbox, stray, language="bash")
    assert ok(sandbox, "exec 2>&1; pwd", language="bash").stdout == "/tmp\n"


@pytest.mark.parametrize("language", LANGUAGES)
def test_variables_are_for_one_run_or_for_a_context(sandbox, language):
    code = {
        "python": "import os; print(*(os.getenv(n, '-') for n in ('KEPT', 'NEW', 'OWN')))",
        "javascript": "console.log(...['KEPT', 'NEW', 'OWN'].map((n) => process.env[n] ?? '-'))",
        "bash": 'echo "$KEPT" "${NEW--}" "$OWN"',
    }[language]
    name = sandbox.code_contexts.create(language=language, env={"OWN": "own"}).name
    env = {"KEPT": "$(a)'", "NEW": "b=\n"}
    assert ok(sandbox, code, context=name, env=env).stdout == "$(a)' b=\n own\n"
    assert ok(sandbox, code, context=name).stdout == "outer - own\n"
    sandbox.code_contexts.remove(name)


@pytest.mark.parametrize("language", LANGUAGES)
def test_timeouts_interrupts_and_leaving_keep_the_state(sandbox, language):
    context = {"language": language, "context": f"stopped-{language}"}
    ok(sandbox, SET[language], **context)
    for code in SPIN[language], SLEEP[language]:
        late = sandbox.run_code(code, timeout="1s", **context)
        assert (late.reason, late.error.name, late.stdout) == ("timeout", "TimeoutError", "on\n")
        assert "keeps its state" in late.message
    with sandbox.stream_code(SPIN[language], **context) as run:
        assert run.next().text == "on\n"
        sandbox.code_contexts.interrupt(context["context"])
        assert run.wait().reason == "interrupted"
    with sandbox.stream_code(SPIN[language], **context) as run:
        assert run.next().text == "on\n"
    sandbox.code_contexts.interrupt(context["context"])
    after = ok(sandbox, SHOW[language], **context)
    assert (after.stdout, after.notes, after.execution_count) == ("42\n", [], 6)


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_late_interrupt_spares_the_next_run(sandbox, language):
    context = {"language": language, "context": f"late-{language}"}
    ok(sandbox, SET[language], **context)
    for attempt in range(60):
        with sandbox.stream_code((SPIN, BRIEF)[attempt % 2][language], **context) as run:
            run.next()
        sandbox.code_contexts.interrupt(context["context"])
        assert ok(sandbox, BRIEF[language], **context).notes == []
    assert ok(sandbox, SHOW[language], **context).stdout == "42\n"


@pytest.mark.parametrize("language", LANGUAGES)
def test_code_that_is_interrupted_as_it_prints_can_print_again(sandbox, language):
    context = {"language": language, "context": f"printing-{language}"}
    ok(sandbox, SET[language], **context)
    for _ in range(10):
        assert sandbox.run_code(PRINT_ON[language], timeout="10ms", **context).reason == "timeout"
        assert ok(sandbox, SHOW[language], **context).stdout == "42\n"


def test_javascript_that_listens_for_the_signal_is_still_interrupted(sandbox):
    context = {"language": "javascript", "context": "listening"}
    ok(sandbox, "let heard = 0; void process.on('SIGINT', () => heard++)", **context)
    for _ in "with a listener", "without any":
        for code in SPIN["javascript"], "await new Promise(() => setTimeout(console.log, 1, 'on'))":
            with sandbox.stream_code(code, **context) as run:
                run.next()
                sandbox.code_contexts.interrupt("listening")
                assert run.wait().reason == "interrupted"
        deafen = "await new Promise(setImmediate); process.removeAllListeners('SIGINT'); heard"
        assert ok(sandbox, deafen, **context).text == "1"


def test_code_that_will_not_stop_is_killed(sandbox):
    deaf = "import signal; signal.signal(2, signal.SIG_IGN); print('on'); signal.pause()"
    with sandbox.stream_code(deaf, context="left") as run:
        run.next()
    with sandbox.stream_code("1", context="left") as following, ThreadPoolExecutor() as pool:
        waited = pool.submit(following.wait)
        killed = sandbox.run_code(deaf, context="deaf", timeout="1s")
        assert "abandoned" in waited.result().notes[0].message
    assert (killed.reason, "state is lost" in killed.message) == ("timeout", True)
    assert ok(sandbox, "1", context="deaf").execution_count == 1


def test_a_context_that_dies_says_why_and_starts_afresh(client):
    with client.sandboxes.create("host", memory="64m") as small:
        for language, code in (
            ("python", "import os; print('bye'); os._exit(3)"),
            ("javascript", "console.log('bye'); process.exit(3)"),
            ("bash", "echo bye; exit 3"),
        ):
            died = small.run_code(code, language=language)
            assert (died.reason, died.exit_code, died.stdout) == ("exited", 3, "bye\n")
            assert (died.error.name, "status 3" in died.message) == ("ContextDied", True)
        ok(small, "x = 1")
        died = small.run_code("b'x' * (200 << 20)")
        assert (died.reason, "limit 64 MiB" in died.message) == ("out_of_memory", True)
        assert small.run_code("x").error.name == "NameError"
        small.exec(["kill", "-9", ok(small, "import os; os.getpid()").text])
        until(lambda: all(each.state == "finished" for each in small.commands()))
        assert "SIGKILL" in ok(small, "x = 1").notes[0].message
        small.stop()
        small.start()
        assert [note.kind for note in small.run_code("x").notes] == ["context_restarted"]


def test_runs_take_turns_in_order_and_contexts_do_not_wait_for_each_other(sandbox):
    wait = "import os, time\nseen = []\nwhile not os.path.exists('/tmp/go'): time.sleep(0.01)"
    first = sandbox.stream_code(wait, context="turns")
    queued = [sandbox.stream_code(f"seen.append({n})", context="turns") for n in range(5)]
    queued.pop(2).close()
    ok(sandbox, "touch /tmp/go", language="bash")
    with ThreadPoolExecutor() as pool:
        counts = pool.map(lambda run: run.wait().execution_count, [first, *queued][::-1])
        assert list(counts) == [5, 4, 3, 2, 1]
        list(pool.map(lambda n: ok(sandbox, f"x{n} = 1", context="race"), range(6)))
    assert ok(sandbox, "seen", context="turns").text == "[0, 1, 3, 4]"
    assert ok(sandbox, "x0 + x1 + x2 + x3 + x4 + x5", context="race").text == "6"


def test_contexts_are_made_listed_restarted_and_removed(sandbox):
    contexts = sandbox.code_contexts
    made = contexts.create("mine", cwd="/tmp", user="nobody")
    assert contexts.list()[-1] == made
    assert (made.language, made.cwd, made.user) == ("python", "/tmp", "nobody")
    code = "import os, subprocess; x = subprocess.Popen(['sleep', '500']); os.getuid(), os.getcwd()"
    assert ok(sandbox, code, context="mine").text == "(65534, '/tmp')"
    assert contexts.restart("mine").execution_count == 0
    assert not sandbox.exec("pgrep -u nobody").ok
    assert sandbox.run_code("x", context="mine").error.name == "NameError"
    with sandbox.stream_code(SLEEP["python"], context="mine") as run:
        run.next()
        contexts.remove("mine")
        assert run.wait().reason == "signaled"
    for act in contexts.remove, contexts.restart, contexts.interrupt:
        with pytest.raises(sdk.ContextNotFound):
            act("mine")


def test_bad_requests_name_their_cause_and_leave_nothing(client, sandbox, busybox):
    ok(sandbox, "1", context="fixed")
    before = sandbox.code_contexts.list()
    for options, cause in (
        ({"language": "cobol"}, "'cobol' is not supported"),
        ({"context": "fixed", "language": "bash"}, "was made with python"),
        ({"context": "fixed", "user": "nobody"}, "was made with the sandbox's own"),
        ({"context": "bash", "language": "python"}, "kept for that language"),
        ({"context": "../up"}, "context"),
        ({"context": "new", "cwd": "/none"}, "bad working directory"),
        ({"context": "new", "user": "none"}, "none"),
        ({"env": {"A=": ""}}, "env"),
    ):
        with pytest.raises(sdk.ClocheError, match=cause):
            sandbox.run_code("1", **options)
    with pytest.raises(sdk.ClocheError, match="code"):
        sandbox.run_code("#" * ((4 << 20) + 1))
    with pytest.raises(sdk.ClocheError, match="already"):
        sandbox.code_contexts.create("fixed")
    with pytest.raises(sdk.ClocheError, match=r"cannot run python: .*encodings"):
        sandbox.code_contexts.create(env={"PYTHONHOME": "/none"})
    assert sandbox.code_contexts.list() == before
    for provider, cause in ("native", "no node on its PATH"), ("mock", "mock provider cannot"):
        other = client.sandboxes.create(busybox, provider=provider)
        with other, pytest.raises(sdk.ClocheError, match=cause):
            other.run_code("1", language="js")


def test_what_comes_from_inside_is_bounded(sandbox):
    flood = ok(sandbox, "print('a' * (3 << 20) + 'z'); 1", max_output=1000)
    assert (len(flood.stdout), flood.stdout[-2:], flood.text) == (1000, "z\n", "1")
    assert flood.dropped_bytes == (3 << 20) + 2 - 1000
    many = ok(sandbox, "for n in range(1001): display(n)")
    assert (len(many.results), many.notes[0].kind) == (1000, "result_dropped")
    large = ok(sandbox, "display({'text/html': 'a' * (16 << 20)}, raw=True); 2")
    assert (len(large.results), large.text, large.notes[0].kind) == (1, "2", "result_dropped")
    forged = """
        import cloche_display as driver
        driver.send({'result': {'text': 1, 'type': 'x', 'chart': [], 'html': 'kept'}})
        driver.send({'refusal': 'no', 'error': {'name': 5}})
        driver.write_line(1, b'{[[['); driver.write_line(1, b'}'); driver.write_line(1, b'')
    """
    execution = sandbox.run_code(forged)
    assert [each.raw for each in execution.results] == [{"main": False, "html": "kept"}]
    assert (execution.error.name, execution.notes[0].kind) == ("", "result_dropped")


def test_a_context_has_no_socket_and_is_shut_to_other_users(sandbox):
    pid = ok(sandbox, "process.kill(process.pid, 'SIGUSR1'); process.pid", language="js").text
    ok(sandbox, "1")
    tables = sandbox.exec("tail -qn +2 /proc/net/tcp /proc/net/tcp6 /proc/net/unix").stdout
    listening = [line for line in tables.splitlines() if line.split()[3] in ("0A", "00010000")]
    assert all(line.split()[1].endswith(":0001") for line in listening), listening  # the gateway's
    assert sandbox.exec(f"ls /proc/{pid}/fd").ok
    assert "denied" in sandbox.exec(f"ls /proc/{pid}/fd", user="nobody").stderr
