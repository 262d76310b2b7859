"""`oxios cron`."""

from __future__ import annotations

import argparse
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import oxios
from oxios._shared import addressing
from oxios.v1.cron_pb2 import Job
from oxios.v1.grant_pb2 import Restriction
from oxios_server.cli import grants, sessions
from oxios_server.cli.commands import domains, listing
from oxios_server.cli.output import complain, print_json, print_text
from oxios_server.cli.setup.surroundings import with_surroundings

if TYPE_CHECKING:
    from oxios_server.cli import Commands

_SCHEDULING = ["cron:write", "cron:delegate"]


def register(commands: Commands) -> None:
    group = commands.add_parser("cron", help="run commands and agents on a schedule")
    actions = group.add_subparsers(metavar="ACTION", required=True)
    parser = listing.command(actions, add)
    parser.usage = "oxios cron add EXPRESSION (--shell LINE | --agent GOAL | -- CMD...) [GRANT]"
    parser.add_argument("expression", metavar="EXPRESSION", help="such as '30 9 * * MON-FRI'")
    # With "*", argparse would match nothing right after the expression, and refuse what follows.
    parser.add_argument("argv", metavar="CMD", nargs="+", default=[]).required = False
    parser.add_argument("--shell", metavar="LINE", help="a shell line to run")
    parser.add_argument("--agent", metavar="GOAL", help="an agent to spawn; give it a --model")
    parser.add_argument("--name", help="a name for people")
    parser.add_argument("--time-zone", metavar="ZONE", help="such as Europe/Paris (default: UTC)")
    parser.add_argument("--catch-up", action="store_true", help="run once after missed firings")
    grants.add_flags(parser)
    listing.command(actions, list_)
    for handler in (remove, trigger, history):
        listing.command(actions, handler, "JOB")


def add(arguments: argparse.Namespace) -> None:
    """Schedule a job, and print its id. The grant flags narrow OXIOS_TOKEN, or else describe a new
    token. Jobs fire while `oxios serve` runs."""
    terms = grants.terms_of(arguments)
    with _scheduler(arguments, terms) as (kernel, granted):
        job = kernel.cron.add(
            expression=arguments.expression,
            time_zone=arguments.time_zone,
            name=arguments.name,
            catch_up=arguments.catch_up,
            argv=arguments.argv,
            shell=arguments.shell,
            timeout_seconds=None if arguments.agent else granted.limits.timeout_seconds,
            agent=arguments.agent and _agent(arguments, terms, granted),
        ).job
    if arguments.json:
        print_json(job)
    else:
        print(job.id)
        complain(f"first due at {listing.when(job.next_at)}, if oxios serve is running then")


@contextmanager
def _scheduler(
    arguments: argparse.Namespace, terms: dict[str, Any]
) -> Iterator[tuple[oxios.Kernel, Restriction]]:
    """A handle that may add the job, and what the flags grant without that."""
    rights = [*_SCHEDULING, *(["agent:delegate"] if arguments.agent else [])]
    if "tools" in terms:
        terms["tools"] += ["cron.add", "agent.spawn" if arguments.agent else "exec.run"]
    more = {**terms, "allow": [*terms.get("allow", []), *rights]}
    with sessions.operator() as kernel:
        if sessions.has_token():
            # These two say all of `allow`, which would drop the right to schedule.
            wanted = more if arguments.policy or "allow" in terms else terms
            handle = kernel.with_token(grants.narrowed(kernel.token, arguments, wanted))
        else:
            link = grants.first_link(
                arguments.policy,
                {"label": "cron", **more},
                arguments.unmask,
                home=addressing.home(),
            )
            link = with_surroundings(link, next(iter(arguments.argv), None), terms=terms)
            handle = kernel.with_token(sessions.mint(kernel, link))
        granted = handle.tokens.inspect().grant
        dropped = set(rights) - set(terms.get("allow", []))
        granted.allow.names[:] = [name for name in granted.allow.names if name not in dropped]
        try:
            yield handle, granted
        except oxios.OxiosError:
            handle.tokens.revoke(id=handle.token.id)
            raise


def _agent(
    arguments: argparse.Namespace, terms: dict[str, Any], granted: Restriction
) -> dict[str, object]:
    kinds = ("net", "secrets", "exec", "programs", "models", "mcp", "allow")
    access = {kind: list(getattr(granted, kind).names) for kind in kinds}
    return {
        "goal": arguments.agent,
        "name": arguments.name,
        "model": next(iter(terms.get("models", [])), None),
        "access": {**access, "read": list(granted.paths.read), "write": list(granted.paths.write)},
    }


def list_(arguments: argparse.Namespace) -> None:
    """List the jobs."""
    with sessions.operator() as kernel:
        jobs = [*domains.every(kernel.cron.list, "jobs")]
    listing.show(arguments, jobs, "JOB NAME SCHEDULE ZONE NEXT RUNS", _row)


def _row(job: Job) -> tuple[str, ...]:
    said = job.definition
    return (
        *(job.id, said.name or "-", said.expression, said.time_zone or "UTC"),
        "ended" if job.ended else listing.when(job.next_at),
        (said.shell or shlex.join(said.argv) or f"agent: {said.agent.goal}")[:80],
    )


def remove(arguments: argparse.Namespace) -> None:
    """Remove a job, and stop it if it is running."""
    with sessions.operator() as kernel:
        reply = kernel.cron.remove(id=arguments.id)
    if arguments.json:
        print_json(reply)


def trigger(arguments: argparse.Namespace) -> int:
    """Fire a job now, and wait for it. Exits 0 if it succeeded, and 1 if not."""
    with sessions.operator() as kernel:
        firing = kernel.cron.trigger(id=arguments.id, wait_seconds=86_400).firing
    if arguments.json:
        print_json(firing)
    else:
        print_text(firing.output)
        print_text(firing.errors, sys.stderr)
        complain(": ".join(filter(None, (listing.state(firing), firing.message))))
    return int(listing.state(firing) != "succeeded")


def history(arguments: argparse.Namespace) -> None:
    """List a job's firings, newest first. With --json they include the output."""
    with sessions.operator() as kernel:
        firings = [*domains.every(kernel.cron.history, "firings", id=arguments.id)]
    listing.show(
        arguments,
        firings,
        "DUE STARTED STATE EXIT NOTE",
        lambda f: (
            *(listing.when(f.due_at), listing.when(f.started_at), listing.state(f)),
            f.exit_code if f.HasField("exit_code") else "-",
            (f.message or (f.errors or f.output).strip().rpartition("\n")[2])[:80],
        ),
    )
