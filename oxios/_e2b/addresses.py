"""Where a request is headed: the control API, a sandbox's own services, or a guest's server.

A host name that names a guest's port decides alone. So whatever a guest's page sends to its own
origin goes back to that guest, and no page is ever served from the control API's origin.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from starlette.datastructures import Headers

from oxios._e2b.failures import Failure
from oxios._shared import addressing

# Those of envd and the interpreter, for which the endpoint stands in.
_OWN_PORTS = ("49983", "49999")
# What the SDKs' get_host gives.
_SANDBOX_HOST = re.compile(r"([0-9]{1,5})-([0-9a-f]{32})\.(.+)")


@dataclass(frozen=True)
class Address:
    # The sandbox's, if the request names one.
    id: str
    # 0 unless it is for a guest's server.
    port: int = 0


def address_of(headers: Headers, *, loopback: bool) -> Address:
    """Refuses before all else, so that a page cannot even write refusals into the audit log."""
    try:
        host = addressing.host_of(re.sub(r"(?::[0-9]+)?$", ":0", headers["host"], count=1))
    except (KeyError, ValueError):
        raise Failure(400, "the Host header is not valid") from None
    named = _SANDBOX_HOST.fullmatch(host.lower())
    port, id, host = named.groups() if named else (_OWN_PORTS[0], "", host)
    refusal = Failure(403, "this endpoint answers only programs that call it as loopback")
    if loopback and not addressing.is_loopback(host):
        raise refusal
    if port in _OWN_PORTS:
        port, id = headers.get("e2b-sandbox-port", port), headers.get("e2b-sandbox-id", id)
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            if loopback:
                raise refusal
            if port not in _OWN_PORTS:
                raise Failure(403, "a page reaches a sandbox's port only by its host name")
    if not (re.fullmatch("[0-9]{1,5}", port) and 0 < int(port) < 65536):
        raise Failure(400, "a sandbox's port is a number from 1 to 65535")
    return Address(id, 0 if port in _OWN_PORTS else int(port))
