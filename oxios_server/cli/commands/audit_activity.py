"""Sums audit records up into what was done: commands, files, hosts, ports and refusals."""

from __future__ import annotations

import shlex
from collections import Counter
from typing import Any

from oxios._shared.hosts import join_host
from oxios_policies.patterns import within
from oxios_sandbox.changes.tree import ACTIONS, CHANGED, CREATED, DELETED

Fields = dict[str, Any]
_COMMANDS = (
    *("exec.run", "exec.stream", "processes.start", "sandboxes.create"),
    *("programs.run", "code.run", "components.call"),
)
_ENDS = ("exit", "sandbox.end", "failure")
# Only a look at the log.
_READING = ("security.query", "security.count")


class Activity:
    """Give it the records in order. With `path`, only the files there are kept."""

    def __init__(self, path: str = "") -> None:
        self._path = path
        self._tokens: dict[str, Fields] = {}
        # By the id of their call.
        self._commands: dict[str, Fields] = {}
        self._files: dict[str, Fields] = {}
        self._left_out: dict[tuple[str, str], Fields] = {}
        self._hosts: dict[str, Fields] = {}
        self._refusals: dict[tuple[str, str], Fields] = {}
        self._answers: list[Fields] = []
        # Connections, by the host's port and the guest's. 0 stands for none.
        self._ports: Counter[tuple[int, int]] = Counter()
        # The sandboxes that had each.
        self._devices: Counter[str] = Counter()
        self._calls: Counter[str] = Counter()
        self._events: Counter[str] = Counter()

    def add(self, record: Fields) -> None:
        event, tool = record["event"], record.get("tool", "")
        if event == "call" and tool in _READING:
            return
        if link := record["link"]:
            labels, workspace = record.get("labels", []), record.get("workspace", "")
            self._tokens.setdefault(link, {"id": link, "labels": labels, "workspace": workspace})
        if event == "call":
            self._call(record, tool)
        elif event == "changes":
            self._changes(record)
        elif event == "net.connect":
            self._host(record)
        elif event == "net.answer":
            answer = {name: record[name] for name in ("time", "allowed")}
            self._answers.append({**answer, "host": join_host(record["host"], record["port"])})
        elif event.startswith("port."):
            self._port(record)
        elif event == "devices":
            self._devices.update(record["devices"])
        elif event in ("refusal", "net.refuse", "net.overflow") or _is_denial(record):
            self._refusal(record, tool)
        elif event not in (*_ENDS, "usage", "mint"):
            self._events[event] += 1
        for note in record.get("undone", ()):
            self._refusal({**record, "message": note}, "undone")
        if event in _ENDS:
            self._end(record)

    def summary(self) -> Fields:
        return {
            "tokens": [*self._tokens.values()],
            "commands": sorted(self._commands.values(), key=lambda command: command["time"]),
            "files": [self._files[path] for path in sorted(self._files)],
            "left_out": [self._left_out[place] for place in sorted(self._left_out)],
            "hosts": sorted(self._hosts.values(), key=lambda host: -host["connections"]),
            "answers": self._answers,
            "ports": [
                {"host_port": outside or None, "port": inside or None, "connections": count}
                for (outside, inside), count in sorted(self._ports.items())
            ],
            "devices": [
                {"path": path, "sandboxes": n} for path, n in sorted(self._devices.items())
            ],
            "refusals": [*self._refusals.values()],
            "other_calls": dict(self._calls.most_common()),
            "other_events": dict(self._events.most_common()),
        }

    def _call(self, record: Fields, tool: str) -> None:
        if tool in _COMMANDS:
            self._command(record, tool, _words(tool, record.get("request", {})))
        else:
            self._calls[tool] += 1

    def _command(self, record: Fields, tool: str, words: str) -> Fields:
        asked = record.get("request", {})
        command = self._commands[record["call"]] = {
            **{name: record[name] for name in ("time", "link")},
            "tool": tool,
            "command": words,
            "outcome": "unknown",
            "changes_recorded": False,
            **{name: True for name in ("stage", "dry_run") if asked.get(name)},
        }
        return command

    def _end(self, record: Fields) -> None:
        if not (command := self._commands.get(record["call"])):
            if record["event"] == "failure" or "wall_seconds" not in record:
                return
            # It began before the period, or it is a server that another tool started.
            command = self._command(record, "", "")
        # An interpreter ends under the call of its first cell.
        if command["outcome"] not in ("unknown", "failed"):
            return
        command["outcome"] = record.get("outcome") or "failed"
        for name in ("exit_code", "wall_seconds", "changes_recorded", "message"):
            if name in record:
                command[name] = record[name]

    def _changes(self, record: Fields) -> None:
        for action in ACTIONS:
            for path in record.get(action, ()):
                if not self._path or within(path.rstrip("/"), self._path):
                    self._file(record, action, path)
        for each in record.get("left_out", ()):
            folder, reason = each["folder"], each["reason"]
            if within(folder.rstrip("/"), self._path or "/") or self._path.startswith(folder):
                known = self._left_out.setdefault((folder, reason), {**each, "count": 0})
                known["count"] += each.get("count", 0)

    def _file(self, record: Fields, action: str, path: str) -> None:
        file = self._files.setdefault(path, {"path": path, "action": action, "first": action})
        # What it comes to over the whole period.
        if file["first"] == CREATED:
            file["action"] = "temporary" if action == DELETED else CREATED
        else:
            file["action"] = DELETED if action == DELETED else CHANGED
        doubt = file.get("shared") or record.get("shared") or record.get("between_commands")
        file |= {"time": record["time"], "by": record.get("by", ""), "shared": bool(doubt)}

    def _host(self, record: Fields) -> None:
        name = join_host(record.get("host", ""), record.get("port", ""))
        host = self._hosts.setdefault(name, {"host": name, "connections": 0, "secrets": []})
        host["connections"] += record.get("count", 1)
        host["secrets"] = sorted({*host["secrets"], *record.get("secrets", ())})

    def _port(self, record: Fields) -> None:
        if record["event"] == "port.connect":
            self._ports[record.get("host_port", 0), record["port"]] += 1
            return
        published = [(*map(int, name.split(":")),) for name in record["publish"]]
        for outside, inside in published:
            self._ports[outside, inside] += 0
        if unrecorded := record.get("unrecorded"):
            # They are counted for the sandbox, and not for each of its ports.
            outside, inside = published[0] if len(published) == 1 else (0, 0)
            self._ports[outside, inside] += unrecorded

    def _refusal(self, record: Fields, tool: str) -> None:
        what, why = tool, record.get("message") or record.get("reason", "")
        if record["event"] == "net.refuse":
            place = join_host(record.get("host", ""), record.get("port", ""))
            what = f"{record.get('method', '')} {place}{record.get('path', '')}".strip()
        elif not what:
            what, why = "others", "too many to record one by one"
        known = self._refusals.setdefault(
            (what, why), {"time": record["time"], "what": what, "why": why, "count": 0}
        )
        known["count"] += record.get("count", bool(tool)) + record.get("unrecorded", 0)


def _is_denial(record: Fields) -> bool:
    """A handler can refuse a call that the gate has admitted."""
    denials = ("PERMISSION_DENIED", "BUDGET_EXCEEDED")
    return record["event"] == "failure" and record.get("reason") in denials


def _words(tool: str, asked: Fields) -> str:
    if "argv" in asked or "shell" in asked:
        return str(asked.get("shell") or shlex.join(asked["argv"]))
    named = (asked.get(name) for name in ("name", "tool", "path", "function", "image", "code"))
    return " ".join([tool, *map(str, filter(None, named)), *asked.get("args", ())])
