"""Real kernels and real commands for the tests."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import oxios
from oxios._shared.terms import LISTS, as_list
from oxios_server.cli.grants import first_link

OXIOS = [sys.executable, "-P", "-m", "oxios_server"]
# The system's, which every sandbox can see.
PYTHON = "/usr/bin/python3"
# A slow machine multiplies each bound on waiting by this.
PATIENCE = 1


def cli(*arguments, home, token=None, env=None, wrapper=(), **options):
    """Runs the `oxios` command. Text by default."""
    environment = {**os.environ, "OXIOS_HOME": str(home), **(env or {})}
    if token is not None:
        environment["OXIOS_TOKEN"] = token if isinstance(token, str) else token.reveal()
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    options = {"capture_output": True, "text": True, "timeout": 120, **options}
    return subprocess.run([*wrapper, *OXIOS, *map(str, arguments)], env=environment, **options)


def eventually(condition, seconds=20):
    """Returns the condition's value once it is true. The bound is for a hang, not for speed."""
    deadline = time.monotonic() + seconds * PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def python(handle, code, **options):
    return handle.exec.run(argv=[PYTHON, "-c", code], **options)


def admitted(handle):
    """Makes one call, and says whether the budget had room for it."""
    try:
        handle.processes.list()
    except oxios.BudgetExceeded:
        return False
    return True


class Inside:
    """A new persistent sandbox, whose attributes are the file tools as they act in it."""

    def __init__(self, handle, **asked):
        self.handle = handle
        self.id = handle.sandboxes.create(**asked).id

    def __getattr__(self, tool):
        return lambda **request: getattr(self.handle.files, tool)(sandbox_id=self.id, **request)

    def sh(self, line, **options):
        result = self.handle.exec.run(shell=line, sandbox_id=self.id, **options)
        assert result.exit_code == 0, result
        return result.stdout.decode()


class Sleeper:
    """A `sleep` that can be found among the host's processes."""

    def __init__(self):
        self.seconds = f"300.{uuid.uuid4().int % 10**12}"
        self.argv = ["sleep", self.seconds]
        self.shell = f"sleep {self.seconds}"

    def count(self):
        return len(self.pids())

    def pids(self):
        found = []
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            try:
                if path.read_bytes() == f"sleep\0{self.seconds}\0".encode():
                    found.append(int(path.parent.name))
            except OSError:
                continue
        return found


def _group_lives(group):
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, found = path.read_text().rpartition(")")[2].split()[:3]
            if int(found) == group and state != "Z":
                return True
    return False


class Server:
    """`oxios serve` in a process of its own. `wrapper` is a command to run it under.

    `flags` are more of its flags. With `address=False` the configuration says where it listens.
    `connection` is the owner's keyword arguments to `oxios.connect`.
    """

    def __init__(
        self,
        home,
        *,
        address=None,
        env=None,
        wrapper=(),
        command=OXIOS,
        own_mounts=False,
        connection=None,
        flags=(),
    ):
        self.home = Path(home)
        if address is not False:
            flags = ["--address", address or f"unix:{self.home}/kernel.sock", *flags]
        self.log = self.home.parent / f"log-{uuid.uuid4().hex}"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*wrapper, *command, "serve", "--json", *map(str, flags)],
                env={**os.environ, "OXIOS_HOME": str(home), **(env or {})},
                stdin=subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,
            )
        eventually(
            lambda: '"serving"' in self.log.read_text() or self.process.poll() is not None, 60
        )
        assert self.process.poll() is None, self.log.read_text()
        self.serving = next(line for line in self.logged() if line["event"] == "serving")
        self.address = self.serving["address"]
        # As the kernel sees it, which differs if the wrapper mounts something there.
        self.seen_home = (
            Path(f"/proc/{self.process.pid}/root{self.home}") if own_mounts else self.home
        )
        self.owner = oxios.connect(
            self.address, (self.seen_home / "owner.token").read_text(), **(connection or {})
        )

    def logged(self):
        """The whole lines of its log so far."""
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]

    def mint(self, policy="worker", *, unmask=(), **terms):
        plain = {k: as_list(v) if k in LISTS else v for k, v in terms.items()}
        link = first_link(str(policy), plain, unmask)
        return self.owner.with_token(self.owner.tokens.mint(grant=link).token)

    def cli(self, *arguments, env=None, **options):
        env = {"OXIOS_ADDRESS": self.address, **(env or {})}
        return cli(*arguments, home=self.home, env=env, **options)

    def audit(self, handle=None):
        """The audit records, or those that carry one token's link."""
        bodies = (record.body for page in self.owner.audit.export() for record in page.records)
        records = [json.loads(body) for body in bodies if not handle or handle.token.id in body]
        return [record for record in records if not handle or handle.token.id in record["links"]]

    def children(self):
        listings = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        return [int(pid) for listing in listings for pid in listing.read_text().split()]

    def stop(self, how=signal.SIGTERM):
        if self.process.poll() is None:
            os.killpg(self.process.pid, how)
            self.process.wait(30)
            # A wrapper may exit before the kernel that it runs.
            eventually(lambda: not _group_lives(self.process.pid))
        self.owner.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
