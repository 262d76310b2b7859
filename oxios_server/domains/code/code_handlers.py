"""One caller's handle on the interpreters in its reach."""

from __future__ import annotations

import os
import queue
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self
from weakref import WeakKeyDictionary

from oxios.errors import Conflict, InvalidRequest, NotFound
from oxios.v1 import code_pb2 as pb
from oxios.v1.exec_pb2 import RunRequest
from oxios_server.core.call import Call
from oxios_server.core.caller import Caller
from oxios_server.core.context import Core
from oxios_server.core.directory import Directory
from oxios_server.core.work import Stop
from oxios_server.domains.code.cell import MAX_OUTPUT_BYTES, Cell, Emit
from oxios_server.domains.code.contexts import Context, Visit
from oxios_server.domains.code.supplies import Supplies
from oxios_server.domains.exec.persistent import Persistent
from oxios_server.domains.exec.sandboxes import Sandboxes
from oxios_server.domains.exec.shared_tmp import Share, Shares
from oxios_server.runtime.capture import output_cap
from oxios_server.runtime.command import DEFAULT_TIMEOUT, command_for, variables, within_limit
from oxios_server.runtime.metered import Extras
from oxios_server.runtime.runner import Runner

MAX_CONTEXTS, MAX_CODE_BYTES = 32, 4 << 20
DEFAULT = "default"
# Ended ones are kept a while, so that the next call can be told why.
_MAX_ENDED = 256
# Marks a token's own sandbox in sandboxes.list.
_LABELS = {"oxios": "code"}
_LANGUAGES = {"python": "python", "py": "python", "python3": "python", "bash": "bash", "sh": "bash"}
_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)


class _Own:
    """The sandbox that a token gets when it names none."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.id = ""
        self.sandbox: Persistent | None = None

    @property
    def is_spent(self) -> bool:
        return not self.lock.locked() and (self.sandbox is None or self.sandbox.ended)


class Registry:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        # An entry lasts as long as the kernel remembers its sandbox.
        self.contexts: WeakKeyDictionary[Persistent, dict[str, Context]] = WeakKeyDictionary()
        self._own: dict[tuple[str, ...], _Own] = {}

    @classmethod
    def open(cls, core: Core) -> Self:
        registry = cls()
        core.peers.holders["interpreter"] = lambda caller, id: registry.holds(caller)
        return registry

    def own(self, caller: Caller, tmp: str) -> _Own:
        key = (*caller.ids, tmp) if tmp else caller.ids
        with self.lock:
            if key not in self._own:
                spent = [ids for ids, own in self._own.items() if own.is_spent]
                for ids in spent[:-_MAX_ENDED]:
                    del self._own[ids]
            return self._own.setdefault(key, _Own())

    def holds(self, caller: Caller) -> bool:
        own = self._own.get(caller.ids)
        return own is not None and not own.is_spent


@dataclass(frozen=True)
class Handlers:
    _all: Registry
    _supplies: Supplies
    _call: Call

    @classmethod
    def of(cls, core: Core, call: Call) -> Self:
        return cls(core.part(Registry), core.part(Supplies), call)

    def run(self, request: pb.RunCodeRequest, emit: Emit | None = None) -> pb.RunCodeResponse:
        grant = self._call.grant
        seconds = within_limit(request.timeout_seconds, grant, "timeout_seconds", DEFAULT_TIMEOUT)
        cell = Cell(min(output_cap(request.max_output_bytes, grant), MAX_OUTPUT_BYTES), emit)
        language, env = _language(request.language), variables(request.env, {})
        if len(request.code.encode()) > MAX_CODE_BYTES:
            raise InvalidRequest(f"a cell can have at most {MAX_CODE_BYTES >> 20} MiB of code")
        id, visit = self._visit(request.sandbox_id)
        context = self._context(visit, request.context)
        order = {"code": request.code, "language": language or context.language, "env": env}
        result = context.run(visit, order, cell, seconds or DEFAULT_TIMEOUT)
        result.sandbox_id = id
        return result

    def stream(self, request: pb.StreamCodeRequest) -> Iterator[pb.StreamCodeResponse]:
        """The cell has a thread, so a client that stops reading cannot put off its timeout."""
        replies: queue.SimpleQueue[pb.StreamCodeResponse | Exception] = queue.SimpleQueue()

        def work() -> None:
            try:
                replies.put(pb.StreamCodeResponse(result=self.run(request.cell, replies.put)))
            except Exception as error:
                replies.put(error)

        (thread := threading.Thread(target=work, name="oxios-cell", daemon=True)).start()
        try:
            while True:
                if isinstance(reply := replies.get(), Exception):
                    raise reply
                yield reply
                if reply.HasField("result"):
                    return
        except GeneratorExit:
            self._call.work.stop(Stop.CANCELLED)
            raise
        finally:
            thread.join()

    def create_context(self, request: pb.CreateContextRequest) -> pb.CreateContextResponse:
        name = request.name or f"context-{os.urandom(6).hex()}"
        if not _NAME.fullmatch(name):
            raise InvalidRequest("a context's name has 1 to 64 letters, digits and ._-")
        context = self._new(request)
        id, visit = self._visit(request.sandbox_id)
        with self._all.lock:
            contexts = self._contexts(visit)
            if name in contexts:
                raise Conflict(f"the sandbox has a context named {name} already")
            _add(contexts, name, context)
        try:
            context.start(visit)
        except BaseException:
            self._forget(visit, name, context)
            raise
        return pb.CreateContextResponse(context=_described(id, visit, name, context))

    def list_contexts(self, request: pb.ListContextsRequest) -> pb.ListContextsResponse:
        if not (found := self._existing(request.sandbox_id)):
            return pb.ListContextsResponse()
        with self._all.lock:
            contexts = list(self._contexts(found[1]).items())
        return pb.ListContextsResponse(contexts=(_described(*found, *each) for each in contexts))

    def restart_context(self, request: pb.RestartContextRequest) -> pb.RestartContextResponse:
        if found := self._existing(request.sandbox_id, request.name):
            self._context(found[1], request.name).end(found[1], for_good=False)
        return pb.RestartContextResponse()

    def delete_context(self, request: pb.DeleteContextRequest) -> pb.DeleteContextResponse:
        if found := self._existing(request.sandbox_id, request.name):
            context = self._context(found[1], request.name)
            self._forget(found[1], request.name or DEFAULT, context)
            context.end(found[1], for_good=True)
        return pb.DeleteContextResponse()

    def _existing(self, id: str, name: str = "") -> tuple[str, Visit] | None:
        """Makes no sandbox."""
        if id or self._all.holds(self._call.caller):
            return self._visit(id)
        self._call.get(Directory).redirect("interpreter")
        if name not in ("", DEFAULT):
            raise _no_context(name)
        return None

    def _visit(self, id: str) -> tuple[str, Visit]:
        call = self._call
        share = call.get(Shares).find(id)
        id, sandbox = self._own(id, share) if share or not id else (id, call.get(Sandboxes).get(id))
        return id, Visit(sandbox, call.get(Runner), call.account, self._supplies)

    def _own(self, tmp: str, share: Share | None) -> tuple[str, Persistent]:
        """A token has one more for each /tmp that it shares, which ends with that."""
        call, sandboxes = self._call, self._call.get(Sandboxes)
        if not (share or self._all.holds(call.caller)):
            call.get(Directory).redirect("interpreter", certain=False)
        own = self._all.own(call.caller, tmp)
        with own.lock:
            if (old := own.sandbox) and not old.ended:
                return own.id, old
            if old:
                # Its slot among the token's concurrent runs may be the only one.
                old.close()
            # What a cell leaves running stays, so the limit on time has to bound the sandbox.
            seconds = within_limit(0, call.grant, "timeout_seconds", None)
            _, extras = sandboxes.place(tmp, Extras(file_tools=True))
            own.id = sandboxes.create(extras, seconds, _LABELS, staged=False)
            own.sandbox = sandbox = sandboxes.get(own.id)
            if share:
                share.on_end.callback(sandbox.close)
            if old:
                self._take_over(old, sandbox)
            return own.id, sandbox

    def _take_over(self, old: Persistent, new: Persistent) -> None:
        """Its contexts go on, and say what they have lost."""
        cause = old.box.sandbox.cause
        with self._all.lock:
            self._all.contexts[new] = contexts = self._all.contexts.pop(old, {})
        for context in contexts.values():
            why = cause[1] if cause else "it ended"
            context.news.append(f"this is a new sandbox, with an empty /tmp and home: {why}")

    def _contexts(self, visit: Visit) -> dict[str, Context]:
        return self._all.contexts.setdefault(visit.sandbox, {})

    def _context(self, visit: Visit, name: str) -> Context:
        with self._all.lock:
            contexts, name = self._contexts(visit), name or DEFAULT
            if name == DEFAULT and name not in contexts:
                _add(contexts, name, self._new(pb.CreateContextRequest()))
            if name not in contexts:
                raise _no_context(name)
            return contexts[name]

    def _forget(self, visit: Visit, name: str, context: Context) -> None:
        with self._all.lock:
            if (contexts := self._contexts(visit)).get(name) is context:
                del contexts[name]

    def _new(self, request: pb.CreateContextRequest) -> Context:
        # With a sandbox's id, a relative folder starts from that sandbox's.
        like = RunRequest(
            argv=["python3"], cwd=request.cwd, user=request.user, env=request.env, sandbox_id="-"
        )
        command = command_for(like, self._call.grant, None)
        return Context(_language(request.language) or "python", command)


def _add(contexts: dict[str, Context], name: str, context: Context) -> None:
    if len(contexts) >= MAX_CONTEXTS:
        raise Conflict(f"a sandbox can have at most {MAX_CONTEXTS} contexts", remedy="delete one")
    contexts[name] = context


def _no_context(name: str) -> NotFound:
    return NotFound(f"the sandbox has no context named {name[:80]!r}")


def _language(asked: str) -> str:
    if asked and asked.lower() not in _LANGUAGES:
        raise InvalidRequest(
            f"the interpreter runs python and bash, and not {asked[:80]!r}",
            remedy="run that language's own program with exec.run",
        )
    return _LANGUAGES.get(asked.lower(), "")


def _described(id: str, visit: Visit, name: str, context: Context) -> pb.CodeContext:
    cwd = visit.sandbox.current().sandbox.working_folder(context.command)
    return pb.CodeContext(
        name=name, language=context.language, cwd=cwd, user=context.command.user, sandbox_id=id
    )
