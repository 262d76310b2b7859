"""Makes a first link exact: absolute paths that exist, with their symbolic links resolved.

This is the only place where a link in a granted path is followed. From here on every open refuses
links, so nothing that is planted later can redirect a grant.
"""

from __future__ import annotations

import os

from oxios._scopes import normal_path
from oxios.errors import InvalidRequest, NotFound
from oxios.v1.grant_pb2 import Limits, Restriction
from oxios_policies.grant import first
from oxios_policies.patterns import within


def exact(asked: Restriction) -> Restriction:
    if asked.origin.owner or asked.origin.aliases:
        raise InvalidRequest("origin.owner and origin.aliases are the kernel's to set")
    link = Restriction()
    link.CopyFrom(asked)
    try:
        _resolve_paths(link)
        # Written out, so that the token means the same when a default changes.
        link.limits.CopyFrom(Limits(**first(link).limits))  # type: ignore[arg-type]
    except ValueError as error:
        raise InvalidRequest(str(error)) from None
    return link


def _resolve_paths(link: Restriction) -> None:
    spelled = link.workspace and normal_path(link.workspace, "", {})
    lists = (link.paths.read, link.paths.write, link.toolchains.names)
    written = [normal_path(path, spelled, {}) for path in link.paths.write]
    # Where a guest of an earlier token may have left a link.
    exposed = [*written, *([spelled] if spelled else [])]

    def resolve(path: str) -> str:
        real = _real(path)
        above = [folder for folder in exposed if folder not in (path, "/") and within(path, folder)]
        for folder in above:
            if real != _real(folder) + path.removeprefix(folder):
                raise ValueError(f"{path} is a link inside {folder}; to grant {real}, name that")
        if real != path and not above:
            link.origin.aliases[path] = real
        return real

    if spelled:
        link.workspace = resolve(spelled)
        if not os.path.isdir(link.workspace):
            raise ValueError(f"the workspace {spelled} is not a folder")
    for paths in lists:
        if paths:
            paths[:] = dict.fromkeys([resolve(normal_path(path, spelled, {})) for path in paths])


def _real(path: str) -> str:
    try:
        real = os.path.realpath(path, strict=True)
        real.encode()
    except (FileNotFoundError, NotADirectoryError):
        raise NotFound(f"cannot grant {path}: it does not exist") from None
    except OSError as error:
        raise ValueError(f"cannot grant {path}: {error.strerror}") from None
    except UnicodeEncodeError:
        raise ValueError(f"cannot grant {path}: its real name is not UTF-8") from None
    return real
