"""Runs the benchmarks that are named, or all of them."""

import os
import sys
import tempfile
import time
from pathlib import Path

from . import calls, fleet, machines, network, scale, serving, start, storage
from .harness import make_busybox_root


def main() -> None:
    known = {
        benchmark.__name__: benchmark
        for module in (start, calls, storage, network, machines, serving, scale, fleet)
        for benchmark in module.BENCHMARKS
    }
    if unknown := set(sys.argv[1:]) - set(known):
        raise SystemExit(f"unknown benchmark {unknown.pop()}; choose from: {', '.join(known)}")
    print(f"Linux {os.uname().release}, {os.cpu_count()} CPUs; medians, and ratios to the peer")
    for name in sys.argv[1:] or known:
        with tempfile.TemporaryDirectory(prefix="bench-", dir="/var/tmp") as folder:
            work = Path(folder)
            os.environ["CLOCHE_HOME"] = str(work / "home")
            known[name](work, make_busybox_root(work / "busybox"))
            time.sleep(0.5)  # for the last keeper to finish


main()
