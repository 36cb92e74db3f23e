"""The promises of docs/security.md, the tests that they name, and the removals of their guards."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Removal:
    promise: str
    test: str
    shows: str
    edits: list

    @property
    def function(self):
        return self.test.partition("[")[0]

    @property
    def file(self):
        (path,) = files_by_test()[self.function]
        return path

    def sources(self, root):
        """The text of each file that it changes, as it is without the guard."""
        texts = {}
        for name, old, new in self.edits:
            text = texts.get(name) or (root / name).read_text()
            if text.count(old) != 1 or old == new:
                raise ValueError(f"{name} has this {text.count(old)} times, or keeps it: {old}")
            texts[name] = text.replace(old, new)
        return texts


def read_promises():
    """The tests that each row names, by its first cell."""
    text = (ROOT / "docs/security.md").read_text()
    tables = re.findall(r"^\|.*\| Because \| Tests \|\n\|[-|]+\n((?:\|.*\n)+)", text, re.M)
    rows = [row.strip("| ").split(" | ") for table in tables for row in table.splitlines()]
    return {row[0]: set(re.findall("`(.+?)`", row[-1])) for row in rows}


def read_removals():
    table = tomllib.loads(Path(__file__).with_name("removals.toml").read_text())
    return [Removal(promise, **each) for promise, removals in table.items() for each in removals]


@cache
def files_by_test():
    found = {}
    for pattern, definition in (
        ("tests/e2e/test_*.py", r"^(?:async )?def (test_\w+)\("),
        ("tests/unit/test_*.c", r"(?:cmocka_unit_test|in_scratch)\(\s*(\w+)\)"),
    ):
        for path in ROOT.glob(pattern):
            for name in re.findall(definition, path.read_text(), re.M):
                found.setdefault(name, []).append(path.relative_to(ROOT))
    return found
