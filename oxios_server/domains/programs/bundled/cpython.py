"""The program `python`: CPython as a Wasm component."""

from __future__ import annotations

import hashlib
import os
import sys
from dataclasses import replace
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path

from oxios.errors import Unavailable
from oxios_policies.grant import DEFAULT_LIMITS
from oxios_policies.helper import helper_grant
from oxios_sandbox.spec import Command
from oxios_server.core.reserved import Reserved
from oxios_server.domains.programs.manifest import About, Argument, Capabilities, Manifest, Tool
from oxios_server.domains.programs.program import Program, Recipe
from oxios_server.runtime.capture import captured
from oxios_server.runtime.metered import Extras
from oxios_server.runtime.runner import BUILD_SECONDS, Runner

_HERE = Path(__file__).resolve().parent
_GUEST = _HERE / "python_guest"
_ZONES = "/usr/share/zoneinfo"
_MAX_COMPONENT_BYTES = 256 << 20
_MANIFEST = Manifest(
    About(
        name="python",
        version="1.0.0",
        author="oxios",
        description="Runs Python code or a script, to calculate, process data and files, or make"
        " many tool calls in one step.",
    ),
    tools={
        "run": Tool(
            description="Give code, or a script and its arguments in args. After `import oxios`,"
            " your other tools are functions, such as oxios.files.read(path=...).text.",
            wasm="python.wasm",
            arguments={"code": Argument(description="The Python code to run.", flag="-c")},
            env={"PYTHONTZPATH": _ZONES},
            passthrough=True,
        )
    },
    capabilities=Capabilities(inherit=True),
)
# An empty VIRTUAL_ENV keeps componentize-py from adding the packages of whatever Python it finds.
_BUILD = """
import importlib.util, os, shutil, sys
package, guest = sys.argv[1:]
spec = importlib.util.spec_from_file_location("componentize_py", f"{package}/__init__.py")
builder = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(builder)
os.makedirs("empty/lib/site-packages")
os.environ["VIRTUAL_ENV"] = os.path.abspath("empty")
sys.argv = ["componentize-py", "-q", "-d", f"{guest}/world.wit", "-w", "python", "componentize",
            "-p", guest, "-o", "python.wasm", "oxios_main"]
builder.script()
shutil.copyfileobj(open("python.wasm", "rb"), sys.stdout.buffer)
"""


def program(reserved: Reserved) -> Program:
    package = _builder(reserved)
    releases = sorted(package.parent.glob("componentize_py-*.dist-info")) if package else []
    digest = hashlib.sha256("\0".join([_BUILD, *(path.name for path in releases)]).encode())
    for path in sorted(_GUEST.glob("[!.]*.*")):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    system = (_ZONES,) if os.path.isdir(_ZONES) and not os.path.islink(_ZONES) else ()
    # The instructions are part of the program, but changing them calls for no new build.
    recipe = Recipe(digest.hexdigest(), partial(_build, package), system) if package else None
    digest.update((_HERE / "python" / "SKILL.md").read_bytes())
    return Program(_MANIFEST, _HERE / "python", digest.hexdigest(), True, recipe)


def _builder(reserved: Reserved) -> Path | None:
    """componentize-py, from a place that no guest can write: what it builds runs for all tokens."""
    places = [os.path.realpath(path) for path in sys.path]
    guarded = [path for path in places if any(rule.covers(path) for rule in reserved.protect)]
    spec = PathFinder.find_spec("componentize_py", guarded)
    return Path(spec.origin).resolve().parent if spec and spec.origin else None


def _build(package: Path, runner: Runner) -> bytes:
    """In a sandbox that has none of the caller's files, variables or hosts."""
    python = os.path.realpath(sys.executable)
    installation = {os.path.realpath(sys.base_prefix), python, str(package)} - {"/", "/usr"}
    grant = helper_grant(runner.grant, installation=installation, limits=DEFAULT_LIMITS)
    guest = runner.asset_path("guest", str(_GUEST))
    argv = (python, "-I", "-S", "-c", _BUILD, str(package), guest)
    # Some installations find their libpython only through this.
    env = {"LD_LIBRARY_PATH": f"{os.path.realpath(sys.base_prefix)}/lib"}
    runner.tell("building Python for its first use")
    with replace(runner, grant=grant).start(
        Command(argv, env=env, timeout=BUILD_SECONDS),
        extras=Extras(assets=(("guest", str(_GUEST)),)),
    ) as run:
        result = captured(run, b"", _MAX_COMPONENT_BYTES)
    if result.exit_code or result.HasField("stdout_cut"):
        errors = result.stderr.decode(errors="replace").partition("Stack backtrace")[0]
        cause = result.message or " ".join(errors.split())[-300:]
        raise Unavailable(f"Python could not be built: {cause}")
    return result.stdout
