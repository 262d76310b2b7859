from contextlib import ExitStack, closing

from harness import eventually
from oxios_sandbox import pool
from oxios_sandbox.engine import Engine
from oxios_sandbox.spec import Command, Spec, View
from stocked import Stocked


def test_the_pool_shrinks_after_a_burst_of_commands_that_outlast_its_trimming(monkeypatch):
    monkeypatch.setattr(pool, "_TRIM_SECONDS", 0.05)
    with closing(Engine()) as engine:
        bench = Stocked(engine, Spec(View()))
        bench.waiting()
        with ExitStack() as held:
            running, waiting = [], set()
            for _ in range(8):
                bench.pool._stock_up(engine._planner.plan(bench.spec, persistent=False))
                waiting.update(bench.stock())
                sandbox = held.enter_context(engine.open(bench.spec))
                running.append(sandbox.spawn(Command(("sleep", "0.7"))))
            for process in running:
                process.wait()
            assert sum(process._owner._init in waiting for process in running) > 4
        eventually(lambda: len(bench.stock()) == 2)
