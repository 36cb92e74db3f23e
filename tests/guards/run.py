"""Removes each guard of removals.toml from a copy of the checkout, and expects its test to fail.

Arguments choose the removals whose promise or test has one of them in it. Needs root."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

from promises import ROOT, read_removals

# Without optimisation or symbols, a removal is compiled and linked in about a second.
SETTINGS = ["CMAKE_BUILD_TYPE=Debug", "CMAKE_C_FLAGS_DEBUG=-O0", "CLOCHE_TESTS=ON"]
CACHE = ["CMAKE_C_COMPILER_LAUNCHER=ccache"] if shutil.which("ccache") else []
PASSED, ASSERTED, BROKE = "passed", "failed on an assertion", "broke"


class Copy:
    def __init__(self, root):
        self.root = root
        left_out = shutil.ignore_patterns(".git", "build", "node_modules")
        shutil.copytree(
            ROOT, root, ignore=lambda at, names: left_out(at, names) if at == str(ROOT) else []
        )
        (root / "build").mkdir()
        (ROOT / "build/images").mkdir(exist_ok=True)
        (root / "build/images").symlink_to(ROOT / "build/images")
        self.must("cmake", "-B", "build", "-G", "Ninja", *(f"-D{x}" for x in SETTINGS + CACHE))
        targets = self.must("ninja", "-C", "build", "-t", "targets", "all")
        self.programs = re.findall(r"^(bin/[\w-]+|lib/libcloche\.so):", targets, re.M)

    def run(self, *argv):
        # Either would have the tests run something other than the copy.
        env = {k: v for k, v in os.environ.items() if k not in ("CLOCHE_TEST_BIN", "PYTHONPATH")}
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
        return subprocess.run(argv, cwd=self.root, env=env, stdin=subprocess.DEVNULL, **output)

    def must(self, *argv):
        done = self.run(*argv)
        if done.returncode != 0:
            raise ChildProcessError(done.stdout[-4000:])
        return done.stdout

    def run_unit_test(self, file, name):
        self.must("ninja", "-C", "build", f"tests/{file.stem}")
        said = self.run(self.root / f"build/tests/{file.stem}").stdout
        found = re.search(rf"RUN +\] {name}\n(.*?)\[ +(OK|FAILED) +\] {name}\n", said, re.S)
        if not found or found[2] == "OK":
            return (PASSED if found else BROKE), said
        # cmocka gives only the place of the assertion, and a crash has none.
        place = re.search(r":(\d+): error: Failure!", found[1])
        if not place:
            return BROKE, found[1]
        return ASSERTED, found[1] + (self.root / file).read_text().splitlines()[int(place[1]) - 1]

    def run_end_to_end(self, tests):
        """Yields each test's id, with how it ended and what it said."""
        self.must("ninja", "-C", "build", *self.programs)
        report = self.root / "build/report.xml"
        report.unlink(missing_ok=True)
        flags = ["--tb=short", "--show-capture=no", f"--junit-xml={report}"]
        said = self.run(sys.executable, "-B", "-m", "pytest", *flags, *tests).stdout
        cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
        for test in tests:
            name = test.partition("::")[2]
            own = [case for case in cases if case.get("name") == name]
            # Trouble in a fixture is an <error>, and only that in the test itself a <failure>.
            ends = [end for case in own for end in case]
            if not own:
                yield test, ("was not run; does it need other parameters?", said)
            elif not ends:
                yield test, (PASSED, "")
            elif ends and is_assertion(ends[0]):
                yield test, (ASSERTED, ends[0].text)
            else:
                yield test, (BROKE, "".join(end.text or "" for end in ends))

    def try_without(self, removal):
        changed = removal.sources(self.root)
        kept = {name: (self.root / name).read_text() for name in changed}
        try:
            self.write(changed)
            return self.outcomes([removal])[id_of(removal)]
        except ChildProcessError as error:
            return "was not built", str(error)
        finally:
            self.write(kept)

    def write(self, texts):
        for name, text in texts.items():
            (self.root / name).write_text(text)

    def outcomes(self, removals):
        by_id = {id_of(removal): removal for removal in removals}
        units = {key: each for key, each in by_id.items() if each.file.suffix == ".c"}
        found = {key: self.run_unit_test(each.file, each.test) for key, each in units.items()}
        others = sorted(by_id.keys() - units.keys())
        return found | dict(self.run_end_to_end(others) if others else [])


def is_assertion(end):
    # A task group wraps what an asynchronous test raises.
    pattern = r"(AssertionError|assert |Failed: DID NOT RAISE)|ExceptionGroup(?s:.*)AssertionError"
    return end.tag == "failure" and re.match(pattern, f"{end.get('message')}\n{end.text}")


def id_of(removal):
    return f"{removal.file}::{removal.test}"


def check(copy, removals):
    """Returns how many guards are held by their tests."""
    unchanged = copy.outcomes(removals)
    held = 0
    for removal in removals:
        outcome, said = unchanged[id_of(removal)]
        if outcome == PASSED:
            outcome, said = copy.try_without(removal)
            fault = "" if outcome == ASSERTED else f"without its guard it {outcome}"
            if not fault and removal.shows not in said:
                fault = f"its failure does not show: {removal.shows}"
        else:
            fault = f"with its guard it {outcome}"
        print("FAIL" if fault else "ok  ", removal.edits[0][0], removal.test, flush=True)
        if fault:
            print(f"{removal.promise}: {fault}\n{said[-3000:]}\n", flush=True)
        held += not fault
    return held


def main(words):
    removals = [
        removal
        for removal in read_removals()
        if not words or any(word in removal.promise or word in removal.test for word in words)
    ]
    if not removals:
        sys.exit("no promise or test has such words")
    start = time.monotonic()
    # Only its maker can enter it, and no program without a guard outlasts the run.
    with tempfile.TemporaryDirectory(prefix="guards-", dir=ROOT / "build") as folder:
        held = check(Copy(Path(folder, "cloche")), removals)
    print(f"{held} of {len(removals)} removals were noticed, in {time.monotonic() - start:.0f} s")
    return 0 if held == len(removals) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
