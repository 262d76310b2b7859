"""Measures a kernel's peak memory while 1 GiB is uploaded, and then downloaded."""

import argparse
import hashlib
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import oxios
from oxios.v1.files_pb2 import UploadRequest, UploadStart

OXIOS = [sys.executable, "-m", "oxios_server"]
MIB = 1 << 20


@contextmanager
def serving(scratch):
    """A kernel in a process of its own, and a handle that may write to `scratch`/work."""
    (scratch / "work").mkdir()
    address = f"unix:{scratch}/kernel.sock"
    env = {k: v for k, v in os.environ.items() if not k.startswith("OXIOS_")}
    env |= {"OXIOS_HOME": str(scratch / "home"), "OXIOS_ADDRESS": address}
    with subprocess.Popen([*OXIOS, "serve"], env=env, stderr=subprocess.DEVNULL) as server:
        try:
            while subprocess.run([*OXIOS, "status"], env=env, capture_output=True).returncode:
                assert server.poll() is None, "the kernel did not start"
            mint = [*OXIOS, "token", "mint", "--workspace", str(scratch / "work")]
            token = subprocess.check_output(mint, env=env, text=True).strip()
            with oxios.connect(address, token) as kernel:
                yield server.pid, kernel
        finally:
            server.terminate()


def peak_mib(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def uploading(mebibytes):
    yield UploadRequest(start=UploadStart(path="big"))
    chunk = os.urandom(MIB - 8)
    for number in range(mebibytes):
        yield UploadRequest(data=number.to_bytes(8) + chunk)
    yield UploadRequest(finish=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mebibytes", type=int, default=1024)
    size = parser.parse_args().mebibytes
    with tempfile.TemporaryDirectory() as scratch, serving(Path(scratch)) as (pid, kernel):
        kernel.files.ls()
        print("| After | Kernel's peak resident memory, MiB | Seconds |\n|---|---|---|")
        print(f"| one small call | {peak_mib(pid):.0f} | |")
        started = time.perf_counter()
        stored = kernel.files.upload(uploading(size))
        print(f"| the upload | {peak_mib(pid):.0f} | {time.perf_counter() - started:.1f} |")
        started, digest = time.perf_counter(), hashlib.sha256()
        for reply in kernel.files.download(path="big"):
            digest.update(reply.data)
        print(f"| the download | {peak_mib(pid):.0f} | {time.perf_counter() - started:.1f} |")
        assert (stored.size, stored.sha256) == (size * MIB, digest.hexdigest())


if __name__ == "__main__":
    main()
