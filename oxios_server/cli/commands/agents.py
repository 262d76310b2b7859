"""`oxios agents`: the agents that were spawned in a kernel."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from oxios.v1.agent_pb2 import Agent
from oxios_server.cli import sessions
from oxios_server.cli.commands import domains, listing
from oxios_server.cli.output import print_json, print_table, print_text

if TYPE_CHECKING:
    from oxios_server.cli import Commands


def register(commands: Commands) -> None:
    group = commands.add_parser("agents", help="list, await and kill spawned agents")
    actions = group.add_subparsers(metavar="ACTION", required=True)
    parser = listing.command(actions, list_)
    parser.add_argument("--running", action="store_true", help="only those that are running")
    for handler in (show, wait, kill):
        listing.command(actions, handler, "AGENT")


def list_(arguments: argparse.Namespace) -> None:
    """List spawned agents, newest first."""
    with sessions.operator() as kernel:
        found = [*domains.every(kernel.agent.list, "agents", running=arguments.running)]
    listing.show(
        arguments,
        found,
        "AGENT NAME STATE STOP STARTED CALLS GOAL",
        lambda a: (
            *(a.id, a.name or "-", listing.state(a), a.stop or "-"),
            *(listing.when(a.started_at), a.tool_calls, a.goal[:60]),
        ),
    )


def show(arguments: argparse.Namespace) -> None:
    """Show an agent and its output."""
    with sessions.operator() as kernel:
        _print(arguments, kernel.agent.get(id=arguments.id).agent)


def wait(arguments: argparse.Namespace) -> int:
    """Wait for an agent to end. Exits 0 if it is done, and 1 if it ended in any other way."""
    with sessions.operator() as kernel:
        while listing.state(agent := kernel.agent.wait(id=arguments.id).agent) == "running":
            pass
    _print(arguments, agent)
    return int(listing.state(agent) != "done")


def kill(arguments: argparse.Namespace) -> None:
    """Stop an agent and all that it started."""
    with sessions.operator() as kernel:
        _print(arguments, kernel.agent.kill(id=arguments.id).agent)


def _print(arguments: argparse.Namespace, agent: Agent) -> None:
    if arguments.json:
        print_json(agent)
        return
    named = ("id", "name", "stop", "error", "goal", "model", "link", "parent", "last_tool", "steps")
    rows = [(name, getattr(agent, name)) for name in named if getattr(agent, name)]
    print_table([("state", listing.state(agent)), *rows])
    print_text(agent.output and f"\n{agent.output}")
