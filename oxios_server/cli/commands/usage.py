"""`oxios usage`."""

from __future__ import annotations

import argparse
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from oxios import InvalidRequest, Token
from oxios._shared import units
from oxios._shared.token import PREFIX
from oxios_server.cli import sessions
from oxios_server.cli.commands import listing
from oxios_server.cli.commands.token import _argument
from oxios_server.cli.output import complain, print_json, print_table

if TYPE_CHECKING:
    from oxios.v1.budget_pb2 import LinkUsage
    from oxios_server.cli import Commands

_HEADS = ("LINK", "LABEL", "CALLS", "CPU", "TOKENS", "SENT", "RECEIVED", "UPLOADED", "DOWNLOADED")


def register(commands: Commands) -> None:
    parser = listing.command(commands, usage)
    parser.add_argument(
        "target",
        metavar="TOKEN_OR_ID",
        nargs="?",
        default="",
        help="default: OXIOS_TOKEN, or else every link; - reads standard input",
    )
    parser.add_argument(
        "--since", metavar="TIME", help="such as 2030-01-01T08:00 (UTC), or 24h ago as 24h"
    )
    parser.add_argument("--until", metavar="TIME", help="likewise (default: now)")
    parser.add_argument("--by-child", action="store_true", help="also each link directly beneath")


def usage(arguments: argparse.Namespace) -> None:
    """Show what a token and all beneath it have used. That is calls, CPU time, model tokens, bytes
    through the proxy, and bytes of files."""
    target = _argument(arguments.target)
    request: dict[str, Any] = {
        "id": Token(target).id if target.startswith(PREFIX) else target,
        "since": _moment("--since", arguments.since),
        "until": _moment("--until", arguments.until),
        "by_child": arguments.by_child,
    }
    with sessions.operator() as kernel:
        reply = kernel.budget.usage(**request)
        while reply.next_page_token:
            page = kernel.budget.usage(**request, page_token=reply.next_page_token)
            reply.children.extend(page.children)
            reply.total.CopyFrom(page.total)
            reply.next_page_token = page.next_page_token
    if arguments.json:
        print_json(reply)
    else:
        rows = (_row(child.id, child.label, child.total) for child in reply.children)
        print_table([_HEADS, *rows, _row(reply.id or "all", "(total)", reply.total)])
    if reply.HasField("counted_since"):
        complain(f"usage has been counted only since {listing.when(reply.counted_since)}")


def _moment(flag: str, text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        if "-" not in text:
            return datetime.now(UTC) - timedelta(seconds=units.duration(text))
        moment = datetime.fromisoformat(text)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    except ValueError:
        raise InvalidRequest(
            f"{flag}: {text!r} is not a time, such as 2030-01-01T08:00 or 24h"
        ) from None


def _row(id: str, label: str, used: LinkUsage) -> tuple[object, ...]:
    sizes = (used.sent_bytes, used.received_bytes, used.uploaded_bytes, used.downloaded_bytes)
    counts = (used.calls, f"{used.cpu_seconds:.2f}s", used.model_tokens)
    return id, label or "-", *counts, *map(units.show_size, sizes)
