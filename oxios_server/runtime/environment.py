"""What a request asks of its sandbox besides the grant: mounts, an image, root and variables."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from oxios._shared.listening import port_map
from oxios._shared.scopes import meet_paths
from oxios.errors import InvalidRequest, NotFound, PermissionDenied
from oxios.v1.exec_pb2 import Mount, RunRequest
from oxios_policies.grant import Grant
from oxios_policies.patterns import within_any
from oxios_sandbox import layout
from oxios_sandbox.paths import MAX_PATH, Files, status_of
from oxios_sandbox.spec import Spec, View

MAX_MOUNTS = 64
_OF_THE_SANDBOX = ("mounts", "image", "root", "publish")


@dataclass(frozen=True)
class Environment:
    """The gate has checked that the grant holds `image`, `root` and `publish`."""

    # (source, target), as asked for.
    mounts: tuple[tuple[str, str], ...] = ()
    image: str = ""
    snapshot: str = ""
    root: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str = ""
    user: str = ""
    sudo: bool = False
    writable_root: bool = False
    # The guest's port for each of the host's.
    publish: Mapping[int, int] = field(default_factory=dict)

    @classmethod
    def of_run(cls, request: RunRequest) -> Environment:
        asked = [name for name in _OF_THE_SANDBOX if getattr(request, name)]
        if asked and request.sandbox_id:
            raise InvalidRequest(f"a persistent sandbox gets its {asked[0]} when it is created")
        root = request.root or bool(request.user and not request.sandbox_id)
        return cls(
            pairs(request.mounts), request.image, root=root, publish=port_map(request.publish)
        )


_PLAIN = Environment()


def pairs(mounts: Iterable[Mount]) -> tuple[tuple[str, str], ...]:
    found = [(mount.source, sandbox_path(mount.target, "a mount's target")) for mount in mounts]
    if len(found) > MAX_MOUNTS:
        raise InvalidRequest(f"a sandbox can have at most {MAX_MOUNTS} mounts")
    if len({target for _, target in found}) < len(found):
        raise InvalidRequest("two mounts have the same target")
    return tuple(found)


def sandbox_path(path: str, what: str) -> str:
    if not path or "\0" in path or len(path) > MAX_PATH:
        raise InvalidRequest(f"{what} must be a path of 1 to {MAX_PATH} characters")
    return posixpath.normpath("/" + path.lstrip("/") if path[0] == "/" else path)


def resolved(mounts: Iterable[tuple[str, str]], view: View) -> tuple[tuple[str, str], ...]:
    """With each source as its real path. Refuses one that commands could not read."""
    files, found = Files(replace(view, read=view.read + view.toolchains)), []
    for source, target in mounts:
        if not source:
            raise InvalidRequest(f"the mount at {target} has no source")
        if not status_of(real := files.resolve(source)):
            raise NotFound(f"cannot mount {view.shown(real)}: it does not exist")
        found.append((real, target))
    return tuple(found)


def applied(asked: Environment, spec: Spec, grant: Grant) -> Spec:
    """For a native guest."""
    if asked == _PLAIN:
        return spec
    for _, target in asked.mounts:
        if not target.startswith("/"):
            raise InvalidRequest(f"a mount's target must be absolute, and {target} is not")
        if _holds_commands(target, grant):
            raise PermissionDenied(f"a mount at {target} would change what listed commands mean")
    home = asked.user and f"/home/{asked.user}"
    if home and within_any(home, (*grant.read, *grant.toolchains)):
        raise InvalidRequest(f"a granted folder would cover {home}, so choose another user")
    if home and _holds_commands(home, grant):
        raise PermissionDenied(f"a home at {home} would change what listed commands mean")
    writable_root = asked.writable_root and not spec.has_image
    if writable_root and grant.commands is not None:
        raise PermissionDenied("a writable root would change what listed commands mean")
    mounts = resolved(asked.mounts, spec.view) if asked.mounts else ()
    return replace(
        spec,
        mounts=tuple(each for each in mounts if spec.view.shown(each[0]) != each[1]),
        root=asked.root,
        user=asked.user,
        sudo=asked.sudo,
        writable_root=writable_root,
        env={**spec.env, **asked.env},
        cwd=asked.cwd or spec.cwd,
    )


def _holds_commands(place: str, grant: Grant) -> bool:
    """Whether a program that the token lists could be looked for there."""
    if grant.commands is None:
        return False
    programs = (*layout.SYSTEM, *grant.env.get("PATH", layout.PATH).split(":"))
    named = (posixpath.normpath(name) for name in grant.commands if name.startswith("/"))
    return any(meet_paths(path, place) for path in (*programs, *named))


def in_image(spec: Spec, env: Mapping[str, str], working_dir: str) -> Spec:
    """The host's toolchains were built for the host, so they and their variables stay behind."""
    view = spec.view
    portable = {
        name: value
        for name, value in spec.env.items()
        if name != "PATH" and not any(path in value for path in view.toolchains)
    }
    view = replace(view, toolchains=(), caches=())
    cwd = working_dir or view.shown(view.workspace) or "/"
    return replace(spec, view=view, env={**env, **portable}, cwd=cwd)
