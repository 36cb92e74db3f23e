"""Two nodes of a fleet, on loopback."""

import contextlib
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from .harness import CLOCHE, ROOT, Job, in_turns, output, report
from .serving import Link, Server

NODES, EACH = 100, 100
# The rest of a large fleet, as far as the database can tell. They are always heard, and drain.
STAND_INS = f"""SET search_path = cloche;
INSERT INTO nodes (name, home, url, seen_at, beat, lost_after, serving, draining)
    SELECT 'z' || n, '', 'none', now(), '1 h', '1 h', true, true FROM generate_series(3, {NODES}) n;
INSERT INTO sandboxes (id, state, provider, version, held, labels, fields, node)
    SELECT left(md5(n || '.' || i), 16), state, provider, 1, true, labels, fields, 'z' || n
    FROM (SELECT * FROM sandboxes LIMIT 1) one, generate_series(3, {NODES}) n,
        generate_series(1, {EACH}) i"""
COUNTERS = """SELECT json_build_object(
    'statements', (SELECT sum(calls) FROM pg_stat_statements),
    'log_bytes', pg_current_wal_insert_lsn() - '0/0',
    'writes', pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
    'pids', (SELECT json_agg(pid) FROM pg_stat_activity WHERE pid != pg_backend_pid()))"""


@contextlib.contextmanager
def two_nodes(work: Path) -> Iterator[tuple[str, list[Server]]]:
    """Yields the store's URL too."""
    holding = [str(ROOT / "scripts/with-postgres"), "sh", "-c", "echo $CLOCHE_TEST_STORE; cat"]
    counting = os.environ | {"POSTGRES_OPTIONS": "-c shared_preload_libraries=pg_stat_statements"}
    with contextlib.ExitStack() as stack:
        postgres = stack.enter_context(
            subprocess.Popen(holding, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=counting)
        )
        assert postgres.stdout
        store = postgres.stdout.readline().decode().strip()
        servers: list[Server] = []
        for name in ("a", "b"):
            argv = ["env", f"CLOCHE_STORE={store}", f"CLOCHE_NODE={name}"]
            argv += [f"CLOCHE_HOME={work / name}", CLOCHE]
            flags = ["--json", "--listen", "127.0.0.1:0", "--max-memory", "1t"]
            log = stack.enter_context(open(work / f"{name}.log", "wb"))
            process = stack.enter_context(
                subprocess.Popen([*argv, "serve", *flags], stdout=subprocess.PIPE, stderr=log)
            )
            stack.callback(process.terminate)
            servers.append(Server(process))
            servers[-1].key = servers[0].key
        stack.callback(lambda: Link(servers[0]).call("DELETE /sandboxes?labels=bench%3D1"))
        yield store, servers


def create(link: Link) -> str:
    box: str = link.call("POST /sandboxes", {"image": "host", "labels": {"bench": "1"}})["id"]
    return box


def run_true(link: Link, box: str) -> Job:
    return lambda: link.call(f"POST /sandboxes/{box}/exec", {"argv": ["/bin/true"]})


def forwarded_exec(work: Path, busybox: Path) -> None:
    with two_nodes(work) as (_, (a, b)):
        near, far = Link(a), Link(b)
        box = create(near)  # a tie goes to the node that is asked
        jobs = {"at its node": run_true(near, box), "cloche forwarded exec": run_true(far, box)}
        times = in_turns(jobs, 30, burst=50)
    report("Exec of /bin/true in a fleet, on a kept connection", times, "at its node", 2)


def spent(store: str, job: Callable[[], object]) -> dict[str, float]:
    """What the database does while job runs, and for how many seconds that is."""

    def read() -> dict[str, float]:
        counters = json.loads(output("psql", "-XAtc", COUNTERS, store))
        counters["cpu_ms"] = sum(
            int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e6
            for pid in counters.pop("pids")
        )
        return {**counters, "seconds": time.monotonic()}

    before = read()
    job()
    return {name: value - before[name] for name, value in read().items()}


def database_work(work: Path, busybox: Path) -> None:
    count = 300
    with two_nodes(work) as (store, (a, _)):
        link = Link(a)
        boxes = [create(link) for _ in range(2 * EACH)]
        far = next(x for x in boxes if link.call(f"GET /sandboxes/{x}")["node"] == "b")
        output("psql", "-Xqc", f"CREATE EXTENSION pg_stat_statements; {STAND_INS}", store)
        output("psql", "-Xqc", "VACUUM ANALYZE", store)
        # So that each goes to the other node, as nearly all do in a large fleet.
        link.call("POST /nodes/a/drain")
        time.sleep(10)  # for the nodes to work through what the stand-ins have added
        idle = spent(store, lambda: time.sleep(10))
        rows = {
            "a node, each second": {
                name: each / (2 * idle["seconds"]) for name, each in idle.items()
            }
        }
        jobs = {
            "a create and a delete": lambda: link.call(f"DELETE /sandboxes/{create(link)}"),
            "an exec": run_true(link, far),
        }
        for title, job in jobs.items():
            used = spent(store, lambda: [job() for _ in range(count)])  # noqa: B023
            share = used["seconds"] / idle["seconds"]
            rows[title] = {name: (each - share * idle[name]) / count for name, each in used.items()}
    print(f"\nPostgreSQL's work, with {NODES} nodes of {EACH} sandboxes in its tables")
    for title, row in rows.items():
        print(
            f"  {title:<24} {row['statements']:6.1f} statements {row['writes']:5.1f} writes"
            f" {row['cpu_ms']:6.2f} ms of CPU {row['log_bytes'] / 1024:6.1f} KiB of log"
        )


BENCHMARKS = [forwarded_exec, database_work]
