"""What the first release's kernel would ignore in a request, without a word."""

from __future__ import annotations

from typing import Any

from oxios._shared.catalog import Rpc
from oxios.errors import InvalidRequest

_PLACE = ("sandbox_id", "user")
_COMMAND = ("mounts", "clear_env", "image", "root", "user", "publish")
# It leaves out those that change only how much a reply says, or how soon.
_NEWER = {
    **dict.fromkeys(("browser.navigate", "web.fetch"), ("sandbox_id",)),
    **dict.fromkeys(("exec.run", "processes.start"), _COMMAND),
    **dict.fromkeys(("files.find", "files.ls"), _PLACE),
    **dict.fromkeys(
        ("files.read", "files.write", "files.edit", "files.grep"), (*_PLACE, "encoding")
    ),
    "sandboxes.create": (
        *("image", "root", "mounts", "env", "snapshot", "cwd", "labels", "stage", "user", "sudo"),
        *("writable_root", "publish"),
    ),
}


def refusal(rpc: Rpc, request: Any) -> InvalidRequest | None:
    """What to say of the request if the kernel is that old."""
    if not (given := [name for name in _NEWER.get(rpc.name, ()) if getattr(request, name)]):
        return None
    return InvalidRequest(
        f"the kernel is an older version of oxios, and would ignore {', '.join(given)}",
        remedy="restart it with this version",
    )
