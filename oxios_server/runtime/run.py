"""One command from its start to its result."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from oxios.v1 import exec_pb2
from oxios_policies.decide import Refusal
from oxios_sandbox.process import STDERR, Exit, Isolation, Outcome, Process
from oxios_server.core.account import Account
from oxios_server.runtime import editables
from oxios_server.runtime.hints import Setting, hints, missing_program
from oxios_server.runtime.interpreters import outside_the_grant
from oxios_server.runtime.limit_hints import from_exit
from oxios_server.runtime.metered import MeteredSandbox

if TYPE_CHECKING:
    from oxios_sandbox import egress
TAIL_BYTES = 8 << 10
_WANTS_ROOT = re.compile(
    "are you root|permission denied|superuser privilege|(?:must be|only|as) root", re.IGNORECASE
)


class Ended(Exception):
    """A command that ended before it had a process: a Wasm file that did not compile."""

    def __init__(self, result: exec_pb2.RunResponse) -> None:
        self.result = result


def isolation_message(isolation: Isolation) -> exec_pb2.Isolation:
    return exec_pb2.Isolation(**vars(isolation))


@cache
def _outline(outcome: Outcome, isolation: Isolation) -> bytes:
    return exec_pb2.RunResponse(
        outcome=exec_pb2.Outcome.Value(f"OUTCOME_{outcome.name}"),
        isolation=isolation_message(isolation),
    ).SerializeToString()


def response(exit: Exit, isolation: Isolation) -> exec_pb2.RunResponse:
    result = exec_pb2.RunResponse.FromString(_outline(exit.outcome, isolation))
    result.exit_code, result.signal, usage = exit.exit_code, exit.signal, result.usage
    usage.wall_seconds, usage.cpu_seconds = exit.wall_seconds, exit.cpu_seconds
    usage.peak_memory_bytes = exit.peak_memory_bytes
    if exit.message:
        result.message = _text(exit.message)
    for note in exit.undone:
        result.denials.add(message=_text(note))
    if exit.warnings:
        result.warnings.extend(map(_text, exit.warnings))
    return result


def _text(words: str) -> str:
    return words.encode(errors="replace").decode()


class Mark(NamedTuple):
    """Where a request to a long-lived command began."""

    time: float
    cpu_seconds: float
    refusals: int


class Run:
    """Read `output` to its end, then ask for the `result`. Leaving a `with` block kills it."""

    def __init__(self, process: Process, box: MeteredSandbox, account: Account) -> None:
        # What ends with the command, before its end is recorded.
        self.held = ExitStack()
        self.process = process
        self.grant, self.inbound = box.grant, box.inbound
        # The last word on a result, for whoever started the command.
        self.finish: Callable[[exec_pb2.RunResponse], exec_pb2.RunResponse] = lambda result: result
        self._box = box
        self._account = account
        self._errors = self._last_output = b""
        self._earlier_refusals = self.refused if box.sandbox.persistent else 0
        self._result: exec_pb2.RunResponse | None = None

    def output(self) -> Iterator[tuple[int, bytes]]:
        command = self.process.command
        merged = command.streams.targets[2] != "pipe" if command.streams else command.terminal
        for stream, data in self.process.output():
            if stream == STDERR or merged:
                self._errors = (self._errors + data[-TAIL_BYTES:])[-TAIL_BYTES:]
            elif data:
                self._last_output = (self._last_output + data[-TAIL_BYTES:])[-TAIL_BYTES:]
            yield stream, data

    def instruct(self, data: bytes, stopped: Callable[[], bool] = lambda: False) -> bool:
        """Writes a new request to a long-lived command, masking first as a new command would."""
        self._box.sandbox.check(anew=True)
        return self._box.sandbox.cause is None and self.process.write(data, stopped)

    def mark(self, account: Account) -> Mark:
        """Before an `instruct` for which `answered` will be called."""
        if self._box.recording:
            self._box.recording.begin(account)
        self._errors = self._last_output = b""
        return Mark(time.monotonic(), self._box.sandbox.read_cpu(), self.refused)

    def answered(
        self, since: Mark, account: Account, errors: bytes, *, failed: bool
    ) -> exec_pb2.RunResponse:
        """Once after an `instruct`: checks and records its end, as if it had been a command."""
        sandbox = self._box.sandbox
        wall, cpu = time.monotonic() - since.time, sandbox.read_cpu() - since.cpu_seconds
        exit = sandbox.swept(Exit(Outcome.EXITED, int(failed), wall_seconds=wall, cpu_seconds=cpu))
        self._errors = errors[-TAIL_BYTES:]
        if self._box.recording:
            self._box.recording.end(account)
        try:
            return self._explained(exit, since.refusals)
        finally:
            account.record("exit", **self._facts(exit, account))

    def result(self) -> exec_pb2.RunResponse:
        """How it ended, with no output."""
        if self._result is None:
            box, exit = self._box, None
            try:
                exit = self.process.wait()
            finally:
                self.held.close()
                if not box.sandbox.persistent:
                    box.close(report=exit is None)
            facts = self._facts(exit, self._account)
            try:
                self._result = self._explained(exit)
            finally:
                self._account.record("exit", **facts)
        return self._result

    def _facts(self, exit: Exit, account: Account) -> dict[str, Any]:
        facts = {**vars(exit), "outcome": exit.outcome.name.lower(), **self._box.recording_facts}
        del facts["message"]
        for name in ("undone", "warnings"):
            if not facts[name]:
                del facts[name]
        # A sandbox's use is its maker's, whoever runs a command in it.
        if (tally := self._box.tally).account.caller.ids == account.caller.ids:
            facts["used"] = tally.take()
        else:
            tally.report()
        return facts

    @property
    def refused(self) -> int:
        """How many refusals its sandbox has had."""
        return self._box.egress.refused if self._box.egress else 0

    def refusals(self, since: int = 0) -> list[egress.Refusal]:
        """What the kernel has refused it since `refused` had that value."""
        since = max(since, self._earlier_refusals)
        return self._box.egress.refusals_since(since) if self._box.egress else []

    def denials(self, since: int = 0) -> list[exec_pb2.Denial]:
        return denials_of(self.refusals(since))

    def scrub(self, data: bytes) -> bytes:
        """JSON about a web page, with placeholders for the secrets of this command's hosts."""
        return self._box.egress.scrubber().page(data) if self._box.egress else data

    def _explained(self, exit: Exit, earlier: int = 0) -> exec_pb2.RunResponse:
        result = response(exit, self._box.sandbox.isolation)
        if self._box.egress:
            result.denials.extend(self.denials(earlier))
            result.hints.extend(exec_pb2.Denial(message=m) for m in self._box.egress.take_hints())
        if self._errors or exit.exit_code:
            for hint in self._hints(exit, guess=not result.denials):
                result.hints.add(message=str(hint), flag=hint.flag)
        return result

    def _hints(self, exit: Exit, *, guess: bool) -> list[Refusal]:
        command, output = self.process.command, self._last_output if exit.exit_code else b""
        found = hints(self._errors, self._setting(), output) if guess else []
        said = self._errors.decode(errors="replace")
        spec, limit = self._box.sandbox.spec, from_exit(exit, command, self.grant)
        if spec.has_image:
            # The paths that it names are the image's, which no flag would bring.
            found = [each for each in found if each.flag.startswith("--net")]
            if not spec.root and _WANTS_ROOT.search(said + output.decode(errors="replace")):
                found.append(Refusal("be root", "this sandbox has no root", "--root"))
            return found + ([limit] if limit else [])
        if exit.outcome is Outcome.NOT_STARTED and exit.exit_code == 127:
            found.append(missing_program(command.argv[0]))
            said = f"{command.argv[0]}: not found"
        path = command.env.get("PATH") or spec.env.get("PATH", "")
        if exit.exit_code and (needed := [*outside_the_grant(said, spec.view, command.cwd, path)]):
            # That is why the program was not found.
            found = [each for each in found if each.flag or not each.asked.startswith("find ")]
            found += needed
        if exit.exit_code:
            said += output.decode(errors="replace")
            found += editables.outside_the_grant(said, spec.view, command.cwd, command.argv[0])
        if limit and limit not in found:
            found.append(limit)
        return found

    def _setting(self) -> Setting:
        grant, sandbox, offline = self.grant, self._box.sandbox, ""
        if sandbox.isolation.engine == "wasm" and not self._box.wasi_http:
            offline = "a Wasm guest has no sockets"
        elif sandbox.isolation.tier != "full":
            offline = "this host cannot give a sandbox one; oxios doctor says why"
        hidden = tuple(each for each in sandbox.spec.view.hide if each not in grant.hide)
        protected = tuple(each for each in sandbox.spec.view.protect if each not in grant.protect)
        return Setting(
            grant, self.process.command.cwd, offline, hidden, protected, bool(sandbox.spec.tmp)
        )

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._result is None:
            self.process.kill(Outcome.CANCELLED, "the call was cancelled")
            self.result()


def denials_of(refusals: list[egress.Refusal]) -> list[exec_pb2.Denial]:
    """One reason, such as a proxy's wrong password, can stand for many hosts and ports."""
    told = dict.fromkeys((refusal.reason, refusal.flag) for refusal in refusals)
    return [exec_pb2.Denial(message=reason, flag=flag) for reason, flag in told]
