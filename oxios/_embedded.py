"""Starts a kernel as a child process, so that the client imports none of it."""

from __future__ import annotations

import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from oxios import errors
from oxios._shared.terms import for_minting
from oxios._shared.token import Token


class EmbeddedKernel:
    """Lives until `close`, or until this process ends: it stops when its stdin closes."""

    def __init__(self, options: Mapping[str, Any], terms: Mapping[str, Any]) -> None:
        if sys.platform != "linux":
            raise errors.Unenforceable(
                f"a kernel needs Linux, and this is {sys.platform}",
                remedy="run oxios serve on a Linux machine, and reach it with oxios.connect",
            )
        if importlib.util.find_spec("oxios_server") is None:
            raise errors.Unavailable(
                "only the client is installed, and oxios.local needs the kernel",
                remedy="reach a kernel with oxios.connect, or in a clone of oxios run:"
                " pip uninstall oxios-client && pip install .",
            )
        setup = {name: terms[name] for name in ("auto_toolchains", "caches") if name in terms}
        plain = setup | for_minting({k: v for k, v in terms.items() if k not in setup})
        request = json.dumps({**options, "terms": plain}, default=os.fspath)
        # -P keeps the working folder, which guests may write, off the kernel's import path.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "oxios_server.cli.embedded"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        try:
            print(request, file=self._process.stdin, flush=True)
            reply = json.loads(self._process.stdout.readline() or "{}")
            if "token" not in reply:
                kind = errors._by_reason(reply.get("reason", "")) or errors.Unavailable
                message = reply.get("message", "the embedded kernel did not start")
                raise kind(message, remedy=reply.get("remedy", ""))
        except BaseException:
            self.close()
            raise
        self.address: str = reply["address"]
        self.token = Token(reply["token"])

    def close(self) -> None:
        if self._process.returncode is None:
            # A forked child may hold the pipe open, so closing it is not enough.
            self._process.communicate("stop\n")
