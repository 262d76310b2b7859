"""`oxios run`."""

from __future__ import annotations

import argparse
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import oxios
from oxios._shared import units
from oxios._shared.transport import build
from oxios.v1.exec_pb2 import Mount, RunRequest, RunResponse
from oxios_sandbox import layout
from oxios_server.cli import detached, grants, sessions
from oxios_server.cli.commands import advice, review
from oxios_server.cli.output import print_json
from oxios_server.cli.run_ports import RunPorts
from oxios_server.cli.terminal import attach, signals
from oxios_server.cli.terminal.prompt import Prompt

if TYPE_CHECKING:
    from oxios_server.cli import Commands

_PASSED_ON = ("LANG", "LC_ALL", "TZ", "TERM", "COLORTERM", "NO_COLOR")
JSON_OUTPUT_BYTES = 16 << 20


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "run",
        help="run a command or a .wasm file in a sandbox",
        usage="oxios run [GRANT] [--timeout S] [--dry-run | --review] [--json] -- CMD...",
        description="Runs a command with its input and output passed through. With OXIOS_TOKEN set,"
        " the grant flags narrow that token; without it, they describe a new one.",
        epilog="Exit code: the command's own; 124 timed out; 125 refused or failed in oxios;"
        " 126 cannot be run; 127 not found.",
    )
    parser.add_argument("--json", action="store_true", help="print the whole result as proto JSON")
    parser.add_argument("--sandbox", metavar="ID", default="", help="run in a persistent sandbox")
    parser.add_argument(
        "--ask", action="store_true", help="ask you about each host that the grant lacks"
    )
    staging = parser.add_mutually_exclusive_group()
    staging.add_argument(
        "--dry-run", action="store_true", help="show the changes to files, and discard them"
    )
    staging.add_argument(
        "--review",
        action="store_true",
        help="show the changes to files, and ask before making them",
    )
    add_command(parser)
    parser.set_defaults(handler=run)


def add_command(parser: argparse.ArgumentParser) -> None:
    """The flags that say what to run, and under which grant."""
    parser.add_argument("--cwd", metavar="DIR", default="", help="the working folder")
    parser.add_argument(
        "--env",
        metavar="NAME[=VALUE]",
        action="append",
        default=[],
        help="set a variable, or pass on your own value of it",
    )
    parser.add_argument(
        "--clear-env", action="store_true", help="give the command only the variables of --env"
    )
    parser.add_argument(
        "--mount",
        metavar="SOURCE:TARGET",
        action="append",
        default=[],
        help="show a granted folder at another path too; for Wasm, open only these",
    )
    parser.add_argument("--user", metavar="NAME", default="", help="with --root, run as this user")
    parser.add_argument("--shell", action="store_true", help="CMD is a line for the shell")
    grants.add_flags(parser)
    parser.add_argument("argv", metavar="CMD", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(arguments: argparse.Namespace) -> int:
    attach.open_closed_streams()
    with signals.dying_if_interrupted():
        result = _run(arguments)
    return attach.leave(result, as_json=arguments.json)


def _run(arguments: argparse.Namespace) -> RunResponse:
    request = request_of(arguments)
    terms = grants.terms_of(arguments)
    # These two are asked of this run, and need no link.
    terms.pop("timeout", None)
    terms.pop("fuel", None)
    program = request.argv[0] if request.argv and not request.image else None
    if request.image and not sessions.has_token():
        # An image brings its own programs.
        terms = {**dict.fromkeys(grants.SETUP, False), **terms}
    ports = RunPorts(arguments, terms)
    granted = partial(
        sessions.granted,
        arguments,
        terms,
        ports.forwarded,
        program=program,
        cwd=arguments.cwd,
        warm=1,
    )
    with review.reviewer(arguments.review) as reviewer, detached.session(granted) as kernel:
        if program and sessions.has_token() and not ("PATH" in request.env or request.clear_env):
            _extend_path(request, kernel.token._links[0].origin.env.get("PATH", layout.PATH))
        if arguments.json:
            with ports.shown(kernel, request) as name, _asking(kernel, arguments) as prompt:
                result = _as_json(kernel, request, name, prompt)
            print_json(result)
        else:
            write = reviewer.relay if reviewer else attach.write_all
            with ports.shown(kernel, request) as name, _asking(kernel, arguments) as prompt:
                result = attach.attached(kernel, request, write, name=name, prompt=prompt)
            advice.explain(result, kernel, arguments.cwd, arguments.sandbox)
            if result.exit_code:
                advice.name_the_descriptor(result, request.argv)
            if result.exit_code and not sessions.has_token():
                advice.name_the_owner(arguments.workspace or ".")
            if arguments.dry_run and result.HasField("stage"):
                review.preview(result.stage)
        if reviewer and result.HasField("stage"):
            reviewer.decide(kernel, result.stage)
    return result


@contextmanager
def _asking(kernel: oxios.Kernel, arguments: argparse.Namespace) -> Iterator[Prompt | None]:
    if not arguments.ask:
        yield None
        return
    from oxios_server.cli.commands.asking import asking

    if arguments.sandbox:
        raise oxios.InvalidRequest("--ask needs a fresh sandbox, so it cannot go with --sandbox")
    otherwise = "oxios policy learn prints what a command was refused"
    with review.open_terminal("--ask", otherwise) as tty, asking(kernel, tty.fileno()) as prompt:
        yield prompt


def request_of(arguments: argparse.Namespace) -> RunRequest:
    argv = arguments.argv[1:] if arguments.argv[:1] == ["--"] else arguments.argv
    if not argv:
        raise oxios.InvalidRequest("no command was given: oxios run [GRANT] -- CMD...")
    if len(images := arguments.images or [""]) > 1:
        raise oxios.InvalidRequest("a command runs in one image, so give --image once")
    passed = () if arguments.clear_env else _PASSED_ON
    env = {name: os.environ[name] for name in passed if name in os.environ}
    for setting in arguments.env:
        name, equals, value = setting.partition("=")
        if not equals and name not in os.environ:
            raise oxios.InvalidRequest(f"--env {name}: that variable is not set")
        env[name] = value if equals else os.environ[name]
    try:
        timeout = arguments.timeout and units.duration(arguments.timeout)
        fuel = arguments.fuel and units.count(arguments.fuel)
        "".join([*argv, *env, *env.values(), arguments.cwd]).encode()
    except UnicodeEncodeError:
        raise oxios.InvalidRequest("the command and its variables must be UTF-8") from None
    except ValueError as error:
        raise oxios.InvalidRequest(str(error)) from None
    return build(
        RunRequest,
        **({"shell": " ".join(argv)} if arguments.shell else {"argv": argv}),
        cwd=arguments.cwd,
        env=env,
        timeout_seconds=timeout,
        fuel=fuel,
        sandbox_id=arguments.sandbox,
        stage=arguments.review,
        dry_run=arguments.dry_run,
        mounts=list(map(_mount, arguments.mount)),
        clear_env=arguments.clear_env,
        image=images[0],
        root=arguments.root,
        user=arguments.user,
    )


def _mount(text: str) -> Mount:
    source, colon, target = text.rpartition(":")
    if not (colon and source and target) or text != text.encode(errors="replace").decode():
        raise oxios.InvalidRequest(f"--mount takes SOURCE:TARGET in UTF-8, and not {text!r}")
    if target in ("ro", "rw"):
        raise oxios.InvalidRequest(
            f"--mount takes no :{target}, since a mount has the access of its source",
            remedy="grant the source with --read or --write",
        )
    return Mount(source=os.path.expanduser(source), target=target)


def _extend_path(request: RunRequest, path: str) -> None:
    """The token's PATH decides, as it does for every client. The user's own is a last resort."""
    program = request.argv[0]
    if not shutil.which(program, path=path) and (found := shutil.which(program)):
        request.env["PATH"] = f"{path}:{os.path.dirname(os.path.abspath(found))}"


def _as_json(
    kernel: oxios.Kernel, request: RunRequest, name: str, prompt: Prompt | None
) -> RunResponse:
    from oxios_server.runtime.capture import Output

    output = Output(JSON_OUTPUT_BYTES)
    result = attach.attached(kernel, request, output.add, apart=True, name=name, prompt=prompt)
    return output.around(result)
