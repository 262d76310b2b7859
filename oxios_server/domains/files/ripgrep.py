"""Runs the system's ripgrep for `files.grep`, in a sandbox that can only read the caller's files.

The kernel chooses the program and its options, so the caller needs no right to run commands.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace

from oxios.errors import OxiosError
from oxios.v1.exec_pb2 import OUTCOME_EXITED
from oxios_policies.helper import helper_grant
from oxios_policies.patterns import within_any
from oxios_sandbox import layout
from oxios_sandbox.errors import SandboxError
from oxios_sandbox.files.ripgrep import Output, Run
from oxios_sandbox.spec import Command
from oxios_server.runtime.capture import captured
from oxios_server.runtime.runner import Runner

# After either, the search goes on without ripgrep.
_SECONDS = 10
_MAX_OUTPUT_BYTES = 16 << 20


def sandboxed_ripgrep(runner: Runner) -> Run | None:
    grant = runner.grant
    program = shutil.which("rg", path=layout.PATH)
    # It would be given a volume's real path, which no sandbox has.
    if (
        program is None
        or grant.volume
        or any(within_any(path, grant.write) for path in (program, os.path.realpath(program)))
    ):
        return None
    reader = replace(runner, grant=helper_grant(grant, "files"))

    def run(argv: Sequence[str]) -> Output | None:
        try:
            with reader.start(Command((program, *argv[1:]), timeout=_SECONDS)) as running:
                result = captured(running, b"", _MAX_OUTPUT_BYTES)
        except (OxiosError, SandboxError, OSError):
            return None
        cut = result.HasField("stdout_cut") or result.HasField("stderr_cut")
        if cut or result.outcome != OUTCOME_EXITED:
            return None
        return Output(result.exit_code, result.stdout, result.stderr)

    return run
