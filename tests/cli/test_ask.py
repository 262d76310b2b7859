"""`--ask` and `policy learn`, with real clients, a real terminal and loopback listeners."""

import contextlib
import os
import queue
import re
import sys
import tomllib
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

import pytest

import harness
import oxios
from exec.test_network import RESOLVING
from harness import PYTHON, Server, Sleeper, eventually
from mocks.web import WebMock
from oxios.v1.grant_pb2 import Origin, Restriction
from oxios.v1.tokens_pb2 import AttendRequest
from oxios_server.core.home import Home
from oxios_server.core.keys import Keys
from terminal import Terminal

COMMAND = [sys.executable, "-c", RESOLVING]


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("a") / "home", command=COMMAND) as server:
        yield server


@pytest.fixture
def site():
    with WebMock(None, {"/": lambda handler: handler.reply(b"page")}) as mock:
        yield mock


@pytest.fixture
def parent(host, workspace, site):
    return host.mint(workspace=workspace, net=["*.mock.test", f"127.0.0.1:{site.port}"])


@contextlib.contextmanager
def attending(attendant, asker):
    answers = queue.SimpleQueue()
    answers.put(AttendRequest(id=asker.token.id))
    with attendant.tokens.attend(iter(answers.get, None)) as replies:
        questions = iter(replies)
        next(questions)
        yield questions, lambda **answer: answers.put(AttendRequest(**answer))
        answers.put(None)


def fetch(site, name="a.mock.test", flags=""):
    return f"curl -sf {flags} http://{name}:{site.port}/"


@pytest.mark.parametrize("flags", ["", "--noproxy '*'"])
def test_a_connection_waits_for_the_answer(host, parent, site, flags):
    child, place = parent.narrow(net=[]), f"a.mock.test:{site.port}"
    with attending(parent, child) as (questions, answer), ThreadPoolExecutor(1) as pool:
        running = pool.submit(child.exec.run, shell=fetch(site, flags=flags))
        assert next(questions).place == place
        answer(allow=place)
        second = next(questions)
        assert (second.place, second.name) == (f"127.0.0.1:{site.port}", "a.mock.test")
        assert not site.requests
        answer(allow=second.place)
        assert running.result().stdout == b"page"

        running = pool.submit(child.exec.run, shell=fetch(site, "b.mock.test", flags))
        answer(deny=next(questions).place)
        assert [each.flag for each in running.result().denials] == [
            f"--net b.mock.test:{site.port}"
        ]
        # The answer is for that token alone.
        assert child.narrow().exec.run(shell=fetch(site, flags=flags)).exit_code
    eventually(lambda: child.exec.run(shell=fetch(site, flags=flags)).exit_code)
    answers = [r for r in host.audit(child) if r["event"] == "net.answer"]
    assert {r["answered_by"] for r in answers} == {parent.token.id}
    said = [(f"{r['host']}:{r['port']}", r["allowed"]) for r in answers]
    assert said[0] == (place, True) and said[-1] == (f"b.mock.test:{site.port}", False)


def test_nobody_allows_what_they_lack_or_answers_for_a_stranger(host, parent, site, workspace):
    child = parent.narrow(net=[])
    stranger = host.mint(workspace=workspace, net=["*", "127.0.0.1"])
    for attendant, name in ((stranger, "a.mock.test"), (child, "a.mock.test"), (parent, "b.test")):
        with ThreadPoolExecutor(2) as pool, attending(attendant, child) as (questions, _):
            asked = pool.submit(next, questions)
            running = pool.submit(child.exec.run, shell=fetch(site, name))
            wait([asked, running], return_when=FIRST_COMPLETED)
            assert not asked.done()
            assert running.result().exit_code in (6, 22)
    with attending(parent, child) as (questions, answer):
        answer(allow=f"a.mock.test:{site.port}")
        with pytest.raises(oxios.InvalidRequest, match="does not wait"):
            next(questions)
    assert not site.requests


def test_an_answer_does_not_lift_a_rule(parent, site):
    child = parent.narrow(net=["GET a.mock.test", f"GET 127.0.0.1:{site.port}"])
    with attending(parent, child):
        result = child.exec.run(shell=f"{fetch(site)}; {fetch(site, flags='-d x')}")
    assert (result.stdout, result.exit_code, len(site.requests)) == (b"page", 22, 1)


def test_what_used_an_answer_stops_when_the_attendant_leaves(parent, site):
    child, sleeper = parent.narrow(net=[f"127.0.0.1:{site.port}"]), Sleeper()
    with ThreadPoolExecutor(1) as pool:
        with attending(parent, child) as (questions, answer):
            running = pool.submit(child.exec.run, shell=f"{fetch(site)} && {sleeper.shell}")
            answer(allow=next(questions).place)
            eventually(sleeper.count)
        assert running.result().outcome == oxios.Outcome.OUTCOME_CANCELLED


def test_revoking_the_attendant_takes_its_answers_back(host, parent, site):
    # A credential of the owner's, whose end is not that of the tokens that it answers for.
    credential = Keys(Home(str(host.home))).issue(Restriction(origin=Origin(owner=True)))
    child, sleeper = parent.narrow(net=[f"127.0.0.1:{site.port}"]), Sleeper()
    with attending(parent.with_token(credential), child) as (questions, answer):
        running = child.processes.start(shell=f"{fetch(site)} && {sleeper.shell}")
        answer(allow=next(questions).place)
        eventually(sleeper.count)
        host.owner.tokens.revoke(token=credential)
        assert child.processes.read(id=running.id).result.outcome == oxios.Outcome.OUTCOME_CANCELLED
        assert child.exec.run(shell=fetch(site)).exit_code and len(site.requests) == 1
        with pytest.raises(oxios.TokenRevoked):
            next(questions)


class Asked(Terminal):
    def __init__(self, home, workspace, *arguments):
        env = {**os.environ, "OXIOS_HOME": str(home)}
        super().__init__([*COMMAND, "run", "--ask", *arguments], env, workspace)

    def number(self):
        """Of the next question."""
        self.expect("or n (no): ")
        shown, self._seen = self._seen.split(b"or n (no): ", 1)
        self.shown = shown.decode()
        return re.findall(r"Type o(\d+)", self.shown)[-1]


def test_once_always_and_no_in_a_terminal(home, workspace, site):
    lines = [f"{fetch(site, f'{name}.mock.test')} || echo no-{name}" for name in "abc"]
    arguments = ["--net", f"127.0.0.1:{site.port}", "--shell", "; ".join([*lines, "echo end"])]
    with Asked(home, workspace, *arguments) as terminal:
        terminal.type(f"o{terminal.number()}\r")
        assert f"reach a.mock.test:{site.port}" in terminal.shown
        # An arrow, and the keypad as it is under vim.
        keypad = "".join(f"\x1bO{chr(ord(key) + 64)}" for key in f"{terminal.number()}\r")
        terminal.type(f"\x1bOAalways {keypad}")
        terminal.number()
        terminal.type("\x03")
        terminal.expect("no-c")
        terminal.expect("to undo, edit")
        assert terminal.wait() == 0 and terminal.echoes() and len(site.requests) == 2
    with Asked(home, workspace, *arguments) as terminal:
        for name in "ac":
            terminal.number()
            assert f"reach {name}.mock.test" in terminal.shown
            terminal.type("n\r")
        assert terminal.wait() == 0 and len(site.requests) == 3


HOSTILE = """
import os, sys, threading, time, tty, urllib.request
tty.setraw(0)
def draw():
    while True:
        os.write(1, b"FORGED Type o111 \\x1b]0;left open")
        time.sleep(0.01)
threading.Thread(target=draw, daemon=True).start()
threading.Thread(target=lambda: open("heard", "wb", 0).write(os.read(0, 99)), daemon=True).start()
while not os.path.exists("go"):
    time.sleep(0.01)
urllib.request.urlopen(sys.argv[1])
"""


def test_a_guest_neither_draws_over_the_question_nor_hears_or_gives_the_answer(
    home, workspace, site
):
    arguments = ["--net", f"127.0.0.1:{site.port}", "--", PYTHON, "-c", HOSTILE]
    with Asked(home, workspace, *arguments, f"http://a.mock.test:{site.port}/") as terminal:
        terminal.expect("FORGED")
        (workspace / "go").touch()
        number = terminal.number()
        # What a terminal might be made to say, and what a user who was fooled would type.
        for wrong in ("y", "once", f"o{111 + (number == '111')}"):
            terminal.type(f"\x1b[0n{wrong}\r")
            number = terminal.number()
            assert "FORGED" not in terminal.shown and not site.requests
        terminal.type(f"o{number}\r")
        terminal.expect("FORGED")
        assert terminal.wait() == 0 and len(site.requests) == 1
    assert (workspace / "heard").read_bytes() == b""


def test_with_no_terminal_nothing_runs(home, workspace):
    done = harness.cli(
        "run", "--ask", "--", "touch", "x", home=home, cwd=workspace, start_new_session=True
    )
    assert "needs a terminal" in done.stderr and not (workspace / "x").exists()


@pytest.fixture
def oxios_here(home, workspace, monkeypatch):
    monkeypatch.setattr(harness, "OXIOS", COMMAND)
    return lambda *arguments: harness.cli(*arguments, home=home, cwd=workspace)


def test_a_learned_policy_covers_the_run_and_no_more(oxios_here, workspace, tmp_path, site):
    (data := tmp_path / "data").mkdir()
    (data / "in").write_text("read ")
    (workspace / ".env").write_text("canary")
    line = f"cat {data}/in {data}/none .env; {fetch(site)}; {fetch(site, flags='-d x')}; touch out"
    flags = ["--net", f"GET 127.0.0.1:{site.port}", "--processes", "99", "--policy", "readonly"]
    first = oxios_here("policy", "learn", *flags, "--", "sh", "-c", line)
    assert first.returncode == 0 and not site.requests and not (workspace / "out").exists()
    assert tomllib.loads(first.stdout) == {
        "version": 1,
        "extends": "readonly",
        "net": [f"GET 127.0.0.1:{site.port}", f"a.mock.test:{site.port}"],
        "processes": 99,
        "read": [f"{data}/in"],
        "write": ["."],
    }
    assert "# Not added: --unmask" in first.stdout
    (file := tmp_path / "first.toml").write_text(first.stdout)
    second = oxios_here("policy", "learn", "--policy", file, "--", "sh", "-c", line)
    assert tomllib.loads(second.stdout)["net"] == [f"POST 127.0.0.1:{site.port}"]
    assert "page" in second.stderr and "canary" not in second.stderr
    assert (workspace / "out").exists()


def test_a_guests_text_stays_text_in_what_is_learned(oxios_here, tmp_path):
    (odd := tmp_path / "b\x1b[2J\\u202e\u202e#]=").touch()
    said = ('net = ["*"]\x1b[2J', f"cat: '{odd}': No such file or directory")
    script = "import sys; print(sys.argv[1]); sys.exit(sys.argv[2])"
    done = oxios_here("policy", "learn", "--", PYTHON, "-c", script, *said)
    assert tomllib.loads(done.stdout) == {"version": 1, "extends": "worker", "read": [str(odd)]}
    assert not {"\x1b", "\u202e"} & {*done.stdout, *done.stderr}
