from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import suppress

from oxios.errors import Conflict, InvalidRequest, OxiosError, Unavailable
from oxios.v1 import ports_pb2 as pb
from oxios_sandbox.inbound import Connection, NoAnswer
from oxios_server.core.call import Call
from oxios_server.domains.exec.ports import Ports

_LOOK_SECONDS = 0.2


def connect(
    call: Call, requests: Iterator[pb.ConnectPortRequest]
) -> Iterator[pb.ConnectPortResponse]:
    asked, ports = next(requests).open, call.get(Ports)
    inbound = ports.find(asked.id)
    ports.count_connection()
    try:
        connection = inbound.connect(asked.port, loopback=not asked.skip_loopback)
    except NoAnswer as error:
        raise Unavailable(str(error), errno=error.errno) from None
    faults: list[OxiosError] = []
    with connection:
        call.work.on_stop(lambda why: connection.cut())
        threading.Thread(target=_write, args=(requests, connection, faults), daemon=True).start()
        yield pb.ConnectPortResponse()
        try:
            while data := connection.read():
                yield pb.ConnectPortResponse(data=data)
            yield pb.ConnectPortResponse(end=True)
            connection.delivered.set()
            connection.await_writer()
        except OSError:
            call.work.check()
            if faults:
                raise faults[0] from None
            if not inbound.ended:
                raise Unavailable("the guest reset the connection", errno="ECONNRESET") from None
            if not connection.delivered.is_set():
                raise Conflict("the sandbox has ended", errno="ECONNRESET") from None


def _write(
    requests: Iterator[pb.ConnectPortRequest], connection: Connection, faults: list[OxiosError]
) -> None:
    """While a write blocks no message is taken, which is what slows the client down."""
    try:
        # The reader finds out about a reset, once it has passed on what came before.
        with suppress(OSError):
            for request in requests:
                if request.HasField("open"):
                    raise InvalidRequest("only the first message has open")
                connection.write(request.data)
            connection.end_writing()
    except OxiosError as error:
        faults.append(error)
        connection.cut()


def watch(call: Call, request: pb.WatchPortsRequest) -> Iterator[pb.WatchPortsResponse]:
    ports = call.get(Ports)
    (inbound := ports.find(request.id)).check()
    yield pb.WatchPortsResponse()
    while not inbound.ended:
        inbound.wait(_LOOK_SECONDS)
        call.work.check()
        try:
            # A commit or a reset puts another sandbox in its place.
            inbound = ports.find(request.id)
        except OxiosError:
            return
    call.work.check()
