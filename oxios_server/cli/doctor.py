"""`oxios doctor`: what this host can enforce, found by making a sandbox."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from oxios_server.cli.output import print_json, print_table

if TYPE_CHECKING:
    from oxios_sandbox.engine import Host
    from oxios_server.cli import Commands

_MEANS = {
    "cgroup": "enforced by a cgroup",
    "rlimit": "enforced by RLIMIT_NPROC",
    "watch": "watched every 20 ms; docs/hosts.md says when a cgroup makes it exact",
}
_REMEDY = """\
The full tier needs user namespaces with their privileges:
  Ubuntu 23.10 and later: install an AppArmor profile that allows userns for oxios's Python
  Docker: --security-opt seccomp=unconfined --security-opt apparmor=unconfined \
--security-opt systempaths=unconfined
  Elsewhere: sysctl user.max_user_namespaces must be above 0
docs/hosts.md has the details."""


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "doctor",
        help="show what this host can enforce",
        description="Makes a real sandbox and reports what held. Fails if nothing may run here.",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(handler=doctor)


def _guards(host: Host) -> dict[str, str]:
    abi, limits = host.landlock_abi, host.isolations["process"]
    if host.tier == "full":
        guards = {
            "files": "only granted folders are mounted, and Landlock confines them again",
            "hide, protect": "enforced by mounts",
            "network": "a private loopback, and granted hosts through the proxy",
            "unix sockets": "only in writable folders" if abi >= 9 else "only in granted folders",
            "other processes": "invisible",
            "scratch": "a size-capped tmpfs",
            "staging": "by overlay, where the home's file system supports it",
        }
    else:
        guards = {
            "files": "confined by Landlock; outside the grant, only stat works",
            "hide, protect": "hidden files in read-only folders; anything else is refused",
            "network": "none, not even loopback; --net is refused",
            "unix sockets": "only in writable folders" if abi >= 9 else "socket pairs only",
            "other processes": "out of reach"
            + ("" if abi >= 6 else "; guests cannot send signals"),
            "scratch": "a watched folder; no /dev/shm",
            "staging": "refused",
        }
    return {
        **guards,
        "system calls": "filtered by seccomp",
        "memory": _MEANS[limits.memory],
        "processes": _MEANS[limits.processes],
        "cpu time": "counted by a cgroup" if "cpu" in host.cgroups else _MEANS["watch"],
    }


def doctor(arguments: argparse.Namespace) -> None:
    from oxios_sandbox.engine import Engine

    engine = Engine(warm=0)
    try:
        host = engine.host
    finally:
        engine.close()
    facts = {"tier": host.tier, "landlock_abi": host.landlock_abi}
    if arguments.json:
        print_json({**facts, "shortfall": host.shortfall, "guards": _guards(host)})
        return
    print_table([("tier", host.tier), ("landlock abi", host.landlock_abi), *_guards(host).items()])
    if host.shortfall:
        print(f"\nThe full tier failed here: {host.shortfall}.\n{_REMEDY}")
