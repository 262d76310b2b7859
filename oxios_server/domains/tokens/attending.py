"""The stream on which a caller is asked about hosts, and answers."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from oxios.errors import InvalidRequest, OxiosError
from oxios.v1.tokens_pb2 import AttendRequest, AttendResponse
from oxios_server.core.account import Account
from oxios_server.core.call import Call
from oxios_server.core.context import Core
from oxios_server.core.work import Work
from oxios_server.runtime.asking import Attendant, Attendants


@dataclass(frozen=True)
class Attending:
    _attendants: Attendants
    _account: Account
    _work: Work

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.part(Attendants), call.account, call.work)

    def serve(self, requests: Iterator[AttendRequest]) -> Iterator[AttendResponse]:
        if not re.fullmatch("[0-9a-f]{32}", id := next(requests).id):
            raise InvalidRequest("that is not a link id (32 hexadecimal digits)")
        failures: list[OxiosError] = []
        with self._attendants.attending(self._account, id) as attendant:
            self._work.on_stop(lambda why: attendant.questions.put(None))
            hearing = (attendant, requests, failures)
            threading.Thread(target=_hear, args=hearing, daemon=True).start()
            yield AttendResponse()
            for place, name in iter(attendant.questions.get, None):
                yield AttendResponse(place=place, name=name)
        self._work.check()
        if failures:
            raise failures[0]


def _hear(
    attendant: Attendant, requests: Iterator[AttendRequest], failures: list[OxiosError]
) -> None:
    try:
        for request in requests:
            attendant.answer(request.allow or request.deny, allow=bool(request.allow))
    except OxiosError as error:
        failures.append(error)
    finally:
        attendant.questions.put(None)
