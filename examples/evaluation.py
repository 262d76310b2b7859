"""Prepares one Debian environment, and runs 50 episodes from it, 8 at a time.

    mmdebstrap --variant=apt stable debian.tar
    python examples/evaluation.py debian.tar

The source can be anything that `oxios image import` takes. A script stands in for the model, and
gets one task in ten wrong. docs/evaluation.md is the guide.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import oxios

EPISODES, AT_ONCE = 50, 8
TASK = {
    "/testbed/add.sh": "echo $(($1 - $2))\n",
    "/testbed/test.sh": 'test "$(sh /testbed/add.sh 2 3)" = 5\n',
}
PLACES = "/testbed /tmp /root /usr/local"


def run(handle, box, line):
    result = handle.exec.run(shell=line, sandbox_id=box, timeout_seconds=600)
    if result.exit_code:
        sys.exit(f"{line}: {result.message}{result.stderr.decode()}")
    return result.stdout.decode()


def prepare(kernel, packages):
    """Only this step has the network."""
    box = kernel.sandboxes.create(image="debian", root=True).id
    if packages:
        run(kernel, box, f"apt-get update && apt-get install -y {' '.join(packages)}")
    for path, text in TASK.items():
        kernel.files.write(path=path, text=text, sandbox_id=box)
    saved = kernel.sandboxes.snapshot(id=box, label="prepared").id
    kernel.sandboxes.close(id=box)
    return saved


def agent(handle, box, number):
    edit = {"old": "-", "new": "*" if number % 10 == 9 else "+"}
    handle.files.edit(path="/testbed/add.sh", edits=[edit], sandbox_id=box)
    run(handle, box, f"for place in {PLACES}; do touch $place/episode-{number}; done")


def episode(kernel, saved, number):
    handle = kernel.narrow(label=f"episode {number}", net=[], ttl="10m", disk="100M", max_cpu=60)
    try:
        box = handle.sandboxes.create(snapshot=saved, root=True, cwd="/testbed").id
        agent(handle, box, number)
        marks = run(handle, box, f"find {PLACES} -name 'episode-*' -printf '%f\\n'").split()
        # The agent could have changed the test, so it is put there anew.
        kernel.files.write(path="/testbed/test.sh", text=TASK["/testbed/test.sh"], sandbox_id=box)
        passed = kernel.exec.run(argv=["sh", "test.sh"], sandbox_id=box).exit_code == 0
        return passed, set(marks) - {f"episode-{number}"}
    finally:
        # This ends its sandbox, and no other.
        kernel.tokens.revoke(id=handle.token.id)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("source", help="a Debian image")
    parser.add_argument("--install", metavar="PACKAGE", action="append", default=[])
    parser.add_argument("--net", metavar="HOST", action="append", default=[], help="apt's")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        importing = ["-m", "oxios_server", "image", "import", arguments.source, "--name", "debian"]
        subprocess.run(["env", f"OXIOS_HOME={home}", sys.executable, *importing], check=True)
        terms = {"images": ["debian"], "root": True, "net": arguments.net}
        with oxios.local(home=home, auto_toolchains=False, caches=False, **terms) as whole:
            # No folder of this machine.
            kernel = whole.narrow(read=[], workspace="/")
            saved, start = prepare(kernel, arguments.install), time.monotonic()
            with ThreadPoolExecutor(AT_ONCE) as pool:
                results = list(pool.map(lambda n: episode(kernel, saved, n), range(EPISODES)))
            seconds = time.monotonic() - start
            kernel.snapshots.delete(id=saved)
        # The image may have files of other users, which only oxios can remove.
        removing = ["-m", "oxios_server", "image", "remove", "debian"]
        subprocess.run(["env", f"OXIOS_HOME={home}", sys.executable, *removing], check=True)
    print(f"{sum(passed for passed, _ in results)} of {EPISODES} passed, in {seconds:.1f} s")
    print(f"{sum(bool(others) for _, others in results)} saw another episode's files")


if __name__ == "__main__":
    main()
