"""A sandbox that was sealed ahead is the same, to its guest, as one made on demand."""

import os
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from harness import PYTHON, Server, Sleeper, eventually
from oxios_policies.patterns import Pattern
from oxios_sandbox import linux
from oxios_sandbox.engine import Engine
from oxios_sandbox.process import Outcome
from oxios_sandbox.spec import Catch, Command, Limits, Spec, View
from oxios_sandbox.wire import readable
from repos import sh
from stocked import Stocked

KCMP, KCMP_VM = {"x86_64": 312, "aarch64": 272}.get(linux.MACHINE), 1
# Describes what it can reach beneath its arguments, and then litters its scratch space.
SURVEY = r"""
import os, resource, sys
def attempt(action, *arguments):
    try:
        return action(*arguments)
    except OSError as error:
        return error.strerror
def create(folder):
    os.mkdir(f"{folder}/new")
    os.rmdir(f"{folder}/new")
def rename(path):
    os.rename(path, f"{path}~")
    os.rename(f"{path}~", path)
def look(path):
    print(path, attempt(lambda: (os.lstat(path).st_mode, os.lstat(path).st_uid)), end=" ")
    if os.path.islink(path):
        print(os.readlink(path))
    elif os.path.isdir(path):
        print(attempt(create, path), path.endswith(".git") and attempt(rename, path))
        for name in sorted(os.listdir(path)) if os.access(path, os.R_OK) else ():
            look(f"{path}/{name}")
    else:
        print(attempt(lambda: open(path).read()), attempt(lambda: open(path, "a").close()))
scratch = (os.environ["TMPDIR"], "/dev/shm", os.environ["HOME"])
for path in (*sys.argv[1:], *scratch, "/oxios/scratch", "/oxios/assets", "/var/tmp"):
    look(path)
room = os.statvfs("/dev/shm")
print(room.f_blocks, room.f_bfree, room.f_files, room.f_ffree)
kept = ("Umask", "Uid", "Gid", "Cap", "NoNewPrivs", "Seccomp", "SigBlk", "SigIgn", "Pid", "PPid")
print([line for line in open("/proc/self/status") if line.startswith(kept)])
print([resource.getrlimit(which) for which in range(16)], os.uname().nodename)
for folder in ("/", "/dev", "/dev/pts", "/proc/self/fd"):
    print(sorted(os.listdir(folder)))
print([name for name in os.listdir("/proc") if name.isdigit()])
for name in ("keys", "kpageflags", "1/mem", "1/environ", "1/root/etc/passwd", "1/fd/3"):
    print(name, attempt(lambda: open(f"/proc/{name}").close()))
for folder in scratch:
    open(f"{folder}/litter", "w").write("x")
"""


@pytest.fixture(scope="module")
def engine():
    with closing(Engine()) as made:
        yield made


@pytest.fixture(scope="module")
def on_demand():
    with closing(Engine(warm=0)) as made:
        yield made


@pytest.fixture(params=["/tmp", "/dev/shm", "/var/tmp"])
def top(request):
    with tempfile.TemporaryDirectory(dir=request.param) as folder:
        yield fill(Path(folder))


def fill(top):
    (top / "proj/.git/hooks").mkdir(parents=True)
    (top / "proj/out").mkdir()
    for name in ("proj/.env", "proj/note", "beside", "asset"):
        (top / name).write_text(f"canary {name}")
    return top


def masked(top, **paths):
    hide, protect = Pattern(f"{top}/proj/.env"), Pattern(f"{top}/proj/.git/hooks")
    return View(f"{top}/proj", hide=(hide,), protect=(protect,), **paths)


def finish(sandbox, *argv, **more):
    process = sandbox.spawn(Command(argv, **{"timeout": 60, **more}))
    return b"".join(data for _, data in process.output()).decode(), process.wait()


def ahead(engine, spec):
    """An open sandbox that was waiting in the pool, after an earlier guest of the same spec."""
    stocked = Stocked(engine, spec)

    def attempt():
        stocked.run("echo x > ~/litter")
        stocked.settle()
        waiting, sandbox = stocked.stock(), engine.open(spec)
        return sandbox if sandbox._init in waiting else sandbox.close()

    return eventually(attempt)


GRANTS = {
    "the workspace": lambda top: Spec(masked(top, write=(f"{top}/proj",))),
    "the folder above": lambda top: Spec(masked(top, read=(str(top),), write=(f"{top}/proj/out",))),
    "single files": lambda top: Spec(
        masked(top, read=(f"{top}/beside", f"{top}/proj/.env"), write=(f"{top}/proj/note",))
    ),
    "everything": lambda top: Spec(masked(top, read=("/",), write=(f"{top}/proj",))),
    "hosts": lambda top: Spec(
        masked(top, write=(f"{top}/proj",)),
        home_files={"bundle": b"for this call"},
        late_files=("bundle",),
        listeners=(("127.0.0.1", 3128),),
        catch=Catch(3129),
    ),
    "links, assets and home files": lambda top: Spec(
        masked(top, write=(f"{top}/proj",), aliases=((f"{top}-link", f"{top}/proj"),)),
        Limits(scratch_bytes=1 << 20, processes=7),
        home_files={".config/tool/settings": b"mine", "empty": b""},
        assets=(("one", f"{top}/asset"),),
    ),
}


@pytest.mark.parametrize("grant", GRANTS)
def test_it_shows_what_a_sandbox_sealed_on_demand_does(engine, on_demand, top, grant):
    spec, argv = GRANTS[grant](top), (PYTHON, "-ISc", SURVEY, str(top), f"{top}-link")
    if grant == "everything":
        # The host's own comes and goes.
        argv = (PYTHON, "-ISc", SURVEY.replace(', "/var/tmp"', ""), str(top))
    with on_demand.open(spec) as sandbox:
        expected, ended = finish(sandbox, *argv)
    assert ended.exit_code == 0, expected
    assert ("canary proj/note" in expected, "canary proj/.env" in expected) == (True, False)
    with ahead(engine, spec) as sandbox:
        assert finish(sandbox, *argv)[0] == expected


def test_its_listeners_and_late_files_are_those_of_its_own_call(engine, tmp_path):
    spec = GRANTS["hosts"](fill(tmp_path.resolve()))
    waiting = Stocked(engine, spec).waiting()
    line = "cat ~/bundle; cat ~/bundle > /dev/tcp/127.0.0.1/3128"
    with (
        engine.open(replace(spec, home_files={"bundle": b"one"})) as one,
        engine.open(replace(spec, home_files={"bundle": b"other"})) as other,
    ):
        for sandbox, word in (one, "one"), (other, "other"):
            assert sandbox._init in waiting
            assert not readable(sandbox.listeners[0].fileno(), 0)
            assert finish(sandbox, "bash", "-c", line)[0] == word
            with sandbox.listeners[0].accept()[0] as connection:
                assert connection.recv(99).decode() == word
            for listener in sandbox.listeners:
                listener.close()


def test_it_stands_in_for_a_java_store_that_is_new_or_was_replaced(engine, tmp_path):
    tools = tmp_path.resolve()
    spec = Spec(View(toolchains=(str(tools),)), home_files={"jks": b"ours"}, java_store="jks")
    stocked, store = Stocked(engine, spec), tools / "jdk/lib/security/cacerts"
    store.parent.mkdir(parents=True)
    for _ in range(2):
        stocked.waiting()
        (tools / "saved").write_text("theirs")
        (tools / "saved").rename(store)
        assert stocked.run(f"cat {store}")[0] == b"ours"
    stocked.spec = replace(spec, java_store="")
    assert stocked.run(f"cat {store}")[0] == b"theirs"


@pytest.mark.parametrize("writable", [False, True])
def test_a_kept_home_is_furnished_at_the_call(engine, tmp_path, writable):
    sh(home := str(tmp_path.resolve()), "echo one > login; echo one > settings")
    view = View(read=(home,), write=(home,) * writable, home=home)
    stocked = Stocked(engine, Spec(view, home_defaults=(("login", b""), ("settings", b"new\n"))))
    for _ in range(3):
        assert stocked.run(f"cd {home}; cat login settings")[0] == b"one\none\n"
    stocked.settle()
    eventually(lambda: all(init.has_answered() for init in stocked.stock()))
    sh(home, "echo two > saved; mv saved login; rm settings")
    assert stocked.run(f"cd {home}; cat login settings")[0] == b"two\nnew\n"


def test_a_cache_shows_a_folder_that_was_replaced_around_a_hidden_file(engine, tmp_path):
    sh(cache := str(tmp_path.resolve()), "mkdir d; echo one > d/file; echo canary > d/key")
    view = View(toolchains=(cache,), caches=(("c", cache),), hide=(Pattern(f"{cache}/d/key"),))
    stocked, line = Stocked(engine, Spec(view)), "cat ~/c/d/*"
    waiting = stocked.waiting()
    assert stocked.run(line) == (b"one\n", waiting[0])
    sh(cache, "mv d old; mkdir d; mv old/key d; echo two > d/file")
    assert stocked.run(line)[0] == b"two\n"


GIT_CHANGES = [
    "echo two > file; git commit -qam two",
    "git config user.name Other",
    "tr a-z A-Z < .git/description > d; cat d 1<> .git/description",
    "rm .git/COMMIT_EDITMSG",
    "rm -r .git/info; echo x > .git/info",
]


@pytest.mark.parametrize("change", GIT_CHANGES)
def test_its_copy_of_git_is_of_the_moment_of_the_call(engine, on_demand, tmp_path, change):
    sh(top := tmp_path.resolve(), "new proj")
    view = View(proj := f"{top}/proj", write=(proj,), protect=(Pattern(f"{proj}/.git/config"),))
    stocked, fresh = Stocked(engine, Spec(view)), Stocked(on_demand, Spec(view))
    stocked.waiting()
    stocked.run("true")
    stocked.settle()
    assert stocked.stock()[0].mirrors
    line = "find .git -type f | sort | xargs sha1sum; find .git | sort"
    before = fresh.run(line)[0]
    sh(proj, change)
    assert stocked.run(line)[0] == fresh.run(line)[0] != before


def test_a_mask_that_is_dropped_while_it_runs_is_put_back(engine, top):
    spec = GRANTS["the workspace"](top)
    with ahead(engine, spec) as sandbox:
        line = "read go; cat .env; touch .git/hooks/new; mv .git moved; cat note"
        process = sandbox.spawn(Command(("sh", "-c", f"exec 2>&-; {line}"), timeout=60))
        (top / "saved").write_text("canary")
        (top / "saved").rename(top / "proj/.env")
        (top / "proj/.git/hooks").rmdir()
        (top / "proj/.git/hooks").mkdir()
        eventually(lambda: sandbox._init.unmasked(sandbox.plan.masks) == ((), ()))
        process.close_stdin()
        assert b"".join(data for _, data in process.output()) == b"canary proj/note"
    assert list((top / "proj/.git/hooks").iterdir()) == []
    # Those that were waiting meanwhile have lost them too.
    for _ in range(4):
        with engine.open(spec) as sandbox:
            assert finish(sandbox, "sh", "-c", "cat .env note 2>&-")[0] == "canary proj/note"


def test_it_has_a_terminal_of_its_own_and_no_earlier_variables(engine):
    spec = Spec(View())
    for size, env in (((24, 80), {"SECRET": "canary"}), ((30, 100), {})):
        with ahead(engine, spec) as sandbox:
            line = "echo $(tty) $(stty size < /dev/tty) $SECRET"
            said = finish(sandbox, "sh", "-c", line, terminal=size, env=env)[0]
        assert said.split() == ["/dev/pts/0", *map(str, size), *env.values()]


@pytest.mark.parametrize(("children", "fits"), [(3, True), (4, False)])
def test_it_may_run_as_many_processes_as_any_other(engine, on_demand, children, fits):
    spec = Spec(View(), Limits(processes=4))
    for sandbox in (on_demand.open(spec), ahead(engine, spec)):
        with sandbox:
            ended = finish(sandbox, "sh", "-c", f"{'sleep 60 & ' * children} exit 0")[1]
        assert (ended.exit_code == 0) == fits


def test_the_death_of_an_init_ends_its_guest_and_no_later_one(engine):
    spec, sleeper = Spec(View()), Sleeper()
    with ahead(engine, spec) as sandbox:
        process = sandbox.spawn(Command(("sh", "-c", f"setsid {sleeper.shell} & wait"), timeout=60))
        eventually(sleeper.count)
        linux.pidfd_send_signal(sandbox._init.handles[0], signal.SIGKILL)
        assert process.wait().outcome is Outcome.FAILED
    assert sleeper.count() == 0
    ahead(engine, spec).close()
    (stocked := Stocked(engine, spec)).settle()
    waiting = stocked.stock()[0]
    waiting.await_sealed()
    linux.pidfd_send_signal(waiting.handles[0], signal.SIGKILL)
    assert readable(waiting.handles[0], 20)
    for _ in range(6):
        with engine.open(spec) as sandbox:
            assert finish(sandbox, "echo", "ok")[0] == "ok\n"


def share_memory(one, other):
    return linux.checked(linux.libc.syscall(KCMP, one, other, KCMP_VM, 0, 0)) == 0


def test_an_init_shares_its_memory_with_no_other_process(home, workspace, either_way):
    try:
        share_memory(os.getpid(), os.getpid())
    except PermissionError:
        pytest.skip("needs kcmp, which a container's seccomp profile refuses")
    # Init is not dumpable. Only root may inspect it, or the owner of the kernel's user namespace.
    wrapper = ["unshare", "--map-current-user"] if os.geteuid() else []
    with ThreadPoolExecutor() as threads, Server(home, wrapper=wrapper) as server:
        kernel, sleeper = psutil.Process(server.process.pid), Sleeper()
        # The control: threads do share theirs.
        assert share_memory(kernel.pid, kernel.threads()[1].id)
        threads.submit(server.mint(workspace=workspace).exec.run, argv=sleeper.argv)
        eventually(sleeper.count)
        # Memory is shared only by descent, so these are all that could share it.
        family = [kernel, *kernel.children(recursive=True)]
        (guest,) = (
            p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == sleeper.argv
        )
        init, shared = guest.parent(), {}
        assert init.name() == "oxios-init"
        for other in family:
            with suppress(ProcessLookupError):
                shared[other.pid] = share_memory(init.pid, other.pid)
        guest.kill()
        assert {init.ppid(), guest.pid} <= shared.keys()
        assert [pid for pid in shared if shared[pid]] == [init.pid]
