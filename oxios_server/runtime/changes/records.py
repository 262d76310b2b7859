"""Changes to audit records: bounded in size, with a count of all that they do not name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from oxios_sandbox.changes.scan import DEEP
from oxios_sandbox.changes.tree import Changes
from oxios_sandbox.files.names import escape
from oxios_sandbox.paths import Files
from oxios_server.core.account import Account

# For one look at one granted folder.
MAX_NAMES, MAX_NAME_BYTES = 2000, 256 << 10
# For one record, since its paths are indexed while calls wait.
_RECORD_NAMES, _RECORD_BYTES = 100, 16 << 10
_MAX_PLACES, _PLACE_DEPTH, _PLACE_LENGTH = 32, 6, 512
_OBJECTS = "/.git/objects/"
# A folder, and the reason why something in it is not named.
_Place = tuple[str, str]


def write(account: Account, files: Files, top: str, changes: Changes, **facts: object) -> None:
    """Raises OxiosError if the log cannot be written."""
    top = top.rstrip("/") + "/"
    # A count of 0 stands for one that is not known.
    left_out = Counter(dict.fromkeys(changes.gaps.items(), 0))
    record: dict[str, Any] = {}
    names = size = 0
    for action, path in _named(files, top, changes, left_out):
        if names == _RECORD_NAMES or size > _RECORD_BYTES:
            account.record("changes", **record, **facts)
            record, names, size = {}, 0, 0
        record.setdefault(action, []).append(_shown(files, path))
        names, size = names + 1, size + len(path)
    if left_out:
        record["left_out"] = [
            {"folder": _shown(files, folder), "reason": reason, **({"count": n} if n else {})}
            for (folder, reason), n in sorted(_gathered(files, top, left_out).items())
        ]
    if record:
        account.record("changes", **record, **facts)


def _named(
    files: Files, top: str, changes: Changes, left_out: Counter[_Place]
) -> Iterator[tuple[str, str]]:
    """Each action and path that fits. The rest are added to `left_out`."""
    room, byte_room = MAX_NAMES, MAX_NAME_BYTES
    for folder in _quietest_first(top, changes):
        actions = changes.actions[folder]
        above, objects, _ = folder.partition(_OBJECTS)
        if objects:
            left_out[above + objects, "git_objects"] += len(actions)
            continue
        for name in sorted(actions):
            if folder and name.startswith(DEEP):
                left_out[folder, "too_deep"] += 1
            elif room <= 0 or byte_room <= 0:
                left_out[folder or top, "too_many"] += 1
            else:
                path = folder + name
                room, byte_room = room - 1, byte_room - len(path)
                if files.hidden(path.rstrip("/")):
                    left_out[folder or top, "hidden"] += 1
                else:
                    yield actions[name], path


def _quietest_first(top: str, changes: Changes) -> list[str]:
    """So that a flood in one folder, such as node_modules, crowds out nothing elsewhere."""
    beneath: Counter[str] = Counter()
    for folder, actions in changes.actions.items():
        for place in _places(top, folder):
            beneath[place] += len(actions)

    def order(folder: str) -> tuple[list[int], str]:
        return [beneath[place] for place in _places(top, folder)], folder

    return sorted(changes.actions, key=order)


def _places(top: str, folder: str) -> list[str]:
    """`top`, and the first few folders on the way from there to `folder`."""
    places = [top]
    for name in folder[len(top) : len(top) + _PLACE_LENGTH].split("/")[:-1][:_PLACE_DEPTH]:
        places.append(f"{places[-1]}{name}/")
    return places


def _gathered(files: Files, top: str, left_out: Counter[_Place]) -> Counter[_Place]:
    """In few enough folders, none of them hidden."""
    for depth in range(_PLACE_DEPTH, -1, -1):
        left_out, finer = Counter(), left_out
        for (folder, reason), count in finer.items():
            left_out[_places(top, folder)[: depth + 1][-1], reason] += count
        if len(left_out) <= _MAX_PLACES:
            break
    visible: Counter[_Place] = Counter()
    for (folder, reason), count in left_out.items():
        shown = [place for place in _places(top, folder) if not files.hidden(place[:-1])]
        visible[shown[-1] if shown else top, reason] += count
    return visible


def _shown(files: Files, path: str) -> str:
    return escape(files.view.shown(path))
