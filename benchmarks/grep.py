"""Times files.grep against ripgrep over a generated tree of 50,000 source files.

files.grep is timed from a client, through a kernel and its sandbox. The RE2 engine, which is what a
host without ripgrep gets, is timed in this process. All three must find the same lines.
"""

import argparse
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import oxios
from oxios_sandbox.files.grep import grep
from oxios_sandbox.paths import Files
from oxios_sandbox.spec import View

PATTERNS = {
    "rare text": "needle_42",
    "rare expression": r"\bneedle_\d+",
    "ignoring case": r"(?i)NEEDLE.*2$",
    "no literal to look for": r"[a-z]{6}_[0-9]{2}$",
    "one file in ten": "haystack",
}
LIMIT = 20_000


def make_tree(root, count):
    """Each file is 120 lines of the standard library's os.py."""
    source = Path(os.__file__).read_text().splitlines(keepends=True)
    choices = random.Random(0)
    for number in range(count):
        folder = root / f"package{number // 1000}" / f"module{number // 20}"
        folder.mkdir(parents=True, exist_ok=True)
        start = choices.randrange(len(source) - 120)
        marks = "needle_42\n" * (number % 500 == 0) + "haystack\n" * (number % 10 == 0)
        (folder / f"file{number}.py").write_text("".join(source[start : start + 120]) + marks)
    (root / ".gitignore").write_text("*.pyc\nbuild/\n/dist\n")


def compare(root, kernel, pattern, rounds):
    def ripgrep():
        argv = ["rg", "--no-config", "--no-require-git", "-n", pattern, "."]
        lines = subprocess.check_output(argv, cwd=root, text=True).splitlines()
        return {(path[2:], int(line)) for path, line, _ in (x.split(":", 2) for x in lines)}

    def tool():
        found = kernel.files.grep(pattern=pattern, limit=LIMIT)
        assert found.engine == "ripgrep"
        return {(match.path, match.line) for match in found.matches}

    def fallback():
        found = grep(Files(View(str(root), (str(root),))), pattern, limit=LIMIT)
        return {(match.path, match.line) for match in found.matches}

    expected = ripgrep()
    times = {search: [] for search in (ripgrep, tool, fallback)}
    for _ in range(rounds):
        for search, taken in times.items():
            started = time.perf_counter()
            found = search()
            taken.append(time.perf_counter() - started)
            assert found == expected, search.__name__
    return len(expected), *map(statistics.median, times.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve() / "tree"
        make_tree(root, arguments.files)
        print("| Search | Matches | ripgrep, ms | `files.grep` | Without ripgrep |")
        print("|---|---|---|---|---|")
        with oxios.local("readonly", workspace=root, home=f"{scratch}/home") as kernel:
            for name, pattern in PATTERNS.items():
                matches, base, tool, alone = compare(root, kernel, pattern, arguments.rounds)
                ratios = f"{tool / base:.2f}× | {alone / base:.2f}×"
                print(f"| {name} | {matches} | {base * 1000:.0f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
