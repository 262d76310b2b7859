"""One text as program.toml, SKILL.md and a policy file: it is read, or is InvalidRequest."""

import tempfile
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

from oxios import InvalidRequest
from oxios._shared.terms import restriction
from oxios_policies import policy
from oxios_policies.schema import PolicyFile
from oxios_server.domains.programs import parsing, reading

SEEDS = [
    b'[program]\nname="p"\ndescription="d"\n[tools.t]\ncommand=["wc","{program}"]\nenv={A="b"}\n'
    b'[tools.t.arguments.n]\ntype="integer"\ndefault=1\nchoices=[1,2]\nflag="-n"\n',
    b'format=1\nprogram={name="p",description="d"}\n[[mcp]]\nname="s"\ncommand="./SKILL.md"\n',
    b'program={name="p",description="d"}\nrequires_tools={names=["files.read"]}\n'
    b'[capabilities]\nread=["."]\nsecrets=["K@a.test:1"]\nmemory="1G"\ntimeout=1.5\nprocesses=9\n',
    b"---\nname: p\ndescription: Use when: asked\nmetadata:\n  version: &v 1.10\n  a: [*v]\n---\n",
    b'extends="worker"\nunmask=[".env"]\nhide=["*.pem"]\nttl="1h30m"\nmax_calls=5\n[env]\nA="b"\n',
    'net=["*.é.test:443"]\r\ntools=["exec_run"]\r\n'.encode("utf-16"),
    b"a=" + b"[" * 2000,
    b"processes=" + b"9" * 5000,
]
WORDS = [f"{field.name}=" for table in reading._TABLES.values() for field in fields(table)]
WORDS += [f"{key}=" for key in PolicyFile.model_fields]
WORDS += ["inf", "nan", "true", "1979-05-27", "\\u0000", "\\ud800", "[" * 600, "9" * 400, "0x", "~"]

_folder = tempfile.TemporaryDirectory()
_program, _skill = Path(_folder.name, "program"), Path(_folder.name, "skill")
_program.mkdir()
_skill.mkdir()
(_program / "SKILL.md").write_text("Instructions.")


def _stays_here(name, *rest, load=policy.load):
    """So that no `extends` that the fuzzer makes up opens a file outside the folder."""
    return load(name.replace("/", "-").replace("~", "-"), *rest)


def check(data):
    for file in (_program / "program.toml", _skill / "SKILL.md"):
        file.write_bytes(data)
        with suppress(InvalidRequest):
            source = reading.source(file.parent)
            reading.manifest_of(source, parsing.parsed(source)).link.SerializeToString()
    load, policy.load = policy.load, _stays_here
    try:
        loaded = load("program.toml", _program)
    except InvalidRequest:
        return
    finally:
        policy.load = load
    link = restriction(loaded.terms, now=0)
    link.origin.env.update(loaded.env)
