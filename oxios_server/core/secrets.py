"""Where secrets' values come from: the kernel's environment, then one file each in the home."""

from __future__ import annotations

import hmac
import os
import re
from pathlib import Path

from oxios.errors import InvalidRequest, NotFound
from oxios_server.core.home import Home, read_private, write_private


class Secrets:
    def __init__(self, home: Home) -> None:
        self._home = home

    def value(self, name: str) -> str:
        try:
            return os.environ.get(name) or read_private(self._path(name)).decode()
        except FileNotFoundError:
            raise NotFound(
                f"the secret {name} has no value",
                remedy=f"set it in the kernel's environment, or run: oxios secret set {name}",
            ) from None

    def put(self, name: str, value: str) -> None:
        if not value or not value.isprintable() or value != value.strip():
            raise InvalidRequest("a secret is one line of text, with no space around it")
        write_private(self._path(name), value.encode())

    def remove(self, name: str) -> None:
        try:
            self._path(name).unlink()
        except FileNotFoundError:
            raise NotFound(f"no secret named {name} is stored") from None

    def stored(self) -> list[str]:
        return sorted(path.name for path in self._folder().glob("[!.]*"))

    def placeholder_key(self, project: str) -> bytes:
        """The same for as long as the home lasts, whatever becomes of its keys and secrets."""
        path = self._folder() / ".placeholders"
        if not path.exists():
            with self._home.locked():
                self._folder().mkdir(0o700, exist_ok=True)
                if not path.exists():
                    write_private(path, os.urandom(32))
        return hmac.digest(read_private(path), project.encode(errors="replace"), "sha256")

    def _folder(self) -> Path:
        return self._home.folder("secrets") / "v1"

    def _path(self, name: str) -> Path:
        if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
            raise InvalidRequest("a secret's name is a variable's name, such as API_KEY")
        self._folder().mkdir(0o700, exist_ok=True)
        return self._folder() / name
