"""`oxios completion`, and the answers that a shell then asks for."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from oxios_server.cli import Commands


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "completion",
        help="print a shell's completion script",
        description='For bash or zsh: eval "$(oxios completion SHELL)".'
        " For fish: oxios completion fish | source.",
    )
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="the shell")
    parser.set_defaults(handler=print_script)


def print_script(arguments: argparse.Namespace) -> None:
    from argcomplete.shell_integration import shellcode

    print(shellcode(["oxios"], shell=arguments.shell))


def answer(parser: argparse.ArgumentParser) -> None:
    """Ends the process, and runs no command."""
    import argcomplete

    argcomplete.autocomplete(parser, always_complete_options=False)
