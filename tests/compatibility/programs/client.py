"""A program that was written against the release. Change it only to use more of that release.

Its argument is an empty workspace. It needs a kernel at OXIOS_ADDRESS, with its owner's credential
in OXIOS_TOKEN.
"""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import oxios
from oxios.agent import Toolbox
from oxios.v1 import exec_pb2

workspace = Path(sys.argv[1])
(workspace / "src").mkdir()
(workspace / "src/app.py").write_text("print('one')\n")
(workspace / ".env").write_text("KEY=canary\n")


def command(*words, code=0, **variables):
    environment = {**os.environ, **variables}
    done = subprocess.run(["oxios", *words], env=environment, capture_output=True, text=True)
    assert done.returncode == code, (words, done.returncode, done.stderr)
    return done.stdout


def refused(kind, call, **arguments):
    try:
        call(**arguments)
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__} from {call.__name__}")


def files(kernel):
    kernel.files.write(path="notes.txt", text="alpha\nbeta\n")
    kernel.files.edit(path="notes.txt", edits=[{"old": "beta", "new": "gamma"}])
    assert kernel.files.read(path="notes.txt").text == "alpha\ngamma\n"
    assert kernel.call("files.read", {"path": "src/app.py"}).text == "print('one')\n"
    assert [each.path for each in kernel.files.ls(path="src").entries] == ["src/app.py"]
    kernel.files.write(path="notes.txt")
    assert (workspace / "notes.txt").read_text() == ""
    refused(oxios.PermissionDenied, kernel.files.read, path=".env")
    refused(oxios.NotFound, kernel.files.read, path="absent")
    result = Toolbox(kernel).call("files_read", {"path": "src/app.py"})
    assert not result.is_error and "print('one')" in result.text


def commands(kernel):
    done = kernel.exec.run(shell="cat; echo $A >&2; exit 3", stdin=b"in", env={"A": "b"})
    assert (done.stdout, done.stderr, done.exit_code) == (b"in", b"b\n", 3)
    assert done.outcome == oxios.Outcome.OUTCOME_EXITED
    assert b"canary" not in kernel.exec.run(argv=["cat", ".env"]).stdout
    late = kernel.exec.run(argv=["sleep", "60"], timeout_seconds=0.05)
    assert (late.outcome, late.exit_code) == (exec_pb2.OUTCOME_TIMED_OUT, 124)

    box = kernel.sandboxes.create().id
    kernel.exec.run(shell="echo kept > /tmp/x", sandbox_id=box)
    assert kernel.exec.run(argv=["cat", "/tmp/x"], sandbox_id=box).stdout == b"kept\n"
    kernel.sandboxes.close(id=box)

    stage = kernel.exec.run(shell="echo 2 > version", stage=True).stage
    assert "+2" in stage.diff and not (workspace / "version").exists()
    assert kernel.stages.commit(id=stage.id).changes == 1
    assert (workspace / "version").read_text() == "2\n"


def tokens(kernel, owner):
    reviewer = kernel.narrow(read=["src"], ttl="5m", max_calls=3, label="reviewer")
    assert reviewer.exec.run(argv=["rm", "src/app.py"]).exit_code == 1
    error = refused(oxios.PermissionDenied, reviewer.files.write, path="src/x", text="")
    assert error.reason == "PERMISSION_DENIED" and error.flag.startswith("--write")
    reviewer.processes.start(argv=["sleep", "60"])
    assert reviewer.tokens.inspect().links[-1].spent.calls == 2
    assert kernel.tokens.revoke(token=reviewer.token).stopped == 1
    refused(oxios.TokenRevoked, reviewer.files.ls)
    assert [link.revoked for link in kernel.tokens.tree().links] == [False, True]

    thrifty = kernel.narrow(max_calls=1)
    thrifty.files.ls()
    assert refused(oxios.BudgetExceeded, thrifty.files.ls).missing == "calls"
    events = kernel.security.query(filter={"link": thrifty.token.id}).records
    assert [event.event for event in events] == ["call", "refusal"]
    assert owner.audit.verify().ok


async def waiting(token):
    async with oxios.connect_async(token=token) as kernel:
        assert (await kernel.exec.run(argv=["echo", "hi"])).stdout == b"hi\n"


def command_line(token):
    narrowed = command("token", "narrow", "--read", "src", "--ttl", "10m", OXIOS_TOKEN=token)
    shown = json.loads(command("token", "inspect", "--json", narrowed.strip()))
    assert shown["grant"]["paths"] == {"read": [str(workspace / "src")], "write": []}
    words = ["run", "--json", "--timeout", "30", "--", "sh", "-c", "exit 7"]
    assert json.loads(command(*words, code=7, OXIOS_TOKEN=token))["exitCode"] == 7
    read = command("call", "files.read", '{"path": "version"}', OXIOS_TOKEN=token)
    assert json.loads(read)["text"] == "2\n"


def embedded():
    with oxios.local("readonly", workspace=workspace, hide=["*.py"], memory="256M") as kernel:
        assert kernel.exec.run(argv=["cat", "version"]).stdout == b"2\n"
        refused(oxios.PermissionDenied, kernel.files.read, path="src/app.py")


token = command("token", "mint", "--policy", "supervisor", "--workspace", workspace).strip()
with oxios.connect(token=token) as kernel:
    files(kernel)
    commands(kernel)
    tokens(kernel, kernel.with_token(os.environ["OXIOS_TOKEN"]))
    kernel.memory.write(text="the heron nests by the weir")
    assert "heron" in kernel.memory.search(query="weir").memories[0].text
asyncio.run(waiting(token))
command_line(token)
embedded()
