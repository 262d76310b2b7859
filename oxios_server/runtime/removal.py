"""Removes what a sandbox or an image has left, whichever of the range's users own it."""

from __future__ import annotations

import os
from contextlib import suppress

from oxios_sandbox.inside.helper import Caller
from oxios_sandbox.staging.disk import remove_tree
from oxios_sandbox.wire import Message


def empty(request: Message, caller: Caller) -> None:
    """In a helper that is root, and may write only beneath this folder."""
    for entry in os.scandir(request["folder"]):
        if entry.is_dir(follow_symlinks=False):
            remove_tree(entry.path)
        else:
            with suppress(FileNotFoundError):
                os.unlink(entry.path)
