"""Turns a reply or a refusal into what a model reads."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message

from oxios._shared.pictures import type_of
from oxios._shared.structs import from_struct, tidy
from oxios._shared.token import redact
from oxios._toolbox import gateway
from oxios._toolbox.fields import WELL_KNOWN, choices, map_value
from oxios._toolbox.output import fit as fit
from oxios._toolbox.output import printed, shares, stream
from oxios.errors import OxiosError
from oxios.v1.code_pb2 import Display, RunCodeResponse
from oxios.v1.exec_pb2 import Outcome, RunResponse
from oxios.v1.mcp_pb2 import CallMcpToolResponse, ListMcpToolsResponse
from oxios.v1.stages_pb2 import GetStageResponse, Stage

# Under the 25,000 tokens at which common hosts refuse a tool's result.
MAX_CHARS = 60_000
_STREAMS = ("stdout", "stderr")
# Of a cell's display, the first of these that it has is what a model reads.
_TEXT_FORMS = ("text/markdown", "text/plain", "application/json", "text/html")
_MAX_FIGURES = 8


@dataclass(frozen=True)
class Image:
    mime_type: str
    data: bytes


@dataclass(frozen=True)
class Result:
    text: str
    # The call was refused or failed, or its command did not exit with 0.
    is_error: bool = False
    images: tuple[Image, ...] = ()
    # What the call raised. A loop should stop on InvalidToken or BudgetExceeded.
    error: OxiosError | None = None
    # Of another MCP server's result: its own blocks, with their data as bytes, and its structure.
    blocks: tuple[dict[str, Any], ...] = ()
    structured: Any = None


def failure(error: OxiosError, max_chars: int) -> Result:
    text = f"{(error._cause or error.reason).lower().replace('_', ' ')}: {error}"
    return Result(fit(text, max_chars), is_error=True, error=error)


def success(reply: Message, max_chars: int, *, judge_exit: bool) -> Result:
    """With `judge_exit`, a command that the reply reports on can make it an error."""
    writer = _Writer(max_chars)
    text = "\n".join(writer.lines(reply)) or "done"
    failed = judge_exit and writer.failed
    return Result(
        fit(text, max_chars), failed, tuple(writer.images), None, writer.blocks, writer.structured
    )


class _Writer:
    def __init__(self, max_chars: int) -> None:
        self._max_chars = max_chars
        self.images: list[Image] = []
        self.failed = False
        self.blocks: tuple[dict[str, Any], ...] = ()
        self.structured: Any = None

    def lines(self, reply: Any) -> Iterator[str]:
        """Short facts come first, so that a cut in long text cannot take them."""
        if isinstance(reply, RunResponse):
            yield from self._run(reply)
            return
        if isinstance(reply, RunCodeResponse):
            yield from self._cell(reply)
            return
        if isinstance(reply, CallMcpToolResponse):
            yield from self._relayed(reply)
            return
        if isinstance(reply, ListMcpToolsResponse):
            yield from self._listed(reply)
            return
        if isinstance(reply, GetStageResponse):
            yield from _staged(reply.stage)
            return
        long: list[str] = []
        present = {field.name for field, _ in reply.ListFields()}
        for field in reply.DESCRIPTOR.fields:
            value = getattr(reply, field.name)
            if field.name not in present:
                # The first field is the answer, even when that is false, zero or nothing.
                if field.index == 0 and not field.has_presence:
                    yield f"{field.name}: {_inline(self._field(field, value))}"
            elif field.name == "tail":
                end = printed(value) if isinstance(value, bytes) else value
                long[:0] = ["the end, which is not in this page:", end.removesuffix("\n")]
            elif isinstance(value, RunResponse):
                yield from self._run(value)
            elif isinstance(plain := self._field(field, value), list):
                long += [f"{field.name}:", *(f"- {_inline(item)}" for item in plain)]
            elif isinstance(plain, str) and "\n" in plain:
                long += [f"{field.name}:", plain]
            else:
                yield f"{field.name}: {_inline(plain)}"
        yield from long

    def _run(self, run: RunResponse) -> Iterator[str]:
        self.failed |= run.exit_code != 0
        yield _ending(run)
        room = self._max_chars * 9 // 10
        if run.HasField("stage"):
            staged = fit("\n".join(_staged(run.stage)), room // 2)
            room -= len(staged)
            yield staged
        yield from _parts(run, {}, room)
        yield from _denials("denied", run.denials)
        yield from (f"warning: {warning}" for warning in run.warnings)
        yield from _denials("possibly denied", run.hints)

    def _cell(self, cell: RunCodeResponse) -> Iterator[str]:
        self.failed |= cell.HasField("error")
        yield from (f"warning: {warning}" for warning in cell.warnings)
        error, ending = cell.error, f"{cell.error.name}: {cell.error.message}"
        if self.failed:
            yield f"error: {fit(ending, self._max_chars // 10)}"
        shown = [(display.is_value, self._display(display)) for display in cell.displays]
        parts = {
            "displayed": "\n".join(text for is_value, text in shown if not is_value),
            "value": "\n".join(text for is_value, text in shown if is_value),
            "traceback": "" if error.traceback == ending else error.traceback.strip("-\n"),
        }
        yield from _parts(cell, parts, self._max_chars * 8 // 10)
        yield from _denials("denied", cell.denials)
        yield from _denials("possibly denied", cell.hints)

    def _display(self, display: Display) -> str:
        for mime_type, data in sorted(display.data.items(), reverse=True):
            if type_of(data) == mime_type:
                if len(self.images) == _MAX_FIGURES:
                    return f"[{mime_type}, not attached: a result has at most {_MAX_FIGURES}]"
                return self._bytes(data)
        # IPython's HTML and JSON objects have only their class's name as text.
        texts = [printed(display.data[form]) for form in _TEXT_FORMS if form in display.data]
        telling = (text for text in texts if not text.startswith("<IPython."))
        return next(telling, f"[{', '.join(sorted(display.data))}]")

    def _relayed(self, reply: CallMcpToolResponse) -> Iterator[str]:
        """Another server's result, which was written for a model already."""
        self.failed |= reply.is_error
        for part in reply.content:
            if part.uri:
                yield f"{part.uri}:"
            if part.text or part.data:
                yield part.text or self._bytes(part.data)
        self.structured = gateway.structured(reply)
        said = redact("\n".join(part.text for part in reply.content))
        if self.structured is not None and not (said and gateway.tells(said, self.structured)):
            yield json.dumps(self.structured, ensure_ascii=False)
        notes = [*_denials("denied", reply.denials), *_denials("possibly denied", reply.hints)]
        yield from notes
        if blocks := gateway.blocks(reply, self._max_chars):
            added = [{"type": "text", "text": redact("\n".join(notes))}] if notes else []
            self.blocks = (*blocks, *added)

    def _listed(self, reply: ListMcpToolsResponse) -> Iterator[str]:
        yield from (f"failed: {failure.message}" for failure in reply.failures)
        yield "tools:" if reply.tools else "tools: (empty)"
        for theirs in reply.tools:
            tool = gateway.describe(theirs)
            facts = {"description": tool.description, "input_schema": tool.schema}
            yield f"- {_inline({'name': theirs.name, **facts})}"

    def _field(self, field: Any, value: Any) -> Any:
        if values := map_value(field):
            return {key: self._one(values, value[key]) for key in sorted(value)}
        if field.is_repeated:
            return [self._one(field, item) for item in value]
        return self._one(field, value)

    def _one(self, field: Any, value: Any) -> Any:
        if isinstance(value, RunResponse):
            said = (stream(value, name, self._max_chars // 2) for name in _STREAMS)
            return "\n".join([_ending(value), *filter(None, said)])
        if field.message_type and field.message_type.full_name in WELL_KNOWN:
            return from_struct(value)
        if field.message_type:
            return {inner.name: self._field(inner, item) for inner, item in value.ListFields()}
        if field.enum_type:
            return next((k for k, v in choices(field.enum_type).items() if v == value), value)
        if isinstance(value, bytes):
            return printed(value) if field.name in _STREAMS else self._bytes(value)
        return tidy(float(f"{value:.15g}")) if isinstance(value, float) else value

    def _bytes(self, data: bytes) -> str:
        if mime_type := type_of(data):
            self.images.append(Image(mime_type, data))
            return f"[{mime_type}, attached]"
        if b"\0" in data:
            return f"[{len(data)} bytes of binary data]"
        return data.decode(errors="replace")


def _inline(value: Any) -> str:
    if value in ("", [], {}):
        return "(empty)"
    if isinstance(value, str) and "\n" not in value:
        return value
    return json.dumps(value, ensure_ascii=False)


def _ending(run: RunResponse) -> str:
    line = f"exit code {run.exit_code}"
    if run.outcome not in (Outcome.OUTCOME_EXITED, Outcome.OUTCOME_UNSPECIFIED):
        names = {number: name for name, number in choices(Outcome.DESCRIPTOR).items()}
        line += f" ({names.get(run.outcome, 'stopped').replace('_', ' ')})"
    return f"{line}: {run.message}" if run.message else line


def _staged(stage: Stage) -> Iterator[str]:
    if not stage.total_changes:
        yield "changes: none"
        return
    fate = f"not made until you commit {stage.id}" if stage.id else "not made: this was a dry run"
    yield f"changes: {stage.total_changes}, {fate}"
    for change in stage.changes:
        problem = f" (cannot be committed: {change.problem})" if change.problem else ""
        yield f"- {change.action} {_inline(change.path)}{problem}"
    if len(stage.changes) < stage.total_changes:
        yield f"[{len(stage.changes)} of them are listed]"
    if stage.left_out:
        yield f"left out: {_inline(list(stage.left_out))}"
    if stage.diff or stage.diff_truncated:
        yield "diff, without the largest files:" if stage.diff_truncated else "diff:"
        yield stage.diff.removesuffix("\n")


def _parts(run: Any, more: dict[str, str], room: int) -> Iterator[str]:
    """Its two streams and any other long texts, which share the room."""
    texts = {name: stream(run, name, room) for name in _STREAMS} | more
    sizes = [len(text) for text in texts.values()]
    for (name, text), share in zip(texts.items(), shares(sizes, room), strict=True):
        if len(text) > share:
            text = stream(run, name, share) if name in _STREAMS else fit(text, share)
        if text:
            yield f"{name}:\n{text}"


def _denials(label: str, denials: Iterable[Any]) -> Iterator[str]:
    for denial in denials:
        yield f"{label}: {denial.message}" + (f" (needs {denial.flag})" if denial.flag else "")
