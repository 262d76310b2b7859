import json
import os
import signal
import subprocess

import pytest

import oxios
from harness import OXIOS, Server, cli, eventually

# Clear the screen, the same by C1, reverse the text, start a line, delete.
HOSTILE = "\x1b[2J\x9b2J\u202e\u2066\u2028\r\n\x7f"


def test_the_last_records_come_in_order(home):
    with Server(home) as server:
        for _ in range(250):
            server.owner.tokens.inspect()
        done = server.cli("audit", "tail", "-n", 120, "--no-follow", "--json")
        records = [json.loads(line) for line in done.stdout.splitlines()]
        assert [record["sequence"] for record in records] == list(range(132, 252))
        assert records[-1]["tool"] == "audit.export"
        for last, count in ((0, 0), (10**6, 253)):
            assert sum(len(page.records) for page in server.owner.audit.export(last=last)) == count
        with pytest.raises(oxios.InvalidRequest, match="negative"):
            list(server.owner.audit.export(last=-1))


def test_it_follows_other_kernels_and_shows_no_escape(home, workspace, tmp_path):
    output = tmp_path / "output"
    with output.open("w") as file:
        env = {**os.environ, "OXIOS_HOME": str(home)}
        tail = subprocess.Popen([*OXIOS, "audit", "tail"], env=env, stdout=file)
    try:
        eventually(lambda: "audit.export" in output.read_text(), 60)
        assert cli("run", "--", "true", f"<{HOSTILE}é>", home=home, cwd=workspace).returncode == 0
        eventually(lambda: "é>" in output.read_text())
    finally:
        tail.send_signal(signal.SIGINT)
    assert tail.wait(60) == 130
    text = output.read_bytes().decode()
    assert r'"<\u001b[2J\x9b2J\u202e\u2066\u2028\r\n\x7fé>"' in text
    as_json = cli("audit", "tail", "--no-follow", "--json", home=home).stdout
    assert json.dumps(HOSTILE)[1:-1] in as_json
    assert (text + as_json).replace("\n", "").isprintable()


def test_only_the_owner_may_follow(server, kernel):
    words = ("audit", "tail", "--no-follow")
    assert server.cli(*words, token=kernel.token).returncode == 125
    assert "audit.export" in server.cli(*words, token=server.owner.token).stdout
