"""Reads a worker's reply. A page may have taken the worker over, so nothing in it is believed."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from google.protobuf import json_format

from oxios import errors
from oxios._shared.scopes import normal_path
from oxios.v1.exec_pb2 import Denial
from oxios_policies import decide
from oxios_policies.grant import Grant
from oxios_server.domains.web.arguments import without_proxy

# None of these says anything about the token.
_ERRORS: dict[str, type[errors.OxiosError]] = {
    "invalid": errors.InvalidRequest,
    "missing": errors.NotFound,
    "timeout": errors.DeadlineExceeded,
    "failed": errors.Unavailable,
}
_MAX_FAILED = 20
# Far more than a real reply has, and few enough that parsing them is quick.
_MAX_CONTAINERS = 1_100_000


@dataclass(frozen=True)
class Reply:
    error: errors.OxiosError | None
    # The last address that the page itself was asked from.
    target: str
    # Addresses that did not load.
    failed: list[str]


def parse(line: bytes, response: Any) -> Reply:
    """Fills in `response`, apart from its denials. Raises ValueError."""
    try:
        if line.count(b"{") + line.count(b"[") > _MAX_CONTAINERS:
            raise ValueError("too many parts")
        data = json.loads(line)
        error = None
        if "error" in data:
            error = _ERRORS[data["error"]["kind"]](_line(data["error"]["message"], 1000))
        else:
            json_format.ParseDict(data["result"], response)
            response.page.ClearField("denials")
        failed = [_line(url, 2048) for url in data["failed"][:_MAX_FAILED]]
        return Reply(error, _line(data["target"], 8192), failed)
    except (LookupError, TypeError, AttributeError, RecursionError, json_format.Error) as cause:
        raise ValueError("not a reply") from cause


def _line(text: str, most: int) -> str:
    return " ".join(text[:most].split()).encode(errors="replace").decode()


def unproxied_denials(urls: list[str], grant: Grant) -> Iterator[Denial]:
    """For what no proxy saw. Only the grant is consulted, so these reveal nothing of the host."""
    for url in urls:
        try:
            if url.startswith("file:///"):
                path = normal_path(unquote(urlsplit(url).path), "/", grant.aliases)
                refusal = decide.path(grant, path, write=False)
            else:
                refusal = without_proxy(grant, url)
        except ValueError:
            continue
        if refusal:
            yield Denial(message=str(refusal), flag=refusal.flag)
