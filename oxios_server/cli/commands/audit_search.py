"""`oxios audit report` and `oxios audit search`, and the filters that they share."""

from __future__ import annotations

import argparse
import itertools
import json
import os
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import oxios
from oxios._shared import units
from oxios._shared.addressing import is_remote
from oxios._shared.structs import from_struct
from oxios._shared.token import PREFIX
from oxios_sandbox.files.names import escape
from oxios_server.cli import sessions, times
from oxios_server.cli.commands import domains
from oxios_server.cli.commands.audit_activity import Activity
from oxios_server.cli.commands.audit_text import account, line
from oxios_server.cli.commands.token import _argument
from oxios_server.cli.output import print_json, safe
from oxios_server.domains import checks

_FILTERS = {
    "since": ("TIME", "such as 2h, today, yesterday, 14:30 or 2030-01-31, in local time"),
    "until": ("TIME", "likewise (default: now)"),
    "day": ("DAY", "one whole day, such as yesterday or 2030-01-31"),
    "token": ("TOKEN_OR_ID", "this token and those narrowed from it; - reads standard input"),
    "label": ("TEXT", "tokens with this label, and those narrowed from them"),
    "project": ("DIR", "tokens whose workspace is this folder, or is in it"),
    "path": ("PATH", "what names this file or folder, or something in it"),
    "host": ("HOST", "such as example.com, example.com:443 or *.example.com"),
}


def register(action: Callable[..., argparse.ArgumentParser]) -> None:
    reporting, searching = action(report), action(search)
    for parser in (reporting, searching):
        for name, (metavar, text) in _FILTERS.items():
            parser.add_argument(f"--{name}", metavar=metavar, help=text)
    reporting.add_argument("--all", action="store_true", help="every project, not only this one")
    reporting.add_argument("--full", action="store_true", help="shorten no list")
    reporting.add_argument("--json", action="store_true", help="print JSON")
    searching.add_argument("--event", help="such as call, refusal, changes or net.connect")
    searching.add_argument("--tool", help="such as exec.run")
    searching.add_argument("--limit", metavar="N", type=units.count, help="stop after N records")
    searching.add_argument("--json", action="store_true", help="print JSON lines")


def report(arguments: argparse.Namespace) -> None:
    """say what was done: commands, files, hosts and refusals (default: today, in this project)"""
    wanted = _filter(arguments)
    if arguments.since is arguments.until is arguments.day is None:
        wanted["since"] = times.moment("today", datetime.now())
    if wanted.keys() <= {"since", "until"} and not (arguments.all or sessions.has_token()):
        wanted["workspace"] = _path(_this_project())
    activity = Activity(wanted.get("path", ""))
    with sessions.operator() as kernel:
        for record in _records(kernel, wanted):
            activity.add(record)
    scope = {name: v.isoformat() if isinstance(v, datetime) else v for name, v in wanted.items()}
    summary = {"version": 1, "filter": scope, **activity.summary()}
    if arguments.json:
        print_json(summary)
    else:
        print(*map(safe, account(summary, full=arguments.full)), sep="\n")


def search(arguments: argparse.Namespace) -> None:
    """print the records that match every filter, oldest first"""
    wanted = _filter(arguments) | {"event": arguments.event, "tool": arguments.tool}
    with sessions.operator() as kernel:
        for record in itertools.islice(_records(kernel, wanted), arguments.limit):
            if arguments.json:
                print(json.dumps(record))
            else:
                print(line({"links": [record.pop("link") or "-"], **record}))


def _filter(arguments: argparse.Namespace) -> dict[str, Any]:
    """The fields of an AuditFilter."""
    given = {name: text for name in _FILTERS if (text := getattr(arguments, name)) is not None}
    for name, text in given.items():
        # As an unset variable leaves it. It must not pass for no filter.
        if not text.strip():
            raise oxios.InvalidRequest(f"--{name} is empty")
        if name not in ("path", "project") and text != text.encode(errors="replace").decode():
            raise oxios.InvalidRequest(f"--{name} must be UTF-8")
    wanted = _period(given) | {name: given[name] for name in ("label", "host") if name in given}
    if "token" in given:
        token = _argument(given["token"]).strip()
        wanted["link"] = oxios.Token(token).id if token.startswith(PREFIX) else token.lower()
        if len(wanted["link"]) != 32 or wanted["link"].strip("0123456789abcdef"):
            raise oxios.InvalidRequest("--token takes a token, or its id of 32 hexadecimal digits")
    for name, field in (("project", "workspace"), ("path", "path")):
        if name in given:
            wanted[field] = _path(given[name])
    return wanted


def _period(given: dict[str, str]) -> dict[str, Any]:
    now = datetime.now()
    # Or the search would go on to find the records of its own pages.
    period = {"until": now.astimezone()}
    if "day" in given:
        if "since" in given or "until" in given:
            raise oxios.InvalidRequest("give --day, or --since and --until, and not both")
        with checks.invalid("--day"):
            period["since"], period["until"] = times.day(given["day"], now)
    for name in ("since", "until"):
        if name in given:
            with checks.invalid(f"--{name}"):
                period[name] = times.moment(given[name], now)
    if "since" in period and period["since"] > period["until"]:
        since, until = (f"{period[name]:%Y-%m-%d %H:%M}" for name in ("since", "until"))
        raise oxios.InvalidRequest(f"--since is {since}, which is after {until}")
    return period


def _this_project() -> str:
    """The git repository that this folder is in, or else this folder."""
    here = Path.cwd()
    return str(next((at for at in (here, *here.parents) if os.path.lexists(at / ".git")), here))


def _path(text: str) -> str:
    """As records spell it. Those of another machine's kernel cannot be looked up here."""
    if is_remote():
        return escape(text)
    above, name = os.path.split(path := os.path.abspath(os.path.expanduser(text)))
    # A link is itself a file that can change, unless it is the way to a folder.
    real = os.path.realpath(path) if os.path.isdir(path) else None
    return escape(real or os.path.join(os.path.realpath(above), name))


def _records(kernel: oxios.Kernel, wanted: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for record in domains.every(kernel.security.query, "records", filter=wanted):
        yield {
            "sequence": record.sequence,
            "time": record.time.ToDatetime(UTC).isoformat(timespec="microseconds"),
            "link": record.link,
            "event": record.event,
            **({"tool": record.tool} if record.tool else {}),
            **dict(sorted(from_struct(record.facts).items())),
        }
