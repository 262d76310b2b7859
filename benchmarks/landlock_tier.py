"""What the landlock tier's supervisor adds to ordinary work, as ratios to no sandbox.

Run it where there are no user namespaces, or else under
`bwrap --unshare-user --disable-userns --dev-bind / / --`. Each figure is the best of its rounds,
timed inside the sandbox.
"""

import subprocess
import tempfile
from pathlib import Path

import oxios

ROUNDS, FILES = 15, 5000
WORK = {
    "python3 -c pass": "/usr/bin/python3 -c pass",
    "Compile and link a small C program": "cc m.c",
    f"git status, {FILES:,} files": "git status --short",
    f"Read {FILES:,} files": "cat files/*",
    "Make and remove 500 files": "touch new{1..500}; rm new*",
}


def timed(line):
    return ["bash", "-c", f"TIMEFORMAT=%3R; time {{ {line}; }} > /dev/null"]


def fill(folder):
    (folder / "files").mkdir(parents=True)
    (folder / "m.c").write_text('#include <stdio.h>\nint main() { puts("hello"); }\n')
    for number in range(FILES):
        (folder / f"files/{number}").write_text("same")
    commit = "git init -q; git add .; git -c user.name=a -c user.email=a@b.test commit -qm a"
    subprocess.run(commit, shell=True, cwd=folder, check=True)


def main(folder, home):
    fill(folder)
    with oxios.local(home=home, workspace=folder) as kernel:

        def outside(argv):
            return float(subprocess.run(argv, cwd=folder, capture_output=True).stderr)

        def inside(argv):
            result = kernel.exec.run(argv=argv)
            assert result.isolation.tier == "landlock", __doc__
            return float(result.stderr)

        def beside_a_secret(argv):
            (folder / ".env").touch()
            try:
                return inside(argv)
            finally:
                (folder / ".env").unlink()

        print("| | No sandbox | In a repository | With a hidden `.env` |\n|---|--:|--:|--:|")
        for name, line in WORK.items():
            ways = (outside, inside, beside_a_secret)
            rounds = [[way(timed(line)) for way in ways] for _ in range(ROUNDS)]
            plain, *others = map(min, zip(*rounds, strict=True))
            ratios = " | ".join(f"{each / plain:.1f}×" for each in others)
            print(f"| {name} | {plain * 1000:.0f} ms | {ratios} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch, "work"), f"{scratch}/home")
