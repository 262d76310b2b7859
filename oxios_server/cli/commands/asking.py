"""`oxios run --ask`: the user decides on each host that the token lacks."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import oxios
from oxios._shared.scopes import KINDS
from oxios.v1.tokens_pb2 import AttendResponse
from oxios_policies import policy as policies
from oxios_server.cli.attending import attended
from oxios_server.cli.output import complain, safe
from oxios_server.cli.policy_text import policy_text
from oxios_server.cli.terminal.prompt import Prompt
from oxios_server.core.home import Home, write_private


class Remembered:
    """The hosts that the user always allows in one project. They are a policy file in the home."""

    def __init__(self, project: str) -> None:
        self._home, self._project = Home(), project
        name = hashlib.sha256(project.encode()).hexdigest()[:16]
        self.path: Path = self._home.path / "answers" / f"{name}.toml"

    def hosts(self) -> list[str]:
        named = policies.load(str(self.path)).terms.get("net", ()) if self.path.exists() else ()
        return list(map(KINDS["net"].typed, named))

    def add(self, place: str) -> None:
        self._home.folder("answers")
        with self._home.locked():
            terms = {"description": self._project, "net": [*self.hosts(), place]}
            write_private(self.path, policy_text(terms).encode())


@contextmanager
def asking(kernel: oxios.Kernel, terminal: int) -> Iterator[Prompt]:
    held = kernel.token._held
    remembered = Remembered(f"volume {held.volume}" if held.volume else held.workspace)
    # Now, so that a mistake in the file stops the run before it starts.
    always, added, prompt = remembered.hosts(), [], Prompt(terminal)

    def allows(asked: AttendResponse) -> bool:
        if KINDS["net"].covers(always, asked.place):
            return True
        answer = prompt.ask(safe(_question(asked)))
        if answer == "always":
            remembered.add(asked.place)
            added.append(asked.place)
        return answer != "no"

    with attended(kernel, allows), closing(prompt):
        yield prompt
    if added:
        complain(f"--ask will now allow {', '.join(added)} here; to undo, edit {remembered.path}")


def _question(asked: AttendResponse) -> str:
    if asked.name:
        return f"{asked.name} leads to {asked.place}, which is not a public address. Allow it?"
    return f"the command wants to reach {asked.place}. Allow it?"
