"""`oxios policy learn`: runs a command, and prints a policy that adds what it was refused."""

from __future__ import annotations

import argparse
import codecs
import os
import shlex
import sys
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import oxios
from oxios._shared import addressing, narrowing, units
from oxios._shared.terms import AMOUNTS, restriction
from oxios.v1.exec_pb2 import Denial, RunResponse
from oxios_policies import policy as policies
from oxios_policies.grant import Grant, effective
from oxios_policies.patterns import within
from oxios_server.cli import detached, grants, sessions
from oxios_server.cli.attending import attended
from oxios_server.cli.commands import advice, run
from oxios_server.cli.commands.review import harmless
from oxios_server.cli.output import complain
from oxios_server.cli.policy_text import policy_text
from oxios_server.cli.run_ports import RunPorts
from oxios_server.cli.terminal import attach, signals
from oxios_server.runtime import hints

_TERMS = {"--net": "net", "--read": "read", "--write": "write", "--toolchain": "toolchains"}
_MAX_LINE, _MAX_GUESSES = 4096, 200


class _Listener:
    """Shows the output on standard error, and guesses from it at the files that were missed."""

    def __init__(self, grant: Grant, cwd: str) -> None:
        self._setting = hints.Setting(grant, os.path.join(grant.workspace, cwd))
        self._decoders = {fd: codecs.getincrementaldecoder("utf-8")("replace") for fd in (1, 2)}
        self._unfinished = {1: b"", 2: b""}
        self.guesses: dict[str, Denial] = {}

    def hear(self, fd: int, data: bytes) -> None:
        attach.write_all(2, harmless(self._decoders[fd].decode(data)).encode())
        *lines, rest = (self._unfinished[fd] + data).split(b"\n")
        self._unfinished[fd] = rest[-_MAX_LINE:]
        for line in lines if fd == 2 else ():
            for hint in hints.hints(line[-_MAX_LINE:], self._setting):
                if hint.flag and len(self.guesses) < _MAX_GUESSES:
                    self.guesses[hint.flag] = Denial(message=str(hint), flag=hint.flag)


def learn(arguments: argparse.Namespace) -> None:
    attach.open_closed_streams()
    request, terms = run.request_of(arguments), grants.terms_of(arguments)
    program = request.argv[0] if request.argv and not request.image else None
    ports = RunPorts(arguments, needed := dict(terms))
    granted = partial(
        sessions.granted,
        arguments,
        needed,
        ports.forwarded,
        program=program,
        cwd=arguments.cwd,
        warm=0,
    )
    with signals.dying_if_interrupted(), detached.session(granted) as kernel:
        grant = effective(kernel.token._links)
        listener = _Listener(grant, arguments.cwd)
        # With someone to ask, the kernel sees each host and port, even of a token that holds none.
        with ports.shown(kernel, request) as name, attended(kernel, lambda question: False):
            result = attach.attached(kernel, request, listener.hear, apart=True, name=name)
        guesses = [] if request.image else [*listener.guesses.values(), *result.hints]
        if not addressing.is_remote():
            guesses = [
                kept for each in guesses if (kept := advice.checked(each, kernel, request.cwd))
            ]
    added, left = _sorted(result, guesses, grant.workspace)
    sys.stdout.write(policy_text(_whole(arguments, terms, added), left))
    _conclude(result, added)


def _sorted(
    result: RunResponse, guesses: Iterable[Denial], workspace: str
) -> tuple[dict[str, list[str]], list[str]]:
    """What to add, and comments on what is left for the user to decide."""
    found: dict[str, list[str]] = {term: [] for term in _TERMS.values()}
    left = []
    for each, seen in (*((d, True) for d in result.denials), *((g, False) for g in guesses)):
        flag, *values = shlex.split(each.flag) or [""]
        # The kernel has seen every host but those on the sandbox's own loopback.
        if flag == "--net" and not seen and "own loopback" not in each.message:
            continue
        if flag in _TERMS and len(values) == 1:
            found[_TERMS[flag]] += values
        elif flag or seen:
            left.append(f"Not added: {each.flag or each.message}")
    least = narrowing.held_by([restriction(found, 0)])
    added = {term: [*getattr(least, term)] for term in found}
    added["read"] = [path for path in least.read if path not in least.write]
    for term in ("read", "write"):
        added[term] = [
            os.path.relpath(p, workspace) if within(p, workspace) else p for p in added[term]
        ]
    if any(added[term] for term in ("read", "write", "toolchains")):
        left.append("The paths that were added are guessed from the command's error output.")
    return {term: values for term, values in added.items() if values}, [*dict.fromkeys(left)]


def _whole(
    arguments: argparse.Namespace, terms: Mapping[str, Any], added: Mapping[str, list[str]]
) -> dict[str, Any]:
    """The policy and the flags too, so that the file alone is enough for the next run."""
    name = arguments.policy or "worker"
    if policies.load(name).files:
        name = os.path.abspath(os.path.expanduser(name))
    given = {
        term: value for term, value in terms.items() if term not in (*grants.SETUP, "workspace")
    }
    given |= {t: units.count(v) for t, v in given.items() if units.count in AMOUNTS.get(t, ())}
    whole = policies.Policy().plus(given).plus(added).terms
    return {"extends": name, **({"unmask": arguments.unmask} if arguments.unmask else {}), **whole}


def _conclude(result: RunResponse, added: Mapping[str, list[str]]) -> None:
    if result.message and result.outcome != oxios.Outcome.OUTCOME_SIGNALLED:
        complain(result.message)
    if not added:
        complain(f"the command exited with {result.exit_code}, and there is nothing to add")
    else:
        complain(
            "nothing was granted. The command chose what to try, so read the policy before use",
            "if the command stopped at a refusal, learn again with --policy FILE",
        )
