"""Times what `record_changes` adds to a command, and a page of the audit log as that grows.

Each is timed from a client, in turns with what it is compared to, and its result is checked.
"""

import argparse
import sqlite3
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from rig.filling import add_files

import oxios
from oxios_server.core.account import record_body
from oxios_server.core.store import Record, chain

COMMANDS = {
    "Reads a file": "cat src/package0/module0/file0.py",
    "Writes to a file": "echo >> src/package0/module0/file0.py",
    "Renames a file into place": "echo > draft && mv draft saved",
}
PAGE = 20
TERMS = {"allow": ["security:read"], "auto_toolchains": False, "caches": False}


def medians(jobs, rounds):
    """In milliseconds. The first round is not counted."""
    times = [[] for _ in jobs]
    for _ in range(rounds + 1):
        for job, taken in zip(jobs, times, strict=True):
            started = time.perf_counter()
            job()
            taken.append((time.perf_counter() - started) * 1000)
    return [statistics.median(taken[1:]) for taken in times]


def recording(scratch, files, rounds):
    def run(handle, line):
        assert handle.exec.run(shell=line).exit_code == 0

    add_files(workspace := scratch / "work", files)
    print(f"| A command among {files:,} files | Unrecorded, ms | Recorded, ms | Ratio |")
    print("|---|--:|--:|--:|")
    with oxios.local(workspace=workspace, home=scratch / "home", **TERMS) as plain:
        recorded = plain.narrow(record_changes=True)
        for name, line in COMMANDS.items():
            # The unrecorded one does not rename, or the recorded one would pay for that too.
            other = line if "mv" not in line else "echo > draft"
            off, on = medians([partial(run, plain, other), partial(run, recorded, line)], rounds)
            print(f"| {name} | {off:.1f} | {on:.1f} | {on / off:.1f}× |", flush=True)
        assert plain.security.count(filter={"event": "changes"}).count == 2 * (rounds + 1)


def fill(home, top, count):
    """Spreads a page of wanted records evenly among the others. Returns the middle time."""
    with closing(sqlite3.connect(home / "state.db")) as db, db:
        last = Record(*db.execute("SELECT * FROM audit ORDER BY sequence DESC").fetchone())
        for number in range(count):
            name = f"other{number // 10}" if number % (count // PAGE) else "wanted"
            if number == count // 2:
                middle = datetime.now(UTC)
            facts = {"labels": [name], "workspace": f"/{name}", "host": f"{name}.example"}
            body = record_body("changes", "", (top, name), changed=[f"/{name}/{number}"], **facts)
            last = chain.following(last, body)
            db.execute("INSERT INTO audit VALUES (?, ?, ?)", (last.sequence, body, last.hash))
    return middle


def searching(scratch, records, rounds):
    def page(kernel, wanted):
        assert len(kernel.security.query(filter=wanted, page_size=PAGE).records) == PAGE

    print(f"\n| A page by | Among {records:,} records, ms | At ten times the log |")
    print("|---|--:|--:|")
    (workspace := scratch / "empty").mkdir()
    with ExitStack() as held:
        jobs = {}
        for count in (records, 10 * records):
            home = scratch / f"home{count}"
            kernel = held.enter_context(oxios.local(workspace=workspace, home=home, **TERMS))
            filters = {"since": fill(home, kernel.token.id, count), "link": "wanted"}
            filters |= {"label": "wanted", "workspace": "/wanted", "path": "/wanted"}
            for name, value in {**filters, "host": "wanted.example"}.items():
                jobs.setdefault(name, []).append(partial(page, kernel, {name: value}))
        for name, pair in jobs.items():
            small, large = medians(pair, rounds)
            print(f"| `{name}` | {small:.1f} | {large / small:.2f}× |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--records", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        recording(Path(folder).resolve(), arguments.files, arguments.rounds)
        searching(Path(folder).resolve(), arguments.records, arguments.rounds)


if __name__ == "__main__":
    main()
