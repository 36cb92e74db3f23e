"""Turning Python's values into results, and sending them."""

import binascii
import contextlib
import importlib.machinery
import json
import math
import os
import sys
import threading

PIECE_BYTES = 4000
MAX_TEXT_CHARACTERS = 1_000_000
MAX_DATA_VALUES = 100_000
FORMS = {
    "text": "text/plain",
    "html": "text/html",
    "markdown": "text/markdown",
    "svg": "image/svg+xml",
    "png": "image/png",
    "jpeg": "image/jpeg",
    "pdf": "application/pdf",
    "latex": "text/latex",
    "json": "application/json",
    "javascript": "application/javascript",
}

# Copies, since code may close or redirect its own.
outputs = os.dup(1), os.dup(2)
sending = threading.RLock()
mark = None


def flush():
    for stream in sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__:
        with contextlib.suppress(Exception):
            stream.flush()


def write_line(output, line):
    os.set_blocking(output, True)
    os.write(output, b"\x1e" + mark + line + b"\n")


def announce(letter):
    flush()
    for output in outputs:
        write_line(output, letter)


def send(message):
    data = json.dumps(message, ensure_ascii=False).encode(errors="replace")
    flush()
    with sending, contextlib.suppress(TypeError):  # between runs, there is no mark
        for at in range(0, len(data), PIECE_BYTES):
            write_line(outputs[0], (b"+" if at else b"{") + data[at : at + PIECE_BYTES])
        write_line(outputs[0], b"}")


def plain(value, otherwise=str):
    """As JSON has it. otherwise makes something of what it has not."""
    budget = iter(range(MAX_DATA_VALUES))

    def convert(value, depth):
        if next(budget, None) is None or depth > 40:
            raise OverflowError("too much for a result")
        if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
            value = value.tolist()
        if isinstance(value, dict):
            return {str(k).replace("\0", ""): convert(v, depth + 1) for k, v in value.items()}
        if isinstance(value, (list, tuple)):
            return [convert(each, depth + 1) for each in value]
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if isinstance(value, int):
            return value if abs(value) < 1 << 63 else str(value)
        return value if value is None or isinstance(value, str) else otherwise(value)

    return convert(value, 0)


def refuse(value):
    raise TypeError("not JSON")


def cell_to_json(value):
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def encode(content):
    if isinstance(content, bytes):
        return binascii.b2a_base64(content, newline=False).decode()
    return plain(content)


def from_bundle(bundle):
    names = {kind: name for name, kind in FORMS.items()}
    result = {names[kind]: encode(each) for kind, each in bundle.items() if kind in names}
    extra = {str(kind): encode(each) for kind, each in bundle.items() if kind not in names}
    return dict(result, extra=extra) if extra else result


def is_a(value, module, name):
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def ask(value, method, **arguments):
    """A form that fails is left out. One may come with metadata, which is of no use here."""
    with contextlib.suppress(Exception):
        if hasattr(type(value), method):
            answer = getattr(value, method)(**arguments)
            return answer[0] if isinstance(answer, tuple) else answer
    return None


def forms_of(value):
    if is_a(value, "matplotlib.figure", "Figure"):
        import cloche_figures

        return cloche_figures.render(value)
    text = value if isinstance(value, str) else repr(value)
    cut = len(text) > MAX_TEXT_CHARACTERS
    result = {"text": text[:MAX_TEXT_CHARACTERS] + "..." * cut}
    offered = {kind: ask(value, f"_repr_{name}_") for name, kind in FORMS.items()}
    bundle = ask(value, "_repr_mimebundle_", include=None, exclude=None)
    offered.update(bundle if isinstance(bundle, dict) else {})
    for kind, content in offered.items():
        with contextlib.suppress(OverflowError):
            result.update({} if content is None else from_bundle({kind: content}))
    with contextlib.suppress(Exception):
        if is_a(value, "pandas", "DataFrame") and value.size < MAX_DATA_VALUES:
            result["data"] = plain(value.to_dict("list"), cell_to_json)
        elif isinstance(value, (dict, list)) and not cut:
            result.setdefault("json", plain(value, refuse))
    return result


def show(value, main=False):
    send({"result": dict(forms_of(value), main=main)})


def display(*values, raw=False, **ignored):
    """Gives each value as a result. With raw, each is a dict from media types to contents."""
    for value in values:
        send({"result": from_bundle(value) if raw else forms_of(value)})


def show_figures():
    if "matplotlib.pyplot" in sys.modules:
        import cloche_figures

        cloche_figures.show()


def called_by_cell(frame):
    while frame.f_back and "importlib" in frame.f_code.co_filename:
        frame = frame.f_back
    return frame.f_code.co_filename.startswith("<cell ")


def adapt_matplotlib(module):
    if not os.environ.get("MPLBACKEND"):
        module.rcParams["backend"] = "module://cloche_figures"


def adapt_pillow(module):
    save = module.Image.save

    def save_and_show(image, fp, *args, **options):
        save(image, fp, *args, **options)
        if isinstance(fp, (str, os.PathLike)) and called_by_cell(sys._getframe(1)):
            show(image)

    module.Image.save = save_and_show
    module.Image.show = lambda image, *args, **options: show(image)


def adapt_ipython(module):
    module.display = display


class Adapters:
    """Changes some libraries as they are imported, so that none is loaded before it is wanted."""

    def __init__(self):
        self.adapters = {
            "matplotlib": adapt_matplotlib,
            "PIL.Image": adapt_pillow,
            "IPython.display": adapt_ipython,
        }

    def find_spec(self, name, path=None, target=None):
        spec = name in self.adapters and importlib.machinery.PathFinder.find_spec(name, path)
        if not spec or not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            return None
        load = spec.loader.exec_module

        def load_and_adapt(module):
            load(module)
            self.adapters[name](module)

        spec.loader.exec_module = load_and_adapt
        return spec


def wrapper(name, form):
    def init(self, data=None, filename=None, **ignored):
        if filename or (form == "png" and isinstance(data, (str, os.PathLike))):
            with open(filename or data, "rb" if form == "png" else "r") as file:
                data = file.read()
        self.data = data

    def bundle(self, **ignored):
        is_jpeg = form == "png" and self.data[:2] == b"\xff\xd8"
        return {FORMS["jpeg" if is_jpeg else form]: self.data}

    return type(name, (), {"__init__": init, "_repr_mimebundle_": bundle})


class NotebookStandIn:
    """IPython.display, for a cell that imports it where IPython is not installed."""

    def find_spec(self, name, path=None, target=None):
        if name in ("IPython", "IPython.display") and called_by_cell(sys._getframe(1)):
            return importlib.machinery.ModuleSpec(name, self, is_package=name == "IPython")
        return None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        # Libraries that find it loaded ask for these two.
        module.get_ipython = lambda: None
        module.version_info = (9, 0, 0, "")
        module.display = display
        module.Image = wrapper("Image", "png")
        for name in "HTML", "Markdown", "SVG", "Latex", "JSON", "Javascript":
            setattr(module, name, wrapper(name, name.lower()))


sys.meta_path.insert(0, Adapters())
sys.meta_path.append(NotebookStandIn())
