"""Warm `exec.run` of /bin/true beside bubblewrap, shuffled and interleaved in one run.

oxios is measured whole: client, gRPC, token check, audit and a fresh sandbox under the default
policy, in a workspace that has a .env and a .git to mask.
"""

import argparse
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import oxios

PAUSE_SECONDS = 0.015


def bubblewrap(workspace):
    links = [
        w for name in ("bin", "lib", "lib64") for w in ("--symlink", f"usr/{name}", f"/{name}")
    ]
    return [
        *(shutil.which("bwrap"), "--unshare-all", "--die-with-parent", "--new-session"),
        *("--ro-bind", "/usr", "/usr", *links, "--proc", "/proc", "--dev", "/dev"),
        *("--tmpfs", "/tmp", "--bind", workspace, workspace, "/bin/true"),
    ]


def measure(subjects, rounds):
    samples = {name: [] for name in subjects}
    for round in range(-10, rounds):
        for name in random.sample(list(subjects), len(subjects)):
            time.sleep(PAUSE_SECONDS)
            start = time.perf_counter()
            code = subjects[name]()
            elapsed = time.perf_counter() - start
            if code != 0:
                raise SystemExit(f"{name} exited with {code}")
            if round >= 0:
                samples[name].append(elapsed * 1000)
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=300)
    rounds = parser.parse_args().rounds
    if not shutil.which("bwrap"):
        raise SystemExit("install bubblewrap to compare with")
    with tempfile.TemporaryDirectory() as folder:
        workspace = Path(folder, "project")
        (workspace / ".git/hooks").mkdir(parents=True)
        (workspace / ".git/config").touch()
        (workspace / ".env").touch()
        with oxios.local(workspace=workspace, home=Path(folder, "home")) as kernel:
            command, box = bubblewrap(workspace), kernel.sandboxes.create().id
            true = {"argv": ["/bin/true"]}
            print(kernel.exec.run(**true).isolation)
            samples = measure(
                {
                    "no sandbox": lambda: subprocess.call(["/bin/true"]),
                    "bubblewrap": lambda: subprocess.call(command),
                    "oxios, fresh sandbox": lambda: kernel.exec.run(**true).exit_code,
                    "oxios, new token": lambda: kernel.narrow(ttl=60).exec.run(**true).exit_code,
                    "oxios, persistent": lambda: kernel.exec.run(**true, sandbox_id=box).exit_code,
                },
                rounds,
            )
    base = statistics.median(samples["bubblewrap"])
    print(f"{'':22}{'median ms':>10}{'p99 ms':>10}{'x bubblewrap':>14}")
    for name, times in samples.items():
        median, p99 = statistics.median(times), statistics.quantiles(times, n=100)[98]
        print(f"{name:22}{median:10.2f}{p99:10.2f}{median / base:14.2f}")


if __name__ == "__main__":
    main()
