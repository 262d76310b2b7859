"""A service with 20 tenants over TLS: a workspace, a disk limit and a bill for each.

It starts a kernel of its own on loopback, and needs `openssl`. Run it with:
python examples/service.py. docs/service.md is the guide.
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import oxios

TENANTS = [f"customer-{number:02}" for number in range(20)]
CONFIG = """version = 1
listen = ["tls://127.0.0.1:0"]
tls = {certificate = "kernel.pem", key = "kernel.key"}
storage = {root = "storage"}
"""
CERTIFICATE = """openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1
-subj /CN=kernel -addext subjectAltName=IP:127.0.0.1 -keyout kernel.key -out kernel.pem"""


@contextmanager
def serving(folder):
    """What an operator sets up once. Gives the address, and the backend's token."""
    subprocess.run(CERTIFICATE.split(), cwd=folder, check=True, capture_output=True)
    (folder / "oxios.toml").write_text(CONFIG)
    command = [sys.executable, "-m", "oxios_server", "serve", "--json"]
    env = {**os.environ, "OXIOS_HOME": f"{folder}/home", "OXIOS_CONFIG": f"{folder}/oxios.toml"}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as kernel:
        try:
            line = next((line for line in kernel.stderr if '"serving"' in line), None)
            address = json.loads(line or sys.exit("the kernel did not start"))["address"]
            credential = (folder / "home/owner.token").read_text()
            with oxios.connect(address, credential, ca=folder / "kernel.pem") as owner:
                backend = owner.mint("worker", volume="tenants", unmask=["./.env"]).token
            yield address, backend
        finally:
            kernel.terminate()
            kernel.communicate()


def sign_up(backend, name):
    """Offline: the kernel first hears of a tenant when it calls."""
    return backend.narrow(label=name, volume=f"tenants/{name}", disk="5M", ttl="10m", max_cpu=60)


def work(tenant, name):
    """What a customer does with its token. Gives its sandbox, and the files that it sees."""
    tenant.files.write(path=f"{name}.txt", text="fig plum fig\n")
    box = tenant.sandboxes.create().id
    tenant.exec.run(shell="wc -w *.txt > count; echo kept > /tmp/state", sandbox_id=box)
    return box, [entry.name for entry in tenant.files.ls().entries]


def overspend(tenant):
    result = tenant.exec.run(shell="head -c 20M /dev/zero > big")
    print(f"over its disk: {result.message}")
    print(f"it still has:  {tenant.files.read(path='count').text.strip()}")
    tenant.exec.run(argv=["rm", "big"])
    print(f"after rm, a write exits with {tenant.exec.run(shell='echo 1 > small').exit_code}")


def main(folder):
    with serving(folder) as (address, token):

        def connect(token):
            return oxios.connect(address, token, ca=folder / "kernel.pem")

        backend = connect(token)
        # Each has a connection of its own, and only the text of its token.
        tenants = {name: connect(sign_up(backend, name).token.reveal()) for name in TENANTS}
        with ThreadPoolExecutor(len(TENANTS)) as pool:
            done = dict(zip(TENANTS, pool.map(work, tenants.values(), TENANTS), strict=True))
        alone = sum(seen == ["count", f"{name}.txt"] for name, (_, seen) in done.items())
        print(f"{alone} of {len(TENANTS)} tenants see only their own files, over {address[:3]}")

        greedy, staying, leaving = TENANTS[:3]
        overspend(tenants[greedy])

        renewed = tenants[staying].with_token(backend.renew(tenants[staying], ttl="20m").token)
        state = renewed.files.read(path="/tmp/state", sandbox_id=done[staying][0]).text
        print(f"after a renewal, its sandbox's state is {state.strip()}")

        backend.tokens.revoke(id=tenants[leaving].token.id)
        backend.volumes.delete(name=f"tenants/{leaving}")

        sizes = {each.name: each.used_bytes for each in backend.volumes.list().volumes}
        print(f"{'tenant':12} {'calls':>5} {'CPU ms':>7} {'disk kB':>8}")
        for name, tenant in tenants.items():
            used, size = (
                backend.budget.usage(id=tenant.token.id).total,
                sizes.get(f"tenants/{name}"),
            )
            disk = "deleted" if size is None else size // 1000
            print(f"{name:12} {used.calls:5} {used.cpu_seconds * 1000:7.0f} {disk:>8}")
        for handle in (backend, *tenants.values()):
            handle.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch).resolve())
