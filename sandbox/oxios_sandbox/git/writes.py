"""Which of git's files the file tools may write. They have no need of any but its data."""

from __future__ import annotations

import os
import posixpath
import re

from oxios_policies.patterns import within_any
from oxios_sandbox.git.entries import Kind, is_nested, kind_of
from oxios_sandbox.git.survey import Survey
from oxios_sandbox.links import resolved

_BESIDE_HEAD = ("config", "hooks", "commondir", "refs")
# These are data, but may be symbolic, and nothing checks what a file tool has written. Some
# file systems ignore case.
_REF = re.compile(r"refs(/.+)?|[A-Z]+_[A-Z_]+(?<!MSG)", re.DOTALL | re.IGNORECASE)


def is_control_file(real: str, survey: Survey) -> bool:
    if within_any(real, map(resolved, (*survey.run, *survey.held))):
        return True
    folder, name = posixpath.split(real)
    if name.casefold() == ".git":
        return True
    if name.casefold() == "head":
        # It would make a repository of what was written before.
        return any(os.path.lexists(f"{folder}/{n}") for n in _BESIDE_HEAD)
    while within_any(folder, survey.reviewer.roots) and folder != "/":
        has_head = os.path.isfile(head := f"{folder}/HEAD") or os.path.islink(head)
        if has_head or posixpath.basename(folder).casefold() == ".git":
            kind = kind_of(name := real[len(folder) + 1 :])
            free = kind is Kind.DATA or (kind is Kind.HOOK and survey.reviewer.hooks_are_free)
            if _REF.fullmatch(name):
                return True
            if not free and (kind is not Kind.UNKNOWN or is_nested(name)):
                return True
        folder = posixpath.dirname(folder)
    return False
