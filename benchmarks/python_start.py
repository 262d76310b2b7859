"""What the program `python` costs: its first use, a script's call of a tool, and arithmetic.

compare.py measures a warm start.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import oxios

CALLS = 200
LOOP = """
import time
began = time.perf_counter()
sum(n * n % 7 for n in range(2_000_000))
print(time.perf_counter() - began)
"""
READS = f"""
import time, oxios
began = time.perf_counter()
for _ in range({CALLS}):
    oxios.files.read(path="a.txt")
print((time.perf_counter() - began) / {CALLS})
"""


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def main(folder, home):
    (folder / "a.txt").write_text("a\n")
    host = "/usr/bin/python3"
    with oxios.local(home=home, workspace=folder) as kernel:

        def script(code):
            result = kernel.programs.run(name="python", arguments={"code": code})
            assert result.exit_code == 0, result
            return result.stdout

        print(f"first use: {seconds(lambda: script('pass')):.1f} s")
        outside = sum(seconds(lambda: kernel.files.read(path="a.txt")) for _ in range(CALLS))
        inside = float(script(READS))
        print(f"files.read from a script: {inside * 1000:.2f} ms,", end=" ")
        print(f"{inside * CALLS / outside:.2f} x the same call over gRPC")
        native = float(subprocess.check_output([host, "-c", LOOP]))
        print(f"a loop of arithmetic: {float(script(LOOP)) / native:.1f} x the host's Python")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as fresh:
        # A home may be named, to leave the build out.
        main(Path(scratch), sys.argv[1] if sys.argv[1:] else fresh)
