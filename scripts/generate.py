"""Generates oxios/v1 and docs/tools.md from proto/.

With --check it changes nothing, and fails if the committed files have drifted.
"""

import keyword
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from google.protobuf.descriptor import FieldDescriptor

ROOT = Path(__file__).resolve().parent.parent
HEADER = "# Generated from proto/ by scripts/generate.py. Do not edit.\n"
SCALARS = {
    FieldDescriptor.CPPTYPE_BOOL: "bool",
    FieldDescriptor.CPPTYPE_DOUBLE: "float",
    FieldDescriptor.CPPTYPE_FLOAT: "float",
}


def compile_protos(out):
    protos = sorted(str(p.relative_to(ROOT / "proto")) for p in (ROOT / "proto").rglob("*.proto"))
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(
        [
            *(sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'proto'}"),
            *(f"--python_out={out}", f"--mypy_out=quiet:{out}", "--include_source_info"),
            f"--descriptor_set_out={out}/oxios/v1/descriptors.binpb",
            *protos,
        ],
        check=True,
        env=env,
    )
    modules = [Path(proto).stem + "_pb2" for proto in protos]
    (out / "oxios/v1/__init__.py").write_text(
        f'{HEADER}"""The messages and stubs of protocol version 1."""\n\nMODULES = {modules!r}\n'
    )


def module_of(descriptor):
    return descriptor.file.name.removesuffix(".proto").replace("/", ".") + "_pb2"


def class_of(descriptor, modules):
    modules.add(module_of(descriptor))
    short = descriptor.full_name.removeprefix(descriptor.file.package + ".")
    return f"{module_of(descriptor).rpartition('.')[2]}.{short}"


def annotation(field, modules):
    if field.message_type and field.message_type.GetOptions().map_entry:
        key, value = (annotation(f, modules) for f in field.message_type.fields)
        return f"Mapping[{key}, {value}]"
    if field.message_type:
        one = f"{class_of(field.message_type, modules)} | Mapping[str, Any]"
    elif field.enum_type:
        one = f"{class_of(field.enum_type, modules)}.ValueType | str"
    elif field.cpp_type == FieldDescriptor.CPPTYPE_STRING:
        one = "bytes" if field.type == FieldDescriptor.TYPE_BYTES else "str"
    else:
        one = SCALARS.get(field.cpp_type, "int")
    return f"Iterable[{one}]" if field.is_repeated else one


def stub_method(rpc, flavour, modules):
    request, response = (
        class_of(t, modules) for t in (rpc.method.input_type, rpc.method.output_type)
    )
    waits = flavour == "Async" and not rpc.method.server_streaming
    if rpc.method.client_streaming:
        source = f"Iterable[{request}]" + (f" | AsyncIterable[{request}]" if flavour else "")
        parameters, argument = [f"requests: {source}", "*"], "requests"
    else:
        fields = rpc.method.input_type.fields
        clashes = [f.name for f in fields if keyword.iskeyword(f.name) or f.name == "deadline"]
        if clashes:
            sys.exit(f"{rpc.name}: {clashes[0]} cannot be the name of a request field")
        parameters = ["*", *(f"{f.name}: {annotation(f, modules)} | None = None" for f in fields)]
        argument = f"build({', '.join([request, *(f'{f.name}={f.name}' for f in fields)])})"
    returns = f"{flavour}Replies[{response}]" if rpc.method.server_streaming else response
    kind = "stream" if rpc.method.server_streaming else "unary"
    signature = ",\n    ".join(["self", *parameters, "deadline: float | None = None"])
    return (
        f"{'async ' if waits else ''}def {rpc.name.partition('.')[2]}(\n    {signature},\n"
        f") -> {returns}:\n"
        f'    """{textwrap.fill(rpc.description, 88, subsequent_indent="    ").strip()}"""\n'
        f"    return {'await ' if waits else ''}self._transport.{kind}(\n"
        f'        "{rpc.path}", {argument}, {response}, deadline\n    )\n'
    )


def stubs(rpcs):
    modules, classes = set(), []
    services = sorted({rpc.service for rpc in rpcs})
    for flavour in ("", "Async"):
        start = (
            f"    def __init__(self, transport: {flavour}Transport) -> None:\n"
            "        self._transport = transport\n"
        )
        properties = []
        for service in services:
            name = f"{flavour}{service.title().replace('_', '')}Stub"
            methods = [stub_method(r, flavour, modules) for r in rpcs if r.service == service]
            body = textwrap.indent("\n".join(methods), "    ")
            classes.append(f"class {name}:\n{start}\n{body}")
            properties.append(
                f"    @property\n    def {service}(self) -> {name}:\n"
                f"        return {name}(self._transport)\n"
            )
        classes.append(f"class {flavour}Stubs:\n{start}\n" + "\n".join(properties))
    imports = "".join("from {} import {}\n".format(*m.rsplit(".", 1)) for m in sorted(modules))
    return (
        f"{HEADER}from __future__ import annotations\n\n"
        "from collections.abc import AsyncIterable, Iterable, Mapping\n"
        "from typing import Any\n\n"
        "from oxios._shared.transport import "
        "AsyncReplies, AsyncTransport, Replies, Transport, build\n"
        f"{imports}\n\n" + "\n\n".join(classes)
    )


def reference(rpcs, comment):
    from oxios.v1.options_pb2 import Resource, Right

    lines = ["# Tools", "", "Generated from `proto/`, which describes each field and reply."]
    for service in sorted({rpc.service for rpc in rpcs}):
        own = [rpc for rpc in rpcs if rpc.service == service]
        lines += ["", f"## {service}", "", comment(own[0].method.containing_service.full_name), ""]
        lines += ["| Tool | Needs | Takes | Does |", "|---|---|---|---|"]
        for rpc in own:
            rights = " and ".join(Right.Name(right).partition("_")[2] for right in rpc.rights)
            needs = f"{rights} on {Resource.Name(rpc.resource).partition('_')[2]}".lower()
            fields = ", ".join(f"`{field.name}`" for field in rpc.method.input_type.fields)
            does = rpc.description.replace("|", "\\|") + (
                "" if rpc.listed else " Not offered to models."
            )
            lines.append(f"| `{rpc.name}` | {needs} | {fields} | {does} |")
    return "\n".join(lines) + "\n"


def domains(rpcs):
    """What `allow` can name."""
    from oxios.v1.options_pb2 import RESOURCE_DOMAIN

    return sorted({rpc.service for rpc in rpcs if rpc.resource == RESOURCE_DOMAIN})


def generate(out):
    compile_protos(out)
    # Read the protos just compiled, with the product's own reader and none of the old output.
    package = type(sys)("oxios")
    package.__path__ = [str(out / "oxios"), str(ROOT / "oxios")]
    sys.modules["oxios"] = package
    sys.dont_write_bytecode = True
    from oxios._shared.catalog import catalog, comment

    rpcs = list(catalog().values())
    with (out / "oxios/v1/__init__.py").open("a") as package:
        package.write(f"DOMAINS = {domains(rpcs)!r}\n")
    (out / "oxios/v1/stubs.py").write_text(stubs(rpcs))
    (out / "docs").mkdir()
    (out / "docs/tools.md").write_text(reference(rpcs, comment))


def contents(root):
    paths = (*root.glob("oxios/v1/*"), root / "docs/tools.md")
    return {str(path.relative_to(root)): path.read_bytes() for path in paths if path.is_file()}


def main():
    with tempfile.TemporaryDirectory() as scratch:
        generate(Path(scratch))
        new = contents(Path(scratch))
    old = contents(ROOT)
    drifted = sorted(name for name in new.keys() | old.keys() if new.get(name) != old.get(name))
    if "--check" in sys.argv and drifted:
        sys.exit(f"generated code has drifted ({', '.join(drifted)}): run make generate")
    for name in drifted:
        if name in new:
            (ROOT / name).write_bytes(new[name])
        else:
            (ROOT / name).unlink()


if __name__ == "__main__":
    main()
