"""What a guest may do, by path. Every path here is absolute and has no links."""

from __future__ import annotations

from collections.abc import Iterable

from oxios_sandbox.wire import Message


class Trees:
    """Some paths, and all that lies beneath them."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._starts = tuple(f"{path.rstrip('/')}/" for path in paths)

    def __contains__(self, path: str) -> bool:
        return f"{path}/".startswith(self._starts)

    def lie_beneath(self, path: str) -> bool:
        return any(start.startswith(f"{path}/") for start in self._starts)


class View:
    """The fields are made by `landlock_plan`, which explains them."""

    def __init__(self, fields: Message) -> None:
        self.readable = Trees(fields["readable"])
        self._hidden, self._shown = Trees(fields["hidden"]), Trees(fields["shown"])
        self.hidden_names = {path.rpartition("/")[2] for path in fields["hidden"]}
        self.with_hidden = Trees(fields["with_hidden"])
        self.with_masks = Trees(fields["with_masks"])
        self.has_masks = bool(fields["with_hidden"] or fields["with_masks"])
        self.landlock_hides: bool = fields["landlock_hides"]
        self.private: dict[str, str] = fields["private"]
        self.scratch = Trees(self.private.values())
        self.not_private = set(fields["not_private"])
        self.locks: dict[str, str] = fields["locks"]
        self.indexes: dict[str, tuple[int, list[bytes]]] = fields["indexes"]
        self.empty_file: str = fields["empty_file"]
        self.empty_folder: str = fields["empty_folder"]
        self._writable = Trees(fields["writable"])
        self._masked = Trees([*fields["hidden"], *fields["protected"]])
        self._pinned = {*fields["pinned"], *fields["writable"]}

    def real(self, path: str) -> str:
        """The host's name for a path that begins in a private folder, be there links in it."""
        for name, folder in self.private.items():
            if f"{path}/".startswith(f"{name}/"):
                first = path[len(name) + 1 :].partition("/")[0]
                return path if f"{name}/{first}" in self.not_private else folder + path[len(name) :]
        return path

    def hides(self, path: str) -> bool:
        return path in self._hidden and path not in self._shown

    def leads_to_shown(self, path: str) -> bool:
        return self._shown.lie_beneath(path)

    def may_write(self, path: str) -> bool:
        """Its content and its metadata."""
        return path in self._writable and path not in self._masked

    def may_replace(self, path: str) -> bool:
        """Whether this name may be made, removed or renamed."""
        return self.may_write(path) and path not in self._pinned
