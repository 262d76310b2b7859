"""What each rpc declares, beside its handler. A gap in either stops start-up.

The fields that a proto marks are checked against the grant, and summed up for the audit log.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message

from oxios._shared.catalog import Rpc, option
from oxios._shared.listening import port_map
from oxios._shared.token import redact
from oxios.errors import InvalidRequest
from oxios.v1 import options_pb2 as options
from oxios_policies import decide
from oxios_server.core.account import Urgency
from oxios_server.core.call import Call
from oxios_server.core.gate.refusals import denied

_PATHS = (options.RESOURCE_PATH, options.RESOURCE_ENTRY)
_CHECKED = (
    *(*_PATHS, options.RESOURCE_EXEC, options.RESOURCE_SHELL, options.RESOURCE_ROOT),
    *(options.RESOURCE_SANDBOX, options.RESOURCE_PUBLISH, *decide.NAMED),
)
_MAX_TEXT, _MAX_ITEMS = 1024, 64
Handler = Callable[..., Any]
# What goes on working when the disk is full. None of them starts anything.
URGENT = {
    "tokens.revoke": Urgency.REVOKES,
    **dict.fromkeys(("tokens.rotate", "stages.discard"), Urgency.STOPS),
    **dict.fromkeys(("sandboxes.close", "browser.close", "processes.signal"), Urgency.STOPS),
    **dict.fromkeys(("agent.kill", "cron.remove", "volumes.delete"), Urgency.STOPS),
    **dict.fromkeys(("tokens.inspect", "tokens.tree", "tools.list", "work.list"), Urgency.SHOWS),
    **dict.fromkeys(("stages.list", "sandboxes.list", "processes.list"), Urgency.SHOWS),
    **dict.fromkeys(("code.restart_context", "code.delete_context"), Urgency.STOPS),
    **dict.fromkeys(("volumes.list", "code.list_contexts"), Urgency.SHOWS),
    **dict.fromkeys(("agent.list", "cron.list", "audit.export", "audit.verify"), Urgency.SHOWS),
}


@dataclass(frozen=True)
class Entry:
    rpc: Rpc
    handler: Handler
    fields: tuple[Marked, ...]
    urgency: Urgency = Urgency.NONE


def build(rpcs: Iterable[Rpc], handlers: Mapping[str, Handler]) -> dict[str, Entry]:
    """The entries by gRPC path. Raises ValueError."""
    by_name = {rpc.name: rpc for rpc in rpcs}
    for rpc in by_name.values():
        if not (rpc.service and rpc.rights and all(rpc.rights) and rpc.resource and rpc.effect):
            raise ValueError(f"{rpc.path} does not declare its right, resource and effect")
        if rpc.resource == options.RESOURCE_SHELL or rpc.tool not in by_name:
            raise ValueError(f"{rpc.path} has a declaration that the gate cannot enforce")
        if rpc.name not in handlers:
            raise ValueError(f"{rpc.path} has no handler")
    return {
        rpc.path: Entry(
            rpc,
            handlers[rpc.name],
            tuple(marked(rpc.method.input_type)),
            URGENT.get(rpc.name, Urgency.NONE),
        )
        for rpc in by_name.values()
    }


@dataclass(frozen=True)
class Marked:
    # The field's name, after those of the messages that it is in.
    route: tuple[str, ...]
    resource: options.Resource.ValueType
    audited: bool
    required: bool


Given = list[tuple[Marked, Any]]


def marked(message: Descriptor, route: tuple[str, ...] = ()) -> Iterator[Marked]:
    for field in message.fields:
        here = (*route, field.name)
        resource = option(field, options.resource)
        audited, required = option(field, options.audit), option(field, options.required)
        if resource and resource not in _CHECKED:
            raise ValueError(f"the gate cannot check the resource of {field.full_name}")
        if resource or audited or required:
            yield Marked(here, resource, bool(audited or resource), required)
        inner = field.message_type
        if inner and inner.file.package == message.file.package:
            found = list(marked(inner, here))
            if found and field.is_repeated:
                raise ValueError(f"the gate cannot check fields inside the list {field.full_name}")
            yield from found


def values(fields: Sequence[Marked], request: Message) -> Given:
    """Each field with its value, which is None if it is not set."""
    given = []
    for field in fields:
        value: Any = request
        for name in field.route:
            holder, value = value, getattr(value, name)
            if not (holder.HasField(name) if isinstance(value, Message) else value):
                value = None
                break
        given.append((field, value))
    return given


def summary(given: Given) -> dict[str, object]:
    return {f.route[-1]: _short(value) for f, value in given if f.audited and value is not None}


def _short(value: Any) -> object:
    if isinstance(value, str):
        return redact(value[:_MAX_TEXT]) + ("..." if len(value) > _MAX_TEXT else "")
    if isinstance(value, Message):
        try:
            value = json_format.MessageToDict(value)
            # Variables are never recorded, and a first link can carry some.
            value.pop("origin", None)
        except (ValueError, json_format.Error):
            raise InvalidRequest("the request holds a value that JSON lacks, such as NaN") from None
        return _short(value)
    if isinstance(value, dict):
        return {key[:_MAX_TEXT]: _short(value[key]) for key in list(value)[:_MAX_ITEMS]}
    if value is None or isinstance(value, (int, float)):
        return value
    return [*map(_short, value[:_MAX_ITEMS]), *(["..."] if len(value) > _MAX_ITEMS else [])]


def sandbox_of(given: Given) -> str:
    sandboxes = (value for field, value in given if field.resource == options.RESOURCE_SANDBOX)
    return next(filter(None, sandboxes), "")


def check(rpc: Rpc, given: Given, call: Call) -> None:
    # The sandbox then decides on the paths, and `call.files` refuses to be used.
    call.sandbox_id = sandbox_of(given)
    for field, value in given:
        if value is None and field.required:
            raise InvalidRequest(f"{rpc.name} needs {'.'.join(field.route)}")
        if value is not None and field.resource and (refusal := _decide(rpc, field, call, value)):
            raise denied(refusal)


def _decide(rpc: Rpc, field: Marked, call: Call, value: Any) -> decide.Refusal | None:
    if field.resource == options.RESOURCE_EXEC:
        return decide.command(call.grant, value)
    if field.resource == options.RESOURCE_SHELL:
        return decide.shell(call.grant)
    if field.resource == options.RESOURCE_ROOT:
        return decide.root(call.grant)
    if field.resource == options.RESOURCE_PUBLISH:
        return decide.publish(call.grant, port_map(value))
    if field.resource == options.RESOURCE_SANDBOX or (call.sandbox_id and field.resource in _PATHS):
        return None
    for name in [value] if isinstance(value, str) else value:
        if field.resource in _PATHS:
            # This keeps a refusal ahead of any effect. The handler's open then refuses any link.
            itself = field.resource == options.RESOURCE_ENTRY
            call.files.vet(name, write=options.RIGHT_WRITE in rpc.rights, itself=itself)
        elif refusal := decide.named(call.grant, decide.NAMED[field.resource], name):
            return refusal
    return None
