"""For each number on standard input, runs an agent that is killed at that point of its saving.

Each write has three points: before it, halfway through it, and after it.
"""

import itertools
import os
import signal
import sys

import oxios
from oxios.agent import AgentRuntime, Conversations


def run(point, folder):
    points, write = itertools.count(), os.pwrite

    def dying(fd, data, at):
        for part in (b"", data[: len(data) // 2], data):
            write(fd, part, at)
            if next(points) == point:
                os.kill(os.getpid(), signal.SIGKILL)
        return len(data)

    os.pwrite = dying
    runtime = AgentRuntime(oxios.connect(), "inline/bot", conversations=Conversations(folder))
    runtime.run("append the letters")


for line in sys.stdin:
    if not (child := os.fork()):
        run(int(line), f"{sys.argv[1]}/{int(line)}")
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
