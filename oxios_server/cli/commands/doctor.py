"""`oxios doctor`: what this host can enforce, found by making a sandbox."""

from __future__ import annotations

import argparse
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from oxios_server.cli.output import print_json, print_table, print_text

if TYPE_CHECKING:
    from oxios_sandbox.engine import Engine, Host
    from oxios_server.cli import Commands

_MEANS = {
    "cgroup": "enforced by a cgroup",
    "rlimit": "enforced by RLIMIT_NPROC",
    "watch": "watched every 20 ms",
}


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "doctor",
        help="show what this host can enforce",
        description="Makes a real sandbox and reports what held. Fails if nothing may run here.",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(handler=doctor)


def _staging() -> str:
    from oxios._shared import addressing
    from oxios_sandbox import overlay_support

    refusal = overlay_support.refusal(addressing.home(None))
    return f"refused on this home's file system; {refusal.remedy}" if refusal else "by overlay"


def _disk() -> str:
    from oxios._shared import addressing
    from oxios.errors import OxiosError
    from oxios_sandbox import project
    from oxios_sandbox.trees import nearest
    from oxios_server.config import load_for

    home = addressing.home(None)
    with suppress(OxiosError):
        storage = os.path.realpath(load_for(Path(home)).storage or f"{home}/storage")
        if project.available(nearest(storage)):
            return f"volumes by project quotas, and all of it {_MEANS['watch']}"
    return _MEANS["watch"]


def _network(engine: Engine) -> str:
    from oxios_sandbox.egress.plan import plan
    from oxios_sandbox.spec import Spec, View

    with engine.open(Spec(View(), listeners=(("127.0.0.1", 0),), catch=plan(["*"]).catch)) as box:
        for sock in box.listeners:
            sock.close()
    # The one that was asked for and the resolver's are always there.
    if len(box.listeners) > 2:
        return "a private loopback, and granted hosts for any TCP client"
    return "a private loopback; with no nftables TPROXY here, some hosts need the proxy variables"


def _guards(host: Host, network: str) -> dict[str, str]:
    abi, limits = host.landlock_abi, host.isolations["process"]
    if host.tier == "full":
        guards = {
            "files": "only granted folders are mounted, and Landlock confines them again",
            "hide, protect": "enforced by mounts",
            "network": network,
            "unix sockets": "only in writable folders" if abi >= 9 else "only in granted folders",
            "other processes": "invisible",
            "scratch": "a size-capped tmpfs",
            "staging": _staging(),
        }
    else:
        guards = {
            "files": "confined by Landlock; docs/landlock.md has this tier's limits",
            "hide, protect": "enforced by Landlock and the sandbox's init",
            "network": "none, not even loopback; --net is refused",
            "unix sockets": "only in writable folders" + ("" if abi >= 9 else "; no datagrams"),
            "other processes": "out of reach",
            "scratch": "a watched folder, which is /tmp and /dev/shm too",
            "staging": "refused",
        }
    return {
        **guards,
        "system calls": "filtered by seccomp",
        "memory": _MEANS[limits.memory],
        "swap": _MEANS["cgroup" if host.swap_counted else "watch"],
        "processes": _MEANS[limits.processes],
        "disk": _disk(),
        "cpu time": "counted by a cgroup" if "cpu" in host.cgroups else _MEANS["watch"],
    }


def _exposed() -> list[str]:
    """The secrets in this folder that `oxios run` would leave readable."""
    from oxios.errors import OxiosError
    from oxios_server.cli import grants
    from oxios_server.cli.commands import exposed
    from oxios_server.core.minting import exact

    try:
        return exposed.warnings(exact(grants.first_link(None, {})))
    except (OxiosError, OSError) as error:
        return [f"this folder could not be checked for secrets: {error}"]


def doctor(arguments: argparse.Namespace) -> None:
    from oxios.errors import Unavailable
    from oxios_policies import ceiling
    from oxios_sandbox import userns
    from oxios_sandbox.engine import Engine

    engine = Engine(warm=0)
    try:
        host = engine.host
        network = _network(engine) if host.tier == "full" else ""
    finally:
        engine.close()
    remedies = userns.remedies() if host.shortfall else []
    uncapped, warnings = host.cgroup_shortfall, _exposed()
    guards, damage = _guards(host, network), ceiling.problem()
    if arguments.json:
        print_json(
            {
                "tier": host.tier,
                "landlock_abi": host.landlock_abi,
                "shortfall": host.shortfall,
                "remedies": remedies,
                "cgroup_shortfall": str(uncapped or ""),
                "guards": guards,
                "warnings": warnings,
                "ceiling_problem": damage,
            }
        )
    else:
        print_table([("tier", host.tier), ("landlock abi", host.landlock_abi), *guards.items()])
        if host.shortfall:
            _section(f"The full tier failed here: {host.shortfall}.", remedies)
        if uncapped:
            _section(f"No cgroup caps memory here: {uncapped}.", [uncapped.remedy])
        if warnings:
            _section("In this folder, under the default policy:", warnings)
    if damage:
        raise Unavailable(damage, remedy="ask the administrator to mend it")


def _section(title: str, lines: list[str]) -> None:
    print_text("\n  ".join([f"\n{title}", *filter(None, lines)]))
