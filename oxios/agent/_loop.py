"""The loop: ask the model, run its calls, and decide when it is over."""

from __future__ import annotations

import itertools
import json
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from oxios import _toolbox
from oxios._client import Kernel
from oxios._toolbox.arguments import as_object
from oxios.agent._conversation import Conversation
from oxios.agent._outcome import Event, Listener, Stop
from oxios.agent._seed import Seed
from oxios.errors import InvalidRequest, InvalidToken
from oxios.v1 import model_pb2 as pb

_PARALLEL_CALLS = 8
_RESULT_CHARS = 30_000
# How often the model is put right about one thing before the run ends for it.
_CHANCES = {Stop.SILENT: 2, Stop.UNCONFIRMED: 1, Stop.CHECK_FAILED: 3}


def _own_tool(name: str, description: str, **types: str) -> _toolbox.Tool:
    properties = {field: {"type": kind} for field, kind in types.items()}
    schema = {"type": "object", "properties": properties, "required": list(types)}
    return _toolbox.Tool(name, description, schema, read_only=False, destructive=False)


_FINISH = _own_tool(
    "finish",
    "Ends the run. Set success only if the goal and every acceptance criterion are met. The summary"
    " is your answer to the user.",
    success="boolean",
    summary="string",
)
_SEARCH = _own_tool(
    "search_capabilities",
    "Finds the tools, programs and MCP tools that you may use for a task, and how to run each.",
    query="string",
)


class _Over(Exception):
    def __init__(self, stop: Stop) -> None:
        self.stop = stop


class Loop:
    def __init__(
        self, kernel: Kernel, seed: Seed, talk: Conversation, tell: Listener, max_steps: int
    ) -> None:
        self._box = _toolbox.Toolbox(kernel, max_chars=_RESULT_CHARS)
        self._seed, self._talk, self._tell, self._max_steps = seed, talk, tell, max_steps
        self._slips: Counter[Stop] = Counter()
        self.steps = 0
        self.output = ""

    def run(
        self, system: str, tools: Sequence[_toolbox.Tool], search: Callable[[str], str]
    ) -> Stop:
        """Raises OxiosError if the model or the token fails."""
        offered = [
            pb.ChatTool(name=t.name, description=t.description, schema=json.dumps(t.schema))
            for t in (*tools, *([_SEARCH] if tools else []), _FINISH)
        ]
        read_only = {tool.name for tool in tools if tool.read_only}
        try:
            while self.steps < self._max_steps:
                reply = self._talk.ask(system, offered)
                self.steps += 1
                if calls := self._take(reply):
                    self._call_all(calls, read_only, search)
        except _Over as over:
            return over.stop
        return Stop.STEP_LIMIT

    def _take(self, reply: pb.ModelReply) -> Sequence[pb.ChatToolCall]:
        """The calls to make. A reply with none is an ending, or is answered here."""
        message, words = reply.message, reply.message.text.strip()
        self.output = words or self.output
        if reply.end != pb.REPLY_END_COMPLETE:
            # Half of a command is not a command.
            del message.tool_calls[:]
            message.driver_state = ""
        if words or message.tool_calls:
            self._talk.messages.append(message)
        if message.tool_calls:
            del self._slips[Stop.SILENT], self._slips[Stop.UNCONFIRMED]
            return message.tool_calls
        if reply.end == pb.REPLY_END_REFUSED:
            raise _Over(Stop.GAVE_UP)
        if reply.end == pb.REPLY_END_CUT:
            slip, text = Stop.SILENT, "Your reply was cut off, and no call in it ran. Say less."
        elif not words:
            slip, text = Stop.SILENT, "Your reply was empty. Go on, or call finish."
        elif self._seed.acceptance_criteria:
            slip, text = Stop.UNCONFIRMED, "Go on, or call finish to say if the criteria are met."
        elif failure := self._failed_check():
            slip, text = Stop.CHECK_FAILED, failure
        else:
            raise _Over(Stop.FINISHED if self._seed.checks else Stop.ANSWERED)
        self._slipped(slip)
        self._tell(Event("notice", text.partition("\n")[0]))
        self._talk.add_user(text)
        return ()

    def _slipped(self, slip: Stop) -> None:
        self._slips[slip] += 1
        if self._slips[slip] > _CHANCES[slip]:
            raise _Over(slip)

    def _call_all(
        self, calls: Sequence[pb.ChatToolCall], read_only: set[str], search: Callable[[str], str]
    ) -> None:
        """Neighbours that only read run side by side. All else keeps the model's order."""
        failed = False
        for reads, group in itertools.groupby(calls, lambda call: call.name in read_only):
            while batch := list(itertools.islice(group, _PARALLEL_CALLS if reads else 1)):
                waits = [self._start(call, search, failed) for call in batch]
                for call, wait in zip(batch, waits, strict=True):
                    result = self._returned(call.name, wait())
                    self._talk.add_result(call, result)
                    failed |= result.is_error

    def _start(
        self, call: pb.ChatToolCall, search: Callable[[str], str], failed: bool
    ) -> Callable[[], _toolbox.Result]:
        self._talk.check()
        if call.name != _FINISH.name:
            self._tell(Event("call", call.arguments, call.name))
        if call.name in (_FINISH.name, _SEARCH.name):
            return partial(self._own_call, call, search, failed)
        # Even a tool that was not offered: the gate is what refuses, and it keeps the record.
        return self._box.start(call.name, call.arguments).result

    def _returned(self, tool: str, result: _toolbox.Result) -> _toolbox.Result:
        self._talk.check()
        if isinstance(result.error, InvalidToken):
            raise result.error
        self._tell(Event("result", result.text, tool, result.is_error))
        return result

    def _own_call(
        self, call: pb.ChatToolCall, search: Callable[[str], str], failed: bool
    ) -> _toolbox.Result:
        try:
            given = as_object(call.arguments)
            if call.name == _SEARCH.name:
                if not isinstance(query := given.get("query"), str):
                    raise InvalidRequest("query must be a string")
                return _toolbox.Result(search(_printable(query)) or "nothing matches")
            success, summary = given.get("success"), given.get("summary", "")
            if not (isinstance(success, bool) and isinstance(summary, str)):
                raise InvalidRequest("success must be true or false, and summary a string")
            if success and failed:
                raise InvalidRequest("a call before this one failed; read its result first")
        except InvalidRequest as error:
            return _toolbox.results.failure(error, _RESULT_CHARS)
        self.output = _printable(summary) or self.output
        if success and (failure := self._failed_check()):
            self._slipped(Stop.CHECK_FAILED)
            return _toolbox.Result(failure, is_error=True)
        raise _Over(Stop.FINISHED if success else Stop.GAVE_UP)

    def _failed_check(self) -> str:
        for line in self._seed.checks:
            arguments = json.dumps({"argv": ["sh", "-c", line]})
            self._tell(Event("call", line, "check"))
            result = self._returned("check", self._box.call("exec_run", arguments))
            if result.error:
                # It did not run, and nothing that the model does can change that.
                raise result.error
            if result.is_error:
                return f"The goal is not met: `{line}` failed.\n{result.text}"
        return ""


def _printable(text: str) -> str:
    """JSON can spell half a surrogate pair."""
    return text.encode(errors="replace").decode()
