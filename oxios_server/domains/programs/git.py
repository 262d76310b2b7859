"""Fetches a git repository as an archive. Git runs in a sandbox, with the caller's network."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import IO
from urllib.parse import unquote, urlsplit

from oxios._shared.hosts import normal_host
from oxios.errors import InvalidRequest, PermissionDenied
from oxios.v1.exec_pb2 import RunRequest
from oxios_policies import decide
from oxios_policies.helper import helper_grant
from oxios_sandbox.process import STDOUT
from oxios_server.core.gate.refusals import denied
from oxios_server.domains.programs.tree import MAX_BYTES
from oxios_server.runtime.command import command_for
from oxios_server.runtime.runner import Runner

_PORTS = {"https": 443, "http": 80}
_SECONDS = 300
# Nothing is checked out, so no hook or filter can run. A plain HTTP server has no shallow fetch.
_FETCH = """
cd "$TMPDIR" && git init -q --bare --template= repository && cd repository || exit
git fetch -q --depth 1 -- "$1" "$2" 2>/dev/null || git fetch -q -- "$1" "$2" || exit
exec git -c tar.umask=022 archive FETCH_HEAD
"""
_ENV = {"GIT_ALLOW_PROTOCOL": "https:http:file", "GIT_TERMINAL_PROMPT": "0"}


def is_url(location: str) -> bool:
    return bool(re.match(r"[a-z+]+://|[\w.-]+@[\w.-]+:", location))


def needs(url: str) -> tuple[str, str]:
    """The term that a fetch needs, `net` or `read`, and its scope."""
    try:
        parts = urlsplit(url)
        if parts.scheme == "file" and not parts.netloc:
            return "read", unquote(parts.path)
        if parts.scheme not in _PORTS:
            raise InvalidRequest("a git URL starts with https://, http:// or file:///")
        if "@" in parts.netloc or parts.query or parts.fragment:
            # It is not repeated, nor stored: it may hold a password.
            raise InvalidRequest(
                "a git URL cannot have a user, a password, a query or a fragment",
                remedy="clone a private repository yourself, and install its folder",
            )
        port = "" if parts.port else f":{_PORTS[parts.scheme]}"
        return "net", normal_host(parts.netloc + port)
    except ValueError:
        raise InvalidRequest("the git URL has no valid host and port") from None


def fetch(runner: Runner, url: str, ref: str, archive: IO[bytes]) -> None:
    term, scope = needs(url)
    if not re.fullmatch(r"(\w[\w./+@-]*)?", ref):
        raise InvalidRequest(f"{ref!r} is not the name of a branch, a tag or a commit")
    held = runner.grant
    # Files or hosts, never both: a repository that takes git over can send nothing out.
    if term == "net":
        host, _, port = scope.rpartition(":")
        refusal = decide.reach(held, host, int(port))
        grant = helper_grant(held, "toolchains", "hosts", "secrets")
    else:
        refusal = decide.path(held, scope, write=False)
        grant = helper_grant(held, "toolchains", "files")
    if refusal:
        raise denied(refusal)
    asked = RunRequest(argv=["/bin/sh", "-c", _FETCH, "git", url, ref or "HEAD"], env=_ENV, cwd="/")
    errors = b""
    with replace(runner, grant=grant).start(command_for(asked, grant, _SECONDS)) as run:
        run.process.close_stdin()
        for stream, data in run.output():
            if stream != STDOUT:
                errors = (errors + data)[-500:]
            elif archive.write(data) and archive.tell() > MAX_BYTES:
                raise InvalidRequest(f"{url} holds more than {MAX_BYTES >> 20} MiB")
        result = run.result()
    if result.exit_code:
        for denial in result.denials:
            raise PermissionDenied(f"cannot fetch {url}: {denial.message}", flag=denial.flag)
        cause = result.message or " ".join(errors.decode(errors="replace").split())
        raise InvalidRequest(f"cannot fetch {url}: {cause}")
