from contextlib import ExitStack, closing

from harness import eventually
from oxios_policies.patterns import Pattern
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


def test_waiting_sandboxes_hold_only_so_many_listeners(monkeypatch):
    listeners = tuple(("127.0.0.1", port) for port in range(2000, 2004))
    with closing(Engine()) as engine:
        bench = Stocked(engine, Spec(View(), listeners=listeners))
        plan = engine._planner.plan(bench.spec, persistent=False)
        for most, fit in (9, 2), (12, 3):
            monkeypatch.setitem(pool._MAX_HELD, "listeners", most)
            monkeypatch.setattr(pool, "_TRIM_SECONDS", 60)
            for _ in range(4):
                bench.pool._stock_up(plan)
            assert len(bench.stock()) == fit


def test_many_masks_are_sealed_ahead_in_fewer_sandboxes(monkeypatch, proj):
    monkeypatch.setattr(pool, "_TRIM_SECONDS", 60)
    for number in range(200):
        (proj / str(number)).mkdir()
        (proj / f"{number}/key").write_text("canary")
    (proj / "0/note").write_text("plain")
    view = View(str(proj), write=(str(proj),), hide=(Pattern(str(proj), ("*", "key")),))
    with closing(Engine()) as engine:
        bench = Stocked(engine, Spec(view))
        for _ in range(5):
            bench.pool._stock_up(engine._planner.plan(bench.spec, persistent=False))
        waiting = bench.stock()
        output, init = bench.run("cat */*")
        assert (len(waiting), output, init in waiting) == (2, b"plain", True)
