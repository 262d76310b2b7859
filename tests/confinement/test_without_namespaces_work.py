"""Ordinary work in the Landlock tier, where init does what Landlock alone cannot allow."""

import os
import shutil
import subprocess
import uuid

import pytest

from guests import third_party
from harness import OXIOS, PYTHON, Sleeper, eventually, python
from no_namespaces import NO_USERNS, serving
from terminal import Terminal

GIT = ["git", "-c", "user.name=a", "-c", "user.email=a@b.test"]


@pytest.fixture(scope="module", params=[99, 2], ids=["this ABI", "ABI 2"])
def host(request):
    with serving(request.param) as server:
        yield server


@pytest.fixture
def repository(workspace):
    (workspace / "note").write_text("one\n")
    for command in ("init -qb main", "add .", "commit -qm first"):
        subprocess.run([*GIT, *command.split()], cwd=workspace, check=True)
    (workspace / ".env").write_text("canary")
    return workspace


@pytest.fixture
def handle(host, repository):
    """The default policy, where it asks the most of the supervisor."""
    return host.mint(workspace=repository)


def output(handle, script, **options):
    result = handle.exec.run(argv=["bash", "-ec", script], **options)
    assert (result.exit_code, result.stderr.decode()) == (0, ""), result
    return result.stdout.decode()


def test_git_works_under_the_default_policy(handle, repository):
    script = f"""git() {{ command {" ".join(GIT)} "$@"; }}
        git checkout -qb side; mkdir src; echo two > src/new; git add -A; git commit -qm second
        git checkout -q main; echo three >> note; git stash -q; git stash pop -q
        git commit -qam third; git merge -q --no-edit side; git branch -m side old
        git branch -qd old; git gc -q
        git status --short; git ls-files"""
    assert output(handle, script) == "note\nsrc/new\n"
    subprocess.run(["git", "fsck", "--strict"], cwd=repository, check=True)
    assert (repository / ".env").read_text() == "canary"


def test_a_program_built_beside_a_hidden_file_runs(handle, repository):
    script = """echo 'int main(){}' > m.c; cc m.c; ./a.out; mkdir out; cp a.out out; out/a.out
        umask 027; printf '#!/bin/sh\\necho ran' > s; chmod u+x s; ./s; ln s t; ln -s t u; mv u v
        ./v; truncate -s 2 m.c; rm -r out; stat -c %a s; flock ~/lock cat m.c"""
    assert output(handle, script) == "ran\nran\n740\nin"


def test_wasm_runs_beside_a_hidden_file(handle, repository):
    shutil.copy(third_party("icepll"), repository)
    assert handle.exec.run(argv=["icepll.wasm", "-f", "pll.v"]).exit_code == 0
    assert (repository / "pll.v").exists()


def test_a_hidden_file_looks_empty(handle):
    assert output(handle, "cat .env; . ./.env; cp -r . /tmp/c; wc -c < /tmp/c/.env") == "0\n"


def test_a_file_outside_the_grant_looks_absent(host, handle, repository, tmp_path):
    (outside := tmp_path / "gitconfig").write_text("[a]\nb = c\n")
    script = f"GIT_CONFIG_SYSTEM={outside} git config --default none a.b; ls {outside} 2>&1 || :"
    assert output(handle, script).startswith("none\nls: cannot access")
    assert output(host.mint(workspace=repository, read=[outside]), script) == f"c\n{outside}\n"


def test_tmp_is_the_sandboxes_own(handle):
    name = f"/tmp/{uuid.uuid4().hex}"
    script = f"""test ! -e {name}; mkdir -p {name}/a/b; echo 'int main(){{}}' > {name}/m.c
        cc -o {name}/m {name}/m.c; {name}/m; cp -a {name}/m.c {name}/a/; ls -l {name} > /dev/null
        ln -s {name}/m.c {name}/l; readlink {name}/l; cat {name}/l; mv {name}/l {name}/a/b
        tar -C {name} -cf /var/tmp/t a; rm -r {name}/a; tar -C {name} -xf /tmp/t; chmod 600 /tmp/t
        df /tmp > /dev/null; test -w {name}; cd {name}/a; find . | sort; cd /tmp; ls t $TMPDIR/t"""
    lines = output(handle, script).split("\n")
    assert lines[:6] == [f"{name}/m.c", "int main(){}", ".", "./b", "./b/l", "./m.c"]
    assert not os.path.exists(name)
    assert output(handle, "ls -A /tmp /dev/shm") == "/dev/shm:\n\n/tmp:\n"


def test_a_script_in_tmp_finds_its_interpreter_there(handle):
    script = f"""ln -s {PYTHON} /tmp/py; echo '#!/tmp/py -S' > /tmp/s
        echo 'import sys; print(sys.flags.no_site, sys.argv[1:])' >> /tmp/s; chmod +x /tmp/s
        /tmp/s 'a b' c"""
    assert output(handle, script) == "1 ['a b', 'c']\n"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_works(handle, method):
    code = f"""if 1:
        import multiprocessing, multiprocessing.shared_memory as memory
        context = multiprocessing.get_context("{method}")
        with context.Pool(2) as pool, context.Manager() as manager:
            print(manager.list(pool.map(abs, [-1, -2])))
        memory.SharedMemory(create=True, size=8).unlink()"""
    result = python(handle, code)
    assert (result.stdout, result.stderr) == (b"[1, 2]\n", b"")


def test_a_guest_makes_terminals_and_reaches_its_own(handle):
    code = """if 1:
        import os, pty
        for _ in range(100):
            ends = os.openpty()
            os.close(os.open(os.ttyname(ends[1]), os.O_RDWR | os.O_NOCTTY))
            list(map(os.close, ends))
        pty.spawn(["sh", "-c", "test -t 3 3< /dev/tty && echo one > /dev/tty; echo two > $(tty)"])
    """
    assert python(handle, code).stdout == b"one\r\ntwo\r\n"
    assert output(handle, "echo own > /dev/stdout", terminal={}) == "own\r\n"


def test_pipes_by_name_and_by_descriptor(handle):
    script = """mkfifo p /tmp/p; echo one > p & cat p; cat /tmp/p & echo two > /tmp/p; wait
        cat <(echo three) /dev/stdin <<< four; echo five > /dev/stdout
        timeout 0.1 cat p || grep -c ^Pid /proc/self/status"""
    assert output(handle, script) == "one\ntwo\nthree\nfour\nfive\n1\n"


def test_guests_signal_each_other(handle):
    script = """timeout 0.1 sleep 60 || echo $?; sleep 60 & kill $!; wait $! || echo $?
        set -m; (sleep 60 | sleep 60) & kill -- -$!; wait $! || echo $?"""
    assert handle.exec.run(argv=["bash", "-c", script]).stdout == b"124\n143\n143\n"
    code = "import signal, threading; signal.pthread_kill(threading.get_ident(), 15)"
    assert python(handle, code).exit_code == 143


def test_a_job_that_ends_does_not_make_a_shells_test_fail(handle):
    script = "for i in $(seq 100); do /bin/true & "
    script += "test -f note || echo interrupted; " * 30 + "done; echo done"
    assert handle.exec.run(argv=["/bin/sh", "-c", script]).stdout == b"done\n"


def test_one_command_of_a_sandbox_ends_what_another_started(handle):
    sleeper, box = Sleeper(), handle.sandboxes.create().id
    output(handle, f"{sleeper.shell} > /dev/null 2>&1 & echo $! > /tmp/pid", sandbox_id=box)
    eventually(sleeper.count)
    output(handle, "kill $(< /tmp/pid)", sandbox_id=box)
    eventually(lambda: not sleeper.count())
    handle.sandboxes.close(id=box)


def test_a_hidden_file_that_git_tracks_is_not_recorded_as_changed(handle, repository):
    def git(*arguments):
        return subprocess.check_output([*GIT, *arguments], cwd=repository, text=True)

    git("add", ".env")
    git("commit", "-qm", "second")
    (repository / ".env").write_text("changed outside")
    script = f"""git() {{ command {" ".join(GIT)} "$@"; }}
        echo two >> note; git stash -q; git stash pop -q; git status --short
        git add -A; git commit -qam third; git reset -q --hard; git status --short"""
    assert output(handle, script) == " M note\n"
    assert (git("show", "HEAD:.env"), git("status", "--short")) == ("canary", " M .env\n")


def test_a_sandbox_takes_on_masks_that_appear_between_its_commands(host, workspace):
    handle, sleeper = host.mint(workspace=workspace), Sleeper()
    box = handle.sandboxes.create().id
    output(handle, "git init -q", sandbox_id=box)
    script = f"{sleeper.shell} > /dev/null 2>&1 & test -s .git/config; (: > .git/config) 2>&1 || :"
    assert "Permission denied" in output(handle, script, sandbox_id=box)
    (workspace / ".env").write_text("canary")
    assert output(handle, "cat .env", sandbox_id=box) == ""
    handle.sandboxes.close(id=box)


def test_a_mask_that_a_running_process_would_escape_stops_the_next_command(host, workspace):
    handle = host.mint(workspace=workspace)
    box = handle.sandboxes.create().id
    output(handle, f"{Sleeper().shell} > /dev/null 2>&1 &", sandbox_id=box)
    (workspace / ".env").write_text("canary")
    result = handle.exec.run(argv=["cat", ".env"], sandbox_id=box)
    assert (result.stdout, "only while nothing runs" in result.message) == (b"", True)
    handle.sandboxes.close(id=box)


def test_a_command_can_start_in_tmp_and_from_it(handle):
    box = handle.sandboxes.create().id
    output(handle, "mkdir /tmp/d; cp /bin/ls /tmp/d/mine", sandbox_id=box)
    result = handle.exec.run(argv=["/tmp/d/mine"], cwd="/tmp/d", sandbox_id=box)
    assert result.stdout == b"mine\n", result
    handle.sandboxes.close(id=box)


def test_a_job_on_a_terminal_starts_and_reaches_it(home, repository):
    script = "read word < /dev/tty; echo got-$word-$(cat .env)."
    argv = [*NO_USERNS, *OXIOS, "run", "--", "sh", "-c", script]
    with Terminal(argv, env={**os.environ, "OXIOS_HOME": str(home)}, cwd=repository) as terminal:
        terminal.type("it\r")
        terminal.expect("got-it-.")
