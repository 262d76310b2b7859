"""Asks for a token from a policy and terms, which the client alone cannot read."""

from __future__ import annotations

import codecs
import importlib.util
import json
import os
import subprocess
import sys
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from oxios import errors
from oxios._shared import addressing
from oxios._shared.terms import StrPath, as_list, for_minting
from oxios.v1.grant_pb2 import Restriction
from oxios.v1.tokens_pb2 import Policy, PolicyFile

_MAX_FILES = 16
_MAX_BYTES = 1 << 20


def mint_request(
    address: str,
    policy: StrPath,
    unmask: Iterable[str],
    setup: Mapping[str, bool],
    terms: Mapping[str, Any],
) -> dict[str, Any]:
    """The arguments of `tokens.mint`."""
    plain = json.loads(json.dumps(for_minting(terms), default=os.fspath))
    name, unmask, remote = os.fspath(policy), as_list(unmask), addressing.is_tls(address)
    if not remote and sys.platform == "linux" and importlib.util.find_spec("oxios_server"):
        asked = {"policy": name, "unmask": unmask, "terms": {**plain, **setup}}
        return {"grant": _as_the_command_does({**asked, "home": _home_of(address)})}
    if any(setup.values()):
        raise errors.InvalidRequest(
            "auto_toolchains and caches need the whole of oxios, on the kernel's own machine"
        )
    folder = "" if remote else os.getcwd()
    return {
        "policy": Policy(name=name, files=_files(name), terms=plain, unmask=unmask, folder=folder)
    }


def _home_of(address: str) -> str:
    beside = os.path.dirname(addressing.socket_path(address) or "")
    return beside if beside and os.path.exists(f"{beside}/owner.token") else addressing.home()


def _as_the_command_does(asked: Mapping[str, Any]) -> Restriction:
    """In a child process, so that the client imports none of the kernel."""
    # -P keeps the working folder, which guests may write, off its import path.
    child = [sys.executable, "-P", "-m", "oxios_server.cli.drafting"]
    said = subprocess.run(child, input=json.dumps(asked), stdout=subprocess.PIPE, text=True)
    reply = json.loads(said.stdout or "{}")
    if "grant" not in reply:
        kind = errors._by_reason(reply.get("reason", "")) or errors.Unavailable
        message = reply.get("message", "the grant could not be worked out")
        raise kind(message, remedy=reply.get("remedy", ""))
    return Restriction.FromString(bytes.fromhex(reply["grant"]))


def _files(name: str) -> list[PolicyFile]:
    """The file that is named, if any, and those that it extends. The kernel checks them."""
    files: list[PolicyFile] = []
    folder = ""
    while "/" in name or name.lower().endswith(".toml"):
        if len(files) == _MAX_FILES:
            raise errors.InvalidRequest(f"{name}: extends leads through over {_MAX_FILES} files")
        try:
            path = os.path.abspath(os.path.join(folder, os.path.expanduser(name)))
            with open(path, "rb") as file:
                files.append(PolicyFile(path=path, content=file.read(_MAX_BYTES + 1)))
        except (OSError, ValueError) as error:
            raise errors.InvalidRequest(f"{name}: {getattr(error, 'strerror', error)}") from None
        name, folder = _extended(files[-1].content), os.path.dirname(path)
    return files


def _extended(content: bytes) -> str:
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    with suppress(ValueError, RecursionError):
        text = content.decode("utf-16" if wide else "utf-8-sig")
        if isinstance(name := tomllib.loads(text).get("extends"), str):
            return name
    return ""
