"""Mixed calls from many clients, and what the kernel holds after each fifth of them."""

import argparse
import contextlib
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import oxios


def revoked_child(kernel):
    child = kernel.narrow(ttl=600)
    child.processes.start(argv=["sleep", "600"])
    kernel.tokens.revoke(token=child.token)


def refused(kernel):
    with contextlib.suppress(oxios.PermissionDenied):
        kernel.files.read(path="/etc/hosts")
        raise SystemExit("a read outside the grant was allowed")


def command(kernel):
    if kernel.exec.run(argv=["cat", "note"]).stdout != b"text":
        raise SystemExit("a command went wrong")


MIX = {
    lambda kernel: kernel.files.read(path="note"): 40,
    lambda kernel: kernel.narrow(read=["."]).files.ls(): 20,
    lambda kernel: kernel.files.write(path=f"out/{random.randrange(50)}", text="x"): 10,
    lambda kernel: kernel.tokens.inspect(): 10,
    refused: 10,
    command: 9,
    revoked_child: 1,
}


def family(pid):
    found = [pid]
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found += (p for child in listing.read_text().split() for p in family(child))
    return found


def footprint(pid):
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    descriptors = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return (
        int(status["VmRSS"].split()[0]) >> 10,
        descriptors,
        int(status["Threads"]),
        len(family(pid)),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition(",")[0])
    parser.add_argument("--calls", type=int, default=50_000)
    parser.add_argument("--clients", type=int, default=32)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        (workspace := Path(folder, "project")).mkdir()
        (workspace / "note").write_text("text")
        kernel = stack.enter_context(oxios.local(workspace=workspace, home=Path(folder, "home")))
        connect = (oxios.connect(kernel.address, kernel.token) for _ in range(options.clients))
        clients = [stack.enter_context(client) for client in connect]
        each = -(-options.calls // options.clients // 5)

        def work(client):
            for action in random.choices(list(MIX), list(MIX.values()), k=each):
                action(client)

        row = "{:>8} {:>8} {:>8} {:>12} {:>8} {:>10}".format
        print(row("calls", "calls/s", "RSS MiB", "descriptors", "threads", "processes"))
        with ThreadPoolExecutor(options.clients) as pool:
            for stage in range(1, 6):
                start = time.perf_counter()
                list(pool.map(work, clients))
                rate = round(each * len(clients) / (time.perf_counter() - start))
                time.sleep(1)
                print(
                    row(
                        stage * each * len(clients), rate, *footprint(kernel._embedded._process.pid)
                    )
                )


if __name__ == "__main__":
    main()
