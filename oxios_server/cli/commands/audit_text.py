"""Audit records and accounts as lines for people. Pass an account's lines through `safe`."""

from __future__ import annotations

import json
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

from oxios_server.cli.output import safe

Fields = dict[str, Any]
# Without --full.
_MAX_ROWS, _MAX_IN_FOLDER, _MAX_NOISY, _MAX_WIDTH = 40, 20, 2, 160
_SCOPES = {"workspace": "in", "link": "by token", "label": "by label", "path": "on", "host": "with"}
_REASONS = {
    "too_many": "not named: too many",
    "too_deep": "not named: too deep",
    "hidden": "not named: hidden from the token",
    "git_objects": "not named: git's objects",
    "unreadable": "unknown: it could not be read",
    "too_large": "unknown: it has too many files to look at",
    "unhashed": "perhaps more: files in memory that could not be compared",
    "not_recorded": "unknown: the log could not be written",
}


def line(fields: Fields) -> str:
    """One record. Values are quoted, so that none can pass for another field."""
    when = str(fields.pop("time", "-")).partition(".")[0]
    links = fields.pop("links", None)
    link = links[-1] if links and isinstance(links, list) else "-"
    words = [fields.pop("sequence"), f"{when}Z", link, fields.pop("event", "-")]
    words += [fields.pop("tool")] if "tool" in fields else []
    if isinstance(fields.get("request"), dict):
        fields = {f"request.{k}": v for k, v in fields.pop("request").items()} | fields
    for name, value in fields.items():
        if name not in ("version", "call", "hash", "labels", "workspace"):
            words.append(f"{name}={json.dumps(value, ensure_ascii=False, separators=(',', ':'))}")
    return safe(" ".join(map(str, words)))


def account(summary: Fields, *, full: bool) -> Iterator[str]:
    """In each row, what a guest chose comes last, so that it cannot pass for another column."""
    wanted, tokens = summary["filter"], summary["tokens"]
    since, until = (_local(wanted[name]) if name in wanted else None for name in ("since", "until"))
    assert until
    one_day = since and since.date() == (until - timedelta(microseconds=1)).date()
    clock = "%H:%M:%S" if one_day else "%Y-%m-%d %H:%M:%S"
    period = f"From {since:%Y-%m-%d %H:%M} to" if since else "Up to"
    scope = "".join(f", {word} {wanted[name]}" for name, word in _SCOPES.items() if name in wanted)
    yield f"{period} {until:%Y-%m-%d %H:%M %Z}{scope}"
    if not (tokens or summary["refusals"]):
        yield "Nothing was recorded. --since looks further back, and --all at every project."
        return
    labels = Counter(" > ".join(token["labels"]) or "no label" for token in tokens)
    yield _clipped(f"{_count(len(tokens), 'token')}: {_tally(labels)}", full)
    workspaces = {token["workspace"] for token in tokens} - {""}
    base = wanted.get("workspace") or (min(workspaces) if len(workspaces) == 1 else "")
    files = [*_files(summary["files"], base, clock if "path" in wanted else "", full)]
    refusals = [
        (_time(each, clock), f"{each['count']}x", _refusal(each)) for each in summary["refusals"]
    ]
    commands = [(_time(each, clock), *_command(each)) for each in summary["commands"]]
    left_out = [
        (
            f"{each['count']:,}" if each["count"] else "?",
            _REASONS.get(each["reason"], ""),
            _short(each["folder"], base),
        )
        for each in summary["left_out"]
    ]
    answers = [
        (_time(each, clock), "allowed" if each["allowed"] else "refused", each["host"])
        for each in summary["answers"]
    ]
    devices = [(f"{each['sandboxes']}x", each["path"]) for each in summary["devices"]]
    yield from _section("Commands", commands, full)
    yield from _section(f"Files in {base}" if base else "Files", files, full, 5 * _MAX_ROWS)
    yield from _section("Changes that are not listed", left_out, full)
    yield from _section("Hosts", [*map(_host, summary["hosts"])], full)
    yield from _section("Answers about hosts", answers, full)
    yield from _section("Ports", [*map(_port, summary["ports"])], full)
    yield from _section("Devices", devices, full)
    yield from _section("Refusals", refusals, full)
    if notes := [*_notes(summary)]:
        yield from ("", *notes)


def _section(
    title: str, rows: Sequence[Sequence[str]], full: bool, most: int = _MAX_ROWS
) -> Iterator[str]:
    if not rows:
        return
    yield from ("", title)
    shown = rows if full else rows[:most]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    for *cells, last in shown:
        padded = (cell.ljust(width) for cell, width in zip(cells, widths, strict=False) if width)
        yield "  ".join(["", *padded, _clipped(last, full)])
    if len(shown) < len(rows):
        yield f"  and {len(rows) - len(shown):,} more, which --full shows"


def _command(command: Fields) -> tuple[str, str, str]:
    outcome = command["outcome"].replace("_", " ")
    outcome = {"exited": f"exit {command.get('exit_code')}", "unknown": "no end"}.get(
        outcome, outcome
    )
    outcome += ", dry run" if command.get("dry_run") else ", staged" * command.get("stage", False)
    seconds = command.get("wall_seconds")
    took = "" if seconds is None else f"{seconds:.1f}s" if seconds < 120 else f"{seconds / 60:.0f}m"
    return outcome, took, command["command"] or "(the end of one that is not listed)"


def _refusal(refusal: Fields) -> str:
    what, why = refusal["what"], refusal["why"]
    return str(why) if why.startswith(what) else f"{what}: {why}"


def _host(host: Fields) -> tuple[str, str, str]:
    secrets = f"with {', '.join(host['secrets'])}" if host["secrets"] else ""
    return f"{host['connections']}x", secrets, host["host"]


def _port(port: Fields) -> tuple[str, str]:
    if port["host_port"]:
        what = f"{port['port']}, published as localhost:{port['host_port']}"
    elif port["port"]:
        what = f"{port['port']}, opened by the browser or web.fetch"
    else:
        what = "published ports, too many to record one by one"
    return f"{port['connections']}x", what


def _files(files: Iterable[Fields], base: str, clock: str, full: bool) -> Iterator[tuple[str, ...]]:
    """With `clock`, each has the time and the command of its last change."""
    groups: dict[str, list[Fields]] = defaultdict(list)
    for file in sorted(files, key=lambda file: _short(file["path"], base).startswith("/")):
        groups["" if full else _group(file["path"], base)].append(file)
    for folder, group in groups.items():
        # Such as a kept home.
        elsewhere = base and not folder.startswith(f"{base}/")
        noisy = (elsewhere or folder.endswith("/.git/")) and not clock
        if folder and len(group) > (_MAX_NOISY if noisy else _MAX_IN_FOLDER):
            actions = _tally(Counter(file["action"] for file in group))
            yield "", f"{len(group):,} in", "", f"{_short(folder, base)}  {actions}"
            continue
        for file in group:
            when, by = (_time(file, clock), json.dumps(file["by"][:40])) if clock else ("", "")
            yield when, file["action"] + "*" * file["shared"], by, _short(file["path"], base)


def _group(path: str, base: str) -> str:
    """The folder under which it may be summed up. What git would run never is."""
    above, git, rest = path.partition("/.git/")
    if git:
        return "" if rest == "config" or rest.startswith("hooks/") else above + git
    if not (short := _short(path, base)).startswith("/"):
        first, slash, _ = short.partition("/")
        return posixpath.join(base, first, "") if slash else ""
    return "/".join(path.split("/")[:-1][:5]) + "/"


def _notes(summary: Fields) -> Iterator[str]:
    commands, files = summary["commands"], summary["files"]
    if summary["other_calls"]:
        yield f"Other calls: {_tally(summary['other_calls'])}"
    if summary["other_events"]:
        yield f"Other events: {_tally(summary['other_events'])}"
    if files:
        yield "A command's files are all that changed while it ran, whoever changed them."
    if any(file["shared"] for file in files):
        yield "* Other sandboxed work could write there at the time."
    if endless := sum(command["outcome"] == "unknown" for command in commands):
        yield (
            f"No end is recorded for {_count(endless, 'command')}: still running then, or its"
            " kernel was killed. Its last changes may be missing."
        )
    ran = (each for each in commands if each["outcome"] not in ("unknown", "failed", "not_started"))
    if unrecorded := sum(not (each["changes_recorded"] or each.get("dry_run")) for each in ran):
        yield (
            f"Changes to files are not recorded for {_count(unrecorded, 'command')}."
            " A token needs --record-changes for that."
        )


def _local(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone()


def _time(fields: Fields, clock: str) -> str:
    return _local(fields["time"]).strftime(clock)


def _short(path: str, base: str) -> str:
    return path.removeprefix(f"{base}/") or "./" if base else path


def _clipped(text: str, full: bool) -> str:
    return text if full or len(text) <= _MAX_WIDTH else f"{text[:_MAX_WIDTH]}..."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())
