"""The loop: ask the model, run its calls, and decide when it is over."""

from __future__ import annotations

import itertools
import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from oxios import _toolbox
from oxios._client import Kernel
from oxios._toolbox.arguments import as_object
from oxios._toolbox.tmp import SharedTmp
from oxios.agent._conversation import Conversation
from oxios.agent._journal import State
from oxios.agent._offer import Offer, chat_tool
from oxios.agent._outcome import Event, Listener, Stop
from oxios.agent._prompt import capabilities_xml
from oxios.agent._retriever import Capability
from oxios.agent._seed import Seed
from oxios.errors import (
    Cancelled,
    DeadlineExceeded,
    InvalidRequest,
    InvalidToken,
    OxiosError,
    Unavailable,
)
from oxios.v1 import model_pb2 as pb

_PARALLEL_CALLS = 8
_RESULT_CHARS, _LEAST_CHARS = 30_000, 1000
# How often the model is put right about one thing before the run ends for it.
_CHANCES = {Stop.SILENT: 2, Stop.UNCONFIRMED: 1, Stop.CHECK_FAILED: 3}
_UNKNOWN = (
    "The outcome of this call is unknown: it was interrupted, and may have done all, part or none"
    " of its work. Check what it did before you repeat it."
)
_NOT_RUN = "This call did not run, because the run stopped first. Make it again if it is needed."
_HANDLES_ENDED = (
    "The run was stopped and has been resumed. Files are as you left them, but your /tmp,"
    " sandboxes, processes, stages, variables, browser pages, sub-agents, jobs and aliases are"
    " gone."
)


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
    "You have more tools, programs and MCP tools than are shown. This gives you them, by a name"
    " such as files_move, or by what you want to do.",
    query="string",
)


class _Over(Exception):
    def __init__(self, stop: Stop) -> None:
        self.stop = stop


@dataclass
class Loop:
    """The model's work on one message of the user's."""

    _kernel: Kernel
    _seed: Seed
    _state: State
    _talk: Conversation
    _offer: Offer
    _search: Callable[[str], Sequence[Capability]]
    # Saves the state. Given true, it returns only once that would outlast a power cut.
    _save: Callable[[bool], None]
    _tell: Listener
    _tmp: SharedTmp | None
    _slips: Counter[Stop] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._size_results(_RESULT_CHARS)

    def _size_results(self, chars: int) -> None:
        self._box = _toolbox.Toolbox(self._kernel, max_chars=chars, tmp=self._tmp)

    def run(self, message: str, max_steps: int, *, new_link: bool) -> Stop:
        """Raises OxiosError if the model or the token fails, or the state cannot be saved."""
        state = self._state
        self._go_on(message, new_link)
        try:
            while state.steps - state.earlier_steps < max_steps:
                self._save(False)
                own = [_SEARCH, _FINISH] if self._offer.held else [_FINISH]
                tools = [chat_tool(tool) for tool in self._offer.tools(own)]
                reply = self._talk.ask(state.system, tools)
                state.steps += 1
                if 0 < (most := reply.context_tokens * 3 // 4) < _RESULT_CHARS:
                    # About a quarter of the context. A short page is better than one cut later.
                    self._size_results(max(most, _LEAST_CHARS))
                if calls := self._take(reply):
                    self._save(False)
                    self._call_all(calls)
                    self._talk.check()
                    self._offer.trim(reply.context_tokens)
        except _Over as over:
            return over.stop
        return Stop.STEP_LIMIT

    def _go_on(self, message: str, new_link: bool) -> None:
        """Leaves the conversation with a result for every call, and the model next to speak."""
        state, talk = self._state, self._talk
        for call in _unanswered(talk.messages):
            if self._reads(call):
                result = self._start(call, False)()
                self._check(result)
            elif call.name == _FINISH.name:
                ended = state.stop in (Stop.FINISHED, Stop.GAVE_UP)
                told = "The user has your summary." if ended else "This was not accepted."
                result = _toolbox.Result(told, is_error=not ended)
            else:
                result = _toolbox.Result(_UNKNOWN if state.in_flight else _NOT_RUN, is_error=True)
                if state.in_flight:
                    self._tell(Event("notice", f"the outcome of the last {call.name} is unknown"))
            talk.add_result(call, result)
            state.in_flight = False
        if new_link and state.has_handles:
            talk.add_user(_HANDLES_ENDED)
            state.has_handles = False
        if message:
            talk.add_user(message)
            talk.said, state.output = message, ""
        elif talk.messages[-1].role == pb.CHAT_ROLE_ASSISTANT:
            talk.add_user("Go on, or call finish.")
        if message or state.stop == Stop.STEP_LIMIT:
            state.earlier_steps = state.steps
        state.stop, state.in_flight = "", False

    def _take(self, reply: pb.ModelReply) -> Sequence[pb.ChatToolCall]:
        """The calls to make. A reply with none is an ending, or is answered here."""
        message, words = reply.message, reply.message.text.strip()
        self._state.output = words or self._state.output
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
        elif self._state.attended and (self._seed.acceptance_criteria or self._seed.checks):
            # It may be a question, and the user is there to say.
            raise _Over(Stop.UNCONFIRMED)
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

    def _reads(self, call: pb.ChatToolCall) -> bool:
        tool = self._offer.held.get(_toolbox.tools.model_name(call.name))
        return call.name == _SEARCH.name or bool(tool and tool.read_only)

    def _call_all(self, calls: Sequence[pb.ChatToolCall]) -> None:
        """Neighbours that only read run side by side. All else keeps the model's order."""
        failed = False
        for reads, group in itertools.groupby(calls, self._reads):
            while batch := list(itertools.islice(group, _PARALLEL_CALLS if reads else 1)):
                waits = [self._start(call, failed) for call in batch]
                for call, wait in zip(batch, waits, strict=True):
                    failed |= self._record(call, wait())

    def _start(self, call: pb.ChatToolCall, failed: bool) -> Callable[[], _toolbox.Result]:
        self._talk.check()
        if call.name != _FINISH.name:
            self._tell(Event("call", call.arguments, call.name))
        if call.name in (_FINISH.name, _SEARCH.name):
            return partial(self._own_call, call, failed)
        if not self._reads(call):
            self._announce(call)
        # Even a tool that was not offered: the gate is what refuses, and it keeps the record.
        return self._box.start(call.name, call.arguments).result

    def _announce(self, call: pb.ChatToolCall) -> None:
        """A call with effects starts only once a resumed run would know that it may have."""
        state = self._state
        plain = call.name.startswith(("files", "exec", "memory", "programs"))
        state.has_handles |= not plain or '"stage"' in call.arguments or "/tmp" in call.arguments
        state.in_flight = True
        try:
            self._save(True)
        except OxiosError:
            state.in_flight = False
            raise

    def _record(self, call: pb.ChatToolCall, result: _toolbox.Result) -> bool:
        """Says whether it failed."""
        if result.is_error:
            # If the run's end is what stopped it, it stays in flight.
            self._check(result)
        lost = isinstance(result.error, Unavailable | DeadlineExceeded | Cancelled)
        # A kernel that says when to try again has refused the call.
        if lost and self._state.in_flight and not (result.error and result.error.retry_after):
            result = replace(result, text=f"{result.text}\n{_UNKNOWN}")
        if isinstance(result.error, InvalidRequest):
            # It may have been guessing at the arguments.
            self._offer.bring_unseen(call.name)
        self._talk.add_result(call, result)
        self._state.in_flight = False
        self._save(False)
        self._tell(Event("result", result.text, call.name, result.is_error))
        return result.is_error

    def _check(self, result: _toolbox.Result) -> None:
        self._talk.check()
        if isinstance(result.error, InvalidToken):
            raise result.error

    def _own_call(self, call: pb.ChatToolCall, failed: bool) -> _toolbox.Result:
        try:
            given = as_object(call.arguments)
            if call.name == _SEARCH.name:
                if not isinstance(query := given.get("query"), str):
                    raise InvalidRequest("query must be a string")
                found = self._offer.take(self._search(_printable(query)), query)
                return _toolbox.Result(capabilities_xml(found) or "nothing matches")
            success, summary = given.get("success"), given.get("summary", "")
            if not (isinstance(success, bool) and isinstance(summary, str)):
                raise InvalidRequest("success must be true or false, and summary a string")
            if success and failed:
                raise InvalidRequest("a call before this one failed; read its result first")
        except InvalidRequest as error:
            return _toolbox.results.failure(error, _RESULT_CHARS)
        self._state.output = _printable(summary) or self._state.output
        if success and (failure := self._failed_check()):
            self._slipped(Stop.CHECK_FAILED)
            return _toolbox.Result(failure, is_error=True)
        raise _Over(Stop.FINISHED if success else Stop.GAVE_UP)

    def _failed_check(self) -> str:
        for line in self._seed.checks:
            arguments = json.dumps({"argv": ["sh", "-c", line]})
            self._tell(Event("call", line, "check"))
            self._check(result := self._box.call("exec_run", arguments))
            self._tell(Event("result", result.text, "check", result.is_error))
            if result.error:
                # It did not run, and nothing that the model does can change that.
                raise result.error
            if result.is_error:
                return f"The goal is not met: `{line}` failed.\n{result.text}"
        return ""


def _unanswered(messages: Sequence[pb.ChatMessage]) -> Sequence[pb.ChatToolCall]:
    """Results follow their calls in order. Ids are a model's own, and may repeat."""
    for results, message in enumerate(reversed(messages)):
        if message.role != pb.CHAT_ROLE_TOOL:
            return message.tool_calls[results:]
    return ()


def _printable(text: str) -> str:
    """JSON can spell half a surrogate pair."""
    return text.encode(errors="replace").decode()
