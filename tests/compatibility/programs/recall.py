"""Finds all that store.py stored. Its arguments are the workspace, and what that one printed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import oxios

workspace, kept = Path(sys.argv[1]), json.loads(sys.argv[2])
home = Path(os.environ["OXIOS_HOME"])


def command(*words):
    return subprocess.check_output(["oxios", *words], cwd=workspace, text=True)


def reason(handle, path="src"):
    try:
        handle.files.ls(path=path)
    except oxios.OxiosError as error:
        return error.reason
    return "OK"


assert (home / "owner.token").read_text().strip() == kept["owner"]
owner = oxios.connect(token=kept["owner"])
held = {name: owner.with_token(token) for name, token in kept["tokens"].items()}
live = held["live"]
found = {name: [reason(handle), reason(handle)] for name, handle in held.items()}
assert found == {
    "live": ["OK", "OK"],
    "narrowed": ["OK", "OK"],
    "in_grace": ["OK", "OK"],
    "former_owner": ["PERMISSION_DENIED"] * 2,
    "rotated_out": ["TOKEN_EXPIRED"] * 2,
    "revoked": ["TOKEN_REVOKED"] * 2,
    "beneath_revoked": ["TOKEN_REVOKED"] * 2,
    "one_call_left": ["OK", "BUDGET_EXCEEDED"],
    "one_call_left_as_set": ["OK", "BUDGET_EXCEEDED"],
}, found
assert reason(held["narrowed"], ".") == "PERMISSION_DENIED"
assert held["in_grace"].tokens.inspect().grant.HasField("expires_at")

tree = {link.id: link.revoked for link in live.tokens.tree().links}
assert (tree[held["one_call_left"].token.id], tree[held["revoked"].token.id]) == (False, True)
assert held["in_grace"].token.id in {link.id for link in owner.tokens.tree().links}
assert owner.audit.verify(checkpoint=kept["checkpoint"]).ok
assert live.security.query(filter={"event": "stage"}).records[0].facts["stage"] == kept["stage"]

assert live.memory.search(query="release").memories[0].text == "Releases need a signed tag"
assert "Look for edge cases." in str(live.persona.get(name="critic"))
assert [task.text for task in live.a2a.receive().tasks] == ["Review the patch"]
assert live.cron.trigger(id=kept["job"], wait_seconds=60).firing.output == "fired\n"
assert live.programs.run(name="hello").stdout == b"hello\n"
seen = live.exec.run(shell="cat deploy.pem; echo $CI $DUMMY").stdout.split()
assert seen[0] == b"1" and seen[1] != b"dummy-value", seen

if "--restored" not in sys.argv:
    assert "+staged" in live.stages.get(id=kept["stage"]).stage.diff
    assert live.stages.commit(id=kept["stage"]).changes == 2
    assert (workspace / "new.txt").exists() and not (workspace / "notes.txt").exists()
    command("audit", "verify", "--archive", home.with_name("archive.jsonl"))
    policy = json.loads(command("policy", "check", "./ci.toml", "--json"))["grant"]
    assert {key: policy.get(key) for key in kept["policy"]} == kept["policy"]
    assert "here" in command("channel", "list")
    assert "notes" in command("mcp", "list")
