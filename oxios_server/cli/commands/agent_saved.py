"""`oxios agent` on saved conversations: listing them, and finding how to resume one."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import oxios
from oxios._shared.scopes import VOLUME_PATH
from oxios.agent import Conversations
from oxios.agent._journal import State
from oxios.agent._resuming import revoke_last_run
from oxios.agent._run import check_message
from oxios_server.cli import detached, sessions
from oxios_server.cli.output import complain, print_json, print_table

# A mistyped id, or a link's, must not go to the latest conversation as a message.
_MEANT_AS_ID = re.compile(r"conv[-_]\S*|[0-9a-f]{8,}|", re.IGNORECASE)
_OF_THE_TASK = ("seed", "persona", "constraint", "accept", "check", "unmask")
# What a new --policy leaves of the last run's flags.
_BESIDE_POLICY = ("volume", "models", "ttl")
_GOAL_CHARS = 60


def manage(arguments: argparse.Namespace) -> int:
    if arguments.goal is not None:
        raise oxios.InvalidRequest("--list and --forget take no goal")
    if arguments.forget is not None:
        Conversations().remove(arguments.forget)
        return 0
    found = Conversations().list(None if arguments.list_all else _project(arguments)[0])
    if arguments.json:
        names = ("id", "goal", "workspace", "model", "steps", "stop")
        print_json(
            [
                {name: getattr(each, name) for name in names}
                | {"updatedAt": each.updated_at.isoformat()}
                for each in found
            ]
        )
    elif found:
        rows = [("ID", "UPDATED", "STEPS", "STOP", "WORKSPACE", "GOAL")]
        for each in found:
            when = f"{each.updated_at.astimezone():%Y-%m-%d %H:%M}"
            goal = " ".join(each.goal.split())[:_GOAL_CHARS]
            rows.append((each.id, when, str(each.steps), each.stop or "-", each.workspace, goal))
        print_table(rows if arguments.list_all else [(*row[:4], row[5]) for row in rows])
    else:
        complain("no conversation is saved" + " for this workspace" * arguments.list)
    return 0


def _project(arguments: argparse.Namespace) -> tuple[str, str | None]:
    """The workspace and the volume that a new run would have."""
    workspace, volume = VOLUME_PATH if arguments.volume else "", arguments.volume
    if sessions.has_token():
        held = oxios.Token(os.environ["OXIOS_TOKEN"])._held
        workspace, volume = held.workspace, volume or held.volume
        if not arguments.workspace:
            return workspace, volume
    given = os.path.expanduser(arguments.workspace or ".")
    if volume:
        return os.path.normpath(os.path.join(workspace, given)), volume
    return os.path.realpath(given), None


def chosen(arguments: argparse.Namespace) -> tuple[str, str]:
    """The conversation's id, and the message for it."""
    for name in _OF_THE_TASK:
        if getattr(arguments, name):
            raise oxios.InvalidRequest(
                f"--{name} cannot change a saved conversation", remedy="start a new run"
            )
    id, message = arguments.resume, arguments.goal
    if id is not True and message is None and not _MEANT_AS_ID.fullmatch(id):
        id, message = True, id
    elif id is True and message and _MEANT_AS_ID.fullmatch(message):
        id, message = message, None
    check_message(message or "")
    return Conversations()._latest(*_project(arguments)) if id is True else id, message or ""


def take_over(id: str) -> State:
    """Ends what a killed run left running, if the user's own credential reaches it."""
    with closing(Conversations()._open(id)) as journal:
        if not journal.state.revoked:
            # Asking may open the keys, which this process must never hold.
            with detached.entered(partial(_revoked, journal.state)) as revoked:
                journal.state.revoked = revoked
            journal.save()
        return journal.state


@contextmanager
def _revoked(state: State) -> Iterator[bool]:
    with sessions.operator() as kernel:
        yield revoke_last_run(kernel, state)


def flags(arguments: argparse.Namespace, terms: dict[str, Any]) -> dict[str, Any]:
    """What `repeated` needs, in a form that means the same in any folder."""
    policy = arguments.policy
    return {
        "policy": os.path.abspath(policy) if _is_file(policy) else policy,
        "unmask": arguments.unmask,
        "max_steps": arguments.max_steps,
        "terms": {term: value for term, value in terms.items() if term != "workspace"},
    }


def _is_file(policy: str | None) -> bool:
    return policy is not None and ("/" in policy or policy.endswith(".toml"))


def repeated(
    arguments: argparse.Namespace, asked: dict[str, Any], last: State
) -> tuple[argparse.Namespace, dict[str, Any]]:
    """The last run's flags, with each that is given now in the place of its own."""
    if arguments.workspace and _project(arguments)[0] != last.workspace:
        raise oxios.InvalidRequest(f"this conversation's workspace is {last.workspace}")
    again, terms = argparse.Namespace(**vars(arguments)), last.flags.get("terms", {})
    if arguments.policy:
        terms = {term: value for term, value in terms.items() if term in _BESIDE_POLICY}
    else:
        again.policy, again.unmask = last.flags.get("policy"), last.flags.get("unmask", [])
        if _is_file(again.policy) and not (os.path.isfile(again.policy) or sessions.has_token()):
            raise oxios.InvalidRequest(
                f"this conversation's policy, {again.policy}, is not a file any more",
                remedy="give --policy again",
            )
    if arguments.max_steps is None:
        again.max_steps = last.flags.get("max_steps")
    place = {"workspace": last.workspace, "volume": last.volume}
    place = {term: value for term, value in place.items() if value}
    return again, {"models": [last.model], **terms, **place, **asked}
