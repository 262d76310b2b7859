"""An engine whose pool can be looked into."""

import threading

from harness import eventually
from oxios_sandbox.spec import Command


class Stocked:
    """An engine, and one spec that it has been asked for often enough to keep a stock."""

    def __init__(self, engine, spec):
        self.engine, self.spec = engine, spec
        self.pool = engine._pool(engine.host, "process")

    def run(self, line):
        """The output, and the init that it ran in."""
        with self.engine.open(self.spec) as sandbox:
            process = sandbox.spawn(Command(("sh", "-c", line), timeout=60))
            output = b"".join(data for stream, data in process.output() if stream == 1)
            self.exit = process.wait()
            return output, sandbox._init

    def stock(self):
        stocks = list(self.pool._stocks.values())
        return list(stocks[-1].inits) if stocks else []

    def settle(self):
        """Waits until the pool has done what it has been asked so far."""
        self.pool._tasks.put((done := threading.Event()).set)
        assert done.wait(60)

    def waiting(self):
        for _ in range(3):
            self.run("true")
        self.settle()
        assert len(self.stock()) >= 2
        eventually(lambda: all(init.has_answered() for init in self.stock()))
        return self.stock()
