"""A second call that comes between another's check and its act.

The kernel runs in this process, so that a test can make the second call at that very point.
"""

import asyncio
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import pytest

import oxios
from harness import eventually
from oxios._e2b import lifecycle, records
from oxios._e2b.options import Creation
from oxios._ports.blocking import _Relay
from oxios.v1 import agent_pb2
from oxios.v1.ports_pb2 import GuestPort
from oxios_sandbox.helper import HelperSpec
from oxios_sandbox.sandbox import Sandbox
from oxios_server.app import Kernel
from oxios_server.cli.grants import first_link
from oxios_server.core.home import Home
from oxios_server.domains.agents.table import AgentTable
from oxios_server.domains.exec.sandboxes import _AllSandboxes
from oxios_server.domains.security import security_handlers
from oxios_server.runtime.helper_channel import Channel


@pytest.fixture
def running(home):
    with Kernel(Home(str(home))) as kernel:
        yield kernel


@pytest.fixture
def boss(running, workspace):
    with oxios.connect(running.address, running.owner) as owner:
        link = first_link("supervisor", {"workspace": str(workspace)})
        yield owner.with_token(owner.tokens.mint(grant=link).token)


def before_first(monkeypatch, kind, method, act):
    """Runs `act` once, in the thread that next calls the method."""
    real = getattr(kind, method)

    def once(*arguments, **named):
        monkeypatch.setattr(kind, method, real)
        act()
        return real(*arguments, **named)

    monkeypatch.setattr(kind, method, once)


@pytest.mark.parametrize("most", [1, 2])
def test_two_requests_cannot_both_be_the_last_of_the_hour(boss, monkeypatch, most):
    def ask():
        with suppress(oxios.BudgetExceeded):
            boss.narrow().security.request(
                access={"net": ["a.test"]}, reason="r", wait_seconds=0.001
            )

    monkeypatch.setattr(security_handlers, "_PER_HOUR", most)
    before_first(monkeypatch, security_handlers.Requests, "put", ask)
    ask()
    assert len(boss.security.list().approvals) == most


def test_a_reset_cannot_take_a_sandbox_away_from_its_close(running, boss, monkeypatch):
    id = boss.sandboxes.create(stage=True).id
    boss.sandboxes.reset(id=id)
    held = running._core.part(_AllSandboxes)._items[id][1]

    def reset_if_it_can_start():
        if pool.submit(is_free, held._changing).result():
            boss.sandboxes.reset(id=id)

    with ThreadPoolExecutor(2) as pool:
        before_first(monkeypatch, Sandbox, "kill", reset_if_it_can_start)
        closing = pool.submit(boss.sandboxes.close, id=id)
        try:
            eventually(closing.done)
            assert not boss.sandboxes.list().sandboxes
        finally:
            boss.sandboxes.close(id=id)


def is_free(lock):
    if free := lock.acquire(blocking=False):
        lock.release()
    return free


def test_a_timeout_that_is_moved_at_the_last_moment_stays_moved(running, boss, monkeypatch):
    id = boss.sandboxes.create().id
    held = running._core.part(_AllSandboxes)._items[id][1]
    lock, keeper_waits = held._changing, threading.Event()

    class Watched:
        def __enter__(self):
            if threading.current_thread() is not mover:
                keeper_waits.set()
            lock.acquire()

        def __exit__(self, *exception):
            lock.release()

    mover, held._changing = threading.current_thread(), Watched()
    with held._changing:
        held.end_in(1e-6)
        eventually(keeper_waits.is_set)
        held.end_in(300)
    assert boss.exec.run(argv=["echo", "on"], sandbox_id=id).stdout == b"on\n"
    boss.sandboxes.set_timeout(id=id, timeout_seconds=0.001)
    eventually(lambda: not boss.sandboxes.list().sandboxes)


def test_killing_the_agent_of_a_dead_kernel_waits_for_its_work_here(running, boss):
    core = running._core
    own = core.authenticator.caller(boss.narrow().token.reveal())
    agent = agent_pb2.Agent(id="agent-1", link=own.id, state=agent_pb2.AGENT_STATE_RUNNING)
    AgentTable(core).put(agent.id, own.ids, agent, kernel="dead")
    # As a call under an alias that the agent lent is.
    with core.registry.add(own) as work:
        work.on_stop(lambda why: work.finish())
        assert not work.stopped
        assert boss.agent.kill(id=agent.id).agent.stop == "kernel_died"
        assert work.finished.is_set()


def test_an_e2b_sandbox_keeps_the_time_that_a_connect_gave_it(server, kernel, monkeypatch):
    set_timeout, longer = lifecycle.set_timeout, []

    async def overtaken(key, found, seconds):
        monkeypatch.setattr(lifecycle, "set_timeout", set_timeout)
        longer.append(asyncio.create_task(lifecycle.connect(key, found.id, 900)))
        if not lifecycle.lock(key, found.id).locked():
            await longer[0]
        return await set_timeout(key, found, seconds)

    async def main():
        async with oxios.connect_async(server.address, kernel.token) as key:
            id = (await lifecycle.create(key, Creation().options(), 100, "")).id
            monkeypatch.setattr(lifecycle, "set_timeout", overtaken)
            await lifecycle.connect(key, id, 200)
            await longer[0]
            # As its timer would, having found it due just before.
            assert (await lifecycle.pause(key, id, if_due=True)).running
            assert (await records.find(key, id)).ends > time.time() + 500
            assert not (await lifecycle.pause(key, id)).running

    asyncio.run(main())


class ClosedMidway(socket.socket):
    """`meanwhile` runs where another thread could: the number has been read, and not yet used."""

    def _overtaken(self, *arguments):
        meanwhile, self.meanwhile = self.meanwhile, lambda: None
        meanwhile()
        self.was_open = self.fileno() >= 0
        raise ConnectionResetError

    shutdown = recv = sendmsg = _overtaken


@pytest.mark.parametrize("use", [Channel.interrupt, Channel.receive, lambda c: c.send({})])
def test_a_helpers_socket_keeps_its_number_until_its_last_user_is_done(use):
    channel = Channel(HelperSpec("x", "y"), end := ClosedMidway(), SimpleNamespace(check=int))
    end.meanwhile = channel.close
    with suppress(oxios.Unavailable):
        use(channel)
    assert end.was_open and end.fileno() == -1


def test_so_does_a_forwarded_connection(kernel):
    relay, target = _Relay(client := ClosedMidway(), int), GuestPort(id="sandbox-none", port=1)

    def end():
        relay.cut()
        with pytest.raises(oxios.NotFound):
            relay.run(kernel, target)

    client.meanwhile = end
    relay._note_answer()
    # What gRPC's own thread does.
    list(relay._requests(target))
    assert client.was_open and client.fileno() == -1
