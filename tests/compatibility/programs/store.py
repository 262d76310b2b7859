"""Run by the release, with its kernel serving: stores one of everything, and prints the tokens."""

import json
import os
import subprocess
import sys
from pathlib import Path

import oxios

workspace, home = Path(sys.argv[1]), Path(os.environ["OXIOS_HOME"])
FILES = {
    "notes.txt": "plain\n",
    "deploy.pem": "canary\n",
    "src/app.py": "print('one')\n",
    "ci.toml": 'version = 1\nextends = "supervisor"\nhide = ["*.pem"]\nmemory = "1G"\n'
    'net = ["*.example.test:443"]\nsecrets = ["DUMMY@api.example.test"]\nmodels = ["*"]\n'
    '[env]\nCI = "1"\n',
    "hello/hello.sh": "echo hello\n",
    "hello/SKILL.md": "Greets.\n",
    "hello/program.toml": '[program]\nname = "hello"\nversion = "1.0.0"\ndescription = "Greets."\n'
    '[tools.greet]\ndescription = "Greets."\ncommand = ["sh", "{program}/hello.sh"]\n',
}
SETTINGS = {
    "resources.toml": 'version = 1\nmax_load = 0\nmin_memory = "1M"\nmin_disk = "3M"\n',
    "models.toml": 'version = 1\n[providers.lab]\nbase_url = "http://127.0.0.1:9/v1"\n'
    'key = "DUMMY"\n[models.coder]\nuse = "lab/qwen3"\ncontext_tokens = 32768\n',
}
for folder, files in ((workspace, FILES), (home, SETTINGS)):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def command(*words, **options):
    return subprocess.check_output(["oxios", *words], cwd=workspace, text=True, **options).strip()


owner = oxios.connect(token=(home / "owner.token").read_text())
command("secret", "set", "DUMMY", input="dummy-value")
command("program", "install", "./hello")
command("channel", "add", "here", "terminal")
command("mcp", "add", "notes", "--", "cat")
held = {"rotated_out": owner.with_token(command("token", "mint"))}
owner = owner.with_token(owner.tokens.rotate(grace_seconds=0).token)
held["in_grace"] = owner.with_token(command("token", "mint"))
held["former_owner"] = owner
owner = owner.with_token(owner.tokens.rotate(grace_seconds=86_400).token)
live = held["live"] = owner.with_token(command("token", "mint", "--policy", "./ci.toml"))

held["narrowed"] = live.narrow(read=["src"], ttl="24h")
held["revoked"] = live.narrow(label="revoked")
held["beneath_revoked"] = held["revoked"].narrow(label="never used")
live.tokens.revoke(token=held["revoked"].token)
held["one_call_left"] = live.narrow(max_calls=2)
held["one_call_left_as_set"] = live.narrow(label="limited")
held["one_call_left_as_set"].tokens.inspect()
owner.budget.administer(
    set={"token_id": held["one_call_left_as_set"].token.id, "budget": {"calls": 2}}
)
for name in ("one_call_left", "one_call_left_as_set"):
    held[name].files.ls()

live.memory.write(text="Releases need a signed tag", tags=["release"])
live.persona.create(name="critic", prompt="Look for edge cases.")
live.a2a.delegate(to=live.token.id, text="Review the patch")
job = live.cron.add(expression="0 0 1 1 *", argv=["echo", "fired"]).job
stage = live.exec.run(shell="echo staged > new.txt; rm notes.txt", stage=True).stage
command("audit", "archive", "--keep", "5", home.with_name("archive.jsonl"))
kept = {
    "tokens": {name: handle.token.reveal() for name, handle in held.items()},
    "owner": owner.token.reveal(),
    "job": job.id,
    "stage": stage.id,
    "policy": json.loads(command("policy", "check", "./ci.toml", "--json"))["grant"],
    "checkpoint": owner.audit.verify().checkpoint,
}
command("backup", home.with_name("backup.tar.gz"))
print(json.dumps(kept))
