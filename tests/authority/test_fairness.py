"""Floods and stalled calls. What they cost in time is shown by benchmarks/compare.py."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import oxios
from harness import Sleeper, eventually
from oxios_server.core.caller import Caller
from oxios_server.ops.health import Health
from oxios_server.ops.open_calls import MOST_WAITING
from oxios_server.runtime import arrivals, scheduler, turns
from oxios_server.runtime.quota import Quota


class Line:
    """Calls that keep their turns until told to end. "a/b" is the token b, narrowed from a."""

    def __init__(self, size):
        self.turns, self.started, self._ends = turns.Turns(size, shared=1), [], []

    def call(self, *tokens):
        for token in tokens:
            count = len(self.started) + self.turns.waiting
            threading.Thread(target=self._call, args=(token,), daemon=True).start()
            eventually(lambda count=count: len(self.started) + self.turns.waiting > count)

    def _call(self, token):
        work = SimpleNamespace(on_stop=lambda hook: None, check=lambda: None)
        with self.turns.take(token.split("/"), work):
            self._ends.append((end := threading.Event(), threading.current_thread()))
            self.started.append(token)
            end.wait()

    def serve(self, count):
        """Ends the oldest calls until this many more have started, and gives those."""
        before = len(self.started)
        for served in range(before, before + count):
            waiting = self.turns.waiting
            while self.turns.waiting == waiting:
                end, thread = self._ends.pop(0)
                end.set()
                thread.join()
            eventually(lambda served=served: len(self.started) > served)
        return self.started[before:]

    def close(self):
        if self.turns.waiting:
            self.serve(self.turns.waiting)
        for end, _ in self._ends:
            end.set()


@pytest.fixture
def line(monkeypatch):
    monkeypatch.setattr(turns, "_has_lapsed", lambda call: False)
    yield (line := Line(1))
    line.close()


@pytest.mark.parametrize(
    "flood",
    [["a/flood"] * 6, [f"a/flood/{n}" for n in range(6)], ["a"] * 6, ["b"] * 6],
    ids=["a sibling", "its children", "the parent", "another tree"],
)
def test_a_quiet_call_goes_ahead_of_a_flood(line, flood):
    line.call(*flood, "a/quiet")
    if "a/quiet" not in line.started:
        # The flood's first children found no queue, and took the spare turn.
        assert line.serve(1) == ["a/quiet"]
    assert len(line.started) <= 3 and line.turns.waiting >= 4


def test_two_floods_alternate_however_many_tokens_each_has(line):
    line.call("c", "c", *(f"a/many/{n}" for n in range(6)), *["a/one"] * 4)
    served = [token.split("/")[1] for token in line.serve(7) if token != "c"]
    assert served in (["one", "many"] * 3, ["many", "one"] * 3)


@pytest.mark.parametrize(("expected_seconds", "at_once"), [(3600, 1), (0, 3)])
def test_a_flood_leaves_room_while_a_quiet_token_is_expected(
    monkeypatch, expected_seconds, at_once
):
    monkeypatch.setattr(turns, "_has_lapsed", lambda call: False)
    monkeypatch.setattr(turns, "_EXPECTED_SECONDS", expected_seconds)
    monkeypatch.setattr(turns, "_BRIEF_SECONDS", 3600)
    (line := Line(3)).call(*["flood"] * 9)
    assert line.turns._root.holding == 3
    line.call("quiet")
    line.serve(3)
    assert line.turns._root.holding - at_once in (0, 1)
    line.close()


@pytest.mark.parametrize(("brief_seconds", "started"), [(3600, 0), (0, 1)])
def test_a_heavy_call_does_not_take_the_smaller_share_from_another_token(
    monkeypatch, brief_seconds, started
):
    monkeypatch.setattr(turns, "_has_lapsed", lambda call: False)
    monkeypatch.setattr(turns, "_BRIEF_SECONDS", brief_seconds)
    (line := Line(3)).call(*["busy"] * 6, "heavy")
    for _ in range(3):
        end, thread = line._ends.pop(0)
        end.set()
        thread.join()
    assert line.turns.waiting == 3 - started
    monkeypatch.setattr(turns, "_BRIEF_SECONDS", 3600)
    eventually(lambda: len(line.started) == 4 + started)
    line.close()


@pytest.mark.parametrize("pausing", [True, False])
def test_a_call_keeps_its_turn_while_it_pauses(monkeypatch, pausing):
    monkeypatch.setattr(turns, "_LONGEST_SECONDS", 3600)
    monkeypatch.setattr(turns, "_wants_a_core", lambda thread: False)
    monkeypatch.setattr(turns.time, "clock_gettime_ns", lambda clock: 0)
    shared = turns.Turns(1, shared=1)
    with shared.take(["a"], None), shared.paused() if pausing else nullcontext():
        (call,) = shared._holders
        assert [turns._has_lapsed(call), turns._has_lapsed(call)] == [False, not pausing]


def test_nothing_pauses_for_a_call_while_it_is_queued(monkeypatch):
    monkeypatch.setattr(arrivals, "_NEW_SECONDS", 3600)
    monkeypatch.setattr(arrivals, "time", clock := SimpleNamespace(cpu=0, monotonic=lambda: 0))
    clock.thread_time, latest, awaited = lambda: clock.cpu, arrivals.Arrivals(nullcontext), []
    stopped, clock.cpu = latest.stop_for(SimpleNamespace(stopped=None)), 1
    with ThreadPoolExecutor(1) as other:
        for name in ("quiet", "flood"):
            other.submit(latest.add).result().wait = lambda _, name=name: awaited.append(name)
        queued = latest.queued()
        other.submit(queued.__enter__).result()
        stopped()
        other.submit(queued.__exit__, None, None, None).result()
        stopped()
    assert awaited == ["quiet", "flood"]


def test_a_long_computation_waits_for_a_new_call_and_is_not_starved(monkeypatch):
    monkeypatch.setattr(arrivals, "_NEW_SECONDS", 3600)
    monkeypatch.setattr(arrivals, "time", clock := SimpleNamespace(cpu=0, wall=0))
    clock.thread_time, clock.monotonic = lambda: clock.cpu, lambda: clock.wall
    latest, work = arrivals.Arrivals(nullcontext), SimpleNamespace(stopped=None)
    stopped = latest.stop_for(work)
    with ThreadPoolExecutor(1) as other:
        ended = other.submit(latest.add).result()
    ended.wait = lambda seconds: setattr(clock, "wall", clock.wall + 1)
    assert (stopped(), clock.wall) == (False, 0)
    clock.cpu = 2.5
    assert ([stopped() for _ in range(9)], clock.wall) == ([False] * 9, 3)
    clock.cpu, work.stopped = 9, "revoked"
    ended.set()
    assert (stopped(), clock.wall) == (True, 3)


def test_a_flood_of_one_call_for_each_token_leaves_spare_turns(monkeypatch):
    monkeypatch.setattr(turns, "_has_lapsed", lambda call: False)
    (line := Line(3)).call(*(f"backend/loud/{number}" for number in range(6)))
    line.call("backend/quiet", "other")
    assert {"backend/quiet", "other"} <= set(line.started) and line.turns.waiting == 2
    line.close()


def test_one_token_gets_no_spare_turn_and_nothing_is_kept_of_it(line):
    line.call("a", "a", "a")
    assert (line.started, line.turns.waiting) == (["a"], 2)
    line.close()
    eventually(lambda: not line.turns._root.branches)


def test_a_call_that_waits_gives_up_its_turn(monkeypatch):
    monkeypatch.setattr(turns, "_LONGEST_SECONDS", 3600)
    (line := Line(1)).call(*["a"] * 5)
    eventually(lambda: len(line.started) == 5)
    line.close()


def test_a_turn_that_is_kept_for_a_stalled_wait_lapses_too(monkeypatch):
    monkeypatch.setattr(turns, "_LONGEST_KEPT_SECONDS", 0.05)
    line = Line(1)
    with line.turns.take(["a"], None), line.turns.kept():
        line.call("a")
        eventually(lambda: line.started)
    line.close()


def test_a_revocation_takes_no_turn_and_a_stopped_call_leaves_the_queue(monkeypatch):
    monkeypatch.setattr(turns, "_has_lapsed", lambda call: False)
    monkeypatch.setattr(scheduler, "_MOST_TURNS", 1)
    shared, hooks = scheduler.Scheduler(), []

    def stopped():
        raise oxios.TokenRevoked("the token was revoked")

    work = SimpleNamespace(caller=Caller.stand_in("a"), on_stop=hooks.append, check=stopped)

    def call(tool):
        shared.arrivals.add()
        with shared.turn(tool, work):
            return "done"

    with ThreadPoolExecutor(2) as threads, shared.turn("exec.run", work):
        queued = threads.submit(call, "tokens.inspect")
        eventually(lambda: hooks)
        assert threads.submit(call, "tokens.revoke").result(20) == "done"
        hooks[0](None)
        assert isinstance(queued.exception(20), oxios.TokenRevoked)


def fill(quota, callers):
    """How many it takes from them, and its refusal."""
    for count, caller in enumerate(callers):
        try:
            quota.take(Caller.stand_in(caller.split("/")))
        except oxios.Unavailable as refusal:
            return count, refusal
    raise AssertionError("it refused none")


def test_a_flood_is_refused_at_its_bound_and_leaves_room_for_its_siblings():
    quota = Quota("calls", per_tree=16, in_all=100, spare=8)
    count, refusal = fill(quota, ["a/flood"] * 99)
    assert count == 16 and refusal.retry_after and "already has 16 calls" in str(refusal)
    assert fill(quota, (f"a/flood/{n}" for n in range(99)))[0] == 4
    assert fill(quota, ["a/quiet"] * 99)[0] == 4


def test_a_full_kernel_has_room_for_a_tree_with_few_calls():
    quota = Quota("calls", per_tree=16, in_all=24, spare=8)
    assert [fill(quota, [tree] * 99)[0] for tree in "abcde"] == [16, 8, 4, 4, 0]


def test_many_more_commands_than_turns_run_at_once(kernel):
    child, sleeper = kernel.narrow(), Sleeper()
    with ThreadPoolExecutor(20) as threads:
        runs = [threads.submit(child.exec.run, argv=sleeper.argv) for _ in range(20)]
        eventually(lambda: sleeper.count() == 20)
        assert child.exec.run(argv=["true"]).exit_code == 0
        assert kernel.tokens.revoke(token=child.token).stopped == 20
        assert {run.result().exit_code for run in runs} == {125}


@pytest.mark.parametrize(
    "method",
    [
        "grpc.health.v1.Health/Check",
        "grpc.health.v1.Health/Watch",
        "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    ],
)
def test_stalled_calls_do_not_block_health(kernel, method):
    channel, over = kernel._transport.channel, threading.Event()
    health, request = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckRequest()
    with ExitStack() as stack:
        stack.callback(over.set)
        stall = channel.stream_unary(f"/{method}")
        calls = [stall.future(iter(over.wait, True)) for _ in range(MOST_WAITING + 32)]
        eventually(lambda: sum(call.done() for call in calls) == 32)
        assert {call.code() for call in calls if call.done()} == {grpc.StatusCode.CANCELLED}
        serving = health_pb2.HealthCheckResponse.SERVING
        assert health.Check(request, timeout=20).status == serving
        watch = health.Watch(request, timeout=20)
        stack.callback(watch.cancel)
        assert next(watch).status == serving


def test_a_watch_hears_each_change_of_health(tmp_path):
    health, server = Health(), grpc.server(ThreadPoolExecutor(1))
    health.add_services(server)
    server.add_insecure_port(address := f"unix:{tmp_path}/s")
    server.start()
    with ExitStack() as stack:
        stack.callback(server.stop, 0)
        stub = health_pb2_grpc.HealthStub(stack.enter_context(grpc.insecure_channel(address)))
        watch = stub.Watch(health_pb2.HealthCheckRequest(), timeout=20)
        heard = [next(watch).status]
        for change in (health.start, health.stop):
            change()
            heard.append(next(watch).status)
        statuses = health_pb2.HealthCheckResponse
        assert heard == [statuses.NOT_SERVING, statuses.SERVING, statuses.NOT_SERVING]
        unknown = health_pb2.HealthCheckRequest(service="other")
        assert next(stub.Watch(unknown)).status == statuses.SERVICE_UNKNOWN
        assert stub.Check.future(unknown).code() == grpc.StatusCode.NOT_FOUND
