"""Programs as callers are told of them."""

from __future__ import annotations

from typing import Any

from google.protobuf import json_format
from google.protobuf.struct_pb2 import Value

from oxios.errors import InvalidRequest
from oxios.v1 import programs_pb2 as pb
from oxios_policies.grant import Grant
from oxios_server.domains.programs import needs
from oxios_server.domains.programs.manifest import Argument, Tool
from oxios_server.domains.programs.program import Program
from oxios_server.domains.programs.programs import narrowed


def describe(program: Program, grant: Grant | None) -> pb.Program:
    """With a grant, also what keeps its holder from running the program."""
    about = program.manifest.program
    try:
        unmet = needs.unmet(program, grant, narrowed(grant, program)) if grant else ()
        problems = [error.message for error in unmet]
    except InvalidRequest as error:
        problems = [error.message]
    return pb.Program(
        name=about.name,
        description=about.description,
        version=about.version,
        author=about.author,
        digest=program.digest,
        tools=(_tool(name, tool) for name, tool in program.manifest.tools.items()),
        bundled=program.bundled,
        problems=problems,
    )


def _tool(name: str, tool: Tool) -> pb.ProgramTool:
    return pb.ProgramTool(
        name=name,
        description=tool.description,
        arguments=(_argument(*item) for item in tool.arguments.items()),
        passthrough=tool.passthrough,
    )


def _argument(name: str, argument: Argument) -> pb.ProgramArgument:
    return pb.ProgramArgument(
        name=name,
        description=argument.description,
        type=argument.type,
        repeated=argument.repeated,
        required=argument.required,
        default_value=None if argument.default is None else _value(argument.default),
        choices=map(_value, argument.choices),
    )


def _value(value: Any) -> Value:
    return json_format.ParseDict(value, Value())
