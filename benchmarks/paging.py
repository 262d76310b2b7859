"""Times paging through files.read and files.ls, and many edits in one call, at two sizes.

The second size is ten times the first, so a ratio near 10 means that the cost is linear. Each is
timed from a client, and its result is checked.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import oxios


def numbered(count):
    return [
        f"value_{number} = compute({number}, defaults)  # as configured\n"
        for number in range(count)
    ]


def reading(kernel, folder, count):
    text = "".join(numbered(count))
    (folder / "log").write_text(text)

    def run():
        pieces, offset = [], 1
        while offset:
            page = kernel.files.read(path=str(folder / "log"), offset=offset)
            pieces.append(page.text)
            offset = page.next_offset
        assert "".join(pieces) == text

    return run


def listing(kernel, folder, count):
    expected = sorted(f"file{number}" for number in range(count))
    for name in expected:
        (folder / name).touch()

    def run():
        names, more = [], True
        while more:
            page = kernel.files.ls(path=str(folder), offset=len(names))
            names += (entry.name for entry in page.entries)
            more = page.truncated
        assert names == expected

    return run


def editing(kernel, folder, count):
    """One line in ten is edited."""
    (folder / "code").write_text("".join(numbered(10 * count)))
    edits = [{"old": f"value_{n} =", "new": f"v{n} ="} for n in range(0, 10 * count, 10)]

    def run():
        done = kernel.files.edit(path=str(folder / "code"), edits=edits, dry_run=True)
        assert "+v10 =" in done.diff

    return run


WORK = {
    "`files.read`, lines": (reading, 100_000),
    "`files.ls`, entries": (listing, 10_000),
    "`files.edit`, edits": (editing, 1000),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print("| Work | Size | Time, ms | At ten times the size |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        (root := Path(scratch).resolve() / "work").mkdir()
        with oxios.local(workspace=root, home=f"{scratch}/home") as kernel:
            for name, (prepare, size) in WORK.items():
                size = int(size * arguments.scale)
                times = {
                    prepare(kernel, Path(tempfile.mkdtemp(dir=root)), count): []
                    for count in (size, 10 * size)
                }
                for _ in range(arguments.rounds):
                    for run, taken in times.items():
                        started = time.perf_counter()
                        run()
                        taken.append(time.perf_counter() - started)
                small, large = map(statistics.median, times.values())
                print(
                    f"| {name} | {size:,} | {small * 1000:.0f} | {large / small:.1f}× |", flush=True
                )


if __name__ == "__main__":
    main()
