"""Runs the reader in a sandbox, so a page meets the real proxy and the kernel never parses it."""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from dataclasses import replace
from functools import cache

from google.protobuf import json_format

from oxios.errors import DeadlineExceeded, InvalidRequest, PermissionDenied, Unavailable
from oxios.v1.exec_pb2 import OUTCOME_TIMED_OUT
from oxios.v1.web_pb2 import FetchWebPageResponse
from oxios_policies.helper import helper_grant
from oxios_policies.patterns import within_any
from oxios_sandbox import layout
from oxios_sandbox.inbound import Dial
from oxios_sandbox.spec import Command
from oxios_server.runtime.capture import captured
from oxios_server.runtime.metered import Extras
from oxios_server.runtime.runner import Runner

MAX_PAGE_BYTES = 3 << 20
# JSON may take six bytes for a character.
_MAX_REPLY_BYTES = 7 * MAX_PAGE_BYTES
_READER = os.path.join(os.path.dirname(os.path.realpath(__file__)), "reader.py")
_LIBRARIES = (
    *("bs4", "idna", "lxml", "markdownify"),
    *("six", "soupsieve", "typing_extensions", "webencodings"),
)


@cache
def _library_folders() -> tuple[str, ...]:
    folders = set()
    for spec in map(importlib.util.find_spec, _LIBRARIES):
        if spec and spec.origin:
            module = spec.origin.removesuffix("/__init__.py")
            folders.add(os.path.realpath(os.path.dirname(module)))
    return tuple(sorted(folders))


def download(
    runner: Runner, url: str, raw: bool, seconds: float | None, localhost: Dial | None
) -> FetchWebPageResponse:
    """The whole page."""
    held = runner.grant
    python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    needed = {os.path.realpath(sys.base_prefix), *_library_folders()}
    toolchains = tuple(path for path in needed if not within_any(path, layout.SYSTEM))
    grant = helper_grant(held, "hosts", installation=toolchains)
    argv = (python, "-I", "-S", runner.asset_path("reader.py", _READER), *_library_folders())
    most = int(min(MAX_PAGE_BYTES, held.limits["output_bytes"]))
    request = json.dumps({"url": url, "raw": raw, "max_bytes": most}).encode()
    extras = Extras(assets=(("reader.py", _READER),), localhost=localhost)
    with replace(runner, grant=grant).start(Command(argv, timeout=seconds), extras=extras) as run:
        result = captured(run, request, _MAX_REPLY_BYTES)
    runner.work.check()
    for denial in result.denials:
        # No flag is offered for a request that a server might read as another.
        by_rule = any(refusal.method for refusal in run.refusals())
        kind = PermissionDenied if denial.flag or by_rule else Unavailable
        raise kind(f"cannot fetch {url}: {denial.message}", flag=denial.flag)
    if result.outcome == OUTCOME_TIMED_OUT:
        raise DeadlineExceeded(f"cannot fetch {url}: {result.message}")
    if result.exit_code:
        last = result.stderr.decode(errors="replace").strip().rpartition("\n")[2][:300]
        raise Unavailable(f"cannot fetch {url}: the reader failed: {result.message or last}")
    try:
        # Again, since decoding the page may have joined up a secret that the proxy saw in pieces.
        reply = json.loads(run.scrub(result.stdout))
        if "error" not in reply:
            return json_format.ParseDict(reply["page"], FetchWebPageResponse())
        cause = " ".join(reply["error"][:500].split())
    except (ValueError, LookupError, TypeError, RecursionError, json_format.Error):
        raise Unavailable(f"cannot fetch {url}: the reader's reply is not valid") from None
    raise (InvalidRequest if reply.get("lasting") else Unavailable)(f"cannot fetch {url}: {cause}")
