"""A quiet token's command, while another token makes one heavy call after another."""

import random
import threading
from pathlib import Path

from rig import calls
from rig.client import expect

KINDS = {
    "a large edit": "edit",
    "a large diff": "diff",
    "a grep": "grep",
    "a large read": "read",
    "a large listing": "find",
    "an audit query": "query",
}
_LINES, _FILES, _RECORDS = 300_000, 10_000, 1_000


def prepare(kernel):
    """Outside the quiet token's workspace, which would otherwise be slower to check."""
    (folder := Path(kernel.workspace).with_name("large")).mkdir()
    lines = [f"line {number} of a large file\n" for number in range(_LINES)]
    (folder / "text").write_text("".join(lines))
    random.shuffle(lines)
    (folder / "shuffled").write_text("".join(lines))
    (folder / "many").mkdir()
    for number in range(_FILES):
        (folder / "many" / str(number)).write_text("some text\n")
    return str(folder)


def _call(kernel, folder, kind):
    owner = calls.connect(kernel).with_token(Path(kernel["home"], "owner.token").read_text())
    handle = owner.mint(workspace=folder)
    edits = [{"old": f"line {number} of", "new": "edited"} for number in range(0, _LINES, 30)]
    for _ in range(_RECORDS if kind == "query" else 0):
        handle.tokens.inspect()
    return {
        "edit": lambda: handle.files.edit(path="text", edits=edits, dry_run=True),
        "diff": lambda: handle.exec.run(argv=["cp", "shuffled", "text"], dry_run=True),
        "grep": lambda: handle.files.grep(pattern=r"\d+7 of", path="text", limit=20_000),
        "read": lambda: handle.files.read(path="text", offset=_LINES // 2, limit=_LINES),
        "find": lambda: handle.files.find(path="many", limit=_FILES),
        "query": owner.security.count,
    }[kind]


def repeated(kernel, folder, kind):
    """Its action starts the calls, and the next one ends them."""
    call, over, failures = _call(kernel, folder, kind), threading.Event(), []

    def repeat():
        try:
            while not over.is_set():
                call()
        except Exception as error:
            failures.append(error)

    thread = threading.Thread(target=repeat, daemon=True)

    def action():
        if not thread.is_alive() and not failures:
            return thread.start()
        over.set()
        thread.join()
        return expect(failures, [])

    return action
