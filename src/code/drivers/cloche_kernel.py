"""The driver of a Python context, for Python 3.8 and later. ../internal.h has the protocol."""

import ast
import builtins
import importlib.machinery
import linecache
import os
import signal
import sys
import types

# Taken now, before a cell can put a module of the same name in the working directory.
working_directory = sys.path.pop(0) if sys.path[:1] == [""] else None
import contextlib  # noqa: E402
import traceback  # noqa: E402

FILE = "<cloche>"
CO_COROUTINE = 0x80
SOURCES = {
    "cloche_" + part: os.environ.pop("CLOCHE_" + part.upper())
    for part in ("kernel", "display", "figures", "charts")
}


class OwnModules:
    """Finds the rest of the driver, each part when it is first needed."""

    def find_spec(self, name, path=None, target=None):
        return importlib.machinery.ModuleSpec(name, self) if name in SOURCES else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        exec(compile(SOURCES[module.__name__], FILE, "exec"), vars(module))


sys.meta_path.insert(0, OwnModules())
import cloche_display as front  # noqa: E402


def read_requests(stream):
    fields, held = [], []
    for block in iter(lambda: os.read(stream, 1 << 16), b""):
        *whole, rest = block.split(b"\0")
        for piece in whole:
            field, held = b"".join([*held, piece]), []
            if field or len(fields) < 3:
                fields.append(field)
                continue
            variables = dict(os.fsdecode(each).split("=", 1) for each in fields[3:])
            yield fields[0], int(fields[1]), fields[2].decode(), variables
            fields = []
        held.append(rest)


def shell(command):
    import subprocess

    front.flush()
    bash = "/bin/bash" if os.path.exists("/bin/bash") else None
    subprocess.call(command, shell=True, executable=bash)


def translate(line):
    """A line that is not Python, as Python; or None."""
    text = line.strip()
    word, _, rest = text.partition(" ")
    if text.startswith("!"):
        call = f"__cloche_shell__({text[1:]!r})"
    elif word == "%pip":
        call = f"__cloche_shell__({sys.executable + ' -m pip ' + rest!r})"
    elif word == "%cd":
        call = f"__import__('os').chdir({os.path.expanduser(rest.strip() or '~')!r})"
    elif word == "%matplotlib":
        call = "pass"
    else:
        return None
    return line[: len(line) - len(line.lstrip())] + call + "\n"


def split_lines(code):
    """Without the indentation of the first, which code has when it is quoted in other code."""
    lines = [line + "\n" for line in code.replace("\r\n", "\n").split("\n")]
    first = next((line for line in lines if line.strip()), "")
    margin = first[: len(first) - len(first.lstrip())]
    return [line[len(margin) :] if line.startswith(margin) else line for line in lines]


def parse(lines, name):
    """Only a line that the parser stops at is translated, so none in a string ever is."""
    lines = list(lines)
    while True:
        try:
            return ast.parse("".join(lines), name)
        except SyntaxError as error:
            at = (error.lineno or 0) - 1
            line = translate(lines[at]) if 0 <= at < len(lines) else None
            if line is None:
                raise
            lines[at] = line


def describe(error):
    report = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in report.stack if frame.filename != FILE]
    while frames and not frames[0].filename.startswith("<cell "):
        del frames[0]
    report.stack[:] = frames
    return {
        "name": type(error).__name__,
        "value": str(report),
        "traceback": "".join(report.format()),
    }


@contextlib.contextmanager
def environment(variables):
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


class Kernel:
    def __init__(self):
        self.pid = os.getpid()
        self.main = types.ModuleType("__main__")
        self.loop = None
        self.running = False

    def on_interrupt(self, number, frame):
        if self.running or os.getpid() != self.pid:
            raise KeyboardInterrupt

    def wait_for(self, coroutine):
        import asyncio

        self.loop = self.loop or asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(coroutine)
        try:
            return self.loop.run_until_complete(task)
        except KeyboardInterrupt:
            if task.cancel():
                self.loop.run_until_complete(asyncio.wait([task]))
            raise

    def evaluate(self, code):
        value = eval(code, vars(self.main))
        return self.wait_for(value) if code.co_flags & CO_COROUTINE else value

    def execute(self, code, name):
        lines = split_lines(code)
        linecache.cache[name] = (len(code), None, lines, name)
        tree = parse(lines, name)
        gives_value = tree.body and isinstance(tree.body[-1], ast.Expr)
        last = ast.Expression(tree.body.pop().value) if gives_value else None
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        body = compile(tree, name, "exec", flags)
        expression = last and compile(last, name, "eval", flags)
        self.evaluate(body)
        value = expression and self.evaluate(expression)
        if value is not None and not code.rstrip().endswith(";"):
            self.main._ = value
            front.show(value, main=True)

    def attempt(self, work, *args):
        """Gives what it raises. A signal raises only in here."""
        try:
            try:
                self.running = True
                work(*args)
            finally:
                self.running = False
        except BaseException as error:
            self.running = False
            return error
        return None

    def begin_and_execute(self, code, number):
        front.announce(b"B")
        self.execute(code, f"<cell {number}>")

    def run(self, mark, number, code, variables):
        front.mark = mark
        signal.signal(signal.SIGINT, self.on_interrupt)
        with environment(variables):
            error = self.attempt(self.begin_and_execute, code, number)
            if os.getpid() != self.pid:
                front.flush()
                status = getattr(error, "code", 1) if error else 0
                os._exit(status if isinstance(status, int) else int(status is not None))
            late_error = self.attempt(front.show_figures)
        error = error or late_error
        if error is not None:
            interrupted = isinstance(error, KeyboardInterrupt)
            front.send({"error": describe(error), "interrupted": interrupted})
        front.announce(b"E")
        front.mark = None

    def serve(self):
        requests = os.dup(0)
        nothing = os.open(os.devnull, os.O_RDONLY)
        os.dup2(nothing, 0)
        os.close(nothing)
        for stream in sys.stdout, sys.stderr:
            stream.reconfigure(
                encoding="utf-8",
                errors="backslashreplace",
                line_buffering=True,
                write_through=False,
            )
        signal.signal(signal.SIGINT, self.on_interrupt)
        builtins.__cloche_shell__ = shell
        builtins.display = front.display
        # The old one holds this driver's globals.
        sys.modules["cloche_kernel"] = sys.modules["__main__"]
        sys.modules["__main__"] = self.main
        sys.argv = [""]
        if working_directory is not None:
            sys.path.insert(0, working_directory)
        for request in read_requests(requests):
            self.run(*request)
        # Threads that a cell has left must not keep it.
        os._exit(0)


Kernel().serve()
