"""The frame of the `oxios` command."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from oxios_server.cli import startup

if TYPE_CHECKING:
    Commands = argparse._SubParsersAction[argparse.ArgumentParser]

# Refused, or failed in oxios. Unlike 1 and 2, a guest is unlikely to exit with it.
FAILED = 125
_MODULES = (
    "run",
    "image",
    "snapshot",
    "program",
    "agent",
    "agents",
    "cron",
    "approvals",
    "channel",
    "serve",
    "ps",
    "forward",
    "token",
    "key",
    "policy",
    "tools",
    "mcp",
    "e2b",
    "memory",
    "space",
    "volume",
    "home",
    "persona",
    "budget",
    "usage",
    "resource",
    "why",
    "secret",
    "audit",
    "backup",
    "doctor",
    "completion",
)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        action = self.get_default("default_action")
        # While a shell completes a word, the actions are still to be offered.
        first = args[0] if args else "" if "_ARGCOMPLETE" in os.environ else "-"
        if action and first.startswith("-") and first not in ("-h", "--help"):
            args = [action, *args]
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        from oxios.errors import InvalidRequest

        raise InvalidRequest(f"{message} (see {self.prog} --help)")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"oxios {version('oxios')}")
        parser.exit()


def parser(command: str = "") -> argparse.ArgumentParser:
    """For every command, or for `command` alone if a module has its name."""
    root = _Parser(
        prog="oxios",
        description="Runs commands in a sandbox that a capability token describes.",
        epilog="OXIOS_HOME holds state, OXIOS_ADDRESS names a kernel, OXIOS_TOKEN is your token.",
    )
    root.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = root.add_subparsers(metavar="COMMAND", required=True)
    for name in [command] if command in _MODULES else _MODULES:
        importlib.import_module(f"{__name__}.commands.{name}").register(commands)
    return root


def main(argv: Sequence[str] | None = None) -> int:
    startup.prepare()
    words = sys.argv[1:] if argv is None else argv
    from oxios.errors import OxiosError
    from oxios_sandbox.errors import SandboxError
    from oxios_server.cli.output import complain

    if "_ARGCOMPLETE" in os.environ:
        from oxios_server.cli.commands import completion

        completion.answer(parser())
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        # Descriptions and labels can be in any language, whatever the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = parser(words[0] if words else "").parse_args(words)
        code = int(arguments.handler(arguments) or 0)
        sys.stdout.flush()
        return code
    except OxiosError as error:
        complain(error.message, error.remedy)
    except SandboxError as error:
        complain(str(error), error.remedy)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 128 + signal.SIGPIPE
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except KeyboardInterrupt:
        if words and words[0] == "run":
            from oxios_server.cli.terminal import signals

            return signals.die(signal.SIGINT)
        return 128 + signal.SIGINT
    return FAILED
