"""A client: a process that does one job when told to, and times it.

Each subject has its own. A peer that forks would otherwise pay for another's libraries, and leave
the next subject to fault its pages back in.
"""

import importlib
import json
import subprocess
import sys
import time
from dataclasses import asdict, is_dataclass
from pathlib import Path

from rig.kernels import environment

PAUSE_SECONDS = 0.015


class Failed(Exception):
    """A job could not run, or its result was wrong."""


def expect(found, wanted):
    if found != wanted:
        raise Failed(f"got {found!r:.300}, not {wanted!r:.100}")


class Client:
    """`job` is a function that prepares from `arguments`, and returns the action to repeat.

    An action that returns something has measured itself.
    """

    def __init__(self, job, *arguments):
        self._process = subprocess.Popen(
            [sys.executable, "-c", "from rig.client import obey; obey()"],
            cwd=Path(__file__).parents[1],
            env=environment(GRPC_ENABLE_FORK_SUPPORT="0", GRPC_VERBOSITY="NONE"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._name = job.__name__
        plain = [asdict(each) if is_dataclass(each) else each for each in arguments]
        self.tell(job.__module__, job.__name__, plain)

    def tell(self, *order):
        print(json.dumps(order), file=self._process.stdin, flush=True)

    def hear(self):
        """The first answer says that it is ready."""
        ok, answer = json.loads(self._process.stdout.readline() or '[false, "its process died"]')
        if not ok:
            raise Failed(f"{self._name}: {answer}")
        return answer

    def sample(self):
        self.tell("sample")
        return self.hear()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()


def _sample(action):
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    own = action()
    return (time.perf_counter() - start) * 1000 if own is None else own


def _sustain(action, start, end):
    """Repeats from now on, and counts the calls that finish between two readings of the clock."""
    count = 0
    while True:
        action()
        if (now := time.monotonic()) > end:
            return count
        count += now >= start


def obey():
    orders = map(json.loads, sys.stdin)
    try:
        module, job, arguments = next(orders)
        action = getattr(importlib.import_module(module), job)(*arguments)
        print(json.dumps([True, None]), flush=True)
        for name, *values in orders:
            answer = {"sample": _sample, "sustain": _sustain}[name](action, *values)
            print(json.dumps([True, answer]), flush=True)
    except KeyboardInterrupt:
        pass
    except Exception as error:
        print(json.dumps([False, " ".join(str(error).split()) or repr(error)]), flush=True)
