"""`oxios channel`: where approval requests and finished jobs are announced."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from oxios import Conflict, NotFound
from oxios_server.cli import sessions
from oxios_server.cli.commands import domains
from oxios_server.cli.output import print_json, print_table
from oxios_server.core.secrets import Secrets
from oxios_server.domains.channels import EVENTS, Channels, Notice

if TYPE_CHECKING:
    from oxios_server.cli import Commands


def register(commands: Commands) -> None:
    action = domains.group(commands, "channel", "choose how the kernel reaches you")
    parser = action(add, "name")
    parser.add_argument("kind", choices=("terminal", "webhook", "apprise"))
    parser.add_argument("--url", help="where a webhook posts to")
    parser.add_argument(
        "--secret", metavar="NAME", help="the secret that holds a webhook's key, or an Apprise URL"
    )
    parser.add_argument(
        "--event", dest="events", choices=EVENTS, action="append", help="default: approval and job"
    )
    parser.add_argument("--replace", action="store_true", help="change one that exists")
    action(list_).add_argument("--json", action="store_true", help="print JSON")
    action(remove, "name")
    action(test, "name")


def add(arguments: argparse.Namespace) -> None:
    """Add a channel."""
    from oxios_server.domains.channels import config

    given = {key: getattr(arguments, key) for key in ("kind", "url", "secret", "events")}
    entry = config.parse(arguments.name, {k: v for k, v in given.items() if v is not None})
    home = sessions.open_home()
    with home.locked():
        channels = config.read(home)
        if arguments.name in channels and not arguments.replace:
            raise Conflict(f"the channel {arguments.name} exists", remedy="add --replace")
        config.write(home, {**channels, arguments.name: entry.model_dump()})


def list_(arguments: argparse.Namespace) -> None:
    """List the channels."""
    from oxios_server.domains.channels import config

    found = config.usable(sessions.open_home())
    if arguments.json:
        print_json([{"name": name, **channel.model_dump()} for name, channel in found.items()])
        return
    rows = [(n, c.kind, ",".join(c.events), getattr(c, "url", "")) for n, c in found.items()]
    print_table([("NAME", "KIND", "EVENTS", "URL"), *rows])


def remove(arguments: argparse.Namespace) -> None:
    """Remove a channel."""
    from oxios_server.domains.channels import config

    home = sessions.open_home()
    with home.locked():
        channels = config.read(home)
        _take(channels, arguments.name)
        config.write(home, channels)


def test(arguments: argparse.Namespace) -> None:
    """Send a notice through a channel, and say if it failed."""
    from oxios_server.domains.channels import config

    home = sessions.open_home()
    channel = config.parse(arguments.name, _take(config.read(home), arguments.name))
    notice = Notice("test", "a test", [f"{arguments.name} works"])
    # As a kernel sends it, so that what cannot work confined fails here too.
    with sessions.start_embedded(home) as kernel:
        kernel.part(Channels).deliver(arguments.name, channel.sender(Secrets(home)), notice)
    print("delivered")


def _take(channels: dict[str, Any], name: str) -> Any:
    if name not in channels:
        raise NotFound(f"no channel named {name} is configured")
    return channels.pop(name)
