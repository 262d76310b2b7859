"""Every rpc, as its proto declares it. The gate, the stubs and the tool lists all start here."""

from __future__ import annotations

import importlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from oxios import v1
from oxios.v1 import options_pb2


@dataclass(frozen=True)
class Rpc:
    name: str
    method: MethodDescriptor
    rights: tuple[options_pb2.Right.ValueType, ...]
    effect: options_pb2.Effect.ValueType
    resource: options_pb2.Resource.ValueType
    # The name that a token's tool filter knows it by.
    tool: str
    listed: bool

    @property
    def service(self) -> str:
        return self.name.partition(".")[0]

    @property
    def path(self) -> str:
        return f"/{self.method.containing_service.full_name}/{self.method.name}"

    @property
    def description(self) -> str:
        return comment(self.method.full_name)

    @cached_property
    def request(self) -> type[Message]:
        return message_factory.GetMessageClass(self.method.input_type)

    @cached_property
    def response(self) -> type[Message]:
        return message_factory.GetMessageClass(self.method.output_type)


def option(descriptor: Any, extension: Any) -> Any:
    return descriptor.GetOptions().Extensions[extension]


def declared(method: MethodDescriptor) -> Rpc:
    toolset = option(method.containing_service, options_pb2.toolset)
    tool = option(method, options_pb2.tool)
    name = f"{toolset.name}.{tool.name or re.sub(r'(?<=.)([A-Z])', _underscore, method.name)}"
    return Rpc(
        name=name.lower(),
        method=method,
        rights=tuple(tool.rights),
        effect=tool.effect,
        resource=tool.resource or toolset.resource,
        tool=tool.form_of or name.lower(),
        listed=not (tool.unlisted or tool.form_of),
    )


def _underscore(capital: re.Match[str]) -> str:
    return "_" + capital[1]


@cache
def catalog() -> dict[str, Rpc]:
    """The rpcs by name, such as `exec.run`."""
    rpcs: dict[str, Rpc] = {}
    for module in v1.MODULES:
        file = importlib.import_module(f"oxios.v1.{module}").DESCRIPTOR
        for service in file.services_by_name.values():
            for rpc in map(declared, service.methods):
                if rpcs.setdefault(rpc.name, rpc) is not rpc:
                    raise ValueError(f"two rpcs are named {rpc.name}")
    return rpcs


def comment(full_name: str) -> str:
    """The source comment of a service, rpc, message or field, on one line."""
    return _comments().get(full_name, "")


@cache
def _comments() -> dict[str, str]:
    from importlib import resources

    data = (resources.files(v1) / "descriptors.binpb").read_bytes()
    found = {}
    for file in descriptor_pb2.FileDescriptorSet.FromString(data).file:
        texts = {tuple(at.path): at.leading_comments for at in file.source_code_info.location}
        for path, name in _named(file, (), file.package):
            found[name] = " ".join(texts.get(path, "").split())
    return found


def _named(
    parent: Any, path: tuple[int, ...], prefix: str
) -> Iterator[tuple[tuple[int, ...], str]]:
    for field, children in parent.ListFields():
        if field.name in ("service", "method", "message_type", "nested_type", "field"):
            for index, child in enumerate(children):
                at, name = (*path, field.number, index), f"{prefix}.{child.name}"
                yield at, name
                yield from _named(child, at, name)
