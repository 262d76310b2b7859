"""`oxios run` under a real bash on a terminal. To the shell, it is the command."""

import json
import os
import re
import shlex
import signal
import textwrap
from pathlib import Path

import pytest

from harness import OXIOS, PYTHON, Sleeper, cli, eventually
from no_namespaces import serving
from terminal import Terminal

FULL_SCREEN = """
    import curses
    def main(screen):
        while (key := screen.getch()) != ord("q"):
            screen.erase()
            screen.addstr(key % 8, 0, "key-%d-in-%d." % (key, screen.getmaxyx()[1]))
            screen.redrawwin()
            screen.refresh()
            open("drawn", "w").close()
    curses.wrapper(main)
"""
READERS = {
    "read": "pass",
    "select": "select.select([0], [], [])",
    "poll": "p = select.poll(); p.register(0, select.POLLIN); p.poll()",
    "epoll": "p = select.epoll(); p.register(0, select.EPOLLIN); p.poll()",
}


class Bash(Terminal):
    def until(self, text):
        """What was shown up to this text, which is then forgotten."""
        self.expect(text)
        before, _, self._seen = self._seen.partition(text.encode())
        return before.decode()

    def line(self, text):
        """Runs a line to its end, and returns what it showed."""
        self.type(f"{text}\r")
        return self.prompt()

    def prompt(self):
        return self.until("[prompt]")

    def is_in_front(self):
        return os.tcgetpgrp(self._master) == self._process.pid

    def hang_up(self):
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), self._master)

    def status(self):
        return int(re.search(r"status=(\d+)", self.line("echo status=$?"))[1])


def state(sleeper):
    """Of its process: T is stopped, S is sleeping, and None is gone."""
    for path in Path("/proc").glob("[0-9]*"):
        try:
            if (path / "cmdline").read_bytes() == f"sleep\0{sleeper.seconds}\0".encode():
                return (path / "stat").read_text().rpartition(")")[2].split()[0]
        except OSError:
            continue
    return None


def start_bash(env, workspace):
    command = workspace.parent / "bin" / "oxios"
    command.parent.mkdir()
    command.write_text(f'#!/bin/sh\nexec {shlex.join(OXIOS)} "$@"\n')
    command.chmod(0o755)
    env = {**os.environ, **env, "PS1": "[prompt]", "HISTFILE": ""}
    env["PATH"] = f"{command.parent}:{env['PATH']}"
    with Bash(["bash", "--norc", "--noediting", "-b"], env, workspace) as shell:
        shell.prompt()
        yield shell
        # It hangs up on its jobs.
        shell.hang_up()
        shell.wait()


@pytest.fixture
def served(server, kernel, workspace):
    env = {"OXIOS_ADDRESS": server.address, "OXIOS_TOKEN": kernel.token.reveal()}
    yield from start_bash(env, workspace)


@pytest.fixture
def embedded(home, workspace):
    yield from start_bash({"OXIOS_HOME": str(home)}, workspace)


@pytest.fixture
def landlocked(workspace):
    with serving(99) as server:
        token = server.mint(workspace=workspace).token.reveal()
        yield from start_bash({"OXIOS_ADDRESS": server.address, "OXIOS_TOKEN": token}, workspace)


@pytest.fixture(params=["served", "embedded"])
def bash(request):
    return request.getfixturevalue(request.param)


def script(workspace, code):
    (workspace / "script.py").write_text(textwrap.dedent(code))
    return f"oxios run -- {PYTHON} script.py"


def suspended(shell, line, sleeper):
    shell.type(f"{line}\r")
    eventually(sleeper.count)
    shell.type("\x1a")
    shell.until("Stopped")
    shell.prompt()
    eventually(lambda: state(sleeper) == "T")


@pytest.mark.parametrize("bash", ["served", "embedded", "landlocked"], indirect=True)
def test_a_job_is_stopped_continued_and_interrupted(bash):
    sleeper = Sleeper()
    suspended(bash, f"oxios run -- {sleeper.shell}", sleeper)
    assert bash.status() == 128 + signal.SIGTSTP
    bash.line("bg")
    eventually(lambda: state(sleeper) == "S")
    bash.type("fg\r")
    bash.until(sleeper.shell)
    eventually(lambda: not bash.is_in_front())
    bash.type("\x03")
    bash.prompt()
    assert (bash.status(), state(sleeper)) == (130, None)


@pytest.mark.parametrize(
    "rest", ["{} | cat", "{} </dev/null &>log", "sh -c '{} & yes' | sleep 300"]
)
def test_a_job_stops_wherever_its_streams_lead_and_can_then_be_killed(served, rest):
    sleeper = Sleeper()
    suspended(served, f"oxios run -- {rest.format(sleeper.shell)}", sleeper)
    served.line("kill %1")
    eventually(lambda: state(sleeper) is None)


def test_a_stopped_job_still_times_out(embedded):
    sleeper = Sleeper()
    suspended(embedded, f"oxios run --timeout 3 -- {sleeper.shell}", sleeper)
    eventually(lambda: state(sleeper) is None)
    assert "timed out" in embedded.line("fg")
    assert embedded.status() == 124


def test_a_revocation_ends_the_guest_of_a_job_that_was_given_no_warning(embedded, home):
    sleeper = Sleeper()
    embedded.line(f"oxios run -- {sleeper.shell} &")
    eventually(sleeper.count)
    embedded.type("kill -STOP %1\r")
    embedded.until("Stopped")
    assert state(sleeper) == "S"
    records = map(json.loads, cli("audit", "export", home=home).stdout.splitlines())
    (link,) = [each["links"][-1] for each in records if each.get("tool") == "exec.stream"]
    assert cli("token", "revoke", link, home=home).returncode == 0
    assert state(sleeper) is None


def test_killing_a_job_outright_ends_its_kernel_and_its_guest(embedded, home):
    sleeper = Sleeper()
    embedded.line(f"oxios run -- {sleeper.shell} &")
    eventually(sleeper.count)
    embedded.line("kill -KILL %1")
    eventually(lambda: state(sleeper) is None and not list((home / "run").glob("*.peer")))


def test_a_full_screen_program_gives_the_terminal_back_and_takes_it_again(bash, workspace):
    bash.type(f"{script(workspace, FULL_SCREEN)}\r")
    eventually(lambda: not bash.echoes())
    bash.type("a")
    bash.until("key-97-in-80.")
    # Curses ignores the key while it draws.
    eventually((workspace / "drawn").exists)
    bash.type("\x1a")
    # Curses leaves its own screen.
    assert "\x1b[?1049l" in bash.until("Stopped")
    assert bash.echoes()
    bash.resize(30, 101)
    bash.type("fg\r")
    bash.until("\x1b[?1049h")
    bash.type("b")
    bash.until("key-98-in-101.")
    bash.type("q")
    bash.prompt()
    assert bash.echoes() and bash.status() == 0


def test_a_pager_that_stops_itself_stops_its_whole_pipeline(served):
    pager = (
        "stty -echo <&2; echo set$?; read x </dev/tty; stty echo <&2; kill -TSTP $$; echo back$?"
    )
    served.type(f"yes | oxios run -- sh -c '{pager}'\r")
    served.until("set0")
    served.type("\r")
    served.until("Stopped")
    served.type("fg\r")
    served.until("back0")


def test_a_command_that_ignores_the_keys_is_left_running(served):
    served.type("""oxios run -- sh -c 'trap "" INT TSTP; echo set$?; read x; echo got-$x'\r""")
    served.until("set0")
    served.type("\x03\x1a\x03")
    served.until("^C")
    served.type("on\r")
    served.until("got-on")


@pytest.mark.parametrize("first", ["", "stty -echo;"], ids=["line mode", "raw"])
def test_an_interrupt_ends_a_script_and_not_just_its_command(served, workspace, first):
    sleeper = Sleeper()
    loop = f"for n in 1 2; do oxios run -- sh -c '{first} exec {sleeper.shell}'; touch on; done"
    (workspace / "loop.sh").write_text(loop)
    served.type("bash loop.sh\r")
    eventually(lambda: sleeper.count() and served.echoes() != bool(first))
    served.type("\x03")
    served.prompt()
    assert (served.status(), (workspace / "on").exists(), served.echoes()) == (130, False, True)


def test_a_background_job_is_stopped_only_when_it_reads(served):
    served.type("oxios run -- sh -c 'echo out$?; read x; echo got-$x' &\r")
    served.until("out0")
    served.until("Stopped")
    served.type("fg\rit\r")
    served.until("got-it")


def test_what_is_typed_ahead_is_left_for_the_shell(bash, workspace):
    waits = """
        import os, select
        print("<on>")
        while not os.path.exists("go"): select.select([os.pipe()[0]], [], [], 0.1)
    """
    bash.type(f"{script(workspace, waits)}\r")
    bash.until("<on>")
    bash.type("echo ahead-$((6*7))\recho half")
    bash.until("echo half")
    (workspace / "go").touch()
    bash.until("ahead-42")
    bash.type("-$((6*8))\r")
    bash.until("half-48")


@pytest.mark.parametrize("wait", READERS.values(), ids=READERS)
def test_a_command_gets_the_line_that_it_waits_for_and_no_more(served, workspace, wait):
    code = f"import os, select\nprint('<on>')\n{wait}\nprint(os.read(0, 99))"
    served.type(f"{script(workspace, code)}\r")
    served.until("<on>\r\n")
    served.type("mine\recho next-$((6*7))\r")
    assert served.prompt() == "mine\r\necho next-$((6*7))\r\nb'mine\\n'\r\n"
    served.until("next-42")


def test_an_empty_line_reaches_a_command_that_only_peeks(served, workspace):
    code = """
        import select, time
        print("<on>")
        while not select.select([0], [], [], 0)[0]: time.sleep(0.05)
        print("<seen>")
    """
    served.type(f"{script(workspace, code)}\r")
    served.until("<on>")
    served.type("\r")
    served.until("<seen>")


def test_the_end_of_input_is_passed_on(served, workspace):
    served.type("oxios run -- cat >kept\rone\rtwo\x04\x04")
    served.prompt()
    assert (workspace / "kept").read_text() == "one\ntwo"


@pytest.mark.parametrize("bash", ["served", "embedded", "landlocked"], indirect=True)
def test_a_password_is_asked_for_on_the_terminal_while_output_is_piped(bash, workspace):
    code = "import getpass, os; print(getpass.getpass('word?')[::-1], os.isatty(1), os.isatty(2))"
    bash.type(f"echo | {script(workspace, code)} | tr a-z A-Z\r")
    bash.until("word?")
    bash.type("secret\r")
    assert bash.prompt().split() == ["TERCES", "FALSE", "TRUE"]


def test_the_terminal_is_the_sandboxs_own_and_only_for_a_command_that_is_shown_one(served):
    device = "stat -L -c %d:%i /dev/stderr"
    outside, inside = (
        served.line(f"{way} {device} | cat").split()[-1] for way in ("", "oxios run")
    )
    assert re.fullmatch(r"\d+:\d+", inside) and inside != outside
    served.line("oxios run -- sh -c ': >/dev/tty' </dev/null &>/dev/null")
    assert served.status() != 0
    served.line("oxios run -- sh -c ': >/dev/tty' &>/dev/null")
    assert served.status() == 0


def test_a_shell_inside_runs_jobs_of_its_own(served):
    sleeper = Sleeper()
    served.type("oxios run --env PS1='[inner]' -- bash --norc\r")
    served.until("--norc")
    served.until("[inner]")
    served.type(f"{sleeper.shell}\r")
    eventually(sleeper.count)
    served.type("\x1a")
    served.until("[inner]")
    assert state(sleeper) == "T"
    served.type("disown; exit 7\r")
    served.prompt()
    assert served.status() == 7


def test_a_job_in_a_kept_sandbox_stops_times_out_and_leaves_its_daemons(served, kernel):
    box, daemon, sleeper = kernel.sandboxes.create().id, Sleeper(), Sleeper()
    run = f"oxios run --sandbox {box}"
    served.line(f"{run} -- sh -c '{daemon.shell} &'")
    suspended(served, f"{run} -- {sleeper.shell}", sleeper)
    served.line(f"{run} --timeout 0.3 -- sh -c 'kill -STOP $PPID'")
    assert (served.status(), state(daemon)) == (124, "S")


def test_a_command_that_cannot_start_on_a_terminal_says_why(served, workspace):
    (workspace / "tool").write_text("#!/no/such/interpreter\n")
    (workspace / "tool").chmod(0o755)
    assert "its interpreter is not in the sandbox" in served.line("oxios run -- ./tool")
    assert served.status() == 127
    assert "alone" in served.line("oxios run --processes 1 -- printf %s al one")


def test_closing_the_terminal_ends_the_command(embedded):
    sleeper = Sleeper()
    embedded.type(f"oxios run -- {sleeper.shell}\r")
    eventually(sleeper.count)
    embedded.hang_up()
    eventually(lambda: state(sleeper) is None)
