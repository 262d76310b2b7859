"""Decisions. Each returns None when the grant allows it, and otherwise why not."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from oxios._shared import net_rules
from oxios._shared.catalog import Rpc
from oxios._shared.hosts import join_host
from oxios._shared.net_rules import Rule
from oxios._shared.scopes import KINDS, VOLUME_PATH
from oxios.v1 import options_pb2 as options
from oxios_policies.grant import Grant
from oxios_policies.patterns import within, within_any

# The kinds whose resources are plain names.
NAMED = {
    options.RESOURCE_PROGRAM: "programs",
    options.RESOURCE_MODEL: "models",
    options.RESOURCE_MCP: "mcp",
    options.RESOURCE_IMAGE: "images",
}
_RIGHTS = {right: name.removeprefix("RIGHT_").lower() for name, right in options.Right.items()}
# The owner holds these, since no token that it could mint would reach what others have in them.
_OVERSEEN = ("a2a", "agent", "cron", "images", "security", "snapshots")


@dataclass(frozen=True)
class Refusal:
    """What was asked, what is held, and the flag that would grant it."""

    asked: str
    held: str
    flag: str = ""

    def __str__(self) -> str:
        return f"cannot {self.asked}: {self.held}"


def _listing(items: Iterable[str]) -> str:
    names = list(items)
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def _only(verb: str, held: Sequence[str]) -> str:
    return (
        f"this token may only {verb} {_listing(held)}" if held else f"this token may {verb} nothing"
    )


def path(grant: Grant, real: str, *, write: bool) -> Refusal | None:
    """`real` is absolute and normalized, with its links already followed."""
    verb = "write" if write else "read"
    asked = f"{verb} {real}"
    if within_any(real, grant.read + grant.toolchains):
        masks = (("hidden", grant.hide), ("protected", grant.protect if write else ()))
        for state, patterns in masks:
            for pattern in patterns:
                if pattern.covers(real):
                    flag = f"--unmask {shlex.quote(str(pattern))}"
                    return Refusal(asked, f"it is {state} by the pattern {pattern}", flag)
    if within_any(real, grant.write if write else grant.read):
        return None
    readable = [root for root in grant.read if within(real, root)]
    held = (
        _only("read", readable) if readable else _only(verb, grant.write if write else grant.read)
    )
    return Refusal(asked, held, f"--{verb} {shlex.quote(readable[0] if readable else real)}")


def mode_of(argv: Sequence[str]) -> str:
    return "wasm" if argv[0].endswith(".wasm") else "argv"


def command(grant: Grant, argv: Sequence[str]) -> Refusal | None:
    mode, asked = mode_of(argv), f"run {argv[0]}"
    if mode not in grant.exec:
        return Refusal(asked, f"this token does not hold exec in {mode} mode", f"--exec {mode}")
    if grant.commands is not None and argv[0] not in grant.commands:
        return Refusal(asked, _only("run", grant.commands), f"--command {shlex.quote(argv[0])}")
    return None


def shell(grant: Grant) -> Refusal | None:
    asked = "run a shell line"
    if "shell" not in grant.exec:
        return Refusal(asked, "this token does not hold exec in shell mode", "--exec shell")
    if grant.commands is not None:
        return Refusal(asked, f"{_only('run', grant.commands)}, and only as argv")
    return None


def root(grant: Grant) -> Refusal | None:
    return None if grant.root else Refusal("be root", "this token does not hold root", "--root")


def gpu(grant: Grant) -> Refusal | None:
    return None if grant.gpu else Refusal("use a GPU", "this token holds none", "--gpu")


def publish(grant: Grant, ports: Mapping[int, int]) -> Refusal | None:
    """`ports` has the guest's port for each of the host's."""
    for name in (f"{outside}:{inside}" for outside, inside in ports.items()):
        if named(grant, "publish", name):
            return Refusal(f"publish {name}", _only("publish", grant.publish), f"--publish {name}")
    return None


def ports(grant: Grant) -> Refusal | None:
    """Whether it may connect to its own sandboxes, which it could do by running a client there."""
    if _runs_anything(grant):
        return None
    if grant.commands is not None:
        return Refusal("reach a sandbox's ports", _only("run", grant.commands))
    return Refusal("reach a sandbox's ports", "this token may run no native program", "--exec argv")


def _runs_anything(grant: Grant) -> bool:
    return grant.commands is None and not {"argv", "shell"}.isdisjoint(grant.exec)


def volume(grant: Grant, name: str) -> Refusal | None:
    if grant.volume and within(name, grant.volume):
        return None
    held = _only("use", [grant.volume] if grant.volume else [])
    return Refusal(f"use the volume {name}", held, f"--volume {name}")


def host(grant: Grant, name: str, port: int) -> Refusal | None:
    """For the whole host, with any protocol. A rule with methods or a path is not enough."""
    scope = join_host(name, port)
    if KINDS["net"].covers(grant.net, scope):
        return None
    return Refusal(f"connect to {scope}", _only("reach", grant.net), f"--net {shlex.quote(scope)}")


def reach(grant: Grant, name: str, port: int) -> Refusal | None:
    """Whether anything at all may be sent there, by way of the proxy."""
    return None if rules_at(grant, name, port) else host(grant, name, port)


def rules_at(grant: Grant, name: str, port: int) -> list[Rule]:
    met = (net_rules.meet_rules(scope, join_host(name, port)) for scope in grant.net)
    return [net_rules.parse(scope) for scope in met if scope]


def requests(grant: Grant, scope: str) -> Refusal | None:
    """For all that the rule `scope`, in normal form, allows."""
    if KINDS["net"].covers(grant.net, scope):
        return None
    return Refusal(f"request {scope}", _only("reach", grant.net), f"--net {shlex.quote(scope)}")


def named(grant: Grant, kind: str, name: str) -> Refusal | None:
    """For a program, a model, an image, a space, a port, a device, or a tool of an MCP server."""
    held = getattr(grant, kind)
    if KINDS[kind].covers(held, name):
        return None
    return Refusal(f"use {name}", _only("use", held), f"{KINDS[kind].flag} {shlex.quote(name)}")


def rpc(grant: Grant, called: Rpc) -> Refusal | None:
    """Whether any call of this rpc could be allowed. Its arguments are decided apart."""
    asked = f"call {called.name}"
    if called.resource == options.RESOURCE_SELF:
        return None
    if called.resource == options.RESOURCE_OWNER:
        return None if grant.owner else Refusal(asked, "only the owner's credential may")
    if grant.tools is not None and called.tool not in grant.tools:
        return Refusal(asked, _only("call", grant.tools), f"--tool {called.tool}")
    if called.resource == options.RESOURCE_CODE and grant.commands is not None:
        return Refusal(asked, f"{_only('run', grant.commands)}, and code could run anything")
    for right in called.rights:
        held, flag = _needs(grant, called, _RIGHTS[right])
        if not held:
            return Refusal(asked, f"this token holds no {flag.split()[0][2:]} grant for it", flag)
    return None


def in_sandbox(grant: Grant, called: Rpc) -> bool:
    """Whether a file tool may act inside a sandbox, even if it could nowhere else.

    It has a command's power there, so a token that may run any program gains nothing by it.
    """
    listed = grant.tools is None or called.tool in grant.tools
    return called.resource == options.RESOURCE_PATH and listed and _runs_anything(grant)


def _needs(grant: Grant, called: Rpc, right: str) -> tuple[bool, str]:
    """Whether the grant holds this right on some resource of the rpc's kind, and the flag."""
    if grant.owner and called.service in _OVERSEEN:
        return True, ""
    if called.resource == options.RESOURCE_PATH and right in ("read", "write"):
        # A sandbox from an image has files of its own.
        held = bool(getattr(grant, right) or (grant.images and grant.exec))
        return held, "" if held else f"--{right} {shlex.quote(grant.workspace or 'PATH')}"
    if called.resource == options.RESOURCE_VOLUME:
        whole = bool(grant.volume) and within_any(VOLUME_PATH, getattr(grant, right))
        return whole or grant.owner, f"--{right} {VOLUME_PATH}" if grant.volume else "--volume NAME"
    if called.resource == options.RESOURCE_EXEC:
        return bool(grant.exec), "--exec argv"
    if called.resource == options.RESOURCE_CODE:
        return not {"argv", "shell"}.isdisjoint(grant.exec), "--exec argv"
    if called.resource == options.RESOURCE_DOMAIN:
        name = f"{called.service}:{right}"
        return name in grant.allow, f"--allow {name}"
    kind = NAMED[called.resource]
    return bool(getattr(grant, kind)), f"{KINDS[kind].flag} NAME"
