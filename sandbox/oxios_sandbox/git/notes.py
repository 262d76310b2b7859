"""What the guard has to tell the user."""

from __future__ import annotations

_MAX_NOTES = 16


class Notes:
    """Each is told once, however often a persistent sandbox is checked."""

    def __init__(self) -> None:
        # By path.
        self._refusals: dict[str, list[str]] = {}
        self._warnings: list[str] = []
        self._told: set[str] = set()

    def refuse(self, path: str, words: str) -> None:
        self._refusals.setdefault(path, []).append(f"{path} {words}")

    def withdraw(self, path: str) -> None:
        """For a file that was only seen half written."""
        self._refusals.pop(path, None)

    def warn(self, *warnings: str) -> None:
        self._warnings += (warning for warning in warnings if warning not in self._told)
        self._told.update(warnings)

    def take(self) -> tuple[list[str], list[str]]:
        """The refusals and the warnings."""
        refusals = [note for notes in self._refusals.values() for note in notes]
        warnings, self._refusals, self._warnings = self._warnings, {}, []
        return _first(refusals), _first(warnings)


def _first(notes: list[str]) -> list[str]:
    notes = list(dict.fromkeys(notes))
    more = [f"and {len(notes) - _MAX_NOTES} more about git"] if len(notes) > _MAX_NOTES else []
    return [note[:1000] for note in notes[:_MAX_NOTES]] + more
