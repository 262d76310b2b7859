"""The kernel's end of the proxy: takes a sandbox's connections and queries, and passes them on."""

from __future__ import annotations

import logging
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Protocol

from oxios_sandbox.egress import forwarding
from oxios_sandbox.egress.addresses import literal, normalize
from oxios_sandbox.egress.dialer import Dialer, reset_on_close
from oxios_sandbox.egress.names import Names
from oxios_sandbox.egress.plan import Endpoint
from oxios_sandbox.egress.rules import MOST_LOOKUPS, Caps, Failure
from oxios_sandbox.egress.standby import Standby
from oxios_sandbox.egress.workers import Workers
from oxios_sandbox.wire import Message

_log = logging.getLogger(__name__)
# A guest's last words may find the helper still starting.
_START_SECONDS = 10
_MAX_REASON = 800
# Any question fits, and what follows it is not used.
_MAX_QUERY = 512


class Channel(Protocol):
    """One call of proxy.server.serve, in a helper. Iterating gives its questions."""

    def send(self, message: Message, fds: Sequence[int] = ()) -> None: ...

    def interrupt(self) -> None: ...

    def __iter__(self) -> Iterator[Message]: ...


OpenProxy = Callable[[], AbstractContextManager[Channel]]


class Handover:
    """The helper is called at the first connection, and again at the next if it has died."""

    def __init__(
        self,
        routes: Sequence[tuple[socket.socket, Endpoint | None]],
        catchers: Sequence[socket.socket],
        names: Names,
        open_proxy: OpenProxy,
        orders: Message,
        dialer: Dialer,
        caps: Caps,
    ) -> None:
        """`catchers` are the sockets of a spec's `catch`."""
        self._sockets = {sock.fileno(): sock for sock in (*dict(routes), *catchers)}
        self._routes = dict(routes)
        self._names = names
        self._open_proxy = open_proxy
        self._orders = orders
        self._dialer = dialer
        self._caps = caps
        self._proxy: _Proxy | None = None
        self._grace, self._cut = 0.0, False
        self._wake, self._woken = socket.socketpair()
        self._thread = Standby(self._sockets, self._run, self._close_sockets)

    def stop(self, grace: float) -> None:
        self._grace = grace
        self._thread.decide(start_if_used=bool(grace))
        with suppress(OSError):
            self._wake.shutdown(socket.SHUT_WR)
        if grace:
            self._thread.join(grace + _START_SECONDS)
        self._cut = True
        self._dialer.close()
        if proxy := self._proxy:
            proxy.channel.interrupt()
        self._thread.join()

    def _close_sockets(self) -> None:
        for sock in (self._wake, self._woken, *self._sockets.values()):
            sock.close()

    def _run(self) -> None:
        with ExitStack() as held:
            held.callback(self._close_sockets)
            held.callback(self._end_call)
            waiting = select.poll()
            waiting.register(self._woken, select.POLLIN)
            for sock in self._sockets.values():
                sock.setblocking(False)
                waiting.register(sock, select.POLLIN)
            while self._woken.fileno() not in (ready := dict(waiting.poll())):
                for sock in map(self._sockets.__getitem__, ready):
                    (self._accept if sock.type == socket.SOCK_STREAM else self._pass_query)(sock)
            if self._grace:
                # What the guest connected just before it exited may not have been noticed yet.
                for sock in self._sockets.values():
                    if sock.type == socket.SOCK_STREAM:
                        self._accept(sock)
                if self._proxy:
                    self._proxy.finish(self._grace)

    def _accept(self, listener: socket.socket) -> None:
        for _ in range(self._caps.connections):
            try:
                guest = listener.accept()[0]
            except BlockingIOError:
                return
            except OSError:
                # Out of descriptors, most likely. The connection waits in the backlog.
                time.sleep(0.1)
                return
            with guest:
                reset_on_close(guest, True)
                if listener in self._routes:
                    destination = self._routes[listener]
                else:
                    destination = self._names.destination(*guest.getsockname()[:2])
                # Linux lets a guest connect to port 0, which no host serves.
                if not destination or destination[1]:
                    self._send({"connection": destination}, guest, destination)

    def _pass_query(self, resolver: socket.socket) -> None:
        with suppress(OSError):
            query, sender = resolver.recvfrom(_MAX_QUERY)
            self._send({"query": query, "sender": sender}, resolver, None)

    def _send(self, message: Message, sock: socket.socket, destination: Endpoint | None) -> None:
        try:
            self._call().channel.send(message, [sock.fileno()])
        except Exception as error:
            reason = f"the proxy cannot start: {getattr(error, 'message', error)}"
            self._dialer.reports.refuse(*(destination or ("", 0)), reason)

    def _call(self) -> _Proxy:
        if not (self._proxy and self._proxy.alive):
            self._end_call()
            self._proxy = _Proxy(self._open_proxy, self._dialer, self._names, self._caps)
            if self._cut:
                self._proxy.channel.interrupt()
            self._proxy.channel.send(self._orders)
        return self._proxy

    def _end_call(self) -> None:
        if self._proxy:
            self._proxy.close()
        self._proxy = None


class _Proxy:
    """Answers one helper call. A guest may have taken the helper over, so nothing is believed."""

    def __init__(self, open_proxy: OpenProxy, dialer: Dialer, names: Names, caps: Caps) -> None:
        self._dialer = dialer
        self._reports = dialer.reports
        self._names = names
        # A connection asks one thing at a time, and may ask again as its answer is being sent.
        # One that is forwarded holds a third thread.
        self._workers = Workers("oxios-dial", 3 * caps.connections + 2 * MOST_LOOKUPS)
        with ExitStack() as held:
            self.channel = held.enter_context(open_proxy())
            self._reader = threading.Thread(target=self._read, name="oxios-proxy", daemon=True)
            self._reader.start()
            self._held = held.pop_all()

    @property
    def alive(self) -> bool:
        return self._reader.is_alive()

    def finish(self, grace: float) -> None:
        self.channel.send({"finish": grace})
        self._reader.join()

    def close(self) -> None:
        with self._held:
            self.channel.interrupt()
            self._reader.join()

    def _read(self) -> None:
        # However the call ends, its connections are reset, and the guest sees that.
        with suppress(Exception):
            for question in self.channel:
                self._take(question)
        self._workers.close()
        self.channel.interrupt()

    def _take(self, question: Message) -> None:
        match question:
            case {"refuse": [str(host), int(port), str(reason)], "id": None} if _fit(host, port):
                self._reports.refuse(host, port, _printable(reason))
            case {"refuse": [str(host), int(port), str(reason)], "id": int(id)} if _fit(host, port):
                self._reports.refuse(host, port, _printable(reason))
                self._aside(lambda: self.channel.send({"id": id}))
            case {
                "request": [str(host), int(port), str(method), str(path), str(why)],
                "lacks": [] | [str(), str(), str()] as lacks,
                "id": int(id),
            } if all(name and _fit(name, port) for name in (host, *lacks[1:2])):
                method, path, why = map(_printable, (method, path, why))
                failure = self._reports.refuse_request(host, port, method, path, why, lacks)
                self._aside(lambda: self.channel.send({"id": id, "message": str(failure)}))
            case {
                "misplaced": [str(host), int(port), str(name), "URL" | "body" as part],
                "id": int(id),
            } if _fit(host, port):
                self._reports.misplaced(host, port, name, part)
                self._aside(lambda: self.channel.send({"id": id}))
            case {"dial": [str(host), int(port)], "id": int(id)} if host and _fit(host, port):
                self._aside(lambda: self._dial(id, host, port))
            case {"look up": str(name), "id": int(id)} if _fit(name, 1) and not literal(name):
                self._aside(lambda: self._look_up(id, name))
            case {"moved": [int(sent), int(received)]} if {sent >> 30, received >> 30} == {0}:
                before = self._reports.traffic
                self._reports.traffic = (before[0] + sent, before[1] + received)
            case _:
                _log.error("a proxy broke its protocol")
                raise ValueError

    def _aside(self, job: Callable[[], None]) -> None:
        """The reader never sends, or each side could wait for the other to read."""
        self._workers.start(job)

    def _look_up(self, id: int, name: str) -> None:
        answer: Message = {"id": id}
        with suppress(Failure):
            answer["address"] = self._names.look_up(name)
        self.channel.send(answer)

    def _dial(self, id: int, host: str, port: int) -> None:
        try:
            upstream, secrets, checks, forwarder = self._dialer.connect(host, port)
        except Failure as failure:
            self.channel.send({"id": id, "failure": (failure.status, str(failure))})
            return
        with upstream:
            answer = {"id": id, "secrets": [tuple(secret) for secret in secrets]}
            answer["checks"] = [(name, [*map(tuple, permits)]) for name, permits in checks]
            if not forwarder:
                self.channel.send(answer, [upstream.fileno()])
                return
            ours, theirs = socket.socketpair()
            with ours:
                with theirs:
                    self.channel.send({**answer, "forwarded": True}, [theirs.fileno()])
                forwarding.relay(ours, upstream, (host, port), forwarder.authorization)


def _fit(host: str, port: int) -> bool:
    """Raises ValueError for what is no host. A refusal may name none."""
    if type(port) is not int:
        return False
    return (host, port) == ("", 0) or (normalize(host) == host and 0 < port < 65536)


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else "?" for each in text[:_MAX_REASON])
